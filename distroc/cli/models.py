"""Reads the models that `distroc compare` is given: a file for each, or one file for all."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from distroc.cli.options import DecisionFlags, split
from distroc.data.scores import Scores
from distroc.errors import InputError, collecting
from distroc.io.read_models import read_models
from distroc.io.read_scores import ScoreRequest
from distroc.io.select_columns import identifies
from distroc.storage.location import without_credentials

_MAX_IDS = 10**7  # that are read into memory without being asked for


def read_one_file(
    path: str,
    reading: DecisionFlags,
    target: str,
    group: str | None,
    model_flags: list[str] | None,
    model_column: str | None,
) -> tuple[dict[str, Scores], pd.Series | None]:
    """Read the models' scores and the groups, from the columns or the rows of each model."""
    if not model_flags and not model_column:
        raise InputError(
            "give a file for each model. In one file, name each model's scores with --model A "
            "--model B, or the column that names each row's model with --model-column."
        )
    models = _parse_models(model_flags) if model_flags else None
    keywords = reading.keywords(target)
    return read_models(path, models=models, model_column=model_column, group=group, **keywords)


def _parse_models(texts: list[str]) -> dict[str, list[str]]:
    """Read `NAME=COL,COL` as one model, and `COL` or `COL,COL` as a model for each column."""
    pairs: list[tuple[str, list[str]]] = []
    for text in texts:
        name, equals, columns = text.partition("=")
        if equals and not text.startswith('"'):
            pairs.append((name.strip(), split([columns]) or []))
        else:
            pairs += [(column, [column]) for column in split([text]) or []]
    models = dict(pairs)
    if len(models) < len(pairs) or not all(models.values()):
        raise InputError("--model must name each model once, like old or old=old_cat,old_dog.")
    return models


def read_files(
    paths: list[str], reading: DecisionFlags, target: str, group: str | None
) -> tuple[dict[str, Scores], pd.Series | None]:
    """Read each model's scores from its own file, and the groups from the first file."""
    path_of = {without_credentials(path, path): path for path in paths}
    if len(path_of) < len(paths):
        raise InputError("give two or more different files, one for each model.")
    first, *others = path_of
    scores, groups = reading.read_with_groups(path_of[first], target, group)
    models = {first: scores} | {name: reading.read(path_of[name], target) for name in others}

    keywords = reading.keywords(target)
    first_ids = _read_ids(path_of[first], keywords)
    for name in others:
        ids = _read_ids(path_of[name], keywords)
        for column in first_ids.keys() & ids.keys():
            if first_ids[column].equals(ids[column]):
                continue
            # Other ids altogether may only number the rows of each run.
            if column == reading.on or set(first_ids[column]) == set(ids[column]):
                raise InputError(
                    f"the ids in {column!r} differ, or differ in order, between {first} and "
                    f"{name}. Sort them by id."
                )
    return models, groups


def _read_ids(path: str, keywords: Mapping[str, Any]) -> dict[str, pd.Series]:
    """Read, as text, the columns that identify a file's rows."""
    request = ScoreRequest.parse(path, **keywords)
    if request.file.format in ("npy", "npz"):
        return {}
    with collecting():  # reading the scores has given its warnings
        table = request.open(request.file, {}).cells
    names = [
        name
        for name in table.names
        if name == keywords["on"] or (table.n_rows <= _MAX_IDS and identifies(table, name))
    ]
    if not names:
        return {}
    cells = pd.concat((kept for _, kept in table.batches([], names)), ignore_index=True)
    return {name: cells[name].astype(str) for name in names}
