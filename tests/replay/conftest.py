import pytest

from tests.support.replays import Work


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def place(request):
    """What to give as `store`: nothing, and then each kind of store."""
    return None if request.param == "memory" else request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def work():
    return Work()
