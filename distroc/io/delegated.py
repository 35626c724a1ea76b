"""Scores that a worker reads whole and keeps, so that the client neither loads nor ships them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from distroc.data.scores import Scores, rows_of
from distroc.data.shard_result import ShardResult
from distroc.data.shards import Shards
from distroc.errors import DistrocWarning, InputError, collecting, warn
from distroc.parallel import lazy
from distroc.parallel.threads import inline


@dataclass(frozen=True)
class _Reading:
    """The outcome of reading. An error is a value, so a user's mistake stays out of the logs."""

    scores: Scores | InputError
    warnings: list[DistrocWarning]

    def __sizeof__(self) -> int:
        return 0 if isinstance(self.scores, InputError) else rows_of(self.scores).data.__sizeof__()


def read_on_worker(read: Callable[[], Scores]) -> Scores:
    """Call `read` on a worker. Pass on its result, warnings and error, but leave its rows there."""
    (reading,) = lazy.persist([lazy.call("read", _read, read)])
    summary: _Reading = lazy.compute([lazy.call("describe", _without_rows, reading)])[0]
    for message in summary.warnings:
        warn(message, category=type(message))
    if isinstance(summary.scores, InputError):
        raise summary.scores
    rows = rows_of(summary.scores)
    if not rows.n_read:  # it was lazy anyway
        return summary.scores
    n_shards = len(rows.shards.sizes or ())
    edges = [rows.n_read * number // n_shards for number in range(n_shards + 1)]
    parts = (lazy.call("rows", _shard, reading, *span) for span in pairwise(edges))
    rows.shards = Shards.of_held(parts, np.diff(edges).tolist())
    return summary.scores


def _read(read: Callable[[], Scores]) -> _Reading:
    with inline(), collecting() as warnings:
        try:
            return _Reading(read(), warnings)
        except InputError as fault:
            return _Reading(fault.with_traceback(None), warnings)


def _without_rows(reading: _Reading) -> _Reading:
    if isinstance(reading.scores, InputError) or rows_of(reading.scores).memory is None:
        return reading
    rows = rows_of(reading.scores)
    scores = copy.copy(reading.scores)
    with inline():
        rows.summary()
    only_sizes = Shards.of_held([], rows.shards.sizes or ())
    scores._rows = replace(rows, memory=None, shards=only_sizes)
    return replace(reading, scores=scores)


def _shard(reading: _Reading, start: int, stop: int) -> ShardResult:
    """Return the rows that were read from `start` to `stop`, less those that were dropped."""
    assert isinstance(reading.scores, Scores)
    rows = rows_of(reading.scores).memory
    assert rows is not None
    if "origin" not in rows.columns:
        return ShardResult(rows[start:stop], stop - start, stop - start)
    part = rows[slice(*rows.origins.searchsorted([start, stop]))].with_origins(-start)
    return ShardResult(part, stop - start, len(part))
