"""Moves lazy rows to the tasks that summarise them, by any number of routes in one shuffle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from distroc.data.rows import Rows
from distroc.data.shard_result import ShardResult
from distroc.data.shards import Shards
from distroc.errors import RowError
from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy


@dataclass(frozen=True)
class Route:
    """Where a shard's rows go, and what becomes of them. Each address is one task."""

    send: Callable[[Rows], Mapping[int, Any]]  # a shard's parcels, by address
    n_addresses: int
    receive: Callable[[list[Any]], Any]  # summarises all the parcels of one address
    gather: Callable[..., Any]  # takes the summary of each address, in their order


def follow(shards: Shards, routes: Sequence[Route]) -> list[Lazy]:
    """Describe what each route gathers.

    The routes share a shuffle. With one each, Dask would hold every shard from the first until
    the last.
    """
    from distroc.parallel.shuffle import exchange

    firsts = list(accumulate((route.n_addresses for route in routes), initial=0))
    senders = lazy.given("plan", [(route.send, firsts[k]) for k, route in enumerate(routes)])
    receivers = [(route.receive, firsts[k + 1]) for k, route in enumerate(routes)]
    outboxes = map_rows(shards, "outbox", _send, senders)
    received = exchange(outboxes, firsts[-1], partial(_receive, receivers))
    return [
        lazy.call("gather", route.gather, *received[firsts[k] : firsts[k + 1]])
        for k, route in enumerate(routes)
    ]


def _send(rows: Rows, senders: list[tuple[Callable[..., Any], int]]) -> dict[int, Any]:
    outbox: dict[int, Any] = {}
    for send, first in senders:
        outbox |= {first + address: parcel for address, parcel in send(rows).items()}
    return outbox


def _receive(
    receivers: list[tuple[Callable[..., Any], int]], address: int, parcels: list[Any]
) -> Any:
    receive = next(receive for receive, end in receivers if address < end)
    return receive(parcels)


def map_rows(
    shards: Shards, name: str, function: Callable[..., Any], *arguments: Any
) -> list[Lazy]:
    """Describe `function(rows, *arguments)` for each shard. A bad row's task raises its error."""
    # Shards of unknown size need no start, since an earlier pass has checked their rows.
    starts = accumulate(shards.sizes or [0] * len(shards), initial=0)
    results = shards.map(name, function, *arguments)
    return [lazy.call("check", _unwrap, *pair) for pair in zip(results, starts, strict=False)]


def each_rows(shards: Shards) -> list[Lazy]:
    """Describe the checked rows of each shard."""
    return map_rows(shards, "rows", _itself)


def _itself(rows: Rows) -> Rows:
    return rows


def _unwrap(shard: ShardResult, start: int) -> Any:
    if isinstance(shard.fault, RowError):
        raise shard.fault.after(start)
    return shard.unwrap()
