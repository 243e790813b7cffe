import asyncio
import inspect
import os
import shutil
import traceback
from contextlib import contextmanager

import pytest

QUIET = [
    "--headless=new",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # An export names a CDN.
]
FRUGAL = ["--disable-features=RenderDocument"]  # Or each page gets a new frame and compositor.


@pytest.fixture(scope="session")
def _browser():
    """Playwright makes its loop this thread's running one, so that is undone between tests."""
    # The shell is the same engine without the toolbars, and takes half the time.
    if (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=QUIET + FRUGAL)
        context = launched.new_context(ignore_https_errors=True)  # For the test's own proxy.
        context.set_default_timeout(60_000)
        context.new_page()  # The shared tab. A new one would need a new process.
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield context, loop
        asyncio._set_running_loop(loop)
        launched.close()


def stack_without_source(context=1):
    """Playwright calls `inspect.stack` at each step, which would search every loaded module."""
    return [
        inspect.FrameInfo(frame, frame.f_code.co_filename, line, frame.f_code.co_name, None, None)
        for frame, line in traceback.walk_stack(inspect.currentframe().f_back)
    ]


@pytest.fixture
def window(_browser, monkeypatch):
    monkeypatch.setattr(inspect, "stack", stack_without_source)
    context, loop = _browser
    asyncio._set_running_loop(loop)
    try:
        yield context
        shared, *others = context.pages
        for tab in others:
            tab.close()
        shared.goto("about:blank")
        context.clear_cookies()
    finally:
        asyncio._set_running_loop(None)


@contextmanager
def watched(tab):
    """The test fails if a script in the tab breaks, opens a dialog or meets the policy."""
    complaints = []
    listeners = {
        "pageerror": lambda error: complaints.append(error),
        "dialog": lambda dialog: (complaints.append(dialog.message), dialog.dismiss()),
        "console": lambda line: "Policy" in line.text and complaints.append(line.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.wait_for_timeout(0)  # Playwright calls listeners only during a step.
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not complaints


@pytest.fixture
def page(window):
    """The shared tab, blank and with no cookies."""
    with watched(window.pages[0]) as tab:
        yield tab


@pytest.fixture
def own_page(window):
    """A new tab, for a test that changes its size, its routes or other lasting settings."""
    with watched(window.new_page()) as tab:
        yield tab


@pytest.fixture
def hurried_page(own_page):
    """Its timers run ten times as fast, for a test that waits for the page to refresh itself."""
    own_page.add_init_script(
        "(after => window.setTimeout = (action, ms) => after(action, ms / 10))(setTimeout)"
    )
    return own_page
