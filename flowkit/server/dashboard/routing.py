"""Which page answers which address, and how a page becomes a response."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from flowkit.engine.runtime.host import off_loop
from flowkit.model.errors import FlowkitError
from flowkit.server.answers import status_of
from flowkit.server.browsers import base_of
from flowkit.server.dashboard import dags, lists, replaying, runs
from flowkit.server.dashboard.visits import Page, Redirect, Visit
from flowkit.server.deployment import Deployment
from flowkit.views.rendering import environment, styles

_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_View = Callable[[Visit], Page | Redirect]


def routes(deployment: Deployment) -> list[web.RouteDef]:
    def page(view: _View) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            sent = {**request.query, **await request.post(), **request.match_info}
            fields = {name: text for name, text in sent.items() if text and isinstance(text, str)}
            visit = Visit(deployment, fields)
            return await off_loop(_respond, view, visit, base_of(request.path))

        return answer

    return [
        web.get("/", page(dags.overview)),
        # A DAG's id may be `..`, so it goes in the query.
        web.get("/dag", page(dags.one)),
        web.get("/dag/start", page(dags.start_form)),
        web.post("/dag/start", page(dags.start)),
        web.post("/dag/pause", page(partial(dags.set_paused, True))),
        web.post("/dag/resume", page(partial(dags.set_paused, False))),
        web.get("/runs", page(lists.runs)),
        web.get("/runs/{id}", page(runs.one)),
        web.get("/runs/{id}/node", page(runs.node)),
        web.post("/runs/{id}/cancel", page(runs.cancel)),
        web.post("/runs/{id}/signal", page(runs.signal)),
        web.post("/runs/{id}/dismiss", page(lists.dismiss)),
        web.get("/runs/{id}/plan", page(replaying.plan)),
        web.post("/runs/{id}/plan", page(replaying.plan)),
        web.post("/runs/{id}/replay", page(replaying.start)),
        web.get("/dead-letters", page(lists.dead_letters)),
        web.get("/dashboard.css", _file("dashboard.css", "text/css", "graph", "panel", "page")),
        web.get("/dashboard.js", _file("dashboard.js", "text/javascript")),
    ]


def _respond(view: _View, visit: Visit, base: str) -> web.Response:
    try:
        page = view(visit)
    except FlowkitError as error:
        status = status_of(error)
        page = Page("refusal.html", {"error": error, "passing": status == 503}, status)
    if isinstance(page, Redirect):
        return web.Response(status=303, headers={"Location": base + page.path})
    template = environment(__package__).get_template(page.template)
    return web.Response(
        status=page.status,
        text=template.render(page.values, base=base, deployment=visit.deployment),
        content_type="text/html",
        headers={"Content-Security-Policy": _POLICY},
    )


def _file(name: str, content_type: str, *shared_styles: str) -> Handler:
    own = (files(__package__) / "templates" / name).read_text("utf-8")
    text = str(styles(*shared_styles)) + own

    async def answer(request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return answer
