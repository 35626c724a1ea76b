"""What a study's file may say. It is data: every name in it is looked up in a fixed table."""

import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import product
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from distroc.classifiers.criteria import ScaledAUC
from distroc.errors import LimitError, listing
from distroc.io.paths import Dialect
from distroc.limits import MAX_STUDY_COMBINATIONS
from distroc.storage.location import without_credentials

SCALINGS = ("beta", "gamma", "u", "v")
FIXED_RULES = ("argmax", "bayes")

Item = TypeVar("Item")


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


def _costs(value: Any) -> Any:
    entries = value.values() if isinstance(value, dict) else [value]
    for entry in entries:
        if not isinstance(entry, str | list):
            raise ValueError("give a file's path, a list of rows, or a table of such by data set")
    return value


def _moved(costs: Any, move: Callable[[str], str]) -> Any:
    """Apply `move` to a path, or to each path in a table. Leave anything else as it is."""
    if isinstance(costs, dict):
        return {name: _moved(entry, move) for name, entry in costs.items()}
    return move(costs) if isinstance(costs, str) else costs


def combinations(lists: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """Return each choice of one value from each list, under a name such as "u=1, v=2"."""
    n_combinations = math.prod(map(len, lists.values()))
    if not 0 < n_combinations <= MAX_STUDY_COMBINATIONS:
        raise LimitError(
            f"the lists of {listing(lists)} make {n_combinations:,} combinations, and there may be "
            f"1 to {MAX_STUDY_COMBINATIONS:,}."
        )
    choices = {}
    for values in product(*lists.values()):
        choice = dict(zip(lists, values, strict=True))
        name = ", ".join(f"{key}={value}" for key, value in choice.items())
        choices[name] = choice
    return choices


Costs = Annotated[Any, AfterValidator(lambda value: value and _costs(value))]
Axis = Annotated[list[Item], BeforeValidator(_listed), AfterValidator(_distinct)]
Criterion = Literal["lse", "fld", "ter", "auc", "scaled"]
Method = Literal["grid", "base", "tree", "adaptive"]
Classifier = Literal[
    "auc", "ter", "lse", "fld", "lda", "qda", "naive_bayes", "logistic", "knn", "decision_tree",
    "forest", "boosting", "svm", "mlp",
]  # fmt: skip
RuleName = Literal["argmax", "bayes", "weights", "risk", "calibrated", "auto"]
Kind = Literal["probability", "logit", "distance", "marker"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class DataSpec(_Strict):
    name: str = Field(min_length=1)
    path: str
    target: str
    columns: Axis[str] | None = None
    labels: Axis[Annotated[Any, AfterValidator(_label)]] | None = None
    encoding: str = "utf-8"
    sep: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.sep, self.decimal, self.sheet)

    def with_paths(self, move: Callable[[str], str]) -> Self:
        return self.model_copy(update={"path": move(self.path)})


class DecisionData(DataSpec):
    """Features for the models to fit, or each model's finished scores."""

    path: str = ""
    scores: dict[str, str] = {}
    kind: Kind = "probability"
    group: str | None = None
    segment: str | None = None
    amount: str | None = None
    categorical: list[str] = []

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == bool(self.scores):
            raise ValueError("it needs either a path to features, or scores by model")
        if (self.path and self.kind != "probability") or (self.scores and self.categorical):
            raise ValueError("kind goes with scores, and categorical with a path")
        return self

    def with_paths(self, move: Callable[[str], str]) -> Self:
        paths = {"path": self.path and move(self.path), "scores": _moved(self.scores, move)}
        return self.model_copy(update=paths)


class ModelSpec(_Strict):
    name: str = Field(min_length=1)
    estimator: str
    params: dict[str, Any] = {}


class EstimatorRecord(_Strict):
    """What a store knows of a model: its code stays outside."""

    name: str
    estimator: str  # its class
    fingerprint: str


class MeasureRecord(_Strict):
    """What a store knows of a user's measure: its code stays outside."""

    name: str
    fingerprint: str
    lower_is_better: bool | None = None


class GoalSpec(_Strict):
    """Keywords of `optimize`. A table by data set may stand for any of the goal's own."""

    name: str = Field(min_length=1)
    costs: Costs = None
    amount_costs: Costs = None
    scenarios: list[dict[str, Any]] | None = None
    priors: Any = None
    metric: Any = None
    constraints: Any = None
    abstain: Any = None
    actions: Any = None
    calibration: str | None = None
    use_segment: bool = False
    confidence: Annotated[float, Field(gt=0, lt=1)] | None = None
    effort: Annotated[float, Field(gt=0)] = 1.0

    @model_validator(mode="after")
    def _is_data(self) -> Self:
        try:
            json.dumps(dict(self))
        except TypeError:
            raise ValueError("it may hold only text, numbers, lists and tables") from None
        return self

    def with_paths(self, move: Callable[[str], str]) -> Self:
        paths = {key: _moved(getattr(self, key), move) for key in ("costs", "amount_costs")}
        if self.scenarios:
            paths["scenarios"] = [
                scenario | {"costs": _moved(scenario.get("costs"), move)}
                for scenario in self.scenarios
            ]
        return self.model_copy(update=paths)


class Spec(_Strict):
    measures: ClassVar[Mapping[str, bool]]  # whether lower is better
    block_dims: ClassVar[tuple[str, ...]]  # a task for each combination of these
    axis_keys: ClassVar[frozenset[str]]  # those that only some of the cells depend on

    kind: str
    dataset: Axis[DataSpec]
    repeats: int = Field(1, ge=1, le=1000)
    seed: int = Field(0, ge=0, le=10**6)
    defaults_version: Literal[1, 2] = 2
    own_measures: list[MeasureRecord] = []

    def axes(self) -> dict[str, list[Any]]:
        raise NotImplementedError

    def with_defaults(self, version: int) -> Self:
        """Return the spec with the defaults of this version filled in."""
        return self.model_copy(update={"defaults_version": version})

    @property
    def variables(self) -> list[str]:
        return [*self.measures, *(measure.name for measure in self.own_measures)]

    def goals(self) -> list[GoalSpec]:
        return []

    def data_key(self, facts: Mapping[str, Any]) -> str:
        """Return, as text, the inputs that all the cells of one data set depend on."""
        not_shared = {"dataset", "repeats", "own_measures", *self.axis_keys}
        shared = {key: value for key, value in self.identity().items() if key not in not_shared}
        return json.dumps([shared, facts.get("rows", facts["fingerprint"])], sort_keys=True)

    def axis_inputs(
        self, facts: Mapping[str, Any], variables: Collection[str]
    ) -> dict[str, list[Any]]:
        """Return the other inputs of a data set's cells, for each position along each axis."""
        return {dim: axis for dim, axis in self.axes().items() if dim != "dataset"}

    def fit_inputs(self, facts: Mapping[str, Any], place: Sequence[int]) -> list[Any] | None:
        """Return what the scores of one block depend on, or `None` if it fits no model.

        `place` is the block's position along each of `block_dims` after the data set.
        """
        raise NotImplementedError

    def n_kept_scores(self, n_rows: int, n_classes: int) -> int:
        """Return the most scores that one block keeps."""
        return n_rows * n_classes

    def obstacle(self, labels: Sequence[Any], sizes: Sequence[int]) -> str | None:
        """Say why classes of these sizes can give no result, or return `None` if they can."""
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

    def with_paths(self, move: Callable[[str], str]) -> Self:
        return self.model_copy(update={"dataset": [data.with_paths(move) for data in self.dataset]})

    def _document(self) -> dict[str, Any]:
        """Return every key, also those at their defaults, since a later release may change one."""
        return self.model_dump() | {"dataset": [data.model_dump() for data in self.dataset]}

    def settings(self) -> dict[str, Any]:
        """Return the spec as a store records it, with no credentials in its paths."""
        return self.with_paths(lambda path: without_credentials(path, path))._document()

    def identity(self) -> dict[str, Any]:
        """Return what a store must match. Files may move, so their contents are checked instead."""
        document = self.with_paths(lambda _: "a file")._document()
        datasets = [data | {"path": None} for data in document["dataset"]]
        # A direction changes no value.
        measures = [measure | {"lower_is_better": None} for measure in document["own_measures"]]
        return document | {"dataset": datasets, "own_measures": measures}


class ClassifiersSpec(Spec):
    measures: ClassVar[Mapping[str, bool]] = {
        "auc": False,
        "accuracy": False,
        "precision": False,
        "recall": False,
        "specificity": False,
        "f_measure": False,
        "total_error_rate": True,
    }
    block_dims = ("dataset", "repeat")
    axis_keys = frozenset({"criterion", "n_hidden", "ridge", "members", *SCALINGS})

    criterion: Axis[Criterion] = ["lse", "fld", "ter", "auc"]
    n_hidden: Axis[Annotated[int, Field(ge=0, le=4096)]] = [100]
    ridge: Axis[Annotated[float, Field(ge=0)]] = [1e-4]
    folds: int = Field(10, ge=2, le=1000)
    members: int = Field(8, ge=1, le=1000)
    skew: Annotated[float, Field(gt=0)] | None = None
    beta: Axis[float] | None = None
    gamma: Axis[float] | None = None
    u: Axis[float] | None = None
    v: Axis[float] | None = None

    @property
    def variables(self) -> list[str]:
        if "scaled" in self.criterion:
            return [*super().variables, "member"]
        return super().variables

    def sweep(self) -> dict[str, ScaledAUC]:
        """Return a criterion for each combination of the scalings, by name."""
        defaults = ScaledAUC.preset("auc")
        if not any(getattr(self, key) for key in SCALINGS):
            return {}
        lists = {key: getattr(self, key) or getattr(defaults, key) for key in SCALINGS}
        return {name: ScaledAUC(**scalings) for name, scalings in combinations(lists).items()}

    def axis_inputs(
        self, facts: Mapping[str, Any], variables: Collection[str]
    ) -> dict[str, list[Any]]:
        inputs = super().axis_inputs(facts, variables)
        scaled = ["scaled", list(self.sweep()) or self.members, "member" in variables]
        return inputs | {"criterion": [scaled if c == "scaled" else c for c in inputs["criterion"]]}

    def fit_inputs(self, facts: Mapping[str, Any], place: Sequence[int]) -> list[Any] | None:
        (repeat,) = place
        return [facts["fingerprint"], self.random_state(repeat), self.folds]

    def n_kept_scores(self, n_rows: int, n_classes: int) -> int:
        n_models = len(self.axes()["criterion"]) * len(self.n_hidden) * len(self.ridge)
        return n_models * n_rows * (1 if n_classes == 2 else n_classes)

    def obstacle(self, labels: Sequence[Any], sizes: Sequence[int]) -> str | None:
        if self.skew is not None and len(labels) > 2:
            return f"skew is for two classes, and there are {len(labels)}."
        return super().obstacle(labels, sizes)

    def _least_rows(self) -> tuple[int, str]:
        return self.folds, f"{self.folds} folds"

    def axes(self) -> dict[str, list[Any]]:
        return {
            "dataset": [data.name for data in self.dataset],
            "criterion": [*self.criterion, *self.sweep()],
            "n_hidden": self.n_hidden,
            "ridge": self.ridge,
            "repeat": list(range(self.repeats)),
            "fold": list(range(self.folds)),
        }


class SurfacesSpec(Spec):
    measures: ClassVar[Mapping[str, bool]] = {
        "volume": False,
        "vus": False,
        "cost_regret": True,
        "held_out_volume": False,
        "held_out_vus": False,
        "held_out_cost_regret": True,
        "actual_points": False,
    }
    block_dims = ("dataset", "classifier", "repeat")
    axis_keys = frozenset({"classifier", "method", "n_points", "costs", "log10_range"})

    classifier: Axis[Classifier] = ["lda"]
    method: Axis[Method] = ["grid", "adaptive"]
    n_points: Axis[Annotated[int, Field(ge=1, le=10**6)]] = [1000]
    cost_matrices: int = Field(10, ge=1, le=1000)
    costs: Costs = None
    log10_range: list[Annotated[float, Field(ge=-300, le=300)]] | None = Field(
        None, min_length=2, max_length=2
    )

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.log10_range and self.log10_range[0] >= self.log10_range[1]:
            raise ValueError("log10_range must rise")
        return self

    def with_defaults(self, version: int) -> Self:
        spec = super().with_defaults(version)
        if version == 1 and self.log10_range is None:
            return spec.model_copy(update={"log10_range": [-3.0, 3.0]})
        return spec

    def goals(self) -> list[GoalSpec]:
        return [] if self.costs is None else [GoalSpec(name="costs", costs=self.costs)]

    def with_paths(self, move: Callable[[str], str]) -> Self:
        return super().with_paths(move).model_copy(update={"costs": _moved(self.costs, move)})

    def data_key(self, facts: Mapping[str, Any]) -> str:
        return super().data_key({"fingerprint": facts["fingerprint"]})  # which covers the costs

    def axis_inputs(
        self, facts: Mapping[str, Any], variables: Collection[str]
    ) -> dict[str, list[Any]]:
        methods = [[name, self.log10_range] if name == "grid" else name for name in self.method]
        return super().axis_inputs(facts, variables) | {"method": methods}

    def fit_inputs(self, facts: Mapping[str, Any], place: Sequence[int]) -> list[Any] | None:
        classifier, repeat = place
        table = facts.get("table", facts["fingerprint"])  # without the costs
        return [table, self.classifier[classifier], self.random_state(repeat)]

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


class DecisionsSpec(Spec):
    measures: ClassVar[Mapping[str, bool]] = {
        "loss": True,
        "constraints_met": False,
        "accuracy": False,
        "balanced_accuracy": False,
        "auc": False,
        "log_loss": True,
        "fit_seconds": True,
    }
    block_dims = ("dataset", "model", "repeat", "fold")
    axis_keys = frozenset({"model", "estimators", "goal", "rule"})

    dataset: Axis[DecisionData]  # type: ignore[assignment]
    model: Axis[ModelSpec] = []
    estimators: list[EstimatorRecord] = []
    goal: Axis[GoalSpec] = [GoalSpec(name="balanced_accuracy")]
    rule: Axis[RuleName] = ["argmax", "auto"]
    folds: int = Field(5, ge=2, le=1000)
    tuning_folds: int = Field(5, ge=2, le=1000)
    refit: bool = True

    def goals(self) -> list[GoalSpec]:
        return self.goal

    def with_defaults(self, version: int) -> Self:
        spec = super().with_defaults(version)
        if version == 1:  # its calibration also depends on the rule and the data: see migration.py
            return spec
        goals = [
            goal.model_copy(update={"calibration": goal.calibration or "auto"})
            for goal in self.goal
        ]
        return spec.model_copy(update={"goal": goals})

    def with_paths(self, move: Callable[[str], str]) -> Self:
        goals = [goal.with_paths(move) for goal in self.goal]
        return super().with_paths(move).model_copy(update={"goal": goals})

    def _document(self) -> dict[str, Any]:
        """Leave out the models, whose parameters may be private. `estimators` stands for them."""
        document = super()._document()
        del document["model"]
        return document

    def _least_rows(self) -> tuple[int, str]:
        return self.folds, f"{self.folds} folds"

    def axes(self) -> dict[str, list[Any]]:
        models = [estimator.name for estimator in self.estimators]
        for data in self.dataset:
            models.extend(data.scores)
        return {
            "dataset": [data.name for data in self.dataset],
            "model": list(dict.fromkeys(models)),
            "goal": [goal.name for goal in self.goal],
            "rule": self.rule,
            "repeat": list(range(self.repeats)),
            "fold": list(range(self.folds)),
        }

    def axis_inputs(
        self, facts: Mapping[str, Any], variables: Collection[str]
    ) -> dict[str, list[Any]]:
        inputs = super().axis_inputs(facts, variables)
        models = facts["scores"] or {model.name: model.fingerprint for model in self.estimators}
        return inputs | {
            "model": [models.get(name) for name in inputs["model"]],
            "goal": [facts["goals"][name] for name in inputs["goal"]],
        }

    def fit_inputs(self, facts: Mapping[str, Any], place: Sequence[int]) -> list[Any] | None:
        model, repeat, fold = place
        if facts["scores"] or model >= len(self.estimators):
            return None
        splits = [self.random_state(repeat), fold, self.folds, self.tuning_folds, self.refit]
        return [facts["rows"], self.estimators[model].fingerprint, *splits]


KINDS: dict[str, type[Spec]] = {
    "classifiers": ClassifiersSpec,
    "surfaces": SurfacesSpec,
    "decisions": DecisionsSpec,
}
