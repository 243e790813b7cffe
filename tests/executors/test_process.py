import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from textwrap import dedent

import psutil
import pytest

from flowkit import Limit, Retry, context, dag, node
from flowkit.executors.process import Processes
from tests.support.forking import Forked, forked_python
from tests.support.kernel import jupyter_kernel
from tests.support.programs import user_environment
from tests.support.runs import PATIENCE, ended, pass_time, until
from tests.support.workers import is_gone, note, note_and_sleep, notes

SLEEP = ["sleep", "120"]
pid = node(os.getpid, executor="process")


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_a_stopped_node_is_killed_with_its_subprocesses_and_no_neighbour_is(tmp_path, clock, how):
    pids, target, release = tmp_path / "pids", tmp_path / "target", tmp_path / "release"

    @node(executor="process", timeout=600)
    def sleep_then_write():
        child = subprocess.Popen(SLEEP)
        detached = subprocess.Popen(SLEEP, start_new_session=True)
        orphan = subprocess.check_output("sleep 120 >/dev/null & echo $!", shell=True)
        note(pids, f"{os.getpid()}\n{child.pid}\n{detached.pid}\n{int(orphan)}")
        child.wait()
        target.touch()

    patient = node(lambda: until(release.exists), id="patient", executor="process")
    neighbour = dag(lambda: patient(), id="neighbour").start()
    run = dag(lambda: sleep_then_write(), id="job").start()

    until(lambda: len(notes(pids)) == 4)
    if how == "cancel":
        run.cancel()
    else:
        pass_time(clock, 600)
    step = run.wait(PATIENCE).nodes["sleep_then_write"]
    until(lambda: all(map(is_gone, notes(pids))))

    assert not target.exists()
    if how == "timeout":
        assert str(step.error).endswith("took longer than its timeout of 600 s")
    else:
        assert step.status == "cancelled"
    release.touch()
    assert neighbour.wait(PATIENCE).output is True


def test_a_retry_starts_after_the_kill_and_from_the_killed_attempts_checkpoint(clock, tmp_path):
    @node(executor="process", timeout=600, retry=Retry(2, delay=0))
    def resume():
        if first := context().checkpoint:
            return is_gone(first)
        context().save_checkpoint(os.getpid())
        (tmp_path / "saved").touch()
        return time.sleep(120)

    run = dag(lambda: resume(), id="job").start()
    until((tmp_path / "saved").exists)
    pass_time(clock, 600)
    assert run.wait(PATIENCE).output is True


@pytest.mark.parametrize(
    ("die", "message"),
    [
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by signal 9"),
    ],
)
def test_a_worker_that_dies_costs_one_attempt_of_one_item(die, message):
    @node(executor="process", retry=Retry(2, delay=0))
    def fragile(x):
        return die() if (x, context().attempt) == (3, 1) else x

    run = dag(lambda: fragile.expand(x=range(8)), id="job").run()
    items = run.nodes["fragile"].items
    assert run.output == list(range(8))
    assert [len(item.attempts) for item in items] == [1, 1, 1, 2, 1, 1, 1, 1]
    assert f"WorkerError: The worker process for fragile[3] {message}" in str(
        items[3].attempts[0].error
    )


def test_a_death_is_seen_though_a_forked_child_lives_on_and_that_child_is_killed(tmp_path):
    @node(executor="process")
    def forker():
        if child := os.fork():
            note(tmp_path / "child", child)
            os._exit(1)
        time.sleep(120)

    assert ended(dag(lambda: forker(), id="job")).nodes["forker"].error.type == "WorkerError"
    until(lambda: is_gone(notes(tmp_path / "child")[0]))


def test_a_worker_is_reused_between_runs_and_leaves_when_idle(monkeypatch):
    monkeypatch.setenv("COLOUR", "new, so that no worker is left from another test")
    first = pid.run().output
    assert pid.run().output == first
    monkeypatch.setattr(Processes, "idle_seconds", 0.1)
    until(lambda: is_gone(first))


def test_a_worker_that_died_while_idle_costs_no_attempt():
    first = pid.run().output
    os.kill(first, signal.SIGKILL)
    until(lambda: is_gone(first))
    assert pid.run().output != first


@pytest.mark.parametrize("pause", [0.01, 0], ids=["sleeping", "computing"])
def test_more_attempts_than_cores_can_run_at_once(tmp_path, pause):
    count = psutil.cpu_count() + 2

    @node(executor="process")
    def meet(x):
        note(tmp_path / "here")
        while len(notes(tmp_path / "here")) < count:
            if pause:
                time.sleep(pause)

    assert ended(dag(lambda: meet.expand(x=range(count)), id="job", concurrency=count)).ok


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes and imports a module that workers can import too."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def load(source):
        (tmp_path / "steps.py").write_text(dedent(source))
        importlib.invalidate_caches()
        known = sys.modules.get("steps")
        return importlib.reload(known) if known else importlib.import_module("steps")

    yield load
    sys.modules.pop("steps", None)


def test_start_up_and_imports_count_against_neither_timeout_nor_rate(module, clock, tmp_path):
    steps = module("""
        import multiprocessing, pathlib, time
        here = pathlib.Path(__file__).parent
        if multiprocessing.current_process().name != "MainProcess":
            (here / "importing").touch()
            while not (here / "go").exists():
                time.sleep(0.01)
        def step(x): pass
    """)
    step = node(steps.step, executor="process", timeout=600, limit=Limit(rate=1, per=1000))
    run = dag(lambda: step.expand(x=[1, 2]), id="job").start()
    until((tmp_path / "importing").exists)
    pass_time(clock, 5000)
    (tmp_path / "go").touch()
    assert run.wait(PATIENCE).ok
    first, second = (item.attempts[0] for item in run.nodes["step"].items)
    assert (second.started_at - first.started_at).total_seconds() >= 6000


def test_a_reloaded_module_takes_effect_at_once(module):
    for answer in (1, 2):
        steps = module(f"def answer(): return {answer}")
        assert node(steps.answer, executor="process").run().output == answer


def test_a_node_sees_the_callers_folder_and_environment_and_not_the_last_nodes(
    tmp_path, monkeypatch
):
    @node(executor="process")
    def look():
        seen = os.getcwd(), os.environ.get("COLOUR")
        os.chdir("/")
        os.environ["COLOUR"] = "spoilt"
        return seen

    look.run()
    monkeypatch.chdir(tmp_path)
    assert look.run().output == (str(tmp_path), None)
    monkeypatch.setenv("COLOUR", "red")
    assert look.run().output == look.run().output == (str(tmp_path), "red")


def test_a_node_may_start_processes_of_its_own():
    inner = node(os.getppid, executor="process")
    outer = node(lambda: inner.override(executor="process").run().output == os.getpid(), id="outer")
    assert outer.override(executor="process").run().output is True


PARALLEL = """
    import concurrent.futures, dataclasses, multiprocessing, sys
    from flowkit import node

    print("top level", flush=True)
    offset = None

    @dataclasses.dataclass
    class Row:
        value: int

    def set_offset(value):
        global offset
        offset = value

    def shift(row):
        return Row(row.value + offset)

    def put(queue):
        queue.put(Row(1))

    class Sender(multiprocessing.Process):
        def run(self):
            put(self.queue)

    @node(executor="process")
    def fan_out():
        queue = multiprocessing.Queue()
        children = multiprocessing.Process(target=put, args=(queue,)), Sender()
        children[1].queue = queue
        for child in children:
            child.start()
        rows = [queue.get(timeout=60) for _ in children]
        with multiprocessing.Pool(1, set_offset, (10,)) as pool:
            rows = pool.map(shift, rows)
        with concurrent.futures.ProcessPoolExecutor(1, None, set_offset, (100,)) as pool:
            return list(pool.map(shift, rows)), multiprocessing.get_start_method()

    multiprocessing.set_start_method(sys.argv[1])
    print(fan_out.run().output == ([Row(111)] * 2, sys.argv[1]))
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_node_may_use_multiprocessing_with_the_functions_of_its_script(tmp_path, method):
    (tmp_path / "job.py").write_text(dedent(PARALLEL))
    done = forked_python("job.py", method, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("top level\nTrue\n", "")


def test_a_nodes_multiprocessing_children_die_at_its_timeout(tmp_path, clock):
    pids = tmp_path / "pids"

    @node(executor="process", timeout=600)
    def fan_out():
        multiprocessing.Process(target=note_and_sleep, args=(pids,)).start()
        with multiprocessing.Pool(2) as pool:
            pool.map(note_and_sleep, [pids] * 2)

    run = dag(lambda: fan_out(), id="job").start()
    until(lambda: len(notes(pids)) == 3)
    assert not any(map(is_gone, notes(pids)))
    pass_time(clock, 600)
    assert run.wait(PATIENCE).nodes["fan_out"].error.type == "NodeTimeout"
    until(lambda: all(map(is_gone, notes(pids))))


def test_a_closure_from_a_notebook_cell_runs_in_a_process(tmp_path):
    with jupyter_kernel(tmp_path) as kernel:
        for factor in (2, 3):
            cell = kernel.run(f"""
                import os
                from flowkit import node

                def scaler(factor):
                    return node(lambda x: (x * factor, os.getpid()), executor="process")

                value, pid = scaler({factor}).run(10).output
                print(value, pid != os.getpid())
            """)
            assert cell.text == f"{factor * 10} True\n"
        cell = kernel.run("scaler(None).run(1)", raises="RunFailed")
        assert "return node(lambda x: (x * factor" in cell.traceback


UNGUARDED = """
    import sys
    from flowkit import dag, node

    print("top level")

    @node(executor="process")
    def square(x):
        print("in the worker")
        slow = {"networkx", "pydantic", "asyncio", "flowkit.model.journal"}
        return x * x, sorted(slow & set(sys.modules))

    print(square.run(3).output)
"""


@pytest.mark.parametrize("command", [["job.py"], ["-m", "job"], ["-c", "import job"]])
def test_an_unguarded_script_runs_once_and_its_worker_imports_little(tmp_path, command):
    (tmp_path / "job.py").write_text(dedent(UNGUARDED))
    done = forked_python("-W", "error", *command, cwd=tmp_path, tidy=True)
    assert (done.stdout, done.stderr) == ("top level\nin the worker\n(9, [])\n", "")


def test_a_module_that_is_being_imported_is_not_imported_again_for_its_class(tmp_path):
    (tmp_path / "job.py").write_text(
        "from flowkit import node\n"
        "class Row: pass\n"
        "print(node(bool, executor='process').run(Row()).output)"
    )
    assert forked_python("-c", "import job", cwd=tmp_path).stdout == "True\n"


def test_a_node_may_remove_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert node(lambda: tmp_path.rmdir(), executor="process").run().ok
    monkeypatch.undo()


def test_a_checkpoint_in_the_store_outlasts_the_worker(sqlite_store):
    @node(executor="process")
    def fragile():
        if context().checkpoint is None:
            context().save_checkpoint("half way")
            os._exit(1)
        return context().checkpoint

    job = dag(lambda: fragile(), id="job", store=sqlite_store)
    assert job.replay(ended(job).id).output == "half way"


def test_a_file_loaded_by_its_path_works(tmp_path):
    path = tmp_path / "elsewhere.py"
    path.write_text("def helper(): return 5\ndef step(): return helper()")
    spec = importlib.util.spec_from_file_location("loaded_by_path", path)
    sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    assert node(loaded.step, executor="process").run().output == 5


@contextmanager
def script(folder, ending):
    """A program whose node starts a subprocess, and then holds the GIL for good."""
    source = f"""
        import os, re, signal, subprocess, sys
        from flowkit import dag, node

        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @node(executor="process")
        def stuck(x):
            child = subprocess.Popen(["sleep", "120"])
            with open("pids", "a") as file:
                file.write(f"{{os.getpid()}}\\n{{child.pid}}\\n")
            re.match("(a*)*b", "a" * 99)

        job = dag(lambda: stuck.expand(x=[1]), id="job")
        {ending}
    """
    with Forked("-c", dedent(source), cwd=folder, env=user_environment(), tidy=True) as program:
        try:
            yield program
        finally:
            program.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the worker needs the GIL to die")
def test_workers_do_not_outlive_a_killed_parent(tmp_path):
    with script(tmp_path, "job.run()") as program:
        pids = until(lambda: notes(tmp_path / "pids"))
        program.kill()
        until(lambda: all(map(is_gone, pids)))


def test_a_busy_worker_does_not_hold_up_exit(tmp_path):
    with script(tmp_path, "job.start(); sys.stdin.read()") as program:
        pids = until(lambda: notes(tmp_path / "pids"))
        [warning] = program.communicate(timeout=PATIENCE)[1].splitlines()
        assert "is cancelled, since the program is ending" in warning
        assert program.returncode == 0
        until(lambda: all(map(is_gone, pids)))


@pytest.mark.parametrize("when", ["starting", "running"])
def test_ctrl_c_prints_nothing_from_the_workers(tmp_path, when):
    def workers():
        children = psutil.Process(program.pid).children()
        return [child.pid for child in children if "popen_loky" in " ".join(child.cmdline())]

    ending = "sys.excepthook = lambda kind, *_: print(kind, file=sys.stderr); job.run()"
    with script(tmp_path, ending) as program:
        pids = until(workers if when == "starting" else lambda: notes(tmp_path / "pids"))
        os.killpg(program.pid, signal.SIGINT)
        assert program.communicate(timeout=PATIENCE)[1] == "<class 'KeyboardInterrupt'>\n"
        until(lambda: all(map(is_gone, pids)))
