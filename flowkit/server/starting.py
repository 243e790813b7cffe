"""Starts the runs that people ask for, in the dashboard or through the runs API."""

from collections.abc import Mapping
from typing import Any

from flowkit.authoring.dag import DAG
from flowkit.engine import api
from flowkit.model.journal import Header
from flowkit.server.answers import Refused
from flowkit.server.deployment import Deployment
from flowkit.store.triggers import queue
from flowkit.store.triggers.queue import Offer, Queued, Unstorable

_KEY_SECONDS = 24 * 3600


def start_run(
    deployment: Deployment, dag: DAG, params: Mapping[str, Any], key: str | None
) -> Queued:
    """Queues a run, unless a request with this key has made one in the last day."""
    dispatcher = deployment.dispatchers[dag.id]
    header = api.new_header(dag, deployment.context.copy().run(dag.bind, (), params))
    header.trigger = "manual"
    offer = Offer(header, key and f"manual:{key}", tuple(params))
    [verdict] = dispatcher.accept([offer], _KEY_SECONDS)
    if isinstance(verdict, Refused):
        raise verdict
    if isinstance(verdict, Unstorable):
        return _start_here(deployment, dag, header, offer.key)
    dispatcher.claiming.wake()
    return verdict


def _start_here(deployment: Deployment, dag: DAG, header: Header, key: str | None) -> Queued:
    """The store cannot keep one of its parameters, such as a secret, so it waits in memory."""
    database, now = deployment.database, header.created_at
    made = {key: header.id} if key else {}
    if not (lock := database.lock(f"start:{dag.id}:{key or header.id}")):
        raise Refused("This request was sent twice, and the first is being started.")
    with lock:
        with database.writing() as connection:
            for earlier in queue.key_holders(connection, dag.id, made, now).values():
                return Queued(earlier, duplicate=True)
        request = api.request_run(dag, header, deployment.context.copy(), record_errors=True)
        deployment.queue_here(request, decided=True)
        with database.writing(sync=True) as connection:
            queue.hold_keys(connection, dag.id, made, now + _KEY_SECONDS)
    return Queued(header.id)
