"""Running work on Dask: task graphs, a cluster's failures, and threads.

It is the only package that imports Dask's internals.
"""


def is_lazy(value: object) -> bool:
    """Tell whether a value is a Dask collection, without importing Dask for other values."""
    if not hasattr(type(value), "__dask_graph__"):  # which spares the import
        return False
    import dask

    return bool(dask.is_dask_collection(value))
