"""A study's data sets. Tasks read the files, so the driver never holds or ships them."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from dask.task_spec import TaskRef

from distroc.errors import DistrocWarning, InputError, collecting, warn
from distroc.io.read_features import FeatureTable, read_features
from distroc.parallel.graph import Graph, LazyValues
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
        graph, most_cells = Graph(), _KEPT_CELLS // len(spec.dataset)
        refs = [
            graph.call("inspect", _inspect, own, storage_options, most_cells)
            for own in spec.dataset
        ]
        inspections, graph = graph.persist(refs), Graph()
        summary = attrgetter("facts", "warnings")
        found = graph.compute(
            [graph.call("facts", summary, ref) for ref in graph.include(inspections)]
        )
        for _, warnings in found:
            for message in warnings:
                warn(message, category=type(message))
        self.facts = {own.name: facts for own, (facts, _) in zip(spec.dataset, found, strict=True)}
        for name, facts in self.facts.items():
            if obstacle := spec.obstacle(facts["labels"], facts["support"]):
                warn(f"every cell of the data set {name!r} will fail: {obstacle}")
        self._tables = []
        for own, inspection in zip(spec.dataset, inspections.split(), strict=True):
            graph = Graph()
            ref = graph.call("read", _table, own, storage_options, *graph.include(inspection))
            self._tables.append(LazyValues(graph.tasks, [ref]))

    def table(self, graph: Graph, number: int) -> TaskRef:
        """One task, which all blocks of that data set share."""
        return graph.include(self._tables[number])[0]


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
