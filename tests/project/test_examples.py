import pytest

from tests.support.forking import forked_python
from tests.support.programs import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.stem)
def test_the_example_runs_with_no_arguments(example, tmp_path):
    done = forked_python(
        example, cwd=tmp_path, tidy=True, PYTHONWARNINGS="default::ResourceWarning"
    )
    assert "ResourceWarning" not in done.stderr, done.stderr
