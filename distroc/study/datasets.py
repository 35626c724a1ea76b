"""A study's data sets. Tasks read the files, so the driver never holds or ships them."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.metadata import version
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.labels import label_array
from distroc.data.scores import Scores, rows_of
from distroc.errors import DistrocError, DistrocWarning, InputError, LimitError, collecting, warn
from distroc.io.formats.text import sorted_labels
from distroc.io.paths import locate
from distroc.io.read_features import FeatureTable, read_features
from distroc.io.read_scores import read_column, read_scores
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.limits import MAX_DATA_SET_CELLS
from distroc.parallel import lazy
from distroc.storage.location import StorageOptions
from distroc.storage.store import fingerprint
from distroc.study.goals import as_for_data_set, read_goals
from distroc.study.spec import DataSpec, DecisionData, Spec

_KEPT_CELLS = 2**24  # of all data sets, between their check and their use
_READERS = ("distroc", "pandas", "pyarrow")


@dataclass(frozen=True)
class StudyData:
    table: FeatureTable  # with no features, where the scores are given
    scores: Mapping[str, Floats] = field(default_factory=dict)  # by model
    kind: str = "probability"
    groups: Ints | None = None
    further: Mapping[str, Array] = field(default_factory=dict)  # "segment" and "amount"
    categorical: Mapping[str, Array] = field(default_factory=dict)
    goals: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # keywords of `optimize`

    @property
    def truth(self) -> Array:
        return np.asarray(label_array(self.table.labels)[self.table.codes])

    def frame(self) -> pd.DataFrame:
        numbers = pd.DataFrame(self.table.features, columns=self.table.names, copy=False)
        return numbers.assign(**self.categorical)

    def scored(self, rows: Ints, values: Floats, kind: str) -> Scores:
        """Pair a model's scores on some rows with their classes, segments and amounts."""
        further: dict[str, Any] = {name: column[rows] for name, column in self.further.items()}
        return Scores(self.truth[rows], values, labels=self.table.labels, kind=kind, **further)

    def facts(self) -> dict[str, Any]:
        """Return what a store records of the data set.

        `fingerprint` covers all of it. Those of its parts tell which cells a change leaves valid.
        """
        table = self.table
        facts: dict[str, Any] = {
            "n_features": table.features.shape[1] + len(self.categorical),
            "labels": list(table.labels),
            "support": table.sizes.tolist(),
        }
        if not self.goals:
            return {"fingerprint": table.fingerprint()} | facts
        columns = [_as_lists({"group": self.groups, **self.further}), _as_lists(self.categorical)]
        rows = {"table": table.fingerprint(), "names": table.names, "columns": columns}
        kind = {"kind": self.kind}
        parts = {
            "rows": fingerprint(rows),
            "scores": {model: fingerprint(kind, values) for model, values in self.scores.items()},
            "goals": {name: fingerprint(keywords) for name, keywords in self.goals.items()},
        }
        return {"fingerprint": fingerprint(parts)} | facts | parts | {"table": rows["table"]}

    def __sizeof__(self) -> int:
        return self.table.features.nbytes + sum(values.nbytes for values in self.scores.values())


def _as_lists(columns: Mapping[str, Array | None]) -> dict[str, list[Any]]:
    return {name: column.tolist() for name, column in columns.items() if column is not None}


@dataclass(frozen=True)
class _Inspection:
    facts: dict[str, Any]
    warnings: list[DistrocWarning]
    data: StudyData | None  # a large one is read again when it is needed
    source: str | None = None  # see `_source_of`


class DataSets:
    """Every file is read and checked before any work.

    `known` has the facts of data sets that an earlier run checked, by their source. Such a one is
    only hashed, and is parsed if a block needs it.
    """

    def __init__(
        self,
        spec: Spec,
        storage_options: StorageOptions = None,
        known: Mapping[str, dict[str, Any]] | None = None,
    ) -> None:
        most_cells = _KEPT_CELLS // len(spec.dataset)
        recall = partial(_recall_or_inspect, known or {})
        inspections = lazy.persist(
            lazy.call("inspect", recall, spec, data, storage_options, most_cells)
            for data in spec.dataset
        )
        summary = attrgetter("facts", "warnings", "source")
        summaries = lazy.compute(lazy.call("facts", summary, kept) for kept in inspections)
        self.facts: dict[str, dict[str, Any]] = {}
        self.sources: dict[str, str] = {}
        distinct_warnings = {}
        for data, (facts, warnings, source) in zip(spec.dataset, summaries, strict=True):
            self.facts[data.name] = facts
            if source:
                self.sources[data.name] = source
            distinct_warnings.update({str(warning): warning for warning in warnings})
        for warning in distinct_warnings.values():
            warn(warning, category=type(warning))
        for name, facts in self.facts.items():
            obstacle = spec.obstacle(facts["labels"], facts["support"])
            if obstacle:
                warn(f"every cell of the data set {name!r} will fail: {obstacle}")
        self.contents = [  # one task each, which all blocks of that data set share
            lazy.call("read", _contents, spec, data, storage_options, kept)
            for data, kept in zip(spec.dataset, inspections, strict=True)
        ]


def _recall_or_inspect(
    known: Mapping[str, dict[str, Any]],
    spec: Spec,
    data: DataSpec,
    options: StorageOptions,
    most_cells: float,
) -> _Inspection:
    source = _source_of(spec, data, options)
    if source and source in known:
        return _Inspection(known[source], [], None, source)
    inspection = _inspect(spec, data, options, most_cells)
    # A data set with warnings is read every time, so that they are given every time.
    if inspection.warnings or _source_of(spec, data, options) != source:
        return inspection
    return replace(inspection, source=source)


def _source_of(spec: Spec, data: DataSpec, options: StorageOptions) -> str | None:
    """Hash all that a data set's facts come from: its files' bytes, and how they are read."""
    digest = partial(_digest_files, options=options)
    try:
        goals = [as_for_data_set(goal, data).with_paths(digest) for goal in spec.goals()]
        parts = [dict(part) for part in (data.with_paths(digest), *goals)]
    except DistrocError:  # reading it will tell what is wrong
        return None
    rules = spec.axes().get("rule")
    return fingerprint({"parts": parts, "rules": rules, "readers": _reader_versions()})


def _digest_files(path: str, options: StorageOptions) -> str:
    """Hash the files of one table, with their names, which may hold formats and columns."""
    table = locate(path, options)
    digests = []
    for file in table.split():
        with file.open() as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
        digests.append([file.paths[0].removeprefix(table.root), digest])
    return fingerprint({"files": digests})


@cache
def _reader_versions() -> list[str]:
    return [version(name) for name in _READERS]


def _inspect(spec: Spec, data: DataSpec, options: StorageOptions, most_cells: float) -> _Inspection:
    with collecting() as warnings:
        try:
            if isinstance(data, DecisionData):
                read = _with_columns(data, options)
            else:
                given = (data.path, data.target, data.columns, data.labels, options)
                read = StudyData(read_features(*given, dialect=data.dialect))
            if spec.goals():
                read = replace(read, goals=read_goals(spec, data, _example(read), options))
        except InputError as error:
            raise type(error)(f"the data set {data.name!r}: ", error) from None
    is_small = read.__sizeof__() <= 8 * most_cells
    return _Inspection(read.facts(), warnings, read if is_small else None)


def _contents(
    spec: Spec, data: DataSpec, options: StorageOptions, earlier: _Inspection
) -> StudyData:
    """Return the data set that was inspected. Read it again if it was too large to keep."""
    now = earlier if earlier.data else _inspect(spec, data, options, float("inf"))
    if now.data is None or now.facts != earlier.facts:
        raise InputError(f"the data set {data.name!r} changed while the study ran. Run it again.")
    return now.data


def _example(data: StudyData) -> Scores:
    """Make up scores like those of its models, to check the further columns and the goals."""
    n_rows = len(data.table.codes)
    n_classes = len(data.table.labels)
    values = np.zeros(n_rows) if data.kind == "marker" else np.ones((n_rows, n_classes))
    with collecting():
        return data.scored(np.arange(n_rows), values, data.kind)


def _with_columns(data: DecisionData, options: StorageOptions) -> StudyData:
    """Read a data set for a study of decisions, with its groups, segments and amounts."""
    first = data.path or next(iter(data.scores.values()))

    def column(name: str, key: str) -> Array:
        return np.asarray(read_column(first, name, key, options, data.dialect), object)

    if data.scores:
        read = _read_scores(data, options)
    else:
        others = [*filter(None, [data.group, data.segment]), *data.categorical]
        numeric = data.columns and [name for name in data.columns if name not in data.categorical]
        given = (data.path, data.target, numeric, data.labels, options)
        further = {"segment": column(data.segment, "segment")} if data.segment else {}
        if data.amount:
            wanted = (data.path, data.target, [data.amount], data.labels, options)
            amounts = read_features(*wanted, dialect=data.dialect)
            further["amount"] = amounts.features[:, 0]
        read = StudyData(
            read_features(*given, others=others, may_lack=True, dialect=data.dialect),
            further=further,
            categorical={name: column(name, "categorical") for name in data.categorical},
        )
    if not data.group:
        return read
    return replace(read, groups=_group_codes(column(data.group, "group"), len(read.table.codes)))


def _group_codes(names: Array, n_rows: int) -> Ints:
    """Number the groups in order of appearance. A stored study's fingerprint covers these codes."""
    codes, _ = pd.factorize(names)
    if len(codes) != n_rows:
        raise InputError(f"its group has {len(codes):,} rows, and its table {n_rows:,}.")
    if (codes < 0).any():
        raise InputError("its group has missing values. Give such a row a group of its own.")
    return np.asarray(codes)


def _read_scores(data: DecisionData, options: StorageOptions) -> StudyData:
    keys = data.model_dump(include={"target", "columns", "labels", "kind", "segment", "amount"})
    keys |= vars(data.dialect)
    scored = {
        name: rows_of(read_scores(path, **keys, storage_options=options))
        for name, path in sorted(data.scores.items())
    }
    like = next(iter(scored.values()))
    n_cells = like.class_sizes().sum() * len(like.labels) * len(scored)
    if n_cells > MAX_DATA_SET_CELLS:
        raise LimitError(
            f"it has {n_cells:,} scores, and a study holds at most "
            f"{MAX_DATA_SET_CELLS:,} of one data set."
        )
    # Sorted, as those of features are, so that no one file's columns decide their order.
    labels = like.labels if data.labels or data.kind == "marker" else sorted_labels(like.labels)
    scores = {}
    columns = {}
    for name, model_rows in scored.items():
        rows, _ = model_rows.matched(labels, model_rows.kind).shards.gather()
        scores[name] = rows.values
        columns[name] = {"true classes": rows.codes}
        if data.amount:
            columns[name]["amounts"] = rows.columns["amount"]
        if data.segment:
            columns[name]["segments"] = label_array(model_rows.segments)[rows.segments]
        if data.group:
            with suppress(InputError):  # only the first file needs this column
                groups = read_column(data.scores[name], data.group, "group", options, data.dialect)
                columns[name]["groups"] = pd.factorize(groups)[0]
    _check_same_rows(columns)
    first = next(iter(columns.values()))
    further = {key: first[f"{key}s"] for key in ("amount", "segment") if f"{key}s" in first}
    table = FeatureTable(np.empty((len(rows), 0)), rows.codes, labels)
    return StudyData(table, scores, data.kind, further=further)


def _check_same_rows(columns: Mapping[str, Mapping[str, Array]]) -> None:
    """Refuse models whose files differ in a column, since their rows are paired by position."""
    seen: dict[str, tuple[str, Array]] = {}
    for model, by_name in columns.items():
        for name, values in by_name.items():
            first_model, expected = seen.setdefault(name, (model, values))
            if not np.array_equal(values, expected):
                raise InputError(
                    f"the scores of {first_model!r} and {model!r} differ in their {name}. Give "
                    "the same rows in the same order."
                )
