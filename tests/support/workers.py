"""Signals between processes, by way of files, and a cluster on loopback."""

import os
from contextlib import contextmanager

import psutil


def note(path, text=None):
    """Appends a line, by default this process's id."""
    with open(path, "a") as file:
        file.write(f"{os.getpid() if text is None else text}\n")


def notes(path):
    return path.read_text().splitlines() if path.exists() else []


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def dask_client(workers=2, threads=2, **options):
    from distributed import Client, LocalCluster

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
