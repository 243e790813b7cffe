import json

import pytest

from flowkit import Store
from tests.support.programs import python


def test_an_ok_run_prints_its_output_and_is_kept(flowkit):
    flowkit.mend()
    done = flowkit("run", "etl.py", "-p", "count=5")
    [kept] = Store(flowkit.folder / ".flowkit").runs()
    assert done.stdout.startswith("nightly completed in ")
    assert done.stdout.endswith(f"(run {kept.id}).\nOutput: 10\n")
    assert flowkit.notes == ["extract", "load"]


def test_a_failure_ends_with_the_command_that_resumes_it(flowkit):
    failed = flowkit("run", "etl.py", "--store", "it's a $store", status=1)
    assert 'raise ValueError("the disk is full")' in failed.stderr
    assert "load failed: ValueError: the disk is full" in failed.stderr
    flowkit.mend()
    assert "Reused 1 of 2 nodes.\nOutput: 6" in flowkit.resume(failed, shell=True).stdout
    assert flowkit.notes == ["extract", "load", "load"]


def test_the_resuming_command_works_where_flowkit_is_not_on_the_path(flowkit):
    bare = {"PATH": "/usr/bin:/bin"}
    failed = python("-m", "flowkit", "run", "etl.py", cwd=flowkit.folder, status=1, **bare)
    flowkit.mend()
    assert "Output: 6" in flowkit.resume(failed, shell=True, **bare).stdout


def test_json_is_alone_on_stdout_whatever_else_prints(flowkit):
    code = """
        import atexit, datetime, subprocess
        print("loading")
        atexit.register(print, "leaving")

        @node
        def noisy():
            print("python")
            os.write(1, b"descriptor")
            subprocess.run([sys.executable, "-c", "print('subprocess')"])
            return {"day": datetime.date(2027, 1, 2), "ratio": float("nan")}

        @dag
        def loud():
            return noisy()
    """
    flowkit.write("loud.py", code)
    done = flowkit.shell("flowkit run loud.py --json")
    data = json.loads(done.stdout)
    assert (data["status"], data["resume"]) == ("completed", None)
    assert data["output"] == {"day": "2027-01-02", "ratio": "NaN"}
    for word in ("loading", "python", "descriptor", "subprocess", "leaving"):
        assert word in done.stderr


def test_json_describes_an_object_without_its_repr_which_may_show_a_credential(flowkit):
    code = """
        class Client:
            def __repr__(self):
                return "Client(password='hunter2')"

        @dag(store=None)
        def job(client=Client()):
            node(lambda: client, id="connect")()
    """
    flowkit.write("job.py", code)
    data = flowkit.json("run", "job.py")
    assert data["nodes"]["connect"]["preview"] == data["params"]["client"] == "<Client>"


def test_a_body_that_raises_is_a_failed_run_in_the_store(flowkit):
    flowkit.write("bad.py", "@dag\ndef bad():\n    return {}['missing']")
    data = flowkit.json("run", "bad.py", status=1)
    assert (data["status"], data["error"]["type"]) == ("failed", "KeyError")
    [letter] = Store(flowkit.folder / ".flowkit").dead_letters()
    assert letter.run_id == data["id"]


def test_a_run_whose_body_raised_is_resumed_once_that_is_mended(flowkit):
    flowkit.write("late.py", "@dag\ndef late():\n    return Path('mended').stat().st_size")
    failed = flowkit("run", "late.py", status=1)
    assert "FileNotFoundError" in flowkit.resume(failed, status=2).stderr
    flowkit.mend()
    assert "Output: 0" in flowkit.resume(failed).stdout


def test_a_file_that_is_half_edited_as_its_run_fails_still_gets_its_command(flowkit):
    flowkit.write("job.py", "job = dag(lambda: node(lambda: Path('job.py').write_text('(') / 0)())")
    assert "Resume it with" in flowkit("run", "job.py", status=1).stderr


def test_a_body_that_exits_is_no_success(flowkit):
    flowkit.write("quits.py", "@dag\ndef quits():\n    sys.exit(0)")
    assert "sys.exit(0)" in flowkit("run", "quits.py", status=2).stderr


def test_a_mistake_in_the_wiring_exits_2_and_makes_no_run(flowkit):
    flowkit.write("bad.py", "from etl import load\n@dag\ndef bad():\n    return load()")
    assert "load needs 'rows'" in flowkit.json("run", "bad.py", status=2)["error"]
    assert Store(flowkit.folder / ".flowkit").runs() == []


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["-p", "count=many"], "count: Input should be a valid integer"),
        (["-p", "cuont=1"], "has no parameter 'cuont' (it has: count)"),
        (["-p", "count"], "NAME=VALUE"),
        (["-p", "count=1", "-p", "count=2"], "count is given twice"),
        (["--store", ""], "it is empty"),
    ],
)
def test_bad_usage_exits_2_before_any_node_runs(flowkit, words, complaint):
    assert complaint in flowkit("run", "etl.py", *words, status=2).stderr
    assert flowkit.notes == []


def test_a_missing_parameter_is_asked_for_as_a_flag(flowkit):
    flowkit.write("daily.py", "@dag\ndef daily(day, region, limit=1): pass")
    assert flowkit("run", "daily.py", "-p", "day=1", status=2).stderr.endswith(" -p region=VALUE\n")


def test_the_store_is_the_flags_else_the_dags_else_the_variables(flowkit):
    flowkit.write("own.py", "@dag(store='own')\ndef own(): pass")
    flowkit.mend()
    flowkit("run", "own.py", "--store", "flag", FLOWKIT_STORE="variable")
    flowkit("run", "own.py", FLOWKIT_STORE="variable")
    flowkit("run", "etl.py", FLOWKIT_STORE="variable")
    for folder, dag_id in [("flag", "own"), ("own", "own"), ("variable", "nightly")]:
        assert [kept.dag_id for kept in Store(flowkit.folder / folder).runs()] == [dag_id]
    assert not (flowkit.folder / ".flowkit").exists()


def test_a_dag_that_wants_no_store_gets_none(flowkit):
    flowkit.write("brief.py", "import etl\nbrief = etl.nightly.override(store=None)")
    assert "Next time, give --store" in flowkit("run", "brief.py", status=1).stderr
    assert not (flowkit.folder / ".flowkit").exists()


def test_tolerated_failures_are_named_and_exit_0(flowkit):
    code = """
        from etl import load

        @dag
        def lenient():
            load.override(continue_on_error=True)([])
    """
    flowkit.write("lenient.py", code)
    text = flowkit("run", "lenient.py").stdout
    assert "completed with errors" in text
    assert "load failed: ValueError: the disk is full" in text


def test_an_errors_control_characters_do_not_reach_the_terminal(flowkit):
    flowkit.write("odd.py", "@dag\ndef odd():\n    raise ValueError('a\\x1bc\\rb')")
    stderr = flowkit("run", "odd.py", status=1).stderr
    assert "ValueError: a" in stderr
    assert "\x1b" not in stderr


def test_graph_prints_the_graph_and_runs_nothing(flowkit):
    assert flowkit("graph", "etl.py").stdout.startswith("flowchart")
    assert flowkit.json("graph", "etl.py", "-p", "count=2") == {
        "dag_id": "nightly",
        "nodes": ["extract", "load"],
        "edges": [["extract", "load"]],
    }
    assert "<svg" in flowkit("graph", "etl.py", "--format", "svg").stdout
    assert flowkit.notes == []
    assert not (flowkit.folder / ".flowkit").exists()


@pytest.mark.parametrize(
    ("command", "needed"),
    [
        ("--help", set()),
        ("run plain.py", {"networkx", "sqlalchemy"}),
        ("runs --json", {"sqlalchemy"}),
        ("show {run}", {"sqlalchemy", "rich"}),
    ],
)
def test_a_command_imports_only_the_libraries_that_it_needs(flowkit, command, needed):
    heavy = {"networkx", "pydantic", "sqlalchemy", "aiohttp", "rich", "jinja2", "loky"}
    flowkit.write("plain.py", "@dag\ndef plain(): pass", head="from flowkit import dag\n")
    command = command.format(run=flowkit.json("run", "plain.py")["id"])
    report = flowkit.shell(f"flowkit {command}", PYTHONPROFILEIMPORTTIME=1).stderr
    assert {line.split("|")[-1].strip() for line in report.splitlines()} & heavy == needed
