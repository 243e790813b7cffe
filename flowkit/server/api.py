"""The runs API. Its endpoints block, so they run off the loop."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from flowkit.engine.runtime.host import off_loop
from flowkit.model.checks import suggest
from flowkit.model.errors import ParamError
from flowkit.model.record import RunRecord
from flowkit.model.state import StateName
from flowkit.model.status import RunStatus
from flowkit.scheduler.choices import RERUN, REUSE
from flowkit.server.answers import accepted, parse_json
from flowkit.server.deployment import Deployment
from flowkit.server.starting import start_run
from flowkit.store.state import values
from flowkit.store.triggers.queue import Queued
from flowkit.views.data import letter_data, plan_data, run_details, run_summary, state_data

_USUAL_LIMIT, _MAX_LIMIT = 50, 1000
_Options = dict[str, tuple[Any, str]]
_START_OPTIONS: _Options = {"dag": (str, "a DAG's id"), "params": (dict, "an object of parameters")}
_REPLAY_OPTIONS: _Options = {
    "rerun": (list | str, "a list of node ids"),
    "reuse": (list | str, "a list of node ids"),
    "assume": (dict, "an object of node ids and values"),
    "params": (dict, "an object of parameters"),
    "changed": (str, '"rerun" or "reuse"'),
    "allow_stale": (bool, "true or false"),
    "dry_run": (bool, "true or false"),
}
_BACKFILL_OPTIONS: _Options = {
    "start": (str, 'a time, like "2027-01-31"'),
    "end": (str, 'a time, like "2027-01-31"'),
    "concurrency": (int, "a whole number"),
    **{name: _REPLAY_OPTIONS[name] for name in ("rerun", "reuse", "changed")},
}


@dataclass(frozen=True, slots=True)
class _Call:
    deployment: Deployment
    request: web.Request
    body: bytes

    def __getitem__(self, name: str) -> str:
        """A part of the path."""
        return self.request.match_info[name]


def routes(deployment: Deployment) -> list[web.RouteDef]:
    def blocking(endpoint: Callable[[_Call], web.Response]) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            call = _Call(deployment, request, await request.read())
            return await off_loop(endpoint, call)

        return answer

    dag = "/api/dags/{dag:[^/]+}"
    return [
        web.get("/api/runs", blocking(_list_runs)),
        web.post("/api/runs", blocking(_start)),
        web.get("/api/runs/{id}", blocking(_show_run)),
        web.post("/api/runs/{id}/replay", blocking(_replay)),
        web.post("/api/runs/{id}/cancel", blocking(_cancel)),
        web.post("/api/runs/{id}/dismiss", blocking(_dismiss)),
        web.post("/api/runs/{id}/signals/{name:.+}", blocking(_signal)),
        web.get("/api/dead-letters", blocking(_list_letters)),
        web.post(dag + "/pause", blocking(partial(_set_paused, True))),
        web.post(dag + "/resume", blocking(partial(_set_paused, False))),
        web.post(dag + "/backfill", blocking(_backfill)),
        web.get("/api/backfills/{id}", blocking(_show_backfill)),
        # The DAG of a state need not be a served one: it may be the child of one.
        web.get(dag + "/state", blocking(_list_states)),
        web.put(dag + "/state/{name}", blocking(_change_state)),
        web.delete(dag + "/state/{name}", blocking(_change_state)),
    ]


def _list_runs(call: _Call) -> web.Response:
    journals = call.deployment.database.runs(**_filters(call.request, "status"))
    return web.json_response([run_summary(journal.header()) for journal in journals])


def _start(call: _Call) -> web.Response:
    options = _options(call.body, "A run", _START_OPTIONS, '{"dag": "sync", "params": {}}')
    if "dag" not in options:
        raise ParamError('Say which DAG to start, like {"dag": "sync"}.')
    dag, key = call.deployment.served(options["dag"]), call.request.headers.get("Idempotency-Key")
    return accepted(start_run(call.deployment, dag, options.get("params", {}), key))


def _show_run(call: _Call) -> web.Response:
    return web.json_response(run_details(call.deployment.run(call["id"])))


def _replay(call: _Call) -> web.Response:
    options = _options(call.body, "A replay", _REPLAY_OPTIONS, '{"rerun": ["load"]}')
    if options.get("changed") not in (None, RERUN, REUSE):
        raise ParamError(f"changed must be {_REPLAY_OPTIONS['changed'][1]}.")
    dry_run = options.pop("dry_run", False)
    request = call.deployment.request_replay(call["id"], **options)
    if dry_run:
        assert request.plan is not None
        return web.json_response(plan_data(request.plan))
    return accepted(Queued(call.deployment.queue_here(request, decided=any(options.values()))))


def _cancel(call: _Call) -> web.Response:
    return web.json_response({"run_id": call.deployment.cancel(call["id"])}, status=202)


def _dismiss(call: _Call) -> web.Response:
    return web.json_response({"run_id": call.deployment.dismiss(call["id"])})


def _signal(call: _Call) -> web.Response:
    sender = call.request.query.get("sender") or f"the runs API, from {call.request.remote}"
    value = parse_json(call.body) if call.body.strip() else None
    taker = call.deployment.signal(call["id"], call["name"], value, sender)
    return web.json_response({"run_id": taker}, status=202)


def _list_letters(call: _Call) -> web.Response:
    journals = call.deployment.database.letters(**_filters(call.request, "resolved"))
    return web.json_response([letter_data(RunRecord(journal)) for journal in journals])


def _set_paused(paused: bool, call: _Call) -> web.Response:
    call.deployment.set_paused(call["dag"], paused)
    return web.json_response({"dag": call["dag"], "paused": paused})


def _backfill(call: _Call) -> web.Response:
    dag, example = call.deployment.served(call["dag"]), '{"start": "2027-01-01"}'
    options = _options(call.body, "A backfill", _BACKFILL_OPTIONS, example)
    if "start" not in options:
        raise ParamError(f"Say where to start, like {example}.")
    job_id = call.deployment.backfills.start(dag, **options)
    return web.json_response({"backfill_id": job_id}, status=202)


def _show_backfill(call: _Call) -> web.Response:
    return web.json_response(call.deployment.backfills.describe(call["id"]))


def _list_states(call: _Call) -> web.Response:
    found = values.listed(call.deployment.database, call["dag"], _key(call.request))
    return web.json_response(list(map(state_data, found)))


def _change_state(call: _Call) -> web.Response:
    call.deployment.check_writable()
    database = call.deployment.database
    name = StateName(call["dag"], call["name"], _key(call.request) or "")
    if call.request.method == "DELETE":
        return web.json_response(state_data(values.reset_state(database, name)))
    return web.json_response(state_data(values.set_state(database, name, parse_json(call.body))))


def _key(request: web.Request) -> str | None:
    # A misspelt key must not come to mean the state that has none.
    for name in request.query.keys() - {"key", "token"}:
        raise ParamError(f"A state takes no {name!r}, only a key.")
    return request.query.get("key")


def _filters(request: web.Request, own: str) -> dict[str, Any]:
    """Those that all lists have, and the one that is this list's own."""
    query, names = request.query, ["dag", own, "limit", "before", "token"]
    for name in query:
        if name not in names:
            raise ParamError(f"There is no filter {name!r}. {suggest(name, names)}")
    limit = query.get("limit", str(_USUAL_LIMIT))
    if not (re.fullmatch(r"[0-9]{1,4}", limit) and 1 <= int(limit) <= _MAX_LIMIT):
        raise ParamError(f"limit must be from 1 to {_MAX_LIMIT}. Page on with before=<run id>.")
    if query.get("resolved", "true") not in ("true", "false"):
        raise ParamError("resolved must be true or false.")
    known = [status.value for status in RunStatus]
    statuses = [name for given in query.getall("status", []) for name in given.split(",") if name]
    for status in statuses:
        if status not in known:
            raise ParamError(f"There is no status {status!r}. {suggest(status, known)}")
    return {
        "dag": query.get("dag") or None,
        own: statuses or None if own == "status" else query.get(own) == "true",
        "limit": int(limit),
        "before": query.get("before") or None,
    }


def _options(body: bytes, subject: str, known: _Options, example: str) -> dict[str, Any]:
    options = parse_json(body) if body.strip() else {}
    if not isinstance(options, dict):
        raise ParamError(f"The body must be an object, like {example}.")
    for name, value in options.items():
        if name not in known:
            raise ParamError(f"{subject} has no option {name!r}. {suggest(name, known)}")
        kind, expected = known[name]
        if not (value is None or isinstance(value, kind)):
            raise ParamError(f"{name} must be {expected}.")
    return {name: value for name, value in options.items() if value is not None}
