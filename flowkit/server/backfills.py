"""The backfills that a server has been asked for. Their runs take slots like any others."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context as Variables
from functools import partial
from typing import Any

from flowkit.authoring.backfill import Backfill, Listener
from flowkit.authoring.dag import DAG
from flowkit.authoring.past_ticks import PastTicks
from flowkit.authoring.run import Run
from flowkit.engine.api import RunRequest
from flowkit.engine.runtime.host import in_background
from flowkit.server.answers import Refused
from flowkit.server.periodic_task import log
from flowkit.views.data import Data, problem_data, run_summary

_ENDED_KEPT = 100


class Backfills:
    """One lasts only as long as its server. Asked for again, it goes on from its stored runs."""

    def __init__(self, queue: Callable[..., str], context: Variables) -> None:
        self._queue = queue
        self._context = context
        self._lock = threading.Lock()
        self._jobs: dict[str, tuple[Backfill, Future[None]]] = {}

    def start(self, dag: DAG, concurrency: int = 1, **options: Any) -> str:
        context, job_id = self._context.copy(), os.urandom(8).hex()
        backfill = Backfill(context.run(PastTicks, dag, dag.crons, **options), concurrency)
        decided = any(options.get(name) for name in ("rerun", "reuse", "changed"))
        work = partial(context.run, self._run, backfill, decided)
        with self._lock:
            ended = [id for id, (_, future) in self._jobs.items() if future.done()]
            for old in ended[:-_ENDED_KEPT]:
                del self._jobs[old]
            self._jobs[job_id] = backfill, in_background(work)
        return job_id

    def _run(self, backfill: Backfill, decided: bool) -> None:
        def launch(request: RunRequest, opened: Listener) -> None:
            assert request.database is not None
            opened(Run(request.database.journal(self._queue(request, decided=decided))))

        try:
            backfill.run(launch)
        except BaseException as error:
            log.warning("A backfill of %s is not complete: %s", backfill.ticks.pipeline.id, error)
            raise

    def describe(self, job_id: str) -> Data:
        if job_id not in self._jobs:
            raise Refused(f"This server knows of no backfill {job_id!r}.", 404)
        backfill, future = self._jobs[job_id]
        error = future.exception() if (ended := future.done()) else None
        runs = [run_summary(run.journal.header()) for run in list(backfill.runs)]
        return {
            "ended": ended,
            "ok": ended and not error and all(run["ok"] for run in runs),
            "runs": runs,
            "error": error and str(error),
            "problems": list(map(problem_data, getattr(error, "problems", ()))),
        }

    def stop(self) -> None:
        with self._lock:
            for backfill, _ in self._jobs.values():
                backfill.stopped = True
