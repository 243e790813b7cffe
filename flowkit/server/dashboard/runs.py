"""The pages about one run."""

from flowkit.server.answers import Refused
from flowkit.server.dashboard.forms import ValueForm
from flowkit.server.dashboard.visits import Page, Redirect, Visit
from flowkit.store import listing
from flowkit.views.node_summary import NodeSummary, RunSummary
from flowkit.views.pages import RunView
from flowkit.views.timeline import Detail
from flowkit.views.waits import WaitSummary

_ITEMS_A_PAGE = 200
_ATTEMPTS, _LOG_CHARACTERS = 1000, 20_000_000


def one(visit: Visit) -> Page:
    view = RunView(visit.run())
    database, header = visit.deployment.database, view.header
    values = {
        "view": view,
        "form_of": ValueForm,
        "newest": database.newest(header.id).header(),
        "cancelling": not header.status.ended and listing.is_cancelling(database, header.id),
    }
    return Page("one_run.html", values)


def node(visit: Visit) -> Page:
    """All that is known of one node or item, which a run's page may have had to shorten."""
    record, name = visit.run(), visit.fields.get("name", "").strip()
    run, found = RunSummary(record), record.node(name)
    is_own = name in run.nodes
    summary = run.summary_of((name,)) if is_own else NodeSummary([found], run.now)
    items = sorted(found.items, key=lambda item: item.error is None)[:_ITEMS_A_PAGE]
    values = {
        "header": run.header,
        "name": name,
        "summary": summary,
        "it": Detail(found, _ATTEMPTS, _LOG_CHARACTERS),
        "items": [NodeSummary([item], run.now) for item in items],
    }
    return Page("node.html", values)


def cancel(visit: Visit) -> Redirect:
    return Redirect(f"/runs/{visit.deployment.cancel(visit.fields['id'])}")


def signal(visit: Visit) -> Redirect:
    """It answers only what the page showed, and never a replay that may show something else."""
    visit.deployment.check_writable()
    run, name = visit.run(), visit.fields.get("name")
    wait = next((wait for wait in run.waits if wait.name == name), None)
    if wait is None or WaitSummary(run, wait).question != visit.fields.get("question", ""):
        raise Refused(f"Nothing was sent: run {run.id} no longer waits for what this page showed.")
    value = ValueForm(wait.schema or {}).read(visit.under("field-"))
    sender = f"{visit.fields.get('sender', 'someone')}, in the dashboard"
    visit.deployment.signal(run.id, wait.name, value, sender)
    return Redirect(f"/runs/{run.id}")
