"""A study's data sets. Tasks read the files, so the driver never holds or ships them."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from distroc.errors import DistrocWarning, InputError, collecting, warn
from distroc.io.read_features import FeatureTable, read_features
from distroc.parallel import lazy
from distroc.storage.location import StorageOptions
from distroc.study.spec import DataSpec, Spec

_KEPT_CELLS = 2**24  # of all data sets, between their check and their use


@dataclass(frozen=True)
class _Inspection:
    facts: dict[str, Any]
    warnings: list[DistrocWarning]
    table: FeatureTable | None  # a large one is read again when it is needed


class DataSets:
    """Every file is read and checked before any work."""

    def __init__(self, spec: Spec, storage_options: StorageOptions = None) -> None:
        most_cells = _KEPT_CELLS // len(spec.dataset)
        inspections = lazy.persist(
            lazy.call("inspect", _inspect, data, storage_options, most_cells)
            for data in spec.dataset
        )
        summary = attrgetter("facts", "warnings")
        found = lazy.compute(lazy.call("facts", summary, kept) for kept in inspections)
        for _, warnings in found:
            for message in warnings:
                warn(message, category=type(message))
        self.facts = {
            data.name: facts for data, (facts, _) in zip(spec.dataset, found, strict=True)
        }
        for name, facts in self.facts.items():
            if obstacle := spec.obstacle(facts["labels"], facts["support"]):
                warn(f"every cell of the data set {name!r} will fail: {obstacle}")
        self.tables = [  # one task each, which all blocks of that data set share
            lazy.call("read", _table, data, storage_options, kept)
            for data, kept in zip(spec.dataset, inspections, strict=True)
        ]


def _inspect(data: DataSpec, storage_options: StorageOptions, most_cells: float) -> _Inspection:
    with collecting() as warnings:
        try:
            table = read_features(
                data.path, data.target, data.columns, data.labels, storage_options
            )
        except InputError as error:
            raise type(error)(f"the data set {data.name!r}: ", error) from None
    facts = {
        "fingerprint": table.fingerprint(),
        "n_features": table.features.shape[1],
        "labels": list(table.labels),
        "support": table.sizes.tolist(),
    }
    return _Inspection(facts, warnings, table if table.features.size <= most_cells else None)


def _table(data: DataSpec, storage_options: StorageOptions, earlier: _Inspection) -> FeatureTable:
    now = earlier if earlier.table else _inspect(data, storage_options, float("inf"))
    if now.table is None or now.facts != earlier.facts:
        raise InputError(f"the data set {data.name!r} changed while the study ran. Run it again.")
    return now.table
