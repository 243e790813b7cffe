"""Every code block of the README and the manual runs. `tests/support/manual.py` has the rules."""

import pytest

from tests.support.forking import forked_python
from tests.support.programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_page(page, folder, status=0):
    variables = {"PYTHONPATH": ROOT, "PYTHONWARNINGS": "default::ResourceWarning"}
    command = "-m", "tests.support.manual", page
    done = forked_python(*command, cwd=folder, status=status, tidy=True, forks=True, **variables)
    assert "ResourceWarning" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_runs(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("Text.\n\n```python\nx = 1\n```\n\n```python\n1 / (x - 1)\n```\n", "line 8"),
        ("<!-- setup\nassert False, 'unseen'\n-->\n", "unseen"),
        ("<!-- raises KeyError -->\n```python\npass\n```\n", "did not raise KeyError"),
        ('```python title="a.py"\nexit(3)\n```\n```sh\npython a.py\n```\n', "status 3, not 0"),
        ("<!-- fails -->\n```sh\npython -V\n```\n", "status 0, not 1"),
        ("```sh\nflowkit -h\nflowkit rnu\nflowkit -h\n```\n", "status 2, not 0"),
        ("<!-- server -->\n```sh\npython -V\n```\n", "without printing a URL"),
    ],
    ids=["script", "setup", "raises", "shell", "fails", "command", "server"],
)
def test_a_wrong_block_is_noticed(text, complaint, tmp_path):
    (tmp_path / "wrong.md").write_text(text)
    assert complaint in run_page("wrong.md", tmp_path, status=1).stderr


def test_a_block_that_leaves_a_file_open_is_noticed(tmp_path):
    (tmp_path / "wrong.md").write_text("```python\nopen('wrong.md')\n```\n")
    with pytest.raises(AssertionError, match="unclosed file"):
        run_page("wrong.md", tmp_path)
