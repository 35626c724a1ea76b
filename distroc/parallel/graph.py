"""Task graphs, and running them on whichever scheduler is active.

Task names are random. Dask's own tokens can collide for different inputs, and stay the same
when a file is rewritten; a random name is never mistaken for another's result.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dask.threaded
import numpy as np
from dask.callbacks import Callback
from dask.optimization import cull
from dask.task_spec import Alias, DataNode, Task, TaskRef

from distroc.parallel.cluster import (
    active_client,
    chosen_scheduler,
    explained,
    own_version,
    require_version,
)
from distroc.parallel.threads import is_inline

FAN_IN = 4


@dataclass(frozen=True, eq=False)
class Lazy:
    """A value that is not computed yet. Its tasks are made when a graph takes it."""

    add_to: Callable[["Graph"], TaskRef]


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


class Graph:
    """A Dask graph under construction. Arguments that are not lazy are passed as they are."""

    def __init__(self, token: str | None = None, *scope: int) -> None:
        """Start an empty graph. Those with the same `token` and `scope` name their tasks alike."""
        self.tasks: dict[Any, Any] = {}
        self.n_shared = 0  # shards that are in memory only while some task still needs them
        self.reusable: set[Any] = set()  # keys of values that are worth keeping for later waves
        self._token = token or uuid4().hex
        self._scope = scope
        self._included: dict[int, LazyValues] = {}
        self._added: dict[Lazy, TaskRef] = {}
        self._n_named = 0  # not len(tasks): a user's tasks may be fused otherwise on the scheduler

    def add(self, value: Lazy) -> TaskRef:
        """Add the tasks of a lazy value, unless the graph has them already."""
        if value not in self._added:
            self._added[value] = value.add_to(self)
        return self._added[value]

    def include(self, values: LazyValues) -> Sequence[TaskRef]:
        """Add tasks that were made elsewhere, unless the graph has them already."""
        if id(values) not in self._included:
            self._included[id(values)] = values
            self.tasks.update(values.tasks)
        return values.refs

    def include_partitions(self, collection: Any) -> list[TaskRef]:
        """Add a user's Dask array or frame, and return its partitions in order."""
        # Dask would merge a file's partitions differently for each choice of columns.
        with dask.config.set({"optimization.tune.active": False}):
            partitions = np.ravel(np.array(collection.to_delayed(), dtype=object))
        self.tasks.update(partitions[0].__dask_graph__())
        return [TaskRef(partition.key) for partition in partitions]

    def data(self, name: str, value: object) -> TaskRef:
        """Add a value that is known already."""
        key = self._new_key(name)
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def call(self, name: str, function: Callable[..., Any], *arguments: object) -> TaskRef:
        """Add the task `function(*arguments)`."""
        inputs = [self.add(value) if isinstance(value, Lazy) else value for value in arguments]
        key = self._new_key(name)
        self.tasks[key] = Task(key, _call_in_version, own_version(), function, *inputs)
        return TaskRef(key)

    def merge_tree(self, name: str, merge: Callable[..., Any], refs: Sequence[TaskRef]) -> TaskRef:
        """Merge neighbours, in their order, until one value is left."""
        while len(refs) > 1:
            groups = [refs[start : start + FAN_IN] for start in range(0, len(refs), FAN_IN)]
            refs = [
                self.call(name, merge, *group) if len(group) > 1 else group[0] for group in groups
            ]
        return refs[0]

    def compute(
        self, refs: Sequence[TaskRef], on_done: Callable[[], None] | None = None, keep: bool = True
    ) -> list[Any]:
        """Run the graph on the active scheduler. The arguments are as in `lazy.compute`."""
        keys = [ref.key for ref in refs]
        client = active_client()
        if client is not None:
            with explained():
                return self._compute_on_cluster(client, keys, on_done, keep)
        if is_inline():  # Dask's callbacks are global, and belong to the outer computation
            return list(dask.get(self.tasks, keys, callbacks=()))
        get = chosen_scheduler() or dask.threaded.get
        if on_done is None:
            return list(get(self.tasks, keys))
        wanted = set(keys)

        def after_task(key: Any, *_: object) -> None:
            if key in wanted:
                on_done()

        with Callback(posttask=after_task):
            return list(get(self.tasks, keys))

    def persist(
        self, refs: Sequence[TaskRef], on_done: Callable[[], None] | None = None
    ) -> LazyValues:
        """Compute `refs` and keep them: on the workers, if there are any."""
        client = active_client()
        if client is None:
            return LazyValues.of_values("persisted", self.compute(refs, on_done))
        with explained():
            futures = self._submit(client, [ref.key for ref in refs])
            if on_done:
                from distributed import as_completed

                for future in as_completed(futures, loop=client.loop):
                    if future.status != "finished":
                        break  # whatever uses it raises its error
                    on_done()
        return LazyValues({future.key: future for future in futures}, refs)

    def persist_reusable(self, refs: Sequence[TaskRef], kept: dict[Any, Any]) -> None:
        """Compute the reusable values that `refs` need and `kept` lacks, and add them to it.

        `kept` holds tasks, which can replace those of the same keys in any graph.
        """
        missing = self.reusable - kept.keys()
        if not missing:
            return
        needed_tasks, _ = cull(self.tasks, [ref.key for ref in refs])
        keys = [key for key in self.tasks if key in missing and key in needed_tasks]
        if not keys:
            return
        persisted = self.persist([TaskRef(key) for key in keys])
        kept.update(persisted.tasks)
        for key, ref in zip(keys, persisted.refs, strict=True):
            if ref.key != key:  # a cluster keeps a value under its own key
                kept[key] = Alias(key, ref.key)

    def _compute_on_cluster(
        self, client: Any, keys: list[Any], on_done: Callable[[], None] | None, keep: bool
    ) -> list[Any]:
        from distributed import as_completed

        futures = self._submit(client, keys)
        try:
            for future in as_completed(futures, loop=client.loop):
                if future.status != "finished":
                    future.result()  # raises the task's error
                if not keep:  # else Dask would run it again if its worker left
                    future.release()
                if on_done:
                    on_done()
            return list(client.gather(futures)) if keep else [None] * len(keys)
        finally:
            # A traceback would keep the futures, and so the remaining work, alive.
            for future in futures:
                future.release()

    def _submit(self, client: Any, keys: list[Any]) -> list[Any]:
        needed_tasks, _ = cull(self.tasks, keys)
        return list(client.get(needed_tasks, keys, sync=False))

    def _new_key(self, name: str) -> tuple[Any, ...]:
        self._n_named += 1
        return f"{name}-{self._token}", *self._scope, self._n_named


def _call_in_version(version: str, function: Callable[..., Any], *arguments: object) -> Any:
    require_version(version)
    return function(*arguments)
