"""Real processes that start in milliseconds, as forks of a server that has imported flowkit.

Importing takes most of a short program's time. A test of what is imported when, of most of
an interpreter's options or of another hash seed needs `programs.python` instead.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from types import ModuleType

from tests.support.programs import ROOT, user_environment

PRELOADED = """
    flowkit.authoring.dag flowkit.cli.running flowkit.http flowkit.server flowkit.store.opening
    flowkit.store.backends.sqlite psycopg sqlalchemy.dialects.postgresql sqlalchemy.dialects.sqlite
    pydantic.main pydantic.type_adapter pydantic.fields
    flowkit.authoring.state flowkit.authoring.waits flowkit.commands flowkit.cli.waits
    flowkit.authoring.waking flowkit.triggers.fitting flowkit.store.pickling backoff
    encodings.unicode_escape
"""

_server_resources, _starting = ExitStack(), threading.Lock()


class Forked:
    """Like a `Popen` of `python FILE`, `-m MODULE` or `-c CODE`, with pipes of text.

    `-W ACTION` may come first. A file given as `stdout` or `stderr` takes the place of that pipe.
    If it is `tidy`, it complains on standard error of whatever it leaves unclosed.
    `tidy="descriptors"` looks only for files and connections, which is much quicker.
    If it `forks`, it may use our server in its turn, while we start nothing.
    """

    def __init__(self, *arguments, cwd, env, stdout=None, stderr=None, tidy=False, forks=False):
        self.args, self.returncode = [str(argument) for argument in arguments], None
        pipes = [os.pipe()[::-1], os.pipe(), os.pipe(), os.pipe()]
        ours, theirs = map(list, zip(*pipes, strict=True))
        self.stdin = os.fdopen(ours[0], "w", encoding="utf-8")
        self.stdout, self.stderr = (os.fdopen(end, encoding="utf-8") for end in ours[1:3])
        self._status = os.fdopen(ours[3], "rb", buffering=0)
        files = zip([None, stdout, stderr, None], theirs, strict=True)
        sent = [file.fileno() if file else end for file, end in files]
        with _starting:
            request = json.dumps([self.args, str(cwd), env, tidy]).encode()
            socket.send_fds(_server(), [b"."], sent + [_server().fileno()] * forks)
            _server().sendall(request + b"\n")
            for end in theirs:
                os.close(end)
            self.pid = int(self._status.read(8))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        """Closes its pipes, and waits for it."""
        for stream in (self.stdout, self.stderr, self.stdin):
            with suppress(BrokenPipeError):
                stream.close()
        self.wait()
        self._status.close()

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._status], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._status.read(8))
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def communicate(self, timeout=None):
        self.stdin.close()
        with ThreadPoolExecutor(2) as readers:
            texts = [readers.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            finally:
                self.kill()
        return tuple(text.result() for text in texts)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def forked_python(*arguments, cwd, status=0, tidy=False, forks=False, **variables):
    """Like `programs.python`."""
    environment = user_environment(**variables)
    with Forked(*arguments, cwd=cwd, env=environment, tidy=tidy, forks=forks) as process:
        stdout, stderr = process.communicate(170)
    code = process.returncode
    assert status in (None, code), f"exit status {code}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, code, stdout, stderr)


@cache
def _server():
    if lent := os.environ.pop("FORK_SERVER", None):
        return _server_resources.enter_context(socket.socket(fileno=int(lent)))
    ours, theirs = socket.socketpair()
    with theirs:
        # Its streams are pipes because a fork's will be, and Python remembers their kind.
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            cwd=ROOT,
            env=user_environment(),
            pass_fds=[theirs.fileno()],
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )
    _server_resources.enter_context(server)
    _server_resources.enter_context(ours)
    assert server.stdout.readline() == b"ready\n", server.stderr.read().decode()
    return ours


def stop_server():
    _server_resources.close()
    _server.cache_clear()


def _serve(requests):
    """Returns only in a fork, with what that is to run."""
    gc.disable()
    for module in PRELOADED.split():
        importlib.import_module(module)
    importlib.import_module("pydantic").TypeAdapter(int)  # The first one searches for plugins.
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    statuses = {}
    signal.signal(signal.SIGCHLD, lambda *_: _report_ends(statuses))
    print("ready", flush=True)
    with requests, requests.makefile("rb") as lines:
        while descriptors := socket.recv_fds(requests, 1, 5)[1]:
            request = json.loads(lines.readline())
            (*streams, status), lent = descriptors[:4], descriptors[4:]
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            if pid := os.fork():
                os.write(status, b"%8d" % pid)
                statuses[pid] = status
                streams += lent
            else:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                streams += status, *statuses.values()
                if lent:
                    request[2]["FORK_SERVER"] = str(*lent)
            for stream in streams:
                os.close(stream)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            if not pid:
                return request
    os._exit(0)


def _report_ends(statuses):
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with suppress(BrokenPipeError), open(statuses.pop(ended[0]), "wb", 0) as status:
                status.write(b"%8d" % os.waitstatus_to_exitcode(ended[1]))


def _exit_quickly(status, tidy):
    """The last exit handler. To free the server's modules takes longer than most programs do."""
    if tidy == "descriptors":
        gc.collect()
        tidy = len(os.listdir("/dev/fd")) > 4  # The three streams, and the listing's own.
    if status and not tidy:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(*status)


def _run(arguments, folder, environment, tidy):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    if tidy:
        warnings.simplefilter("error", ResourceWarning)
    if arguments[0] == "-W":
        _, action, *arguments = arguments
        warnings.simplefilter(action)
        sys.warnoptions.append(action)  # For the workers that it starts.
    main = sys.modules["__main__"] = ModuleType("__main__")
    first, *rest = arguments
    home = folder if first in ("-c", "-m") else os.path.dirname(os.path.abspath(first))
    sys.path[:1] = [home, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv = [first, *rest[1:]] if first in ("-c", "-m") else arguments
    if first == "-m":
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    else:
        main.__file__ = os.path.abspath(first)
        with open(first, "rb") as file:
            code = compile(file.read(), main.__file__, "exec")
        exec(code, vars(main))


if __name__ == "__main__":
    this = sys.modules["__main__"]  # Kept alive while the program takes its name.
    status = []  # Left empty, Python ends as it always does.
    atexit.register(lambda: _exit_quickly(status, tidy))
    *program, tidy = _serve(socket.socket(fileno=int(sys.argv[1])))
    try:
        _run(*program, tidy)
        sys.exit()
    except SystemExit as end:
        if isinstance(end.code, int | None):
            status.append(end.code or 0)
        raise
