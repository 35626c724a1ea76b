"""Scores in a `.npy` file, whose target and weights lie in files beside it."""

from collections.abc import Callable

from distroc.engine.location import PathOrUrl, StorageOptions
from distroc.errors import Arg, InputError, RowError
from distroc.inputs.file_labels import classes_among
from distroc.inputs.files import InputFile, locate
from distroc.inputs.labels import Labels
from distroc.inputs.npy_files import NpyFile
from distroc.inputs.scores import Scores, find_classes


def open_scores(file: InputFile, names: list[str] | None) -> NpyFile:
    if names:
        raise InputError(
            f"{file.name} has no named columns, so {names} cannot be taken from it. Leave the "
            "names out: its columns stand for the labels, in order."
        )
    return NpyFile.open(file)


def read_arrays(
    scores: NpyFile,
    truth: NpyFile,
    weights: NpyFile | None,
    labels: Labels | None,
    kind: str,
    build: Callable[..., Scores],
) -> Scores:
    row_cells = scores.n_columns + 1 + (weights is not None)
    if labels is None:
        found = find_classes(truth.target(None, row_cells))
        labels = classes_among(found, [], scores.n_columns, kind, truth.name)
    try:
        return build(
            truth.target(labels, row_cells),
            scores.numbers(row_cells),
            labels=labels,
            sample_weight=weights and weights.numbers(row_cells),
        )
    except RowError as error:
        faulty = {"y_true": truth, "sample_weight": weights}.get(error.argument) or scores
        raise InputError(f"{faulty.where(error.row)} ", error.problem) from None


def open_beside(
    scores: NpyFile, path: PathOrUrl, argument: str, storage_options: StorageOptions
) -> NpyFile:
    """A `.npy` file with one value for each row of the scores."""
    if ".npy" not in str(path).lower():
        raise InputError(
            f"{scores.name} has no named columns. Give a .npy file as ", Arg(argument), "."
        )
    source = locate(path, storage_options, argument)
    file = NpyFile.open(source, text_allowed=argument != "sample_weight")
    if (file.n_rows, file.n_columns) != (scores.n_rows, 1):
        raise InputError(
            f"{file.name} has {file.n_rows:,} rows of {file.n_columns} value(s). ",
            Arg(argument),
            f" needs one value for each of the {scores.n_rows:,} rows of {scores.name}.",
        )
    return file
