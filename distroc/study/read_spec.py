"""Reads a study's spec, and names what is wrong in it."""

import math
import os
import tomllib
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from distroc.errors import InputError, LimitError, suggestion
from distroc.limits import MAX_STUDY_CELLS, MAX_STUDY_TASK_CELLS, MAX_STUDY_TASKS
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.study.spec import (
    KINDS,
    Classifier,
    Criterion,
    DataSpec,
    DecisionData,
    DecisionsSpec,
    GoalSpec,
    Kind,
    Method,
    ModelSpec,
    RuleName,
    Spec,
)

_CHOICES = {
    "criterion": Criterion,
    "method": Method,
    "classifier": Classifier,
    "rule": RuleName,
    "dataset": Kind,
}
_TABLES: dict[str, type[BaseModel]] = {"model": ModelSpec, "goal": GoalSpec}


def load_spec(
    source: PathOrUrl | Mapping[str, Any], data: PathOrUrl | None, storage_options: StorageOptions
) -> Spec:
    """Read a spec, and make its paths absolute. They start from `data`, or else from its folder."""
    name = "the spec"
    folder = Location.of(".")
    if not isinstance(source, Mapping):
        location = Location.of(source, storage_options)
        name = str(location)
        folder = Location.of(location.url.rpartition("/")[0] or "/")
        source = _read_toml(location)
    try:
        spec = parse_spec(source)
    except InputError as error:
        raise type(error)(f"{name}: ", error) from None
    if data is not None:
        folder = Location.of(data)
    return spec.with_paths(folder.join)


def _read_toml(location: Location) -> dict[str, Any]:
    content = location.read_bytes()
    if content is None:
        raise InputError(f"{location} is not a file. Give a study's TOML file.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{location} is not TOML in UTF-8: {error}") from None


def parse_spec(document: Mapping[str, Any]) -> Spec:
    kind = document.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"kind={kind!r} is not known. {suggestion(kind, KINDS)}")
    model = KINDS[kind]
    try:
        spec = model.model_validate(_plain(document))
    except ValidationError as error:
        problems = (_describe(problem, model) for problem in error.errors(include_url=False))
        raise InputError("\n  ".join(dict.fromkeys(problems))) from None
    check_size(spec)
    return spec


def migrated(stored_spec: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored spec with its `defaults_version`, which the first stores lack."""
    return {"defaults_version": 1, **stored_spec}


def check_size(spec: Spec) -> None:
    n_blocks = math.prod(spec.block_shape)
    if (
        spec.n_cells > min(MAX_STUDY_CELLS, MAX_STUDY_TASK_CELLS * n_blocks)
        or n_blocks > MAX_STUDY_TASKS
    ):
        raise LimitError(
            f"it has {spec.n_cells:,} cells in {n_blocks:,} tasks. "
            f"The limits are {MAX_STUDY_CELLS:,} "
            f"cells, {MAX_STUDY_TASKS:,} tasks and {MAX_STUDY_TASK_CELLS:,} cells in one. "
            "Split the study."
        )


def _describe(problem: Any, model: type[Spec]) -> str:
    """Put one of pydantic's validation errors into a sentence."""
    place = problem["loc"]
    value = problem["input"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] == "extra_forbidden":
        return f"the key {key} is not known. {_hint_for_key(place, model)}"
    if problem["type"] == "literal_error" and place[0] in _CHOICES:
        return f"{key} = {value!r} is not known. {suggestion(value, get_args(_CHOICES[place[0]]))}"
    if problem["type"] == "model_type":
        needs = {"model": "a name and an estimator", "goal": "a name"}
        need = needs.get(place[0], "a name, a path and a target")
        return f"{key} must be a [[{place[0]}]] table, with {need}."
    if problem["type"] == "value_error":
        return f"{key or 'it'} is wrong: {problem['ctx']['error']}."
    return f"{key} = {value!r} is wrong: it {problem['msg'].partition(' ')[2]}."


def _hint_for_key(place: tuple[Any, ...], model: type[Spec]) -> str:
    """Suggest what an unknown key, at this place in the document, was meant to be."""
    key = place[-1]
    if key in ("measure", "measures"):
        return "A spec holds no code: give functions by measures= or --measures."
    if len(place) == 1:
        return suggestion(key, model.model_fields)
    if key in model.model_fields:
        return "Keys for the whole study go above the first [[dataset]]."
    data_table = DecisionData if model is DecisionsSpec else DataSpec
    return suggestion(key, _TABLES.get(place[0], data_table).model_fields)


def _plain(value: Any) -> Any:
    """Convert NumPy values, paths, tuples and ranges to what TOML would give."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return value
