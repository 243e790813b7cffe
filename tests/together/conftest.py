"""Each test runs on threads with SQLite, and on Dask with PostgreSQL."""

from functools import partial

import pytest

from flowkit import dag
from tests.support.ledger import Ledger
from tests.support.workers import dask_client


@pytest.fixture(scope="package")
def dask():
    from flowkit.dask import Dask

    with dask_client(workers=1, threads=4) as client, Dask(client) as executor:
        yield executor


@pytest.fixture(params=["sqlite", "postgres and dask"])
def pipeline(request):
    """To be used like `@dag`."""
    get = request.getfixturevalue
    if request.param == "sqlite":
        return partial(dag, store=get("sqlite_store"))
    return partial(dag, store=get("postgres_store"), executor=get("dask"))


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)
