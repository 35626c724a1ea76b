"""An all-to-all exchange between tasks that goes through disk, not memory.

It uses Dask's frame shuffle, with a row for each parcel: peer to peer on a cluster, where
it is redone if a worker dies, and through temporary files on threads.
"""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
from dask.task_spec import Alias, TaskRef

from distroc.errors import DistrocError
from distroc.parallel import lazy
from distroc.parallel.graph import Graph, LazyValues
from distroc.parallel.lazy import Lazy

Receiver: TypeAlias = Callable[[int, list[Any]], Any]


def _pack(contents: Iterable[object]) -> pd.Series:
    packed = [pickle.dumps(content, pickle.HIGHEST_PROTOCOL) for content in contents]
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(packed, pa.large_binary())))


def _unpack(parcels: pd.Series) -> list[Any]:
    return [pickle.loads(parcel.as_buffer()) for parcel in pa.array(parcels)]


def _as_frame(outbox: Mapping[int, object], sender: int, n_addresses: int) -> pd.DataFrame:
    """Make a row for every address, so that a receiver can tell that it has heard from all."""
    addresses = pd.Series(range(n_addresses), dtype="int64")
    parcels = _pack(map(outbox.get, range(n_addresses)))
    return pd.DataFrame({"address": addresses, "sender": sender, "parcel": parcels})


def _deliver(frame: pd.DataFrame, receive: Receiver, n_senders: int) -> pd.Series:
    if len(frame) != n_senders:  # temporary files do not reach other machines
        raise DistrocError(
            "rows were lost between tasks, probably because this result was defined before the "
            "Dask client was started. Start the client, and then call distroc again."
        )
    # In the senders' order, so that sums of floats repeat.
    contents = _unpack(frame["parcel"])
    contents = [contents[position] for position in frame["sender"].argsort()]
    contents = [content for content in contents if content is not None]
    return _pack([receive(int(frame.index[0]), contents)])


def _received(partitions: LazyValues, address: int, graph: Graph) -> TaskRef:
    return graph.call("unpack", _unpack_one, graph.include(partitions)[address])


def _unpack_one(parcels: pd.Series) -> Any:
    (content,) = _unpack(parcels)
    return content


def exchange(outboxes: Sequence[Lazy], n_addresses: int, receive: Receiver) -> list[Lazy]:
    """Describe `receive(address, parcels)` for each address. Each outbox maps addresses to parcels.

    Compute all of the results in one graph, since each needs the whole exchange.
    """
    frames = (
        lazy.call("pack", _as_frame, outbox, sender, n_addresses)
        for sender, outbox in enumerate(outboxes)
    )
    parcels = lazy.to_frame(frames, _as_frame({}, 0, 0))
    sorted_parcels = parcels.set_index("address", divisions=list(range(n_addresses + 1)))
    results = sorted_parcels.map_partitions(
        _deliver, receive, len(outboxes), meta=_pack([]), clear_divisions=True
    )
    graph = Graph()
    refs = graph.include_partitions(results)
    # `from_delayed` gives its aliases the wrong keys, and a Dask array's optimiser would lose them.
    aliases = {key: task for key, task in graph.tasks.items() if isinstance(task, Alias)}
    graph.tasks.update({key: Alias(key, alias.target) for key, alias in aliases.items()})
    partitions = LazyValues(graph.tasks, refs)
    return [Lazy(partial(_received, partitions, address)) for address in range(n_addresses)]
