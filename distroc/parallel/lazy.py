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
    """Describe the task `function(*arguments)`. A lazy argument is computed first, and once."""
    return Lazy(lambda graph: graph.call(name, function, *arguments))


def given(name: str, value: object) -> Lazy:
    """Wrap a value that many tasks take, so that it is sent only once."""
    return Lazy(lambda graph: graph.data(name, value))


def merged(name: str, merge: Callable[..., Any], values: Sequence[Lazy]) -> Lazy:
    """Reduce values in a tree, by calling `merge(*neighbours)` in their order."""
    return Lazy(lambda graph: graph.merge_tree(name, merge, list(map(graph.add, values))))


def chained(name: str, step: Callable[..., Any], steps: Sequence[Sequence[object]]) -> Lazy:
    """Describe `value = step(value, *arguments)` for each of `steps`, starting from `None`."""

    def add(graph: Graph) -> TaskRef:
        value = graph.data(name, None)
        for arguments in steps:
            value = graph.call(name, step, value, *arguments)
        return value

    return Lazy(add)


def compute(
    values: Iterable[Lazy], on_done: Callable[[], None] | None = None, *, keep: bool = True
) -> list[Any]:
    """Compute values in a series of graphs, called waves, that stay small however many come.

    `on_done` is called as each value is finished. With `keep=False`, the tasks run only for their
    effect, and a cluster does not send their results. What a graph marks as reusable is computed
    once for all waves.
    """
    count_threads = cache(n_threads)  # it asks the scheduler, so call it late and only once
    results: list[Any] = []
    kept: dict[Any, Any] = {}
    graph = Graph()
    refs = []
    for value in values:
        refs.append(graph.add(value))
        if len(refs) == 1:
            # The first value brings the tasks that read the rows, which do not count as growth.
            initial_size = len(graph.tasks)
            # Values that shared many shards would hold them all, or all their partial results.
            threads_needed = graph.n_shared / SHARED_PER_THREAD
            runs_alone = threads_needed > 1 and threads_needed > count_threads()
        growth = len(graph.tasks) - initial_size
        is_full = growth >= WAVE_TASKS and growth >= _TASKS_PER_THREAD * count_threads()
        if runs_alone or is_full:
            graph.persist_reusable(refs, kept)
            graph.tasks.update(kept)
            results += graph.compute(refs, on_done, keep=keep)
            graph = Graph()
            refs = []
    if refs:
        graph.tasks.update(kept)
        results += graph.compute(refs, on_done, keep=keep)
    return results


def compute_in_steps(value: Lazy, steps: Sequence[Lazy], on_done: Callable[[], None] | None) -> Any:
    """Compute one value in one graph, and call `on_done` once for each of the `steps` it needs."""
    if on_done is None:
        return compute([value])[0]
    graph = Graph()
    # The value itself counts as the last step. The others' results stay where they are.
    marks = [call("step", _ignore, step) for step in steps[:-1]]
    return graph.compute([graph.add(part) for part in (*marks, value)], on_done)[-1]


def _ignore(_: object) -> None:
    pass


def persist(values: Iterable[Lazy], on_done: Callable[[], None] | None = None) -> list[Lazy]:
    """Compute the values and keep them: on the workers, if there are any.

    `on_done` is called as each value is finished. Without it, a cluster is not waited for.
    """
    graph = Graph()
    persisted = graph.persist([graph.add(value) for value in values], on_done)
    results = []
    for ref in persisted.refs:
        single = LazyValues({ref.key: persisted.tasks[ref.key]}, [ref])
        results.append(Lazy(partial(_include, single)))  # unlike a lambda, a partial pickles
    return results


def _include(value: LazyValues, graph: Graph) -> TaskRef:
    return graph.include(value)[0]


def to_array(name: str, blocks: Iterable[Lazy], chunks: Sequence[Sequence[int]], dtype: Any) -> Any:
    """Build a Dask array from its blocks, which come in C order."""
    import dask.array as da

    graph = Graph()
    name = f"{name}-{uuid4().hex}"
    block_indices = product(*(range(len(sizes)) for sizes in chunks))
    aliases = {}
    for index, block in zip(block_indices, blocks, strict=True):
        key: Any = (name, *index)
        aliases[key] = Alias(key, graph.add(block).key)
    meta = np.empty((0,) * len(chunks), dtype)
    return da.Array(graph.tasks | aliases, name, tuple(map(tuple, chunks)), meta=meta)


def to_frame(parts: Iterable[Lazy], meta: Any) -> Any:
    """Build a Dask frame from its partitions. `meta` is an empty frame with their columns."""
    import dask.dataframe as dd
    from dask.delayed import Delayed

    graph = Graph()
    refs = [graph.add(part) for part in parts]
    delayed = [Delayed(ref.key, graph.tasks) for ref in refs]
    return dd.from_delayed(delayed, meta=meta, verify_meta=False)
