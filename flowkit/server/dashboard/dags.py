"""The pages about DAGs: all of them, one with its recent runs, and the form that starts one."""

import secrets
from hashlib import sha256
from typing import Any
from urllib.parse import urlencode

from flowkit.authoring.written_params import read_params
from flowkit.server.answers import Refused
from flowkit.server.dashboard.forms import Field
from flowkit.server.dashboard.lists import dag_ids
from flowkit.server.dashboard.visits import Page, Redirect, Visit
from flowkit.server.deployment import Deployment
from flowkit.server.starting import start_run
from flowkit.store import listing
from flowkit.store.state import values as state_values
from flowkit.store.triggers import ticks
from flowkit.views.grid import Grid
from flowkit.views.text import preview

_RECENT, _LATEST, _COLUMNS = 14, 10, 14


def overview(visit: Visit) -> Page:
    deployment, database = visit.deployment, visit.deployment.database
    latest = listing.with_lines(database, database.runs(limit=_LATEST))
    paused = ticks.paused(database)
    recent = listing.recent(database, dag_ids(deployment), _RECENT)
    dags = [{**_triggers(deployment, name, paused), "recent": recent[name]} for name in recent]
    return Page("overview.html", {"dags": dags, "runs": latest})


def one(visit: Visit) -> Page:
    deployment, name = visit.deployment, visit.fields.get("dag", "")
    database = deployment.database
    runs = database.runs(name, limit=_COLUMNS)
    states = state_values.listed(database, name)
    if not (runs or states or name in deployment.dags):
        raise Refused(f"No DAG {name!r} is served here, and the store has no run of one.", 404)
    values = {
        "row": _triggers(deployment, name, ticks.paused(database)),
        "states": states,
        "grid": Grid(runs),
        "runs": listing.with_lines(database, runs[:_LATEST]),
    }
    return Page("one_dag.html", values)


def set_paused(paused: bool, visit: Visit) -> Redirect:
    name = visit.fields.get("dag", "")
    visit.deployment.set_paused(name, paused)
    return Redirect(f"/dag?{urlencode({'dag': name})}")


def start_form(visit: Visit) -> Page:
    dag = visit.deployment.served(visit.fields.get("dag", ""))
    defaults, required = dag.parameters.defaults, dag.parameters.unbound(0, ())
    fields = [
        Field(
            name,
            schema,
            schema,
            name in required and not dag.parameters.wrapped,
            preview(defaults[name]) if name in defaults else "",
        )
        for name, schema in dag.parameter_schemas().items()
    ]
    return Page("start.html", {"dag": dag, "fields": fields, "once": secrets.token_hex(16)})


def start(visit: Visit) -> Redirect:
    deployment = visit.deployment
    dag = deployment.served(visit.fields.get("dag", ""))
    params = deployment.context.copy().run(read_params, dag, visit.under("param-"))
    # A form that is sent twice starts one run. Sent again with other values, it starts another.
    key = sha256(ascii(visit.fields).encode()).hexdigest() if "once" in visit.fields else None
    return Redirect(f"/runs/{start_run(deployment, dag, params, key).run_id}")


def _triggers(deployment: Deployment, name: str, paused: dict[str, float]) -> dict[str, Any]:
    dag = deployment.dags.get(name)
    return {
        "id": name,
        "dag": dag,
        "schedules": deployment.schedules(name) if dag else [],
        "paused": paused.get(name),
        "dropped": ticks.dropped(deployment.database, name, limit=1) if dag and dag.crons else [],
        "others": [type(t).__name__ for t in dag.triggers if t not in dag.crons] if dag else [],
    }
