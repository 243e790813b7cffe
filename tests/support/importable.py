"""Nodes and classes that workers import by name, without a test's file and all that it imports."""

import functools
import threading

from flowkit import branch, node

LOCK = threading.Lock()


@node
def double(x):
    with LOCK:
        return x * 2


@node
def left():
    return "left"


@branch
def go_left():
    return left


@node
@functools.cache
def triple(x):
    with LOCK:
        return x * 3


class Job:
    factor = 3

    @node
    @staticmethod
    def halve(x):
        with LOCK:
            return x / 2

    @node
    def scale(self, x):
        return x * self.factor


class Unreadable:
    def __reduce__(self):
        return int, ("not a number",)


class UnreadableError(Unreadable, Exception):
    pass


def raise_unreadable():
    raise UnreadableError("disk full")


def raise_with_a_lock():
    raise ValueError("locked", threading.Lock())
