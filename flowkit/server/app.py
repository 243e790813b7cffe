"""Every route of the server, and which of them are open."""

import logging

from aiohttp import web
from aiohttp.http import HttpProcessingError

from flowkit.server import api
from flowkit.server.answers import Refused, answer_errors
from flowkit.server.dashboard import routing
from flowkit.server.deployment import Deployment
from flowkit.server.guard import Guard, add_headers
from flowkit.server.webhooks import MAX_BODY_BYTES

_IN_HAND_SECONDS = 5

# aiohttp's report of a malformed request quotes the line, which may hold a token.
_http_log = logging.getLogger("flowkit.server.http")
_http_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


def runner_for(deployment: Deployment, token: str) -> web.AppRunner:
    async def hook(request: web.Request) -> web.Response:
        if receiver := deployment.receivers.get(request.match_info["dag"]):
            return await receiver.receive(request)
        raise Refused("No DAG with this id and a Webhook is served here.", 404)

    async def health(request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    # Before 3.14, aiohttp refuses a body of exactly this size. The receiver has the exact check.
    app = web.Application(middlewares=[answer_errors], client_max_size=MAX_BODY_BYTES + 1)
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.post("/hooks/{dag:[^/]+}", hook), web.get("/healthz", health)])
    app.add_routes(Guard(token).protect([*api.routes(deployment), *routing.routes(deployment)]))
    # No access log: the address of a first visit holds the token.
    return web.AppRunner(app, access_log=None, logger=_http_log, shutdown_timeout=_IN_HAND_SECONDS)
