"""What a study's file may say. It is data: every name in it is looked up in a fixed table."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from distroc.errors import InputError, LimitError, listing, suggestion
from distroc.storage.location import Location, PathOrUrl, StorageOptions, without_credentials

MAX_CELLS = 10**9
MAX_BLOCK_CELLS = 2**22
MAX_BLOCKS = 10**6

# Never add to these: a later key counts only off its default, so that older stores still resume.
_FIRST_KEYS = frozenset({
    "kind", "dataset", "repeats", "seed", "criterion", "n_hidden", "ridge", "folds", "members",
    "skew", "classifier", "method", "n_points", "cost_matrices",
})  # fmt: skip
_FIRST_DATA_KEYS = frozenset({"name", "path", "target", "columns", "labels"})

Item = TypeVar("Item")


def _plain(value: Any) -> Any:
    """A dict's NumPy values, tuples and ranges, as TOML would give them."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _label(value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise ValueError(f"{value!r} is not text, a number or a boolean")
    return value


def _distinct(values: list[Any]) -> list[Any]:
    names = [getattr(value, "name", value) for value in values]
    if not names:
        raise ValueError("it is empty")
    if len(set(names)) < len(names):
        raise ValueError(f"it repeats {listing({name for name in names if names.count(name) > 1})}")
    return values


Axis = Annotated[list[Item], BeforeValidator(_listed), AfterValidator(_distinct)]
Criterion = Literal["lse", "fld", "ter", "auc", "scaled"]
Method = Literal["grid", "base", "tree", "adaptive"]
Classifier = Literal[
    "auc", "ter", "lse", "fld", "lda", "qda", "naive_bayes", "logistic", "knn", "decision_tree",
    "forest", "boosting", "svm", "mlp",
]  # fmt: skip
_CHOICES = {"criterion": Criterion, "method": Method, "classifier": Classifier}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    def telling(self, always: frozenset[str]) -> dict[str, Any]:
        """These keys, and any others that are off their defaults."""
        return self.model_dump(include=set(always)) | self.model_dump(exclude_defaults=True)


class DataSpec(_Strict):
    name: str = Field(min_length=1)
    path: Annotated[str, BeforeValidator(lambda path: getattr(path, "__fspath__", lambda: path)())]
    target: str
    columns: Axis[str] | None = None
    labels: Axis[Annotated[Any, AfterValidator(_label)]] | None = None


class Spec(_Strict):
    variables: ClassVar[Mapping[str, bool]]  # whether lower is better
    block_dims: ClassVar[tuple[str, ...]]  # a task for each combination of these

    kind: str
    dataset: Axis[DataSpec]
    repeats: int = Field(1, ge=1, le=1000)
    seed: int = Field(0, ge=0, le=10**6)

    def axes(self) -> dict[str, list[Any]]:
        raise NotImplementedError

    def obstacle(self, labels: Sequence[Any], sizes: Sequence[int]) -> str | None:
        """Why classes of these sizes can give no result, if so."""
        least, purpose = self._least_rows()
        if len(labels) < 2:
            return f"there is only the class {labels[0]!r}, and a study needs two."
        size, label = min(zip(sizes, labels, strict=True), key=lambda pair: pair[0])
        if size < least:
            return f"the class {label!r} has {size} row(s), and {purpose} need {least}."
        return None

    def _least_rows(self) -> tuple[int, str]:
        raise NotImplementedError

    def random_state(self, repeat: int) -> int:
        return 1000 * self.seed + repeat

    @property
    def n_cells(self) -> int:
        return math.prod(map(len, self.axes().values()))

    @property
    def block_shape(self) -> tuple[int, ...]:
        """The number of blocks along each of `block_dims`."""
        return tuple(len(self.axes()[dim]) for dim in self.block_dims)

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.model_dump()
        for dataset in settings["dataset"]:
            dataset["path"] = without_credentials(dataset["path"], dataset["path"])
        return settings

    def identity(self) -> dict[str, Any]:
        """What a store must share. Data may move, so paths are out; contents are checked apart."""
        datasets = [data.telling(_FIRST_DATA_KEYS) | {"path": None} for data in self.dataset]
        return self.telling(_FIRST_KEYS) | {"dataset": datasets}


class ClassifiersSpec(Spec):
    variables: ClassVar[Mapping[str, bool]] = {
        "auc": False,
        "accuracy": False,
        "precision": False,
        "recall": False,
        "specificity": False,
        "f_measure": False,
        "total_error_rate": True,
    }
    block_dims = ("dataset", "repeat")

    criterion: Axis[Criterion] = ["lse", "fld", "ter", "auc"]
    n_hidden: Axis[Annotated[int, Field(ge=0, le=4096)]] = [100]
    ridge: Axis[Annotated[float, Field(ge=0)]] = [1e-4]
    folds: int = Field(10, ge=2, le=1000)
    members: int = Field(8, ge=1, le=1000)
    skew: Annotated[float, Field(gt=0)] | None = None

    def obstacle(self, labels: Sequence[Any], sizes: Sequence[int]) -> str | None:
        if self.skew is not None and len(labels) > 2:
            return f"skew is for two classes, and there are {len(labels)}."
        return super().obstacle(labels, sizes)

    def _least_rows(self) -> tuple[int, str]:
        return self.folds, f"{self.folds} folds"

    def axes(self) -> dict[str, list[Any]]:
        return {
            "dataset": [data.name for data in self.dataset],
            "criterion": self.criterion,
            "n_hidden": self.n_hidden,
            "ridge": self.ridge,
            "repeat": list(range(self.repeats)),
            "fold": list(range(self.folds)),
        }


class SurfacesSpec(Spec):
    variables: ClassVar[Mapping[str, bool]] = {
        f"{rows}{name}": lower
        for rows in ("", "held_out_")
        for name, lower in {"volume": False, "vus": False, "cost_regret": True}.items()
    } | {"actual_points": False}
    block_dims = ("dataset", "classifier", "repeat")

    classifier: Axis[Classifier] = ["lda"]
    method: Axis[Method] = ["grid", "adaptive"]
    n_points: Axis[Annotated[int, Field(ge=1, le=10**6)]] = [1000]
    cost_matrices: int = Field(10, ge=1, le=1000)

    def _least_rows(self) -> tuple[int, str]:
        return 6, "three parts"

    def axes(self) -> dict[str, list[Any]]:
        return {
            "dataset": [data.name for data in self.dataset],
            "classifier": self.classifier,
            "method": self.method,
            "n_points": self.n_points,
            "repeat": list(range(self.repeats)),
        }


KINDS: dict[str, type[Spec]] = {"classifiers": ClassifiersSpec, "surfaces": SurfacesSpec}


def load_spec(
    source: PathOrUrl | Mapping[str, Any], data: PathOrUrl | None, storage_options: StorageOptions
) -> Spec:
    """With its paths made absolute: from `data` if given, else from the file's own folder."""
    name, folder = "the spec", Location.of(".")
    if not isinstance(source, Mapping):
        location = Location.of(source, storage_options)
        name, folder = str(location), Location.of(location.url.rpartition("/")[0] or "/")
        source = _read_toml(location)
    folder = folder if data is None else Location.of(data)
    try:
        spec = parse_spec(source)
    except InputError as error:
        raise type(error)(f"{name}: ", error) from None
    datasets = [data.model_copy(update={"path": folder.join(data.path)}) for data in spec.dataset]
    return spec.model_copy(update={"dataset": datasets})


def _read_toml(location: Location) -> dict[str, Any]:
    if (content := location.read_bytes()) is None:
        raise InputError(f"{location} is not a file. Give a study's TOML file.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{location} is not TOML in UTF-8: {error}") from None


def parse_spec(document: Mapping[str, Any]) -> Spec:
    if not isinstance(kind := document.get("kind"), str) or kind not in KINDS:  # a key, not a flag
        raise InputError(f"kind={kind!r} is not known. {suggestion(kind, KINDS)}")
    model = KINDS[kind]
    try:
        spec = model.model_validate(_plain(document))
    except ValidationError as error:
        problems = (_describe(problem, model) for problem in error.errors(include_url=False))
        raise InputError("\n  ".join(dict.fromkeys(problems))) from None
    n_blocks = math.prod(spec.block_shape)
    if spec.n_cells > min(MAX_CELLS, MAX_BLOCK_CELLS * n_blocks) or n_blocks > MAX_BLOCKS:
        raise LimitError(
            f"it has {spec.n_cells:,} cells in {n_blocks:,} tasks. The limits are {MAX_CELLS:,} "
            f"cells, {MAX_BLOCKS:,} tasks and {MAX_BLOCK_CELLS:,} cells in one. Split the study."
        )
    return spec


def _describe(problem: Any, model: type[Spec]) -> str:
    place, value = problem["loc"], problem["input"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)[1:]
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] == "extra_forbidden":
        known = (DataSpec if len(place) > 1 else model).model_fields
        hint = " Keys for the whole study go above the first [[dataset]]." * (
            len(place) > 1 and place[-1] in model.model_fields
        )
        return f"the key {key} is not known.{hint or ' ' + suggestion(place[-1], known)}"
    if problem["type"] == "literal_error":
        return f"{key} = {value!r} is not known. {suggestion(value, get_args(_CHOICES[place[0]]))}"
    if problem["type"] == "model_type":
        return f"{key} must be a [[dataset]] table, with a name, a path and a target."
    if problem["type"] == "value_error":
        return f"{key} is wrong: {problem['ctx']['error']}."
    return f"{key} = {value!r} is wrong: it {problem['msg'].partition(' ')[2]}."
