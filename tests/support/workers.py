"""Signals between processes, by way of files, and a cluster on loopback."""

import os
import time
from contextlib import contextmanager
from multiprocessing import forkserver

import psutil

# Its workers start as forks, and an idle cluster does not watch itself many times a second.
FRUGAL_DASK = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "10s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
PRELOADED = "distributed numpy pandas pytest flowkit.authoring.dag flowkit.dask"


def note(path, text=None):
    """Appends a line, by default this process's id."""
    with open(path, "a") as file:
        file.write(f"{os.getpid() if text is None else text}\n")


def notes(path):
    return path.read_text().splitlines() if path.exists() else []


def note_and_sleep(path):
    note(path)
    time.sleep(120)


class Table:
    """Large, and notes each time that it is pickled or unpickled."""

    def __init__(self, log, rows=None):
        self.log, self.rows = log, rows or bytes(1_000_000)
        if rows:
            note(log)

    def __reduce__(self):
        note(self.log, "pickled")
        return Table, (self.log, self.rows)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def dask_client(workers=2, threads=2, **options):
    import dask
    from distributed import Client, LocalCluster
    from distributed.utils import get_mp_context

    with dask.config.set(FRUGAL_DASK):
        get_mp_context().set_forkserver_preload(PRELOADED.split())
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            **options,
        )
        with cluster, Client(cluster, set_as_default=False) as client:
            yield client


def stop_fork_server():
    forkserver._forkserver._stop()
