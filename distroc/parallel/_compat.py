"""Every private or undocumented name that distroc takes from Dask. Zarr's public ones suffice.

Each is imported when it is asked for, since `distributed` and `dask.array` are slow to load.
"""

import os
import threading
from importlib import import_module
from typing import Any

import dask.threaded

HOMES = {
    "CPU_COUNT": "dask.system",
    "Layer": "dask.highlevelgraph",
    "MaterializedLayer": "dask.highlevelgraph",
    "concatenate_lookup": "dask.array.core",
    "get_dependencies": "dask.core",
    "get_scheduler": "dask.base",
    "natural_sort_key": "dask.utils",
    "tokenize": "dask.base",
    "ClosedClientError": "distributed.client",
    "CommClosedError": "distributed.comm",
    "NoValidWorkerError": "distributed.scheduler",
    "NoWorkerError": "distributed.scheduler",
    "P2POutOfDiskError": "distributed.shuffle._exceptions",
    "RPCClosed": "distributed.core",
    "silence_logging_cmgr": "distributed.utils",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(name)
    return getattr(import_module(HOMES[name]), name)


def is_instance(value: object, *names: str) -> bool:
    """Tell whether a value is of one of these classes. One that Dask has moved matches nothing."""
    for name in names:
        try:
            if isinstance(value, __getattr__(name)):
                return True
        except (ImportError, AttributeError):
            continue
    return False


def _forget_thread_pools() -> None:
    """Drop Dask's pools in a forked child, which lacks their threads and would wait for ever."""
    dask.threaded.default_pool = None
    dask.threaded.pools_lock = threading.Lock()
    getattr(dask.threaded, "pools", {}).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_thread_pools)
