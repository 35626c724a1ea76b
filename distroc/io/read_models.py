"""Reads several models' scores of the same rows from one file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from distroc.data.columns import match_columns
from distroc.data.scores import Scores
from distroc.errors import Arg, InputError, listing
from distroc.io.formats.text import sorted_labels
from distroc.io.open_table import OpenedTable
from distroc.io.read_scores import ScoreRequest
from distroc.io.select_columns import identifies
from distroc.io.table import Table
from distroc.kernels.arrays import Ints
from distroc.storage.location import PathOrUrl

_Loaded: TypeAlias = dict[str, Any]  # what `Table.load` gives
_MODELS = Arg("models", flag="--model")


def read_models(
    source: PathOrUrl,
    *,
    models: Mapping[str, Sequence[str]] | None = None,
    model_column: str | None = None,
    group: str | None = None,
    on: str | None = None,
    **keywords: Any,
) -> tuple[dict[str, Scores], pd.Series | None]:
    """Read each model's scores, and the column `group` with a value for each of a model's rows.

    `models` gives each model's score columns. Or `model_column` says which model a row is from;
    the models' rows are then paired by the ids in `on`, or else by their order. The `keywords`
    are those of `read_scores`.
    """
    if (models is None) == (model_column is None):
        raise InputError("give either ", _MODELS, " or ", Arg("model_column"), ".")
    pairs_models_only = model_column is not None and keywords.get("truth") is None
    request = ScoreRequest.parse(source, on=None if pairs_models_only else on, **keywords)
    if models is not None:
        return _read_wide_table(request, models, _without_none(group=group))
    return _read_long_table(request, _without_none(group=group, model_column=model_column, on=on))


def _without_none(**names: str | None) -> dict[str, str]:
    return {argument: name for argument, name in names.items() if name is not None}


def _read_wide_table(
    request: ScoreRequest, models: Mapping[str, Sequence[str]], keys: Mapping[str, str]
) -> tuple[dict[str, Scores], pd.Series | None]:
    """Read a table that has columns for each model."""
    if len(models) < 2:
        raise InputError(_MODELS, " must name two or more models.")
    if request.columns:
        raise InputError(_MODELS, " names the score columns. Leave out ", Arg("columns"), ".")
    first = next(iter(models))
    requests = {model: replace(request, columns=list(names)) for model, names in models.items()}
    opened = requests[first].open(request.file, keys)
    selections = {model: requests[model].select(opened) for model in models}

    # The columns `model_0` and `model_1` are not named after the classes 0 and 1.
    classes = sorted_labels(selections[first].labels)
    if all(len(selection.scores) == 1 for selection in selections.values()):
        columns = [selection.scores[0] for selection in selections.values()]
        if match_columns(columns, classes).complete:
            for model, selection in selections.items():
                selections[model] = replace(
                    selection, header=None, labels=request.labels or classes
                )

    loaded = {model: requests[model].load(opened, selections[model]) for model in models}
    if request.missing == "drop":
        loaded = _share_missing_scores(loaded)
    scores = {
        model: requests[model].build(opened, selections[model], loaded[model]) for model in models
    }
    return scores, loaded[first].get("group")


def _read_long_table(
    request: ScoreRequest, keys: Mapping[str, str]
) -> tuple[dict[str, Scores], pd.Series | None]:
    """Read a table that has a row for each model and sample."""
    if request.truth:
        request = replace(request, truth=replace(request.truth, may_repeat=True))
    opened = request.open(request.file, keys)
    selection = request.select(opened)
    all_rows = request.load(opened, selection)

    rows = _rows_by_model(opened, all_rows["model_column"])
    if "on" in keys:
        rows = _pair_by_id(opened.cells, all_rows["on"], rows)
    else:
        _check_same_order(opened, rows)
    if "group" in keys and not _is_same_for_all(all_rows["group"], rows):
        raise InputError(
            f"{opened.cells.name} gives the models' rows different groups in "
            f"{opened.columns['group']!r}. Correct them, or name the ids that pair the rows in ",
            Arg("on"),
            ".",
        )

    loaded = {model: _take_rows(all_rows, rows[model]) for model in rows}
    if request.missing == "drop":
        loaded = _share_missing_scores(loaded)
    scores = {model: request.build(opened, selection, loaded[model], rows[model]) for model in rows}
    first = next(iter(rows))
    return scores, loaded[first].get("group")


def _rows_by_model(opened: OpenedTable, models: pd.Series) -> dict[str, Ints]:
    column = opened.columns["model_column"]
    codes, names = pd.factorize(models)
    if (codes < 0).any():
        place = opened.cells.where(int(codes.argmin()))
        raise InputError(f"{place} names no model in column {column!r}. Fill it in.")
    if len(names) < 2:
        raise InputError(
            f"{opened.cells.name} has only the model {listing(names)} in {column!r}. ",
            Arg("model_column"),
            " needs two or more.",
        )
    return {str(name): np.flatnonzero(codes == code) for code, name in enumerate(names)}


def _take_rows(loaded: _Loaded, rows: Ints) -> _Loaded:
    taken = {}
    for argument, values in loaded.items():
        is_pandas = isinstance(values, pd.Series | pd.DataFrame)
        taken[argument] = values.iloc[rows].reset_index(drop=True) if is_pandas else values[rows]
    return taken


def _share_missing_scores(loaded: Mapping[str, _Loaded]) -> dict[str, _Loaded]:
    """Blank every model's scores of a row that one model lacks, so that all drop the same rows."""
    is_missing = [np.isnan(np.asarray(values["y_score"])).any(axis=1) for values in loaded.values()]
    factors = np.where(np.any(is_missing, axis=0), np.nan, 1)[:, np.newaxis]
    return {
        model: values | {"y_score": values["y_score"] * factors} for model, values in loaded.items()
    }


def _pair_by_id(table: Table, id_column: pd.Series, rows: Mapping[str, Ints]) -> dict[str, Ints]:
    """Put each model's row numbers in the order of the first model's ids."""
    all_ids = pd.Index(id_column)
    first_model = next(iter(rows))
    first_ids = all_ids[rows[first_model]]
    paired = {}
    for model, numbers in rows.items():
        ids = all_ids[numbers]
        if ids.has_duplicates:
            row = int(numbers[ids.duplicated().argmax()])
            raise InputError(
                f"{table.where(row)} repeats the id {all_ids[row]!r} for the model {model!r}. "
                "Keep one row for each id and model."
            )
        unpaired = ids.symmetric_difference(first_ids)
        if len(unpaired):
            raise InputError(
                f"{table.name}: only one of the models {first_model!r} and {model!r} has a row for "
                f"the ids {listing(unpaired, 3)}. Give every model the same rows."
            )
        paired[model] = numbers[ids.get_indexer(first_ids)]
    return paired


def _check_same_order(opened: OpenedTable, rows: Mapping[str, Ints]) -> None:
    """Refuse to pair rows by their order if the models' numbers of rows, or their ids, differ."""
    table = opened.cells
    if len({len(numbers) for numbers in rows.values()}) > 1:
        sizes = ", ".join(f"{len(numbers):,} of {model!r}" for model, numbers in rows.items())
        raise InputError(f"{table.name} has rows: {sizes}. Give every model the same rows.")
    first_rows = next(iter(rows.values()))
    for name in table.names:
        if name == opened.columns["model_column"] or not identifies(table, name):
            continue
        ids = pd.concat(kept[name] for _, kept in table.batches([], [name]))
        recur_for_each_model = ids.nunique() == ids.iloc[first_rows].nunique()
        if recur_for_each_model and not _is_same_for_all(ids, rows):
            raise InputError(
                f"{table.name} has the ids in {name!r} in another order for each model. Name the "
                "column that pairs the rows in ",
                Arg("on"),
                ".",
            )


def _is_same_for_all(column: pd.Series, rows: Mapping[str, Ints]) -> bool:
    codes, _ = pd.factorize(column)
    by_model = np.array([codes[numbers] for numbers in rows.values()])
    return bool((by_model == by_model[0]).all())
