"""Values that are saved by one process and loaded by another."""

import pandas as pd
import pytest

from flowkit import Store, StoreError

VALUES = """
    import enum, dataclasses, pydantic

    class Colour(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Line:
        colour: Colour

    class Order(pydantic.BaseModel):
        id: int
        lines: list[Line]

    @node
    def make():
        return Order(id=1, lines=[Line(Colour.RED)]), (1, (2,))

    def write():
        make.run()

    def read():
        back = Store().runs()[0]["make"]
        say(type(back) is tuple and back == make())

    if __name__ == "__main__":
        globals()[sys.argv[1]]()
"""


def test_a_frame_comes_back_exactly(store, script):
    source = """
        import pandas as pd
        times = pd.date_range("2027-03-27", periods=3, tz="Europe/Paris")
        frame = pd.DataFrame({"at": times, "count": pd.array([1, None, 3], dtype="Int64")})
        node(lambda: frame, id="make").run()
    """
    script(store, source).finish()
    times = pd.date_range("2027-03-27", periods=3, tz="Europe/Paris")
    frame = pd.DataFrame({"at": times, "count": pd.array([1, None, 3], dtype="Int64")})
    pd.testing.assert_frame_equal(Store(store).runs()[0]["make"], frame)


def test_a_model_and_a_tuple_come_back_exactly_with_or_without_their_script(sqlite_store, script):
    script(sqlite_store, VALUES, "write").finish()
    assert script(sqlite_store, VALUES, "read").finish() == "True"
    order, _ = Store(sqlite_store).runs()[0]["make"]
    assert str(order) == "id=1 lines=[Line(colour=<Colour.RED: 1>)]"


@pytest.mark.parametrize("module", ["job", "jobs.job"])
def test_a_file_shares_its_classes_whether_it_is_run_or_imported(
    sqlite_store, script, tmp_path, module
):
    (tmp_path / "jobs").mkdir()
    file = f"{module.replace('.', '/')}.py"
    script(sqlite_store, VALUES, "write", name=file).finish()
    importer = f"import {module} as job; job.read(); job.write()"
    assert script(sqlite_store, importer, name="importer.py").finish() == "True"
    assert script(sqlite_store, VALUES, "read", name=file).finish() == "True"


@pytest.mark.parametrize(
    "body",
    ["def header(self): return [TOKEN for _ in 'x']", "def f(a=TOKEN): pass", "_key = TOKEN"],
)
def test_a_class_never_takes_the_variables_of_its_script_along(sqlite_store, script, body):
    source = f"""
        TOKEN = "open sesame"

        class Client:
            {body}

        node(lambda: Client(), id="make").run()
    """
    script(sqlite_store, source).finish()
    with pytest.raises(StoreError, match=r"Client is not defined here; import .*job\.py"):
        Store(sqlite_store).runs()[0]["make"]


def test_a_class_from_a_notebook_comes_back_once_its_cell_has_run_again(sqlite_store, script):
    source = """
        import dataclasses
        del __file__
        UNIT = "kg"

        @dataclasses.dataclass
        class Weight:
            amount: int
            def show(self):
                return UNIT

        if runs := Store().runs():
            say(runs[0]["make"] == Weight(3))
        else:
            node(lambda: Weight(3), id="make").run()
    """
    script(sqlite_store, source, name="first.py").finish()
    assert script(sqlite_store, source, name="second.py").finish() == "True"


@pytest.mark.timeout(600)
def test_a_gigabyte_comes_back_exactly_and_is_never_copied_whole(store, script):
    source = """
        import random, resource, xxhash

        @node
        def make():
            # No two chunks are alike, and PostgreSQL can still compress each.
            value = random.Random(0).randbytes(2003) * 537_000
            say(len(value), xxhash.xxh3_128_hexdigest(value))
            return value

        if runs := Store().runs():
            value = runs[0]["make"]
            say(len(value), xxhash.xxh3_128_hexdigest(value))
            Store().prune(0)
        else:
            make.run()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert peak * (1 if sys.platform == "darwin" else 1024) < 1.7e9
    """
    written = script(store, source).finish()
    assert int(written.split()[0]) > 2**30
    assert script(store, source).finish() == written
