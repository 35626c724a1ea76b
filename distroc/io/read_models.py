"""Reads several models' scores of the same rows from one file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from distroc.data.columns import match_columns
from distroc.data.scores import Scores
from distroc.errors import Arg, InputError, listing
from distroc.io.formats.tables import FileTable
from distroc.io.formats.text import sorted_labels
from distroc.io.read_scores import ScoreRequest
from distroc.io.select_columns import identifies
from distroc.io.truth import read_ids
from distroc.kernels.arrays import Ints
from distroc.storage.location import PathOrUrl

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
    if request.file.format == "npy":
        raise InputError(f"{request.file.name} has no named columns. Give a file for each model.")
    given = {"group": group, "model_column": model_column, "on": on if model_column else None}
    keys = {argument: name for argument, name in given.items() if name is not None}
    if models is None:
        return _read_rows_by_model(request, keys)
    return _read_columns_by_model(request, models, keys)


def _read_columns_by_model(
    request: ScoreRequest, models: Mapping[str, Sequence[str]], keys: Mapping[str, str]
) -> tuple[dict[str, Scores], pd.Series | None]:
    if len(models) < 2:
        raise InputError(_MODELS, " must name two or more models.")
    if request.columns:
        raise InputError(_MODELS, " names the score columns. Leave out ", Arg("columns"), ".")
    requests = {name: replace(request, columns=list(columns)) for name, columns in models.items()}
    table = next(iter(requests.values())).open(request.file, keys)
    chosen = {name: model.select(table) for name, model in requests.items()}
    columns = [column for selection in chosen.values() for column in selection.scores]
    classes = sorted_labels(next(iter(chosen.values())).labels)
    if len(columns) == len(models) and match_columns(columns, classes).complete:
        # The columns `model_0` and `model_1` are not named after the classes 0 and 1.
        chosen = {
            name: replace(selection, header=None, labels=request.labels or classes)
            for name, selection in chosen.items()
        }
    loaded = {name: model.load(table, chosen[name]) for name, model in requests.items()}
    if request.drops_missing:
        loaded = _share_missing_scores(loaded)
    scores = {
        name: model.with_sources(model.to_scores(table.cells, chosen[name], loaded[name]))
        for name, model in requests.items()
    }
    return scores, table.column("group") if "group" in keys else None


def _read_rows_by_model(
    request: ScoreRequest, keys: Mapping[str, str]
) -> tuple[dict[str, Scores], pd.Series | None]:
    if request.truth:
        request = replace(request, truth=replace(request.truth, may_repeat=True))
    table = request.open(request.file, keys)
    column = table.keys["model_column"]
    codes, names = pd.factorize(table.column("model_column"))
    if (codes < 0).any():
        place = table.cells.where(int(codes.argmin()))
        raise InputError(f"{place} names no model in column {column!r}. Fill it in.")
    if len(names) < 2:
        raise InputError(
            f"{table.cells.name} has only the model {listing(names)} in {column!r}. ",
            Arg("model_column"),
            " needs two or more.",
        )
    rows = {str(name): np.flatnonzero(codes == code) for code, name in enumerate(names)}
    if "on" in keys:
        rows = _pair_by_id(table.cells, table.keys["on"], rows)
    else:
        _check_same_order(table.cells, rows, column)
    chosen = request.select(table)
    all_rows = request.load(table, chosen)
    loaded = {name: _take_rows(all_rows, numbers) for name, numbers in rows.items()}
    if request.drops_missing:
        loaded = _share_missing_scores(loaded)
    scores = {
        name: request.with_sources(request.to_scores(table.cells, chosen, loaded[name], numbers))
        for name, numbers in rows.items()
    }
    if "group" not in keys:
        return scores, None
    groups = table.column("group")
    if not _is_alike_for_all(groups, rows):
        raise InputError(
            f"{table.cells.name} gives the models' rows different groups in "
            f"{table.keys['group']!r}. Correct them, or name the ids that pair the rows in ",
            Arg("on"),
            ".",
        )
    first_rows = next(iter(rows.values()))
    return scores, groups.iloc[first_rows].reset_index(drop=True)


def _take_rows(columns: Mapping[str, Any], rows: Ints) -> dict[str, Any]:
    return {
        name: values.iloc[rows].reset_index(drop=True) if hasattr(values, "iloc") else values[rows]
        for name, values in columns.items()
    }


def _share_missing_scores(loaded: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Blank every model's scores of a row that one model lacks, so that all drop the same rows."""
    gaps = [np.isnan(np.asarray(columns["y_score"])).any(axis=1) for columns in loaded.values()]
    factors = np.where(np.any(gaps, axis=0), np.nan, 1)[:, np.newaxis]
    return {
        name: {**columns, "y_score": columns["y_score"] * factors}
        for name, columns in loaded.items()
    }


def _pair_by_id(table: FileTable, column: str, rows: Mapping[str, Ints]) -> dict[str, Ints]:
    """Put each model's row numbers in the order of the first model's ids."""
    all_ids = pd.Index(read_ids(table, column, may_repeat=True).to_pandas())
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


def _check_same_order(table: FileTable, rows: Mapping[str, Ints], model_column: str) -> None:
    """Refuse to pair rows by their order where their number, or a column of ids, speaks against."""
    if len({len(numbers) for numbers in rows.values()}) > 1:
        sizes = ", ".join(f"{len(numbers):,} of {model!r}" for model, numbers in rows.items())
        raise InputError(f"{table.name} has rows: {sizes}. Give every model the same rows.")
    first_rows = next(iter(rows.values()))
    for name in table.names:
        if name == model_column or not identifies(table, name):
            continue
        ids = pd.concat(cells[name] for _, cells in table.batches([], [name]))
        recur_in_all = ids.nunique() == ids.iloc[first_rows].nunique()
        if recur_in_all and not _is_alike_for_all(ids, rows):
            raise InputError(
                f"{table.name} has the ids in {name!r} in another order for each model. Name the "
                "column that pairs the rows in ",
                Arg("on"),
                ".",
            )


def _is_alike_for_all(column: pd.Series, rows: Mapping[str, Ints]) -> bool:
    codes, _ = pd.factorize(column)
    by_model = np.array([codes[numbers] for numbers in rows.values()])
    return bool((by_model == by_model[0]).all())
