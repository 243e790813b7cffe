"""An API's origin, credentials and defaults, from which its operators are made."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, overload

from pydantic import SecretStr

from flowkit.http.downloads import READING_OPTIONS, DownloadTask
from flowkit.http.errors import InvalidRequest
from flowkit.http.follow import FollowTask
from flowkit.http.operator import HttpOperator
from flowkit.http.options import HttpOptions, OperatorOptions, checked_options
from flowkit.http.request.build import FIXED, layered, without_params
from flowkit.http.request.routes import Base, Route
from flowkit.http.request.urls import origin_of
from flowkit.http.task import HttpTask
from flowkit.http.verbs import Shaped_co, verb
from flowkit.model.errors import DefinitionError
from flowkit.model.policies import Limit

if TYPE_CHECKING:
    from flowkit.http.verbs import PlainDefaults

_VERBS = {DownloadTask: "download", FollowTask: "follow"}
_PER_OPERATOR = {
    "id": "each needs its own",
    "idempotent": "whether a call is safe to repeat differs from one to the next",
    "on_invalid": "it goes with that operator's model",
}


class Api(Generic[Shaped_co]):
    """Makes the nodes that call one origin.

    A node's policy is its own `retry`, else its `Api`'s, else its DAG's without the `on`, else
    `Retry(4, delay=0.3, strategy="exponential", max_delay=60)`. When the server or a `check` asks
    for a wait, all its requests are held. A hold of more than `max_delay` fails them unsent, and
    ends with the runs then under way, or after `max_delay` if that is later.

    Up to ten redirects are followed, never from https to http, and credentials and headers stay
    within the origin. A write follows only a 303, or a 307 or 308 within the origin.

    Runs on one event loop share its connections. If you close a loop yourself, first run its
    `shutdown_asyncgens()`.

    Args:
        base_url: What every path is under. As a `SecretStr`, no message shows it.
        options: `auth`, `headers`, `limit`, `ssl`, `proxy`, and defaults for its operators.
    """

    if TYPE_CHECKING:

        @property
        def _shaped_by(self) -> Shaped_co: ...

    @overload
    def __init__(
        self: Api[None], base_url: str | SecretStr, **options: Unpack[PlainDefaults]
    ) -> None: ...
    @overload
    def __init__(
        self: Api[object], base_url: str | SecretStr, **options: Unpack[HttpOptions]
    ) -> None: ...
    def __init__(self, base_url: str | SecretStr, **options: Any) -> None:
        self._base = _base(base_url)
        self._hold = Limit()
        self._options: dict[str, Any] = {}
        self._set(options)

    def __repr__(self) -> str:
        return f"<Api {self._base.shown}>"

    @overload
    def override(
        self, base_url: str | SecretStr | None = None, **options: Unpack[PlainDefaults]
    ) -> Self: ...
    @overload
    def override(
        self, base_url: str | SecretStr | None = None, **options: Unpack[HttpOptions]
    ) -> Api: ...
    def override(self, base_url: str | SecretStr | None = None, **options: Any) -> Api:
        """A copy with these changes. On the same origin, a hold on either holds back both."""
        changed = copy.copy(self)
        if base_url is not None:
            changed._base = _base(base_url)
            if origin_of(changed._base.url) != origin_of(self._base.url):
                changed._hold = Limit()
        changed._set(options)
        return changed

    @verb
    def get(self, path: str = "", **options: Unpack[OperatorOptions]) -> HttpOperator:
        """A node that GETs this path. Its `{placeholders}` are the node's parameters."""
        return self._operator(HttpTask, "GET", path, options)

    @verb
    def head(self, path: str = "", **options: Unpack[OperatorOptions]) -> HttpOperator:
        """A node that sends HEAD. Say `parse="response"` to get the headers."""
        return self._operator(HttpTask, "HEAD", path, options)

    @verb
    def post(self, path: str = "", **options: Unpack[OperatorOptions]) -> HttpOperator:
        """A node that POSTs. It is never repeated, unless you say `idempotent=True`."""
        return self._operator(HttpTask, "POST", path, options)

    @verb
    def put(self, path: str = "", **options: Unpack[OperatorOptions]) -> HttpOperator:
        """A node that PUTs."""
        return self._operator(HttpTask, "PUT", path, options)

    @verb
    def patch(self, path: str = "", **options: Unpack[OperatorOptions]) -> HttpOperator:
        """A node that sends PATCH. It is never repeated, unless you say `idempotent=True`."""
        return self._operator(HttpTask, "PATCH", path, options)

    @verb
    def delete(self, path: str = "", **options: Unpack[OperatorOptions]) -> HttpOperator:
        """A node that sends DELETE."""
        return self._operator(HttpTask, "DELETE", path, options)

    def download(self, path: str = "", **options: Unpack[OperatorOptions]) -> HttpOperator[Path]:
        """A node that streams this path to the file `to`, and gives that file's `Path`.

        A `.gz` stays compressed. To download many files, give each its own `to` with
        `expand_kwargs`. A replay that needs the file asks if it has been written to.
        """
        return self._operator(DownloadTask, "GET", path, options)

    @verb
    def follow(self, **options: Unpack[OperatorOptions]) -> HttpOperator:
        """A node that GETs a `url` of this origin that the API gave. A `poll` outwaits a 202.

        After that, it goes on until the poll's `until` holds, if it has one.
        """
        return self._operator(FollowTask, "GET", "", options)

    def _set(self, given: Mapping[str, Any]) -> None:
        for name, why in _PER_OPERATOR.items():
            if name in given:
                raise DefinitionError(f"Set {name} on an operator, not on its Api: {why}.")
        options = checked_options("Api", HttpOptions, given)
        if not isinstance(options.get("idempotency_key"), bool | None):
            raise DefinitionError(
                "Api: one idempotency_key cannot serve all of its calls. Say idempotency_key=True."
            )
        self._options = self._options | layered(options, self._options)

    def _operator(
        self, kind: type[HttpTask], method: str, path: str, options: OperatorOptions
    ) -> HttpOperator:
        name = _VERBS.get(kind, method.lower())
        try:
            route = Route(self._base, path)
        except InvalidRequest as problem:
            raise DefinitionError(f"Api.{name}: {problem}") from None
        task = kind("_".join([name, *route.words]), method, route)
        names = task.parameters.names
        for name in route.names:
            if names.count(name) > 1:
                raise DefinitionError(
                    f"{task.name} already has a parameter {name!r}. Rename the placeholder."
                )

        defaults = self._options.copy()
        fixed = {layers: defaults.pop(layers) for layers in FIXED.values() if layers in defaults}
        if route.query_names and (layers := fixed.get(FIXED["params"])):
            fixed[FIXED["params"]] = without_params(layers, route.query_names)
        is_settled = "paginate" in options or options.get("idempotent")
        if defaults.get("paginate") and not (task.is_read or is_settled):
            raise DefinitionError(
                f"{task.name} would take its Api's paginate, and send its {method} again for each "
                "page. Say paginate=None, or idempotent=True if it only reads."
            )
        if defaults.pop("idempotency_key", None) and not task.is_read:
            fixed["idempotency_key"] = True
        for name in READING_OPTIONS if kind is DownloadTask else ():
            defaults.pop(name, None)
        task.api_retry = defaults.pop("retry", None)
        task.api_limits = task.limit = (*defaults.pop("limit", ()), self._hold)
        task.hold = self._hold
        # Not checked for conflicts yet, since the operator's own options may settle them.
        vars(task).update(defaults)
        operator = HttpOperator(task).partial(**fixed).override(**options)
        operator.task = operator.task.with_options({})
        return operator._expect_use()


def _base(url: object) -> Base:
    try:
        if isinstance(url, str) and "{" in url:
            raise InvalidRequest("base_url takes no {placeholder}. Put that in a path.")
        return Base("base_url", url)
    except InvalidRequest as problem:
        raise DefinitionError(f"Api: {problem}") from None
