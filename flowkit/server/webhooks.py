"""Takes in one DAG's webhook deliveries. Those that arrive together share a transaction."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDict

from flowkit.engine import api
from flowkit.model.errors import ParamError, StoreError
from flowkit.model.failure import ErrorRecord
from flowkit.server.answers import Refused, accepted
from flowkit.server.bodies import parse_body
from flowkit.server.browsers import is_foreign
from flowkit.server.dispatcher import Dispatcher
from flowkit.server.periodic_task import PeriodicTask, log
from flowkit.store.triggers.queue import Offer, Queued, Unstorable
from flowkit.triggers import Token, Webhook
from flowkit.triggers.auth import Reply, Unverified

MAX_BODY_BYTES = 5 << 20
_READ_SECONDS = 60
_BATCH, _BATCH_BYTES = 256, 1 << 20
# While a DAG's functions hang, deliveries pile up in memory.
_BACKLOG_BYTES, _OVERHEAD_BYTES = 256 << 20, 8 << 10
_CREDENTIALS = ("Authorization", "Proxy-Authorization", "Cookie")
_IGNORED = Reply({"ignored": True})

_Outcome = Queued | Reply | Refused


@dataclass(slots=True)
class _Delivery:
    body: bytes
    headers: CIMultiDict[str]
    outcome: asyncio.Future[_Outcome]


class WebhookReceiver:
    def __init__(self, webhook: Webhook, dispatcher: Dispatcher) -> None:
        self._webhook = webhook
        self._dispatcher = dispatcher
        self._dag, self._clock = dispatcher.dag, dispatcher.clock
        self._context = dispatcher.context.copy()
        self._waiting: deque[_Delivery] = deque()
        self._backlog = 0
        name = f"Storing the webhooks of {self._dag.id}"
        self._storing = PeriodicTask(name, self._store_waiting, self._clock)

    async def receive(self, request: web.Request) -> web.Response:
        sender, headers = self._webhook.sender, request.headers
        if self._webhook.auth is None and is_foreign(request):
            raise Refused("A page on another origin may not call an open hook.", 403)
        try:
            if isinstance(sender, Token):  # A stranger's body need not be read.
                sender.verify(b"", headers, self._clock.now())
            body = await _body_of(request)
            if reply := sender.answer_unsigned(body, headers):
                return _response(reply)
            sender.verify(body, headers, self._clock.now())
        except Unverified as error:
            raise Refused(str(error), 401) from None
        outcome = await self._submit(body, headers.copy())
        if isinstance(outcome, Refused):
            raise outcome
        if sender.wants_empty_answer and (isinstance(outcome, Queued) or outcome is _IGNORED):
            return web.Response()
        return _response(outcome) if isinstance(outcome, Reply) else accepted(outcome)

    async def _submit(self, body: bytes, headers: CIMultiDict[str]) -> _Outcome:
        """Hands the delivery to this DAG's thread, where the user's functions may take time."""
        weight = len(body) + sum(map(len, headers.values())) + _OVERHEAD_BYTES
        if self._backlog + weight > _BACKLOG_BYTES:
            return Refused(f"{self._dag.id} has too many deliveries in hand. Try again.", 429)
        delivery = _Delivery(body, headers, asyncio.get_running_loop().create_future())
        self._backlog += weight
        self._waiting.append(delivery)
        self._storing.wake()
        try:
            return await delivery.outcome
        finally:
            self._backlog -= weight

    def _store_waiting(self) -> None:
        while self._waiting:
            batch: list[_Delivery] = []
            size = 0
            while self._waiting and len(batch) < _BATCH and size < _BATCH_BYTES:
                batch.append(self._waiting.popleft())
                size += len(batch[-1].body)
            outcomes = self._context.run(self._store, batch)
            with suppress(RuntimeError):  # The loop is closed.
                batch[0].outcome.get_loop().call_soon_threadsafe(_answer, batch, outcomes)
            self._dispatcher.claiming.wake()

    def _store(self, batch: Sequence[_Delivery]) -> list[_Outcome]:
        read = [self._refusal_by_verifier(one) or self._read(one) for one in batch]
        offers = [offer for offer in read if isinstance(offer, Offer)]
        try:
            verdicts = self._dispatcher.accept(offers, self._webhook.dedup_window) if offers else []
        except Exception as error:
            unforeseen = not isinstance(error, StoreError)
            log.error("A webhook of %s was refused: %s", self._dag.id, error, exc_info=unforeseen)
            # The sender is not told where the store is.
            failure = Refused("The delivery could not be stored. Try again.", 503)
            return [failure if isinstance(one, Offer) else one for one in read]
        outcomes = (self._unstorable(it) if isinstance(it, Unstorable) else it for it in verdicts)
        return [next(outcomes) if isinstance(one, Offer) else one for one in read]

    def _refusal_by_verifier(self, delivery: _Delivery) -> Refused | None:
        if (verifier := self._webhook.verifier) is None:
            return None
        try:
            verdict = verifier(delivery.body, delivery.headers)
        except BaseException as error:
            # Its message may quote the expected signature, or the secret.
            log.warning("The auth function of %s raised %s.", self._dag.id, type(error).__name__)
        else:
            # Truth is not enough: libraries return objects that describe a failure.
            if verdict is True:
                return None
            if verdict is not False:
                problem = "The auth function of %s must return True or False, not %s."
                log.warning(problem, self._dag.id, type(verdict).__name__)
        return Refused("The delivery could not be verified.", 401)

    def _read(self, delivery: _Delivery) -> Offer | Reply | Refused:
        dag, webhook, sender = self._dag, self._webhook, self._webhook.sender
        body, headers = None, delivery.headers
        try:
            if delivery.body or webhook.needs_body(dag.parameters):
                body = parse_body(delivery.body, headers.get("Content-Type", ""), sender.json_field)
            # What `params` gives is stored, so it must not see a credential.
            for name in filter(None, (*_CREDENTIALS, sender.secret_header)):
                headers.popall(name, None)
            if sender.secret_field and isinstance(body, dict):
                body.pop(sender.secret_field, None)
            if reply := sender.answer(body, headers):
                return reply
            if webhook.when and not webhook.when(body, headers):
                return _IGNORED
            key = webhook.key_for(body, headers)
            given = webhook.params_for(body, headers, dag.parameters)
            header = api.new_header(dag, dag.bind((), given))
        except ParamError as error:
            return Refused(str(error), 400)
        except BaseException as error:
            # The message of an error in the user's function is for the user, not for the sender.
            log.warning("A webhook of %s was refused:\n%s", dag.id, ErrorRecord.of(error).traceback)
            return Refused(f"{dag.id} cannot use this body ({type(error).__name__}).", 400)
        header.trigger = "webhook"
        return Offer(header, key, tuple(given))

    def _unstorable(self, verdict: Unstorable) -> Refused:
        problem = (
            f"{self._dag.id} cannot queue its parameter {verdict.name!r}: {verdict.reason}. "
            "Make it the parameter's default, or fetch it in a node."
        )
        log.error("%s", problem)
        return Refused(problem, 500)


async def _body_of(request: web.Request) -> bytes:
    too_large = f"The body is larger than {MAX_BODY_BYTES >> 20} MiB."
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise Refused(too_large, 413)
    try:
        async with asyncio.timeout(_READ_SECONDS):
            body = await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise Refused(too_large, 413) from None
    except TimeoutError:
        raise Refused(f"The body did not arrive within {_READ_SECONDS} s.", 408) from None
    except (web.RequestPayloadError, ConnectionError):
        raise Refused("The body is cut short, or is not encoded as it says.", 400) from None
    if len(body) > MAX_BODY_BYTES:
        raise Refused(too_large, 413)
    return body


def _response(reply: Reply) -> web.Response:
    if reply.json is None:
        return web.Response(headers=reply.headers)
    return web.json_response(reply.json, headers=reply.headers)


def _answer(batch: Sequence[_Delivery], outcomes: Sequence[_Outcome]) -> None:
    for delivery, outcome in zip(batch, outcomes, strict=True):
        if not delivery.outcome.done():
            delivery.outcome.set_result(outcome)
