"""A notebook's controls for costs, priors and recall floors, with the best point for them."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import ipywidgets as widgets
import numpy as np
from markupsafe import Markup

from distroc.decision import describe
from distroc.decision.point import OperatingPoint, record_of
from distroc.display import CLASSES_SHOWN, Block, as_html, printable
from distroc.errors import DistrocError, LimitError, collecting
from distroc.goals.goal import Goal
from distroc.goals.measures import Recall, quote
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_EXPLORED_BYTES, MAX_EXPLORED_CLASSES
from distroc.surface.analysis.best import best_point
from distroc.surface.sources.base import PersistedSource, Source
from distroc.surface.sources.regrouped import summed
from distroc.surface.sources.stored import StoredSource
from distroc.surface.store import Plan

_MOST_MATRIX_CLASSES = 8  # with more, a class's costs are scaled together


class Explorer(widgets.VBox):  # type: ignore[misc]
    """The widget of `Surface.explore`. `point` is the point on show, or `None` if none is."""

    def __init__(self, source: Source, goal: Goal, notes: Sequence[str] = ()) -> None:
        labels = goal.labels
        support = source.metadata().support
        goal.check(support)
        self._source = source
        self._goal = goal
        self._notes = notes
        self.point: OperatingPoint | None = None

        has_rows = support > 0
        priors = support / support.sum() if goal.priors is None else goal.priors
        self._priors = list(map(_slider, priors, has_rows))
        self._initial_shares = [slider.value for slider in self._priors]
        floors, self._fixed_constraints = _split_constraints(goal)
        self._floors = list(map(_slider, floors, has_rows))

        self._costs = goal.scenarios[0].costs if goal.scenarios else 1 - np.eye(len(labels))
        if len(labels) <= _MOST_MATRIX_CLASSES:
            self._cost_names = [f"cost if predicted {printable(label)}" for label in labels]
            self._boxes = [[_box(cost) for cost in row] for row in self._costs]
        else:
            self._cost_names = ["costs ×"]
            self._boxes = [[_box(1)] for _ in labels]

        self._result = widgets.HTML()
        super().__init__([self._controls(), self._result])
        for control in chain(self._priors, self._floors, *self._boxes):
            control.observe(self._answer, "value")
        self._answer()

    def _controls(self) -> Any:
        cells = [_name(text) for text in ("true class", "prior", "recall floor", *self._cost_names)]
        for k, label in enumerate(self._goal.labels):
            cells += [_name(printable(label)), self._priors[k], self._floors[k], *self._boxes[k]]
        columns = f"fit-content(24em) 16em 16em repeat({len(self._cost_names)}, 7em)"
        layout = {"grid_template_columns": columns, "grid_gap": "0 0.6em", "align_items": "center"}
        return widgets.GridBox(cells, layout=layout)

    def _keywords(self) -> dict[str, Any]:
        typed: Floats = np.array([[box.value for box in row] for row in self._boxes])
        shares = [slider.value for slider in self._priors]
        return {
            "costs": typed if typed.shape == self._costs.shape else typed * self._costs,
            "priors": self._goal.priors if shares == self._initial_shares else _as_priors(shares),
            "constraints": [*self._recall_floors(), *self._fixed_constraints],
        }

    def _recall_floors(self) -> Iterator[str]:
        for label, slider in zip(self._goal.labels, self._floors, strict=True):
            if slider.value > 0:
                yield f"recall[{quote(label)}] >= {slider.value!r}"

    def _answer(self, _change: object = None) -> None:
        # The last answer fades until there is a new one.
        self.point = None
        self._result.value = f'<div style="opacity: 0.3">{self._result.value}</div>'
        blocks: Sequence[Block]
        with collecting() as warnings:
            try:
                goal = Goal.parse(self._goal.labels, self._keywords())
                self.point = best_point(self._source, goal)
                blocks = _describe(self.point)
            except DistrocError as error:  # raised, it would go to a hidden log
                blocks = f"No answer: {error}".splitlines()
        warned = [f"Note: {text}" for text in warnings]
        self._result.value = str(as_html([*self._notes, *blocks, *warned]))


def _split_constraints(goal: Goal) -> tuple[list[float], list[str]]:
    """Return each class's recall floor, for its slider, and the goal's other constraints."""
    floors = [0.0] * len(goal.labels)
    others = []
    for constraint in goal.constraints:
        if type(constraint.measure) is Recall and constraint.operator == ">=":
            k = constraint.measure.places[0]
            floors[k] = max(floors[k], constraint.limit)
        else:
            others.append(str(constraint))
    return floors, others


def _describe(point: OperatingPoint) -> list[Block]:
    record = record_of(point)
    *matrices, values = describe.describe_results(record, CLASSES_SHOWN)
    rule = describe.describe_rule(record.rule, CLASSES_SHOWN)
    priors = describe.describe_priors(record.goal)
    return [values, *matrices, *rule, *priors]


def _as_priors(shares: list[float]) -> list[float]:
    return [share / (sum(shares) or 1) for share in shares]


def _name(text: str) -> Any:
    return widgets.HTML(
        Markup('<div style="line-height: 1.3; padding: 0.3em 0">{}</div>').format(text)
    )


def _slider(value: float, has_rows: bool) -> Any:
    return widgets.FloatSlider(
        float(value),
        min=0,
        max=1,
        step=0.005,
        readout_format=".1%",
        continuous_update=False,
        disabled=not has_rows,
        layout={"width": "auto"},
    )


def _box(value: float) -> Any:
    return widgets.FloatText(float(value), layout={"width": "auto"})


def explore(source: Source, goal: Goal) -> Explorer:
    n_classes = len(source.labels)
    if n_classes > MAX_EXPLORED_CLASSES:
        raise LimitError(
            f"explore is limited to {MAX_EXPLORED_CLASSES} classes, not {n_classes:,}. Use .best."
        )
    dimensions = source.dimensions
    notes = [f"The counts are pooled over {dimensions.describe()}."] if dimensions else []
    source = summed(source, None)  # so that the slices are added up once, and not at every move
    if not isinstance(source, StoredSource | PersistedSource):
        if Plan.of(source).raw_bytes > MAX_EXPLORED_BYTES:
            remedy = ".sum().save(store)" if dimensions else ".save(store)"
            raise LimitError(
                "this lazy surface would be counted again at every move, and its counts take more "
                f"than 1 GiB. Explore what {remedy} returns."
            )
        source = PersistedSource(source)
    return Explorer(source, goal, notes)
