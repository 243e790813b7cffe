import re
from importlib import import_module

import pytest

from flowkit.http import OperatorOptions
from flowkit.model.options import DagOptions, NodeOptions
from tests.support.programs import ROOT, python, tool

MODULES = ["", ".http", ".triggers", ".testing", ".dask", ".otel"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    python(*tool("mkdocs"), "build", "--strict", "--site-dir", folder, cwd=ROOT)
    return folder


def test_the_reference_has_every_public_name_and_option(site):
    anchors = set(re.findall(r'id="(flowkit[\w.]*)"', (site / "reference.html").read_text("utf-8")))
    modules = [import_module(f"flowkit{name}") for name in MODULES]
    expected = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    expected |= {
        "flowkit.Run.status",
        "flowkit.DAG.backfill",
    }
    for path, options in [
        ("model.options", NodeOptions),
        ("model.options", DagOptions),
        ("http", OperatorOptions),
    ]:
        expected |= {f"flowkit.{path}.{options.__name__}.{key}" for key in options.__annotations__}
    assert expected - anchors == set()


def test_no_page_loads_anything_from_the_network(site):
    for page in site.rglob("*.html"):
        assert not re.search(r'(src=|<link[^>]*href=)"(https?:)?//', page.read_text("utf-8")), page


def test_the_readme_links_to_every_page_and_to_nothing_that_is_missing():
    links = set(re.findall(r"\]\((docs/[^)#]+)", (ROOT / "README.md").read_text("utf-8")))
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
    assert pages - links == {"docs/index.md"}
    assert [link for link in links if not (ROOT / link).is_file()] == []
