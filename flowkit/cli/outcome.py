"""How a command ends: what it prints where, and its exit status."""

import io
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, TextIO

import click

from flowkit.model.errors import FlowkitError

FAILED = 1
REFUSED = 2
INTERRUPTED = 128 + signal.SIGINT
TERMINATED = 128 + signal.SIGTERM


class Refusal(FlowkitError):
    """The command cannot do what it was asked. `facts` go into its JSON."""

    def __init__(self, message: str, **facts: Any) -> None:
        super().__init__(message)
        self.facts = facts


class Terminated(KeyboardInterrupt):
    """SIGTERM, on its way out through code that lets Ctrl-C pass."""


class Output:
    """Standard output. With `--json`, it holds one JSON document and nothing else."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._stream: TextIO = sys.stdout
        if as_json:
            self.reserve()

    def reserve(self) -> None:
        """Sends whatever else is printed, by C code and subprocesses too, to standard error."""
        if self._stream is sys.stdout:
            sys.stdout.flush()
            self._stream = os.fdopen(os.dup(1), "w", encoding="utf-8", closefd=False)
            # For good: an abandoned thread or an exit handler may print after the command.
            os.dup2(2, 1)
            sys.stdout = sys.stderr

    def text(self, text: str) -> None:
        """Prints for a person."""
        click.echo(text, sys.stderr if self.as_json else self._stream)

    def data(self, make: Callable[[], object]) -> None:
        """Prints for a program, if one asked."""
        if self.as_json:
            indent = 2 if self._stream.isatty() else None  # Indenting is several times slower.
            click.echo(json.dumps(make(), indent=indent), self._stream)


class Commands(click.Group):
    """Turns errors and signals into messages and exit statuses."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
        signal.signal(signal.SIGTERM, _terminate)
        try:
            return super().invoke(ctx)
        except FlowkitError as error:
            from flowkit.views.text import plain

            click.echo(f"Error: {plain(str(error))}", err=True)
            if output := ctx.meta.get("output"):
                facts = {"error": str(error), **getattr(error, "facts", {})}
                output.data(lambda: facts)
            ctx.exit(REFUSED)
        except KeyboardInterrupt as interrupt:
            ctx.exit(TERMINATED if isinstance(interrupt, Terminated) else INTERRUPTED)


def _terminate(*_: object) -> None:
    raise Terminated
