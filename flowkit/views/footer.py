"""Live progress in the bottom rows of a terminal.

The rows are taken out of the terminal's scrolling region, so whatever else is written scrolls
above them untouched. `rich.live` replaces `sys.stdout` instead, and so erases lines that logging
handlers, worker processes and subprocesses write.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.text import Text

from flowkit.views.meters import Meter

_SAVE, _RESTORE = "\x1b7", "\x1b8"
_WHOLE_SCREEN_SCROLLS = _SAVE + "\x1b[r" + _RESTORE
_DOWN = "\x1bD"  # Unlike a newline, this keeps the column.
_ERASE_LINE, _ERASE_BELOW = "\x1b[2K", "\x1b[J"
_RELEASE = _WHOLE_SCREEN_SCROLLS + _ERASE_BELOW
_WIDEST_BAR = 24

# A process that is suspended or killed cannot give the rows back, and a library must leave signals
# to its program. So a shell waits beside it, and writes $0 on Ctrl-Z and when its input closes.
_KEEPER = """
trap '' HUP INT QUIT TERM TTOU
trap 'printf %s "$0"; waiting=1' TSTP
echo >&2
waiting=1
while [ "$waiting" ]; do waiting=; read -r _; done
printf %s "$0"
"""


def _start_keeper(stream: TextIO) -> subprocess.Popen[bytes]:
    """Returns once it has set its traps. Before that, Ctrl-Z would stop it too."""
    command = ["/bin/sh", "-c", _KEEPER, _RELEASE]
    keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stream, stderr=subprocess.PIPE)
    assert keeper.stderr is not None
    keeper.stderr.read(1)
    return keeper


class Footer:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console = Console(file=stream, force_jupyter=False)
        self._height = 0
        self._size: os.terminal_size | None = None
        self._keeper: subprocess.Popen[bytes] | None = None

    def draw(self, meters: Sequence[Meter]) -> None:
        size = os.get_terminal_size(self._stream.fileno())
        # It never shrinks while open, or the text above it would jump about.
        height = min(max(self._height, len(meters)), size.lines // 2)
        if not height or self._console.legacy_windows or self._in_background():
            return
        if os.name == "posix" and not self._keeper:
            self._keeper = _start_keeper(self._stream)
        # Each frame makes room anew, since the rows are lost by a resize or a suspension.
        frame = _WHOLE_SCREEN_SCROLLS if (height, size) == (self._height, self._size) else _RELEASE
        self._height, self._size, top = height, size, size.lines - height
        frame += f"{_DOWN * height}\x1b[{height}A{_SAVE}\x1b[1;{top}r"
        lines = self._lines(meters[:height], size.columns - 1)
        for row, line in enumerate([*lines, *[""] * (height - len(lines))], top + 1):
            frame += f"\x1b[{row};1H{_ERASE_LINE}{line}"
        self._write(frame + _RESTORE)

    def close(self, meters: Sequence[Meter]) -> None:
        """Gives the rows back, and leaves no trace."""
        with suppress(OSError, ValueError):  # The terminal has gone.
            if self._height and not self._in_background():
                self._write(_RELEASE)
        if self._keeper:
            with self._keeper:
                self._keeper.kill()

    def _in_background(self) -> bool:
        """Whether the terminal is another job's for now, as after `&` or `bg`."""
        try:
            return sys.platform != "win32" and os.tcgetpgrp(self._stream.fileno()) != os.getpgrp()
        except OSError:  # It does not control this process, which is then no job of its shell.
            return False

    def _lines(self, meters: Sequence[Meter], width: int) -> list[str]:
        names = [Text(f"  {m.name}") if m.inner else Text(m.name, "bold") for m in meters]
        name_width = max(name.cell_len for name in names)
        bar_width = max(6, min(_WIDEST_BAR, width - name_width - 58))
        with self._console.capture() as captured:
            for name, meter in zip(names, meters, strict=True):
                name.align("left", name_width)
                bar = Text(" " * bar_width)
                if meter.share is not None:
                    full = int(meter.share * bar_width)
                    bar = Text.assemble(("━" * full, "blue"), ("─" * (bar_width - full), "dim"))
                line = Text("  ").join([name, bar, Text(meter.note)])
                line.truncate(width, overflow="ellipsis")
                self._console.print(line, soft_wrap=True)
        return captured.get().splitlines()

    def _write(self, frame: str) -> None:
        # In one piece, so that no other writer finds the cursor down here.
        self._stream.write(frame)
        self._stream.flush()
