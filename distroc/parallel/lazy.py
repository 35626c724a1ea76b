"""How features run work on Dask: they describe values with `call`, and then `compute` them.

>>> compute([merged("max", max, [call("parse", int, text) for text in "314"])])
[4]
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import Alias, TaskRef

from distroc.parallel.cluster import n_threads
from distroc.parallel.graph import Graph, LazyValues
from distroc.parallel.graph import Lazy as Lazy

WAVE_TASKS = 2_000
_TASKS_PER_THREAD = 50  # of a wave, on a cluster so large that it would wait between waves
SHARED_PER_THREAD = 8  # shards, which the values of a wave may keep in memory for each other


def call(name: str, function: Callable[..., Any], *arguments: object) -> Lazy:
    """`function(*arguments)` as one task. A lazy argument is computed first, and only once."""
    return Lazy(lambda graph: graph.call(name, function, *arguments))


def given(name: str, value: object) -> Lazy:
    """A value that many tasks take, and that is sent only once."""
    return Lazy(lambda graph: graph.data(name, value))


def merged(name: str, merge: Callable[..., Any], values: Sequence[Lazy]) -> Lazy:
    """`merge(*neighbours)`, in their order, until one value is left."""
    return Lazy(lambda graph: graph.merge_tree(name, merge, list(map(graph.add, values))))


def chained(name: str, step: Callable[..., Any], steps: Sequence[Sequence[object]]) -> Lazy:
    """`value = step(value, *arguments)` for each of `steps` in turn, starting from `None`."""

    def add(graph: Graph) -> TaskRef:
        value = graph.data(name, None)
        for arguments in steps:
            value = graph.call(name, step, value, *arguments)
        return value

    return Lazy(add)


def compute(
    values: Iterable[Lazy], on_done: Callable[[], None] | None = None, *, keep: bool = True
) -> list[Any]:
    """In a series of graphs, called waves, that stay small however many values come.

    `on_done` is called as each is finished. Without `keep`, they are run only for their effect.
    """
    results: list[Any] = []
    graph, refs, threads = Graph(), [], cache(n_threads)
    for value in values:
        refs.append(graph.add(value))
        if len(refs) == 1:
            n_first = len(graph.tasks)  # with the rows' own tasks
            # Values that shared these shards would hold them all, or all their partial results.
            shared = graph.n_shared / SHARED_PER_THREAD
            alone = shared > 1 and shared > threads()
        size = len(graph.tasks) - n_first
        if alone or (size >= WAVE_TASKS and size >= _TASKS_PER_THREAD * threads()):
            results += graph.compute(refs, on_done, keep=keep)
            graph, refs = Graph(), []
    return results + (graph.compute(refs, on_done, keep=keep) if refs else [])


def persist(values: Iterable[Lazy]) -> list[Lazy]:
    """Compute the values and keep them: on the workers, if there are any."""
    graph = Graph()
    kept = graph.persist(list(map(graph.add, values)))
    alone = (LazyValues({ref.key: kept.tasks[ref.key]}, [ref]) for ref in kept.refs)
    return [Lazy(partial(_include, value)) for value in alone]  # unlike a lambda, it pickles


def _include(value: LazyValues, graph: Graph) -> TaskRef:
    return graph.include(value)[0]


def to_array(name: str, blocks: Iterable[Lazy], chunks: Sequence[Sequence[int]], dtype: Any) -> Any:
    """A Dask array of these blocks, in C order."""
    import dask.array as da

    graph, name = Graph(), f"{name}-{uuid4().hex}"
    keys: Any = product([name], *(range(len(sizes)) for sizes in chunks))
    aliases = {key: Alias(key, graph.add(at).key) for key, at in zip(keys, blocks, strict=True)}
    meta = np.empty((0,) * len(chunks), dtype)
    return da.Array(graph.tasks | aliases, name, tuple(map(tuple, chunks)), meta=meta)


def to_frame(parts: Iterable[Lazy], meta: Any) -> Any:
    """A Dask frame of these partitions."""
    import dask.dataframe as dd
    from dask.delayed import Delayed

    graph = Graph()
    delayed = [Delayed(ref.key, graph.tasks) for ref in list(map(graph.add, parts))]
    return dd.from_delayed(delayed, meta=meta, verify_meta=False)
