"""Task graphs, and running them on whichever scheduler is active.

Task names are random. Dask's own tokens can collide for different inputs, and stay the same
when a file is rewritten; a random name is never mistaken for another's result.
"""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar
from uuid import uuid4

import dask.threaded
import numpy as np
from dask.callbacks import Callback
from dask.task_spec import Alias, DataNode, Task, TaskRef

from distroc.errors import DistrocError
from distroc.parallel._compat import get_scheduler
from distroc.parallel.cluster import explained, own_version, require_version
from distroc.parallel.submit import feed
from distroc.parallel.threads import is_inline, n_local_threads

FAN_IN = 4
WAVE_TASKS = 20_000
SHARED_PER_THREAD = 8  # shards, which the jobs of a wave may keep in memory for each other

Job = TypeVar("Job")


@dataclass(frozen=True)
class LazyValues:
    """Lazy values, with the tasks that make them."""

    tasks: Mapping[Any, Any]
    refs: Sequence[TaskRef]

    @classmethod
    def of_values(cls, name: str, values: Sequence[object]) -> "LazyValues":
        graph = Graph()
        refs = [graph.data(name, value) for value in values]
        return cls(graph.tasks, refs)

    def split(self) -> list["LazyValues"]:
        """Each persisted value by itself, so that a graph takes only those that it needs."""
        return [LazyValues({ref.key: self.tasks[ref.key]}, [ref]) for ref in self.refs]


class Graph:
    """A Dask graph under construction. Arguments other than a `TaskRef` are passed as they are."""

    def __init__(self, token: str | None = None, *scope: int) -> None:
        """Graphs of one `token` and `scope` name their tasks alike."""
        self.tasks: dict[Any, Any] = {}
        self.n_shared = 0  # shards that are in memory only while some task still needs them
        self._token, self._scope = token or uuid4().hex, scope
        self._included: set[int] = set()
        self._n_named = 0  # not len(tasks): a user's tasks may be fused otherwise on the scheduler

    def include(self, pieces: LazyValues) -> Sequence[TaskRef]:
        if id(pieces) not in self._included:
            self._included.add(id(pieces))
            self.tasks.update(pieces.tasks)
        return pieces.refs

    def include_partitions(self, collection: Any) -> list[TaskRef]:
        """The partitions of a user's Dask array or frame, in order."""
        # Dask would merge a file's partitions differently for each choice of columns.
        with dask.config.set({"optimization.tune.active": False}):
            partitions = np.ravel(np.array(collection.to_delayed(), dtype=object))
        self.tasks.update(partitions[0].__dask_graph__())
        return [TaskRef(partition.key) for partition in partitions]

    def data(self, name: str, value: object) -> TaskRef:
        key = self._new_key(name)
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def call(self, name: str, function: Callable[..., Any], *arguments: object) -> TaskRef:
        key = self._new_key(name)
        self.tasks[key] = Task(key, _in_version, own_version(), function, *arguments)
        return TaskRef(key)

    def merge_tree(self, name: str, merge: Callable[..., Any], refs: Sequence[TaskRef]) -> TaskRef:
        """Merge neighbours, in their order, until one value is left."""
        while len(refs) > 1:
            groups = [refs[start : start + FAN_IN] for start in range(0, len(refs), FAN_IN)]
            refs = [self.call(name, merge, *group) if group[1:] else group[0] for group in groups]
        return refs[0]

    def to_array(
        self, name: str, refs: Sequence[TaskRef], chunks: Sequence[Sequence[int]], dtype: Any
    ) -> Any:
        """A Dask array whose blocks, in C order, are `refs`."""
        import dask.array as da

        name = f"{name}-{uuid4().hex}"
        keys: Any = product([name], *(range(len(sizes)) for sizes in chunks))
        blocks = {key: Alias(key, ref.key) for key, ref in zip(keys, refs, strict=True)}
        meta = np.empty((0,) * len(chunks), dtype)
        return da.Array(self.tasks | blocks, name, tuple(map(tuple, chunks)), meta=meta)

    def compute(
        self,
        refs: Sequence[TaskRef],
        on_done: Callable[[], None] | None = None,
        *,
        keep: bool = True,
    ) -> list[Any]:
        """The values of `refs`. `on_done` is called as each is finished.

        Without `keep`, they are run only for their effect, and no task may need one.
        """
        keys = [ref.key for ref in refs]
        if client := active_client():
            with explained():
                return self._compute_on_cluster(client, keys, on_done, keep)
        if is_inline():  # Dask's callbacks are global, and belong to the outer computation
            return list(dask.get(self.tasks, keys, callbacks=()))
        get = get_scheduler() or dask.threaded.get
        if on_done is None:
            return list(get(self.tasks, keys))
        wanted = set(keys)
        with Callback(posttask=lambda key, *_: on_done() if key in wanted else None):
            return list(get(self.tasks, keys))

    def persist(self, refs: Sequence[TaskRef]) -> LazyValues:
        """Compute `refs` and keep them: on the workers, if there are any."""
        client = active_client()
        if client is None:
            return LazyValues.of_values("persisted", self.compute(refs))
        with explained():
            futures = feed(client, self.tasks, [ref.key for ref in refs])
        return LazyValues({future.key: future for future in futures}, refs)

    def _compute_on_cluster(
        self, client: Any, keys: list[Any], on_done: Callable[[], None] | None, keep: bool
    ) -> list[Any]:
        futures = feed(client, self.tasks, keys, on_done, keep=keep)
        try:
            return list(client.gather(futures)) if keep else [None] * len(keys)
        finally:
            # A traceback would keep the futures, and so the remaining work, alive.
            for future in futures:
                future.release()

    def _new_key(self, name: str) -> tuple[Any, ...]:
        self._n_named += 1
        return f"{name}-{self._token}", *self._scope, self._n_named


def _in_version(version: str, function: Callable[..., Any], *arguments: object) -> Any:
    require_version(version)
    return function(*arguments)


def compute_in_waves(
    jobs: Iterable[Job],
    add: Callable[[Graph, Job], TaskRef],
    on_done: Callable[[], None] | None = None,
    *,
    keep: bool = True,
) -> list[Any]:
    """The result of each job, from a series of graphs that stay small however many jobs come."""
    results: list[Any] = []
    graph, refs = Graph(), []
    for job in jobs:
        refs.append(add(graph, job))
        if len(refs) == 1:
            n_first = len(graph.tasks)  # with the rows' own tasks
            # Jobs that shared these shards would hold them all, or all their own partial results.
            alone = (
                graph.n_shared > SHARED_PER_THREAD
                and graph.n_shared > SHARED_PER_THREAD * n_threads()
            )
        if alone or len(graph.tasks) - n_first >= WAVE_TASKS:
            results += graph.compute(refs, on_done, keep=keep)
            graph, refs = Graph(), []
    return results + (graph.compute(refs, on_done, keep=keep) if refs else [])


def n_threads() -> int:
    """How many tasks can run at once."""
    if client := active_client():
        with explained():
            return max(sum(client.nthreads().values()), 1)
    return n_local_threads()


def active_client() -> Any:
    """The distributed client that Dask would use now, if any."""
    owner = None if is_inline() else getattr(get_scheduler(), "__self__", None)
    if owner in _inherited_clients:
        raise DistrocError(
            "this process was forked from one with a Dask client, which cannot work here. Start "
            "the processes with multiprocessing.get_context('spawn'), or close the client first."
        )
    return owner if hasattr(owner, "gather") else None


def _note_inherited_client() -> None:
    """Its thread does not survive a fork, so every request would wait for ever."""
    if default_client := getattr(sys.modules.get("distributed"), "default_client", None):
        with suppress(ValueError):
            _inherited_clients.append(default_client())


_inherited_clients: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_inherited_client)


def is_lazy(value: object) -> bool:
    return bool(dask.is_dask_collection(value))
