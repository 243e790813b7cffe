"""OpenTelemetry spans for runs, their attempts and their HTTP requests."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from flowkit.model.context import Context
from flowkit.model.errors import MissingPackage
from flowkit.model.events import Event
from flowkit.model.status import EventKind, RunStatus
from flowkit.model.tracing import TracedRequest, request_tracer

try:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ModuleNotFoundError as error:
    raise MissingPackage(
        "flowkit.otel needs the package opentelemetry-api: pip install opentelemetry-api"
    ) from error

__all__ = ["Tracing"]

_Key = tuple[str, int]
"""A node or item, and which of its attempts, counted over all its pages."""


@dataclass(slots=True)
class _Open:
    span: trace.Span
    began: int

    def end(self, event: Event, status: str, *, failed: bool) -> None:
        at = max(_nanoseconds(event.at), self.began)
        self.span.set_attribute("flowkit.status", str(status))
        if error := event.error:
            kind = _qualified(type(error.exception)) if error.exception else error.type
            details = {"type": kind, "message": error.message, "stacktrace": error.traceback}
            self.span.add_event("exception", {f"exception.{k}": v for k, v in details.items()}, at)
            self.span.set_attribute("error.type", kind)
        if failed:
            self.span.set_status(trace.StatusCode.ERROR, str(error or status))
        self.span.end(at)

    def end_attempt(self, event: Event) -> None:
        if event.kind is EventKind.NODE_STARTED:  # Only a page ends without an event.
            self.end(event, "completed", failed=False)
        elif event.delay is not None:
            self.span.set_attribute("flowkit.retry_delay", event.delay)
            self.end(event, "failed", failed=True)
        else:
            self.end(event, event.status, failed=event.error is not None)


@dataclass(slots=True)
class _Spans:
    """One run's open spans."""

    run: _Open
    attempts: dict[_Key, _Open] = field(default_factory=dict)
    announced: Counter[str] = field(default_factory=Counter)
    """For each node at work, how many attempts the events have told of."""


@dataclass(unsafe_hash=True)
class Tracing:
    """An `on_event` listener that makes a span for each run and one for each attempt.

    A run's span nests under the span that was current when it was started. Child runs, and the
    spans that a node's own code opens, nest under the node's attempt.

    Each HTTP request is a client span with OpenTelemetry's HTTP attributes, less the query. A
    `traceparent` header goes to the `Api`'s origin, and to no other.

    A run's span has the attributes `flowkit.run_id`, `dag_id` and `status`. An attempt's has
    `flowkit.run_id`, `node_id`, `attempt`, `status` and `retry_delay`, and if it failed, the error
    status and an `exception` event. A node that makes no attempt has no span. Spans opened in
    another process do not nest.

    Args:
        tracer_provider: By default, the global one.
    """

    tracer_provider: trace.TracerProvider | None = None

    follows_children = True

    def __post_init__(self) -> None:
        self._tracer = trace.get_tracer("flowkit", tracer_provider=self.tracer_provider)
        # Events come late and on another thread, so a span is opened by whichever is first to
        # need it, the event or the attempt. Only events end spans: they know of timeouts.
        self._lock = threading.Lock()
        self._runs: dict[str, _Spans] = {}

    def __call__(self, event: Event) -> None:
        # Spans are ended outside the lock: an exporter may be slow, and attempts wait for the lock.
        if event.node_id is not None:
            with self._lock:
                last = self._advance(event.node_id, event)
            if last:
                last.end_attempt(event)
            return
        # A suspended run may go on in another process, so each stretch of it has its own span.
        ends = event.kind in (EventKind.RUN_ENDED, EventKind.RUN_SUSPENDED)
        with self._lock:
            spans = self._spans(event.run_id, _nanoseconds(event.at))
            if ends:
                del self._runs[event.run_id]
        spans.run.span.update_name(f"run {event.dag_id}")
        spans.run.span.set_attribute("flowkit.dag_id", event.dag_id)
        if ends:
            status = "cancelled" if event.kind is EventKind.RUN_ENDED else "suspended"
            for attempt in spans.attempts.values():
                attempt.end(event, status, failed=False)
            spans.run.end(event, event.status, failed=RunStatus(event.status).dead)

    @contextmanager
    def around_attempt(self, context: Context) -> Iterator[None]:
        """Makes the attempt's span the current one while the node's function runs."""
        # The calls of a poll are one attempt, and each page has attempts of its own.
        call = context.page, context.attempt
        before, count = context.memo.get(self, (None, 0))
        context.memo[self] = call, (count := count + (call != before))
        span: trace.Span = trace.INVALID_SPAN
        with self._lock:
            if not context.cancelled:  # Else its span may have ended already.
                key = context.node_id, count
                span = self._attempt(context.run_id, key, context.attempt, time.time_ns())
        outer = request_tracer.set(partial(self._around_request, context.attempt))
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield
        finally:
            request_tracer.reset(outer)

    @contextmanager
    def _around_request(self, attempt: int, request: TracedRequest) -> Iterator[None]:
        attributes: dict[str, str | int] = {
            "http.request.method": request.method,
            "url.full": request.url,
        }
        if request.server:
            attributes["server.address"], attributes["server.port"] = request.server
        if attempt > 1:
            attributes["http.request.resend_count"] = attempt - 1
        span = self._tracer.start_span(
            request.method, kind=trace.SpanKind.CLIENT, attributes=attributes
        )
        # Not the global propagator, which would also send baggage to other people's servers.
        TraceContextTextMapPropagator().inject(request.headers, trace.set_span_in_context(span))
        failure = None
        try:
            yield
        except BaseException as error:
            failure = _qualified(type(error))
            raise
        finally:
            if request.status:
                span.set_attribute("http.response.status_code", request.status)
            if failure or request.failed:
                span.set_attribute("error.type", failure or str(request.status))
                span.set_status(trace.StatusCode.ERROR)
            span.end()

    def _advance(self, node: str, event: Event) -> _Open | None:
        """Opens the span of an attempt that the event begins, and returns the one that it ends."""
        at = _nanoseconds(event.at)
        spans = self._spans(event.run_id, at)
        last = spans.attempts.pop((node, spans.announced[node]), None)
        if event.kind is EventKind.NODE_ENDED:
            del spans.announced[node]
        elif event.kind is EventKind.NODE_STARTED and event.attempt is not None:
            spans.announced[node] += 1
            self._attempt(event.run_id, (node, spans.announced[node]), event.attempt, at)
        return last

    def _spans(self, run_id: str, now: int) -> _Spans:
        if run_id not in self._runs:
            attributes = {"flowkit.run_id": run_id}
            span = self._tracer.start_span("run", attributes=attributes, start_time=now)
            self._runs[run_id] = _Spans(_Open(span, now))
        return self._runs[run_id]

    def _attempt(self, run_id: str, key: _Key, number: int, now: int) -> trace.Span:
        spans = self._spans(run_id, now)
        if key not in spans.attempts:
            node = key[0]
            now = max(now, spans.run.began)
            span = self._tracer.start_span(
                node.partition("[")[0],  # Backends group by name, so items share their node's.
                trace.set_span_in_context(spans.run.span),
                attributes={
                    "flowkit.run_id": run_id,
                    "flowkit.node_id": node,
                    "flowkit.attempt": number,
                },
                start_time=now,
            )
            spans.attempts[key] = _Open(span, now)
        return spans.attempts[key].span


def _qualified(kind: type) -> str:
    """An error's type as OpenTelemetry's conventions spell it."""
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def _nanoseconds(at: datetime) -> int:
    return round(at.timestamp() * 1e6) * 1000
