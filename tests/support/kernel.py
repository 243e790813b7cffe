"""A real Jupyter kernel, driven as a notebook would drive it."""

import asyncio
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from textwrap import dedent

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from jupyter_core.utils import ensure_event_loop

from tests.support.programs import reserved_port, tool, user_environment

PATIENCE = 90


@dataclass
class Cell:
    """What a notebook would show under a cell."""

    text: str = ""
    """All that it printed."""
    displays: list[dict] = field(default_factory=list)
    """Its result, displays and updates of displays, each by MIME type."""
    error: str | None = None
    """The class name of what it raised."""
    traceback: str = ""


class Kernel:
    def __init__(self, manager, client):
        self._manager = manager
        self._client = client

    def run(self, code, *, raises=None, interrupt_on=None):
        """Runs a cell, and interrupts the kernel once that has printed `interrupt_on`."""
        cell = Cell()
        for message in self._replies(code):
            content = message["content"]
            if message["msg_type"] == "stream":
                cell.text += content["text"]
            elif message["msg_type"] == "error":
                cell.error, cell.traceback = content["ename"], "\n".join(content["traceback"])
            elif "data" in content:
                cell.displays.append(content["data"])
            if interrupt_on and interrupt_on in cell.text:
                interrupt_on = None
                self._manager.interrupt_kernel()
        assert cell.error == raises, cell.traceback or f"the cell did not raise {raises}"
        return cell

    def _replies(self, code):
        request = self._client.execute(dedent(code), stop_on_error=False)
        while True:
            message = self._client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    return
                yield message


@contextmanager
def jupyter_kernel(folder):
    """A kernel of this interpreter, working in `folder`."""
    with ExitStack() as held:
        # Jupyter would choose ports that anyone could take before the kernel listens on them.
        channels = "shell", "iopub", "stdin", "hb", "control"
        ports = {f"{name}_port": held.enter_context(reserved_port()) for name in channels}
        yield held.enter_context(_started(folder, ports))


@contextmanager
def _started(folder, ports):
    manager = KernelManager(connection_file=str(folder / "kernel.json"), cache_ports=False, **ports)
    command = [sys.executable, *tool("ipykernel_launcher"), "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=command, language="python")
    manager.start_kernel(cwd=str(folder), env=user_environment(IPYTHONDIR=folder / ".ipython"))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(PATIENCE)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
        ensure_event_loop().close()  # Jupyter's blocking calls make one, and would keep it.
        asyncio.set_event_loop(None)
