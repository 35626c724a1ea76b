"""Pairs the rows of Dask collections of unknown length, partition by partition."""

from typing import Any

import pandas as pd
from dask.task_spec import TaskRef

from distroc.engine.graph import Graph, is_lazy
from distroc.errors import InputError

_ONE_FRAME = "Take them from one Dask frame"


def paired_partitions(graph: Graph, columns: dict[str, Any]) -> dict[str, list[TaskRef]]:
    for name, column in columns.items():
        if not is_lazy(column):
            raise InputError(
                f"{name} is in memory, but the other input is a Dask collection of unknown "
                f"length, so their rows cannot be paired. {_ONE_FRAME}."
            )
    frames = {name: column for name, column in columns.items() if hasattr(column, "expr")}
    arrays = {name: column for name, column in columns.items() if name not in frames}
    _check_counts({name: frame.npartitions for name, frame in frames.items()})
    if arrays and (shuffled := [name for name, frame in frames.items() if _is_shuffled(frame)]):
        raise InputError(
            f"{shuffled[0]} was shuffled, sorted or merged, so its rows come in no fixed order "
            f"and cannot be paired with a Dask array. {_ONE_FRAME}, or persist that frame first."
        )
    parts = _joined(graph, frames) if frames else {}
    for name, array in arrays.items():
        parts[name] = graph.include_partitions(array.rechunk({1: -1}) if array.ndim == 2 else array)
    _check_counts({name: len(refs) for name, refs in parts.items()})
    return parts


def _check_counts(n_partitions: dict[str, int]) -> None:
    if len(set(n_partitions.values())) > 1:
        described = ", ".join(f"{name} has {number}" for name, number in n_partitions.items())
        raise InputError(f"the numbers of partitions differ: {described}. {_ONE_FRAME}.")


def _is_shuffled(frame: Any) -> bool:
    steps = (type(step).__name__ for step in frame.optimize(fuse=False).expr.walk())
    return any("Shuffle" in step or "P2P" in step for step in steps)


def _joined(graph: Graph, frames: dict[str, Any]) -> dict[str, list[TaskRef]]:
    """One expression for all. Apart, each would get its own shuffle, and so its own row order."""
    import dask.dataframe as dd

    bundles = dd.map_partitions(
        _bundle,
        *frames.values(),
        names=list(frames),
        meta=pd.Series(dtype=object),
        enforce_metadata=False,
        clear_divisions=True,
    )
    refs = graph.include_partitions(bundles)
    return {name: [graph.call("column", _column, ref, name) for ref in refs] for name in frames}


def _bundle(*parts: Any, names: list[str]) -> pd.Series:
    for name, part in zip(names[1:], parts[1:], strict=True):
        if len(part) == len(parts[0]) and not part.index.equals(parts[0].index):
            raise InputError(
                f"{names[0]} and {name} have different indexes, so their rows may not belong "
                f"together. {_ONE_FRAME}."
            )
    return pd.Series([dict(zip(names, parts, strict=True))])


def _column(bundles: pd.Series, name: str) -> Any:
    return pd.concat([bundle[name] for bundle in bundles])
