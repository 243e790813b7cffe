"""A replay of a real program in which nothing was edited asks nothing, here or in a new process."""

import runpy

import pytest

from tests.support.forking import forked_python
from tests.support.programs import ROOT, python

# The first process plans a replay of each run that ends, and the second of the latest in the store.
PLANNING = """
import contextlib, os, pathlib, runpy, sys, tempfile
from flowkit import DAG, Store

def check(dag, run):
    plan = dag.plan_replay(run)
    assert "changed" not in str(plan) and (plan.to_run or not plan.problems), plan

def run_and_plan(dag, /, *args, **kwargs):
    dag = dag.override(store=Store())
    if is_second:
        check(dag, Store().runs(dag, limit=1)[0])
        sys.exit(print("planned"))
    if (run := run_once(dag, *args, **kwargs)).status.ended:
        check(dag, run)
    return run

# An example that makes its files in a new folder finds them as the first process left them.
tempfile.TemporaryDirectory = lambda *args, **kwargs: contextlib.nullcontext(os.getcwd())
if is_second := bool(Store().runs()):
    pathlib.Path.write_text = lambda *args, **kwargs: None
    DAG.replay = run_and_plan

run_once, DAG.run = DAG.run, run_and_plan
sys.path.insert(0, os.path.dirname(sys.argv[1]))
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""

TRAINING = """
import logging, os, sqlite3, threading
from contextlib import closing
from pathlib import Path
import numpy as np, pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from flowkit import dag, node

log, lock, rng = logging.getLogger(__name__), threading.Lock(), np.random.default_rng(0)
WEIGHTS = pd.Series({"x": 1.0, "y": 2.0})
GRID = [make_pipeline(StandardScaler(), Ridge(alpha)) for alpha in (0.1, 1.0)]
fits = 0

@node
def read(file):
    log.info("reading %s", file)
    return pd.read_csv(file) * WEIGHTS

@node
def fit(model, table, noise):
    global fits
    with lock:
        fits += 1
    return model.fit(table[["x"]] + noise + rng.normal(), table["y"]).score(table[["x"]], table.y)

@node(idempotent=False)
def record(scores, database):
    with closing(sqlite3.connect(database)) as db:
        pd.DataFrame({"score": scores}).to_sql("scores", db)

@node
def publish():
    return 1 / int(os.environ["DIVISOR"])

@dag
def training(database, file=Path("rows.csv")):
    table = read(file)
    best = fit(Ridge(), table, np.zeros((3, 1)))
    scores = fit.partial(table=table, noise=np.ones((3, 1))).expand(model=GRID)
    [best, record(scores, database)] >> publish()

if __name__ == "__main__":
    for store in ("store", None):
        job = training.override(store=store)
        failed = job.start(database=Path(f"{store}.db")).wait()
        assert (plan := job.plan_replay(failed)).to_run == ["publish"], plan
        assert not plan.problems, plan
"""

EXAMPLES = [file for file in (ROOT / "examples").glob("*.py") if ".run(" in file.read_text()]


@pytest.mark.parametrize("example", sorted(EXAMPLES), ids=lambda example: example.stem)
def test_every_example(example, tmp_path):
    options = {"cwd": tmp_path, "FLOWKIT_STORE": tmp_path / ".flowkit"}
    forked_python("-c", PLANNING, example, **options)
    assert "planned" in forked_python("-c", PLANNING, example, **options).stdout


def test_a_job_of_pandas_and_scikit_learn(tmp_path, monkeypatch):
    (tmp_path / "training.py").write_text(TRAINING)
    (tmp_path / "rows.csv").write_text("x,y\n1,2\n2,4\n3,7\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DIVISOR", "0")
    runpy.run_path(str(tmp_path / "training.py"), run_name="__main__")
    replay = "import training; training.training.override(store='store').replay()"
    # The collector would only walk the libraries, as they load and as they go.
    python("-c", f"import gc; gc.disable(); {replay}; gc.freeze()", cwd=tmp_path, DIVISOR=1)
