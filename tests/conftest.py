"""Workers, stores and a clean environment for all tests, and a last look for what they left."""

import gc
import os
import shutil
import signal
import sys
from unittest.mock import patch

import pytest

from tests.support import compiled_sql, forking, workers
from tests.support.leaks import close_idle_connections, first_seen, note_what_is_new  # noqa: F401

# A shell starts a background job with SIGINT ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """None for one file. Otherwise over two for each core, since many tests wait for something."""
    files = {argument.partition("::")[0] for argument in config.args}
    if len(files) == 1 and os.path.isfile(*files):
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(2 * cores + 1, 12)


def pytest_configure(config):
    config.addinivalue_line("markers", "new_store: the test's store is made by its first use")


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on every id, and bytes may hold the time, as gzip's do."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable():
    """A lone surrogate in a test's output would end the session: a worker cannot send it."""
    return _encodable((yield))


def _encodable(data):
    if isinstance(data, str):
        return data.encode(errors="backslashreplace").decode()
    if isinstance(data, dict):
        return {key: _encodable(value) for key, value in data.items()}
    return type(data)(map(_encodable, data)) if type(data) in (list, tuple) else data


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """A test file that one worker has rewritten is there for the others."""
    with patch.object(sys, "dont_write_bytecode", False):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests last for the session, so no garbage collection need walk them.

    Collections are also made rarer: a test that needs one asks for it.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    # Any change in the environment replaces the "process" workers, which takes a while.
    os.environ["PYTEST_CURRENT_TEST"] = "tests"


@pytest.fixture(scope="session", autouse=True)
def _clean_environment():
    for name in [name for name in os.environ if name.startswith("FLOWKIT_")]:
        del os.environ[name]


@pytest.fixture(scope="session", autouse=True)
def _fork_servers(first_seen):  # noqa: F811
    """They end before the last look for leaks."""
    yield
    forking.stop_server()
    workers.stop_fork_server()


@pytest.fixture(scope="session", autouse=True)
def _compiled_sql():
    with compiled_sql.shared_between_stores():
        yield


@pytest.fixture(scope="session")
def postgres():
    """The server that all tests share."""
    from tests.support.postgres import Postgres, find_programs

    if find_programs() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def _postgres_stores(postgres):
    from tests.support.stores import PostgresStores

    return PostgresStores(postgres)


@pytest.fixture
def postgres_store(request, _postgres_stores):
    is_new = request.node.get_closest_marker("new_store")
    with _postgres_stores.new() if is_new else _postgres_stores.empty() as location:
        yield location


@pytest.fixture(scope="session")
def _sqlite_template(tmp_path_factory):
    from tests.support.stores import make_template

    return make_template(str(tmp_path_factory.mktemp("template")))


@pytest.fixture
def sqlite_store(request, tmp_path, _sqlite_template):
    if not request.node.get_closest_marker("new_store"):
        shutil.copytree(_sqlite_template, tmp_path / "store")
    yield str(tmp_path / "store")
    close_idle_connections(sqlite_only=True)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The location of an empty store, of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_store")
