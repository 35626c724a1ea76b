"""Progress reports, for whoever listens. The library itself draws nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import TypeAlias

Listener: TypeAlias = Callable[[str, int, int], None]  # stage, steps done, steps in all

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def stage(name: str, total: int, done: int = 0) -> Callable[[], None] | None:
    """Announce a stage. Returns what to call after each step, if anybody listens."""
    listener = _listener.get()
    if listener is None or total == done:
        return None
    listener(name, done, total)
    steps = count(done + 1)
    return lambda: listener(name, next(steps), total)
