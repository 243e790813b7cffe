"""The command line.

This module only declares the commands, so that `flowkit --help` loads nothing heavy. Each is
carried out by the function of its name in another module, which is imported when it is called.
"""

import atexit
import gc
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

import click

from flowkit.cli import options
from flowkit.cli.outcome import Commands
from flowkit.model.lines import capturing
from flowkit.model.status import RunStatus


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 ok, 1 the run failed, 2 a usage or definition error, "
    "130 after Ctrl-C, 143 after SIGTERM.",
)
@click.version_option(package_name="flowkit-dag", message="flowkit %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """Run pipelines, see what they did, and resume them."""
    if context.invoked_subcommand in ("runs", "show", "letters", "cancel", "report", "prune"):
        # These are brief and load none of the user's code, so nothing needs collecting. Looking
        # for cycles, as they work and at exit, would take up to half of their time.
        gc.disable()
        context.call_on_close(gc.enable)
        atexit.register(gc.freeze)
    else:  # By default, a sixth of the start-up would go to looking for cycles among new modules.
        context.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(20_000)
    context.call_on_close(partial(capturing.reset, capturing.set(True)))


def _command(module: str, *, json: bool = True, **settings: Any) -> Callable[[Any], click.Command]:
    """Every command takes `--store`."""

    def declare(declaration: Callable[[], None]) -> click.Command:
        @wraps(declaration)
        def call(**given: Any) -> None:
            getattr(import_module(f"flowkit.cli.{module}"), declaration.__name__)(**given)

        command = options.store(main.command(**settings)(call))
        return options.json(command) if json else command

    return declare


@_command("running")
@options.target
@options.params
@options.detach
@click.option("--refresh", multiple=True, metavar="ID", help="Compute this node, even if cached.")
def run() -> None:
    """Run a DAG, and keep the run in the store."""


@_command("running")
@options.target
@options.params
@click.option(
    "--format",
    "form",
    type=click.Choice(["mermaid", "svg", "html"]),
    default="mermaid",
    show_default=True,
)
def graph() -> None:
    """Check a DAG and print its graph. No node runs."""


@_command("history")
@click.option("--dag", metavar="ID", help="Only the runs of this DAG.")
@click.option("--status", type=click.Choice([status.value for status in RunStatus]))
@options.limit
def runs() -> None:
    """List runs, newest first."""


@_command("history")
@options.run_id
def show() -> None:
    """Show what became of each node of a run, and why."""


@_command("history")
@click.option("--dag", metavar="ID", help="Only the letters of this DAG.")
@click.option("--resolved", is_flag=True, help="Also those that were replayed or dismissed.")
@options.limit
def letters() -> None:
    """List the open dead letters, newest first."""


@_command("history")
@options.run_id
def dismiss() -> None:
    """Resolve a run's dead letter without replaying it."""


@_command("replaying")
@options.run_id
@click.option("--rerun", multiple=True, metavar="ID", help="Run this node again. * is any text.")
@options.reuse
@options.assume
@options.changed
@click.option("--allow-stale", is_flag=True, help="Go on although a later run has ended ok.")
@options.params
@options.file
@options.detach
@click.option("--dry-run", is_flag=True, help="Print the plan, and run nothing.")
def replay() -> None:
    """Continue a run, as a new one that reuses what was finished."""


@_command("history")
@options.run_id
def cancel() -> None:
    """Cancel a run, whichever process has it, and wait for it to end."""


@_command("waits", context_settings={"ignore_unknown_options": True})  # -1 is JSON too.
@options.run_id
@click.argument("name")
@click.argument("text", metavar="[JSON]", default="null")
@click.option("--sender", help="Recorded with it. [default: this user and host]")
@options.file
def signal() -> None:
    """Answer a run's wait_for_signal. With - for JSON, read it from standard input."""


@_command("waits")
@options.target
def wake() -> None:
    """Continue the waiting runs that are due."""


@_command("running")
@options.target
@click.option("--start", required=True, metavar="TIME", help="Like 2027-01-01 or 2027-01-01T06:00.")
@click.option("--end", metavar="TIME", help="The first moment that is left out. [default: now]")
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    show_default=True,
    help="How many ticks run at once.",
)
@click.option("--rerun", multiple=True, metavar="ID", help="Do ok ticks again from this node on.")
@options.reuse
@options.changed
def backfill() -> None:
    """Run a scheduled DAG for each tick that has no ok run yet."""


@_command("history", json=False)
@options.run_id
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Where to write it; - for standard output. [default: DAG-RUN.html]",
)
def report() -> None:
    """Write a run's graph, timeline and errors as one HTML file."""


@_command("history")
@click.argument("dag", metavar="[DAG]", required=False)
@click.argument("name", metavar="[NAME]", required=False)
@click.option("--key", metavar="KEY", help="The state's key, such as a tenant.")
@click.option("--set", "value", metavar="VALUE", help="JSON, or plain text such as a date.")
@click.option("--reset", is_flag=True, help="Have the next run get the initial value.")
def state() -> None:
    """Show, set or reset what a DAG, given by its id, carries from run to run."""


@_command("history")
@options.older_than
def prune() -> None:
    """Remove old runs and their values."""


@_command("history")
@click.option("--clear", is_flag=True, help="Remove all its entries. Runs keep their values.")
@options.cache_limit
def cache() -> None:
    """Show the size of the cache, bound it or clear it."""


@_command("running", json=False)
@click.argument("target", metavar="[FILE[:DAG]]", required=False)
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8765, metavar="N", show_default=True)
@click.option(
    "--grace",
    type=click.FloatRange(0),
    default=30,
    metavar="SECONDS",
    show_default=True,
    help="How long runs may go on after SIGTERM.",
)
def serve() -> None:
    """Serve triggers, the runs API and the dashboard.

    With no file, it shows the store read-only.
    """
