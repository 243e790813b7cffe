"""A throwaway PostgreSQL server on loopback."""

import glob
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.programs import reserved_port


def find_programs():
    """The folder that holds `initdb`, or None."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return Path(found).resolve().parent if found else None


def _memory():
    """A folder in memory, if there is one with room for a server in each worker."""
    has_room = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 4 << 30
    return "/dev/shm" if has_room else None


class Postgres:
    password = "hunter2-xyzzy"

    def __init__(self, *, fsync=False):
        self._programs = find_programs()
        self._fsync = fsync
        self._folder = Path(
            tempfile.mkdtemp(prefix="flowkit-postgres-", dir=None if fsync else _memory())
        )
        self._names = itertools.count()
        self._process = self._admin = None
        # The server refuses to run as root.
        self._options = {"cwd": self._folder, **({"user": "nobody"} if os.getuid() == 0 else {})}
        (self._folder / "password").write_text(self.password)
        if "user" in self._options:
            shutil.chown(self._folder, "nobody")
            shutil.chown(self._folder / "password", "nobody")
        options = "-D data -U flowkit -A md5 --pwfile password -E UTF8 --locale C --no-sync"
        command = [self._programs / "initdb", *options.split()]
        subprocess.run(command, check=True, capture_output=True, **self._options)
        self._cleanup = ExitStack()
        self.port = self._cleanup.enter_context(reserved_port())

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._cleanup.close()
        shutil.rmtree(self._folder)

    def start(self):
        if self._process:
            return
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        options += f" -c fsync={self._fsync}"
        if not self._fsync:  # For tests, which make and drop hundreds of tiny databases.
            options += " -c shared_buffers=16MB -c wal_level=minimal -c max_wal_senders=0"
            options += " -c autovacuum=off -c full_page_writes=off -c max_wal_size=64MB"
            options += " -c wal_init_zero=off -c jit=off -c default_toast_compression=lz4"
        with (self._folder / "log").open("a") as log:
            command = [self._programs / "postgres", *options.split()]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        deadline = time.monotonic() + 60
        while True:
            try:
                self._admin = psycopg.connect(self.url(), autocommit=True)
                return
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((self._folder / "log").read_text()) from None
                time.sleep(0.02)

    def stop(self, *, abruptly=False):
        if self._admin:
            self._admin.close()
        if self._process:
            self._process.send_signal(signal.SIGQUIT if abruptly else signal.SIGINT)
            self._process.wait(60)
            self._process = None

    def restart(self, *, abruptly=False):
        self.stop(abruptly=abruptly)
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://flowkit:{self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, *parameters, location=None):
        own = psycopg.connect(location, autocommit=True) if location else nullcontext(self._admin)
        with own as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def create_database(self, template=None):
        """Returns its URL. It is a copy of the database at `template`, if that is given."""
        name = f"store{next(self._names)}"
        original = _name(template) if template else "template1"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {original} STRATEGY file_copy")
        return self.url(name)

    def drop_database(self, location):
        self.execute(f"DROP DATABASE {_name(location)} WITH (FORCE)")

    def connections(self, location):
        return self.execute(f"SELECT count(*) {_CLIENTS}", _name(location))[0][0]

    def disconnect(self, location):
        """Ends every connection to this database, and waits until they are gone."""
        self.execute(f"SELECT pg_terminate_backend(pid, 30000) {_CLIENTS}", _name(location))


_CLIENTS = "FROM pg_stat_activity WHERE datname = %s AND backend_type = 'client backend'"


def _name(location):
    return urlsplit(location).path[1:]
