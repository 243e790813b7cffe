"""Runs `flowkit` in a fork of itself for each line of JSON, and answers with the exit status.

Each command has a process of its own, and is spared the imports, which are most of its time.
"""

import gc
import importlib
import json
import os
import sys

from flowkit.cli import main

for module in ("cli.running", "cli.history", "views.terminal", "views.picture", "server"):
    importlib.import_module(f"flowkit.{module}")
importlib.import_module("pydantic").TypeAdapter(int)
gc.freeze()

for line in sys.stdin:
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    sys.argv, folder, environment, streams = json.loads(line)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate([os.devnull, *streams]):
        with open(path, "w+b") as stream:
            os.dup2(stream.fileno(), descriptor)
    main()
