"""What a server's headers advise: whether to try again, and after how long."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from multidict import istr

from flowkit.engine.runtime.clock import current_clock

Headers = Mapping[str, str]

# Not int() or float() alone, which also take "+1", "1_0", "inf" and digits of other scripts.
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_LONGEST = 1e12
_QUOTAS = {
    istr(f"{name}-Remaining"): f"{name}-Reset"
    for name in ("X-RateLimit", "X-Rate-Limit", "RateLimit")
}
_UNIX_SECONDS, _UNIX_MILLISECONDS = 1e9, 1e12
"""Both in 2001. A smaller number is a wait."""


def should_retry(headers: Headers) -> bool | None:
    verdict = headers.get("X-Should-Retry") or headers.get("Stripe-Should-Retry") or ""
    return {"true": True, "false": False}.get(verdict.strip().lower())


def asked_wait(headers: Headers) -> float | None:
    """The seconds that the server asks this request to wait."""
    if _NUMBER.fullmatch(milliseconds := headers.get("Retry-After-Ms", "").strip()):
        return min(float(milliseconds) / 1000, _LONGEST)
    return retry_after(headers.get("Retry-After", ""), current_clock.get().now())


def retry_after(header: str, now: float) -> float | None:
    """The seconds to wait from `now`, or `None` if the header cannot be read."""
    header = header.strip()
    if _NUMBER.fullmatch(header):
        return min(float(header), _LONGEST)
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError, IndexError):
            when = parse(header)
            # The asctime form names no zone, and means UTC.
            return max(0.0, when.replace(tzinfo=when.tzinfo or UTC).timestamp() - now)
    return None


def quota_wait(headers: Headers) -> float | None:
    """If a quota has nothing left, the seconds until it resets."""
    for remaining in filter(headers.__contains__, _QUOTAS):
        if re.fullmatch(r"0(\.0+)?", headers[remaining].strip()):
            return _until_reset(headers.get(_QUOTAS[remaining], ""), current_clock.get().now())
    return None


def _until_reset(header: str, now: float) -> float | None:
    """Servers give a reset as a wait, a Unix time or a date."""
    if _NUMBER.fullmatch(header.strip()) and (when := float(header)) >= _UNIX_SECONDS:
        when /= 1000 if when >= _UNIX_MILLISECONDS else 1
        return min(max(0.0, when - now), _LONGEST)
    return retry_after(header, now)
