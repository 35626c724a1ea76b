"""An operating point's parts, and its JSON document, which docs/reference/formats.md describes."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from distroc.data.kinds import as_kind
from distroc.data.labels import DecisionSpace, as_labels
from distroc.data.scored_rows import ScoredRows
from distroc.decision.across import Across
from distroc.decision.cells import count_cells
from distroc.decision.origin import Origin, hash_of
from distroc.decision.privacy import segments_to_store, stored_segments
from distroc.decision.profile import Profile
from distroc.decision.results import Outcome
from distroc.errors import InputError, Term, collecting, warn
from distroc.estimate import Estimate
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.goals.objectives import UserFunction
from distroc.kernels.arrays import Array, Floats
from distroc.rules.calibration import Calibration
from distroc.rules.rule import Rule
from distroc.rules.stages import STAGES, Choice, Temperature
from distroc.storage.location import Location

Loaded = TypeVar("Loaded")

FORMATS = (1, 2, 3)


@dataclass(frozen=True)
class Certificate:
    """What `optimize` has shown of a point, on the rows that chose it."""

    bound: float | None = None
    proven: bool = False
    confidence: float | None = None
    guaranteed: list[str] | None = None  # the constraints that it covers; unknown in older files
    guaranteed_value: float | None = None  # a bound on the metric, which it covers too


@dataclass(frozen=True)
class HeldOut:
    """What each rule gave in cross-validation, on the rows of all folds together.

    Attributes
    ----------
    folds : int
    chosen : str
        The rule that `optimize` went on to tune.
    values : dict of float
        The goal's value, by rule.
    constraints_met : dict of int
        The number of folds in which the constraints held, by rule.
    gains : dict of Estimate
        The paired gain of the chosen rule over `argmax` and `bayes`.
    measures : dict of float
        By constraint, its measure under the chosen rule.
    """

    folds: int
    chosen: str
    values: dict[str, float]
    constraints_met: dict[str, int]
    gains: dict[str, Estimate]
    measures: dict[str, float]


@dataclass(frozen=True)
class Record:
    """The inside of `OperatingPoint`, for the rest of the package."""

    rule: Rule
    goal: Goal
    outcome: Outcome
    argmax: Outcome | None  # on the same rows; a marker has none
    certificate: Certificate
    profile: Profile | None = None  # of the scores that tuned it
    columns: Mapping[str, str] = field(default_factory=dict)  # which held its segments and amounts
    score_columns: tuple[str, ...] = ()  # likewise its scores, in the order of the classes
    origin: Origin = field(default_factory=Origin)
    across: Across | None = None  # if it was judged over slices, or by its regret
    calibration: Calibration | None = None  # that tuning fitted, even if the rule does without it

    @classmethod
    def judge(
        cls,
        rule: Rule,
        goal: Goal,
        table: Array,
        argmax_table: Array | None,
        certificate: Certificate | None = None,
        *,
        has_sampling_weights: bool = False,
        chosen: bool = True,
    ) -> "Record":
        """Judge a rule by its table. Where the rows cannot give the goal's value, it is NaN.

        `chosen` tells whether these rows chose the rule.
        """
        support = pooled(table).sum(axis=1)
        try:
            goal.check_priors(support)
            value = goal.value(table)
            argmax_value = math.nan if argmax_table is None else goal.value(argmax_table)
        except InputError as reason:
            warn("the value is NaN: ", reason)
            value = math.nan
            argmax_value = math.nan
        goal.warn_of_absent_classes(support)
        outcome = replace(Outcome.of(table, value), has_sampling_weights=has_sampling_weights)
        argmax = None if argmax_table is None else Outcome.of(argmax_table, argmax_value)
        origin = Origin.of(goal.space, outcome, argmax, chosen=chosen)
        return cls(rule, goal, outcome, argmax, certificate or Certificate(), origin=origin)

    def with_weights_of(self, rows: ScoredRows) -> "Record":
        """Add what the intervals need to know about the sampling weights of the counted rows."""
        if not rows.has_sampling_weights:
            return self
        with collecting():  # the pass that counted them has told of dropped rows
            cells = count_cells(rows, self.goal.space, [self.rule])
        return replace(self, outcome=self.outcome.with_sampled_cells(cells, self.goal.space))

    def tuned_on(self, rows: ScoredRows) -> "Record":
        """Add all that a point keeps of the rows that tuned it, but for their profile."""
        return replace(
            self.with_weights_of(rows),
            columns=rows.further,
            score_columns=rows.score_columns,
            origin=replace(self.origin, scores=hash_of(rows.summary().digest)),
        )

    @property
    def value(self) -> float:
        """The value that chose the point. `outcome.value` is always that of the pooled counts."""
        if self.across is None or self.across.value is None:
            return self.outcome.value
        return self.across.value

    @property
    def is_optimistic(self) -> bool:
        """Whether the outcome is from the rows that chose the rule."""
        return self.origin.has_same_rows(Origin.of(self.goal.space, self.outcome, self.argmax))

    def to_json(self) -> dict[str, Any]:
        rule = self.rule
        keywords = self.goal.keywords()
        if callable(keywords.get("metric")):
            keywords["metric"] = {"function": self.goal.name}
        stages = [{"stage": stage.name, **stage.to_json()} for stage in rule.stages]
        optional = {
            "guaranteed": self.certificate.guaranteed,
            "guaranteed_value": self.certificate.guaranteed_value,
            "prices": rule.prices,
            "segments": segments_to_store(rule, self.goal, self.outcome.n_draws) or None,
            "columns": dict(self.columns) or None,
            "score_columns": list(self.score_columns) or None,
            "profile": self.profile and self.profile.to_json(),
            "calibration": self.calibration and self.calibration.to_json(rule),
        }
        document = {
            "distroc_format": FORMATS[-1],
            "content": "operating_point",
            "labels": list(self.goal.labels),
            "kind": rule.kind.name,
            "rule": "stages",
            "actions": list(rule.space.actions),
            "stages": stages,
            "goal": keywords,
            **self.outcome.to_json(self.goal),
            "argmax": self.argmax and self.argmax.to_json(self.goal),
            "origin": asdict(self.origin),
            "bound": self.certificate.bound,
            "proven": self.certificate.proven,
            "confidence": self.certificate.confidence,
            **{key: value for key, value in optional.items() if value is not None},
        }
        if self.across is not None:
            # A reader of the file finds in `value` what a user of the point finds there.
            across = self.across.to_json() | {"pooled_value": document["value"]}
            document["value"] = across.get("value", document["value"])
            document["across"] = across
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any], function: Any = None) -> "Record":
        """Read a document. `function` is the goal's metric, of which it has only the name."""
        if document.get("content") == "label_thresholds":
            raise InputError(
                "the file holds a threshold for each of several labels, and no operating point. ",
                Term("Read it with LabelThresholds.load.", "Use `evaluate`, `apply` or `export`."),
            )
        if document["distroc_format"] not in FORMATS:
            raise InputError(
                f"the file has format {document['distroc_format']!r}, and this distroc knows "
                f"formats up to {FORMATS[-1]}. Upgrade distroc."
            )
        if document["content"] != "operating_point":
            raise InputError(f"the file holds a {document['content']}, and no operating point.")
        keywords = dict(document["goal"])
        if isinstance(keywords.get("metric"), Mapping):
            keywords["metric"] = UserFunction(keywords["metric"]["function"], function)
        segments = stored_segments(document.get("segments", ()))
        goal = Goal.parse(as_labels(document["labels"]), keywords, segments)
        if tuple(document.get("actions", goal.labels)) != goal.space.actions:
            raise InputError("the actions differ from those of the goal.")
        across = document.get("across")
        pooled_value = across["pooled_value"] if across else document["value"]
        outcome = Outcome.from_json({**document, "value": pooled_value}, goal.space)
        argmax = document["argmax"] and Outcome.from_json(document["argmax"], goal.space)
        if "origin" in document:
            origin = Origin(**document["origin"])
        else:
            origin = Origin.of(goal.space, outcome, argmax)
        certificate = Certificate(
            bound=document.get("bound"),
            proven=document.get("proven", False),
            confidence=document.get("confidence"),
            guaranteed=document.get("guaranteed"),
            guaranteed_value=document.get("guaranteed_value"),
        )
        rule = replace(_rule_of(document, goal.space), prices=document.get("prices"))
        calibration = document.get("calibration")
        return cls(
            rule=rule,
            goal=goal,
            outcome=outcome,
            argmax=argmax,
            certificate=certificate,
            profile=Profile.from_json(document["profile"]) if "profile" in document else None,
            columns=document.get("columns", {}),
            score_columns=tuple(document.get("score_columns", ())),
            origin=origin,
            across=Across.from_json(across) if across else None,
            calibration=Calibration.from_json(calibration, rule) if calibration else None,
        )


def _floats(numbers: Any) -> Floats:
    return np.array(numbers, dtype=np.float64)


def _stage_of(document: Mapping[str, Any]) -> Any:
    numbers = dict(document)
    name = numbers.pop("stage")
    if name not in STAGES:
        raise InputError(f"the stage {name!r} is not known. Upgrade distroc.")
    return STAGES[name].from_json(numbers)


def _rule_of(document: Mapping[str, Any], space: DecisionSpace) -> Rule:
    name = document["rule"]
    kind = as_kind(document["kind"])
    if name == "stages":
        *front, choice = map(_stage_of, document["stages"])
        if not isinstance(choice, Choice):
            raise InputError("the rule's last stage must choose an action.")
        return Rule(space, kind, tuple(front), choice)
    # Format 1 names the form of the rule, in place of its stages.
    if name == "risk":
        risk = document["risk"]
        calibrator = Temperature(float(risk["sharpness"]), _floats(risk["shifts"]))
        rule = Rule.least_cost(space, kind, _floats(risk["costs"]), calibrator)
        return rule.with_parameters(_floats(document["offsets"]))
    if name not in ("weights", "thresholds"):
        raise InputError(f"the rule {name!r} is not known. Upgrade distroc.")
    rule = Rule.weighted(space, kind, _floats(document[kind.parameter_name]))
    if name != rule.name:
        raise InputError(f"the rule {name!r} does not suit the kind {kind!r}.")
    return rule


def format_json(document: Mapping[str, Any]) -> str:
    """Write strict JSON with one key on each line, which keeps a matrix in one piece."""
    lines = (f"  {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def load_json(
    location: Location, parse: Callable[[Any], Loaded], *, content: str, file: str, writers: str
) -> Loaded:
    """Parse a JSON file that distroc wrote, and name it in any error.

    The last three arguments word the errors: what it should hold, what it is called, and what
    writes it.
    """
    text = location.read_bytes()
    if text is None:
        raise InputError(f"{location} is not a file. Give the JSON file of {content}.")
    try:
        return parse(json.loads(text))
    except InputError as error:
        raise InputError(f"{location}: ", error) from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{location} is not {file}: {cause}. Give the file that {writers} wrote."
        ) from None
