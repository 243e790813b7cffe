"""What a reader sees in a real JupyterLab, in an untrusted copy, and in the export."""

import json
import secrets
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest

from flowkit import DAG, node
from tests.support.programs import tool, user_environment
from tests.support.runs import ended, gives, until

CODE = """\
from flowkit import dag, node

@dag
def prices():
    node(lambda: 12345, id="fetch")() >> node(lambda price: price / 0, id="convert")

prices.start().wait()
"""
OFFLINE = [
    "--LabApp.news_url=",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--ServerApp.jpserver_extensions={'jupyter_lsp': False}",
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = user_environment(JUPYTER_TOKEN=token, **dict.fromkeys(homes, folder / ".home"))
    environment["PATH"] = sysconfig.get_path("scripts")  # If it finds Node, it runs Yarn twice.
    command = [sys.executable, *tool("jupyterlab"), "--no-browser", "--allow-root", *OFFLINE]
    command += ["--ip=127.0.0.1", "--port=0", "--log-level=ERROR"]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            found = until(lambda: [p for p in folder.glob(".home/jpserver*.json") if p.read_text()])
            url = json.loads(found[0].read_text())["url"]
            yield SimpleNamespace(folder=folder, url=url, token=token)
        finally:
            server.terminate()


def code_cell(source, outputs=()):
    blank = {"cell_type": "code", "execution_count": None, "metadata": {}}
    return blank | {"source": source, "outputs": outputs}


def colleagues_cell():
    with DAG("orders") as orders:
        gives("listing") >> node(lambda: {}["total"], id="report")
    outputs = [
        {"output_type": "display_data", "data": {"text/html": shown._repr_html_()}, "metadata": {}}
        for shown in (orders, ended(orders))
    ]
    return code_cell("shown", outputs)


def save(lab, name, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 4}
    (lab.folder / name).write_text(json.dumps(notebook))


def assert_readable(outputs):
    graph, run = (" ".join(text.split()) for text in outputs.all_inner_texts())
    assert graph == "orders listing report after listing"
    assert run.startswith("orders: failed")
    assert run.endswith("after listing report: KeyError: 'total'")
    assert len(run) < 250


def test_a_run_is_a_picture_whose_boxes_open_their_rows_and_an_untrusted_one_is_readable(
    own_page, lab
):
    page = own_page
    save(lab, "mine.ipynb", code_cell(CODE), colleagues_cell())
    page.goto(f"{lab.url}lab/tree/mine.ipynb?token={lab.token}")
    mine, theirs = (page.locator(".jp-CodeCell").nth(position) for position in (0, 1))
    page.get_by_text("| Idle").wait_for()
    assert_readable(theirs.locator(".jp-RenderedHTML"))

    mine.locator(".cm-content").press("Control+Enter")
    box = mine.locator(".fk-node.is-completed:visible")
    box.wait_for()
    assert not mine.locator(".fk-outline").is_visible()
    assert "Cell In[1], line 5" in mine.locator(".fk-trace").inner_text()
    address = page.url
    box.click()
    mine.get_by_text("value 12345").wait_for()
    assert page.url == address
    assert page.locator(".jp-Dialog, .jp-mod-error, .jp-RenderedText").count() == 0
    assert theirs.locator(".fk-cell:visible").count() == 0


def test_the_sanitised_export_is_readable_and_the_other_has_the_pictures(page, lab):
    save(lab, "theirs.ipynb", colleagues_cell())
    export = f"{lab.url}nbconvert/html/theirs.ipynb?token={lab.token}&sanitize_html="
    page.set_content(page.request.get(export + "true").text())
    assert_readable(page.locator(".jp-RenderedHTML"))
    page.set_content(page.request.get(export + "false").text())
    assert page.locator(".fk-node:visible").count() == 4
