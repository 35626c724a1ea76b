"""An all-to-all exchange between tasks that goes through disk, not memory.

It uses Dask's frame shuffle, with a row for each parcel: peer to peer on a cluster, where
it is redone if a worker dies, and through temporary files on threads.
"""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from distroc.parallel import lazy
from distroc.parallel.lazy import Lazy


def _pack(contents: Iterable[object]) -> pd.Series:
    packed = [pickle.dumps(content, pickle.HIGHEST_PROTOCOL) for content in contents]
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(packed, pa.large_binary())))


def _unpack(parcels: pd.Series) -> list[Any]:
    return [pickle.loads(parcel.as_buffer()) for parcel in pa.array(parcels)]


def _as_frame(parcels: Mapping[int, object], sender: int) -> pd.DataFrame:
    addresses = pd.Series(list(parcels), dtype="int64")
    return pd.DataFrame({"address": addresses, "sender": sender, "parcel": _pack(parcels.values())})


def _deliver(frame: pd.DataFrame, receive: Callable[[list[Any]], Any]) -> pd.Series:
    contents = _unpack(frame["parcel"])
    # In the senders' order, so that sums of floats repeat.
    contents = [contents[position] for position in frame["sender"].argsort()]
    return _pack([receive(contents)])


def exchange(
    outboxes: Sequence[Lazy], n_addresses: int, receive: Callable[[list[Any]], Any]
) -> list[Any]:
    """Call `receive(parcels)` for each address. Each outbox maps addresses to parcels."""
    frames = (lazy.call("pack", _as_frame, box, sender) for sender, box in enumerate(outboxes))
    parcels = lazy.to_frame(frames, _as_frame({}, 0))
    sorted_parcels = parcels.set_index("address", divisions=list(range(n_addresses + 1)))
    results = sorted_parcels.map_partitions(_deliver, receive, meta=_pack([]), clear_divisions=True)
    return _unpack(results.compute())
