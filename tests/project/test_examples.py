import pytest

from tests.support.programs import ROOT, tidy_python

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.stem)
def test_the_example_runs_with_no_arguments(example, tmp_path):
    tidy_python(example, cwd=tmp_path)
