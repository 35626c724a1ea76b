"""Dask arrays that make tasks only for the blocks that are used."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any
from uuid import uuid4

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef

from distroc.parallel._compat import Layer, MaterializedLayer, get_dependencies
from distroc.parallel.graph import Graph
from distroc.parallel.lazy import Lazy

# It takes a block's number in C order. The scheduler may call it, so it must not ask a client.
BlockMaker = Callable[[int], Lazy]


class _BlockLayer(Layer):  # type: ignore[misc]
    """A layer of a Dask graph that makes a block's tasks only when Dask culls the graph."""

    has_legacy_tasks = False

    def __init__(self, name: str, make_block: BlockMaker, n_blocks: Sequence[int]) -> None:
        super().__init__()
        self.name = name
        self.make_block = make_block
        self.n_blocks = n_blocks

    def _tasks(self, keys: Iterable[Any]) -> dict[Any, Any]:
        tasks = {}
        for key in keys:
            number = int(np.ravel_multi_index(key[1:], self.n_blocks))
            graph = Graph(self.name.rpartition("-")[2], number)  # the same keys every time
            tasks[key] = Alias(key, graph.add(self.make_block(number)).key)
            tasks.update(graph.tasks)
        return tasks

    @cached_property
    def _all_tasks(self) -> dict[Any, Any]:
        return self._tasks(self.get_output_keys())

    def cull(
        self, keys: set[Any], all_hlg_keys: Collection[Any]
    ) -> tuple[Layer, Mapping[Any, Any]]:
        tasks = self._tasks(key for key in keys if isinstance(key, tuple) and key[0] == self.name)
        needs = {key: get_dependencies(tasks, key) for key in tasks}
        return MaterializedLayer(tasks, annotations=self.annotations), needs

    def get_output_keys(self) -> set[Any]:
        return set(product([self.name], *map(range, self.n_blocks)))

    def is_materialized(self) -> bool:
        return False

    def __getitem__(self, key: Any) -> Any:
        return self._all_tasks[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all_tasks)

    def __len__(self) -> int:
        """Count only the blocks, since Dask asks this merely to describe a graph."""
        return math.prod(self.n_blocks)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_all_tasks"}


def array_of(name: str, make_block: BlockMaker, chunks: Sequence[Sequence[int]], dtype: Any) -> Any:
    """Build a Dask array that calls `make_block` only for the blocks that are computed."""
    import dask.array as da

    name = f"{name}-{uuid4().hex}"
    layer = _BlockLayer(name, make_block, [len(sizes) for sizes in chunks])
    graph = HighLevelGraph({name: layer}, {name: set()})
    meta = np.empty((0,) * len(chunks), dtype)
    return da.Array(graph, name, tuple(map(tuple, chunks)), meta=meta)


def flatten_blocks(array: Any, n_axes: int) -> Any:
    """Merge the first axes of a Dask array block by block, so that no data moves between blocks.

    Each later axis must be one chunk. The result lists the blocks in C order.
    """
    import dask.array as da

    name = f"flatten-{uuid4().hex}"
    other_shape = array.shape[n_axes:]
    zeros = (0,) * len(other_shape)
    tasks = {}
    for number, index in enumerate(np.ndindex(array.numblocks)):
        key: Any = (name, number, *zeros)
        tasks[key] = Task(key, np.reshape, TaskRef((array.name, *index)), (-1, *other_shape))
    sizes = tuple(map(math.prod, product(*array.chunks[:n_axes])))
    graph = HighLevelGraph.from_collections(name, tasks, [array])
    meta = np.empty((0, *zeros), array.dtype)
    return da.Array(graph, name, (sizes, *array.chunks[n_axes:]), meta=meta)


def maker_of(array: Any) -> BlockMaker | None:
    """Return the `make_block` of an array that `array_of` built, or `None` for any other."""
    layer = array.dask.layers.get(array.name) if hasattr(array, "dask") else None
    return layer.make_block if isinstance(layer, _BlockLayer) else None
