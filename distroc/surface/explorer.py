"""A notebook's controls for costs, priors and recall floors, with the best point for them."""

from collections.abc import Iterator, Sequence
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
from distroc.surface.sources.stored import StoredSource
from distroc.surface.store import Plan

_MOST_MATRIX_CLASSES = 8  # with more, a class's costs are scaled together


class Explorer(widgets.VBox):  # type: ignore[misc]
    """What `Surface.explore` gives. `point` is the point on show, or `None` if there is none."""

    def __init__(self, source: Source, goal: Goal) -> None:
        labels, support = goal.labels, source.metadata().support
        goal.check(support)
        self._source, self._goal = source, goal
        self._costs = goal.scenarios[0].costs if goal.scenarios else 1 - np.eye(len(labels))
        shares = support / support.sum() if goal.priors is None else goal.priors
        self._priors = [_slider(*pair) for pair in zip(shares, support > 0, strict=True)]
        self._floors = [_slider(0, has_rows) for has_rows in support > 0]
        self._first_shares = [slider.value for slider in self._priors]
        self._take_floors()
        if len(labels) <= _MOST_MATRIX_CLASSES:
            self._cost_names = [f"cost if predicted {printable(label)}" for label in labels]
            self._boxes = [[_box(cost) for cost in row] for row in self._costs]
        else:
            self._cost_names, self._boxes = ["costs ×"], [[_box(1)] for _ in labels]
        self._result = widgets.HTML()
        self.point: OperatingPoint | None = None
        super().__init__([self._controls(), self._result])
        for control in (*self._priors, *self._floors, *(box for row in self._boxes for box in row)):
            control.observe(self._answer, "value")
        self._answer()

    def _take_floors(self) -> None:
        """The goal's recall floors go to the sliders, and its other constraints stay fixed."""
        self._fixed = []
        for constraint in self._goal.constraints:
            if type(constraint.measure) is Recall and constraint.operator == ">=":
                slider = self._floors[constraint.measure.places[0]]
                slider.value = max(slider.value, constraint.limit)
            else:
                self._fixed.append(str(constraint))

    def _controls(self) -> Any:
        cells = [_name(text) for text in ("true class", "prior", "recall floor", *self._cost_names)]
        for at, label in enumerate(self._goal.labels):
            cells += [_name(printable(label)), self._priors[at], self._floors[at], *self._boxes[at]]
        columns = f"fit-content(24em) 16em 16em repeat({len(self._cost_names)}, 7em)"
        layout = {"grid_template_columns": columns, "grid_gap": "0 0.6em", "align_items": "center"}
        return widgets.GridBox(cells, layout=layout)

    def _keywords(self) -> dict[str, Any]:
        typed: Floats = np.array([[box.value for box in row] for row in self._boxes])
        shares = [slider.value for slider in self._priors]
        return {
            "costs": typed if typed.shape == self._costs.shape else typed * self._costs,
            "priors": self._goal.priors if shares == self._first_shares else _as_priors(shares),
            "constraints": [*self._recall_floors(), *self._fixed],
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
                self.point = best_point(
                    self._source, Goal.parse(self._goal.labels, self._keywords())
                )
                blocks = _describe(self.point)
            except DistrocError as error:  # raised, it would go to a hidden log
                blocks = f"No answer: {error}".splitlines()
        self._result.value = str(as_html([*blocks, *(f"Note: {text}" for text in warnings)]))


def _describe(point: OperatingPoint) -> list[Block]:
    record = record_of(point)
    *matrices, values = describe.describe_results(record, CLASSES_SHOWN)
    rule, priors = (
        describe.describe_rule(record.rule, CLASSES_SHOWN),
        describe.describe_priors(record.goal),
    )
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
    if (n_classes := len(source.labels)) > MAX_EXPLORED_CLASSES:
        raise LimitError(
            f"explore is limited to {MAX_EXPLORED_CLASSES} classes, not {n_classes:,}. Use .best."
        )
    if not isinstance(source, StoredSource | PersistedSource):
        if Plan.of(source).raw_bytes > MAX_EXPLORED_BYTES:
            raise LimitError(
                "this lazy surface would be counted again at every move, and its counts take more "
                "than 1 GiB. Explore what .save(store) returns."
            )
        source = PersistedSource(source)
    return Explorer(source, goal)
