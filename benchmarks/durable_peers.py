"""Sets up each durable peer, with its telemetry off, and gives a function that runs a workload.

Each runs its steps one after another in one process, which for trivial steps is its fastest way.
"""

import asyncio
import os
import sqlite3
from contextlib import closing, contextmanager

from sqlalchemy import Engine, event

os.environ.update(
    DO_NOT_TRACK="1",
    DAGSTER_DISABLE_TELEMETRY="1",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
)


def sqlite_in_wal_mode(folder):
    with closing(sqlite3.connect(folder / "dbos.sqlite")) as connection:
        connection.execute("PRAGMA journal_mode=WAL")

    @event.listens_for(Engine, "connect")
    def sync_no_more_than_flowkit(connection, record):
        if isinstance(connection, sqlite3.Connection):
            connection.execute("PRAGMA synchronous=NORMAL")

    return f"sqlite:///{folder / 'dbos.sqlite'}"


@contextmanager
def dbos(work, url, *, is_async):
    from dbos import DBOS

    config = {"name": "benchmark", "system_database_url": url, "log_level": "ERROR"}
    DBOS(config={**config, "run_admin_server": False, "enable_otlp": False})
    steps = {function: DBOS.step()(function) for function in work.functions}

    @DBOS.workflow()
    def in_order():
        return work.wire(steps.get)

    @DBOS.workflow()
    async def awaited_in_order():
        made = []
        for step, parents in zip(steps.values(), work.parents, strict=True):
            made.append(await step(*[made[parent] for parent in parents]))
        return [made[leaf] for leaf in work.leaves]

    DBOS.launch()
    # DBOS lends its thread pool to the loop, and asyncio.run would shut that down.
    loop = asyncio.new_event_loop()
    try:
        yield (lambda: loop.run_until_complete(awaited_in_order())) if is_async else in_order
    finally:
        DBOS.destroy(destroy_registry=True)
        loop.close()


@contextmanager
def prefect(work, folder):
    os.environ.update(PREFECT_HOME=str(folder), PREFECT_LOGGING_LEVEL="ERROR")
    # Its server logs tracebacks into the table as it is shut down.
    os.environ.update(PREFECT_SERVER_LOGGING_LEVEL="CRITICAL")
    os.environ.pop("PREFECT_API_URL", None)
    from prefect import flow, task
    from prefect.testing.utilities import prefect_test_harness

    tasks = {
        function: task(
            function, persist_result=True, result_storage_key=function.__name__ + "-{flow_run.id}"
        )
        for function in work.functions
    }

    @flow
    def in_order():
        return work.wire(tasks.get)

    with prefect_test_harness(server_startup_timeout=120):
        yield in_order


@contextmanager
def dagster(work, folder):
    import dagster as dg

    ops = {function: dg.op(function) for function in work.functions}

    @dg.job(
        resource_defs={"io_manager": dg.FilesystemIOManager()},
        config={"loggers": {"console": {"config": {"log_level": "ERROR"}}}},
    )
    def in_order():
        work.wire(ops.get)

    def run():
        result = in_order.execute_in_process(instance=instance)
        return [result.output_for_node(name) for name in work.names]

    settings = {"telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(folder), overrides=settings) as instance:
        yield run
