"""Submits a graph to a cluster in batches, so that no message or backlog grows with it."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from dask.task_spec import DataNode

from distroc.parallel._compat import get_dependencies

BATCH_TASKS = 2_000
BATCH_BYTES = 4 * 10**6
_TASKS_PER_THREAD = 8  # of backlog, where that is more than two batches

Tasks = Mapping[Any, Any]


def submit(
    client: Any,
    tasks: Tasks,
    keys: Sequence[Any],
    on_done: Callable[[], None] | None = None,
    *,
    keep: bool = True,
) -> list[Any]:
    """Futures of `keys`. With `on_done`, which is called for each, they are finished.

    Without `keep`, each is released when finished: else Dask runs it again if its worker leaves.
    """
    needs = _depth_first(tasks, keys)
    last_user = {need: key for key, needed in needs.items() for need in needed}
    wanted, n_left = set(keys), len(needs)
    held: dict[Any, Any] = {}
    backlog: deque[tuple[int, list[Any]]] = deque()

    def await_oldest() -> None:
        from distributed import as_completed

        for future in as_completed(backlog.popleft()[1], loop=client.loop):
            if future.status != "finished":
                future.result()
            if not keep and future.key in wanted:
                future.release()
            if on_done and future.key in wanted:
                on_done()

    with ExitStack() as on_failure:
        # A traceback would keep the futures, and so the remaining work, alive.
        on_failure.callback(lambda: [future.release() for future in held.values()])
        on_failure.callback(lambda: [future.release() for _, sent in backlog for future in sent])
        for batch in _batches(tasks, list(needs)):
            earlier = {need for key in batch for need in needs[key]} - batch.keys()
            results = [key for key in batch if key in wanted or last_user[key] not in batch]
            graph = batch | {key: held[key] for key in earlier}
            futures = client.get(graph, results, sync=False, fifo_timeout=0)
            backlog.append((len(batch), futures))
            held.update(zip(results, futures, strict=True))
            for key in earlier - wanted:
                if last_user[key] in batch:
                    del held[key]
            n_left -= len(batch)
            while n_left and _is_long(client, sum(size for size, _ in backlog)):
                await_oldest()
        while (on_done or not keep) and backlog:
            await_oldest()
        on_failure.pop_all()
    return [held[key] for key in keys]


def messages(tasks: Tasks, keys: Sequence[Any]) -> Iterator[dict[Any, Any]]:
    """The batches that `submit` would send."""
    return _batches(tasks, list(_depth_first(tasks, keys)))


def _is_long(client: Any, n_tasks: int) -> bool:
    if n_tasks <= 2 * BATCH_TASKS:
        return False
    return bool(n_tasks > _TASKS_PER_THREAD * sum(client.nthreads().values()))


def _depth_first(tasks: Tasks, keys: Sequence[Any]) -> dict[Any, list[Any]]:
    """What each task needs, in an order that finishes one result before it starts the next."""
    place = {key: number for number, key in enumerate(tasks)}
    opened: dict[Any, list[Any]] = {}
    closed: dict[Any, list[Any]] = {}
    stack = list(reversed(keys))
    while stack:
        if (key := stack[-1]) in opened:
            closed.setdefault(stack.pop(), opened[key])
            continue
        needs = (need for need in get_dependencies(tasks, key) if need != key and need in place)
        opened[key] = sorted(needs, key=place.__getitem__)
        stack += (need for need in reversed(opened[key]) if need not in opened)
    return closed


def _batches(tasks: Tasks, order: list[Any]) -> Iterator[dict[Any, Any]]:
    from distroc.parallel._compat import P2PBarrierTask

    if any(isinstance(tasks[key], P2PBarrierTask) for key in order):
        yield {key: tasks[key] for key in order}  # a user's shuffle must arrive whole
        return
    start, size = 0, BATCH_TASKS
    while start < len(order):
        batch = {key: tasks[key] for key in order[start : start + size]}
        if len(batch) > 1 and _n_bytes(batch) > BATCH_BYTES:
            size = len(batch) // 2
            continue
        yield batch
        start, size = start + size, min(size + size // 8 + 1, BATCH_TASKS)


def _n_bytes(batch: Tasks) -> int:
    """Without the data in memory, which no cut makes smaller."""
    from distroc.parallel._compat import dumps

    buffers: list[Any] = []
    calls = [task for task in batch.values() if not isinstance(task, DataNode)]
    return len(dumps(calls, buffer_callback=buffers.append)) + sum(b.raw().nbytes for b in buffers)
