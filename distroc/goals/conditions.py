"""Costs and priors, checked and put in the order of the labels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from distroc.data.deferred import pd
from distroc.data.labels import DecisionSpace, Label, LabelIndex, Labels
from distroc.errors import Arg, InputError, listing
from distroc.io.cost_axes import Axis, axis_named, is_transposed
from distroc.kernels.arrays import Array, Floats

_ROUNDED_SHARES = 0.02  # how far shares such as 0.33, 0.33, 0.33 may be from adding up
ROUNDED_SUM = 1e-12  # how far computed shares may be from adding up
WORST_CASE_ONLY = "worst_case_only"  # a key of a scenario, set by `scenarios` past its limit


@dataclass(frozen=True)
class Scenario:
    """Costs, and the shares of the classes at which they are paid."""

    costs: Floats  # (C, A)
    priors: Floats | None  # (C,); None for the observed shares. See `filled_priors` for NaN
    amount_costs: Floats | None = None  # (C, A), for each unit of a row's amount
    number: int | None = None  # its position in the user's list, if there was one
    is_worst_case_only: bool = False  # whether it stands for lower costs that are not listed

    def keywords(self) -> dict[str, Any]:
        """Return the entry of `scenarios=` that gives it again, as plain lists."""
        priors = None
        if self.priors is not None:
            priors = [None if math.isnan(share) else share for share in self.priors.tolist()]
        keywords = {"costs": self.costs.tolist(), "priors": priors}
        return keywords | {WORST_CASE_ONLY: True} if self.is_worst_case_only else keywords


def group_by_priors(scenarios: Sequence[Scenario]) -> list[list[int]]:
    """Group the indices of scenarios that have the same priors."""
    groups: dict[bytes, list[int]] = {}
    for index, scenario in enumerate(scenarios):
        key = b"" if scenario.priors is None else scenario.priors.tobytes()
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def filled_priors(priors: Floats, proportions: Array) -> Floats:
    """Divide the rest among the classes whose prior is NaN, in these proportions of shape (C,)."""
    is_open = np.isnan(priors)
    if not is_open.any():
        return priors
    weights = np.where(is_open, proportions, 0.0)
    if not weights.any():
        weights = is_open.astype(np.float64)
    rest = max(1 - np.nansum(priors), 0)
    return np.where(is_open, rest * weights / weights.sum(), priors)


def as_costs(costs: Any, space: DecisionSpace, abstain: Any, argument: str = "costs") -> Floats:
    """Return the costs in the shape (C, A). Labelled input is matched by label.

    The action `abstain` costs 0 if its column is left out.
    """
    costs = as_oriented(costs, argument)
    actions = list(space.actions)
    omits_abstain = abstain is not None and _lacks_column(costs, abstain, len(actions))
    if omits_abstain:
        actions.remove(abstain)
    if is_frame(costs):
        costs = _in_order(costs, space, actions, argument)
    numbers = _as_numbers(costs, argument, space.classes, tuple(actions))
    if omits_abstain:
        return np.insert(numbers, space.actions.index(abstain), 0, axis=1)
    return numbers


def as_oriented(costs: Any, argument: str = "costs") -> Any:
    """Turn labelled costs into a frame with a row per true class. Leave others as they are."""
    costs = _as_frame_if_labelled(costs)
    if is_frame(costs):
        return _with_true_rows(_with_classes_as_index(costs), argument)
    return costs


def _as_frame_if_labelled(costs: Any) -> Any:
    """Convert a DataArray, a mapping of mappings, or a polars or Arrow table to pandas."""
    if hasattr(costs, "dims"):
        if costs.ndim != 2:
            return costs.to_numpy()
        return costs.to_pandas().rename_axis(index=costs.dims[0], columns=costs.dims[1])
    if isinstance(costs, Mapping) and all(isinstance(row, Mapping) for row in costs.values()):
        return pd.DataFrame.from_dict(dict(costs), orient="index")
    if hasattr(costs, "to_pandas"):
        return costs.to_pandas()
    return costs


def _with_classes_as_index(costs: pd.DataFrame) -> pd.DataFrame:
    """Move a column such as `true` into the index, where `pd.read_csv` has not put it."""
    if not isinstance(costs.index, pd.RangeIndex) or costs.shape[1] <= len(costs):
        return costs
    named = [name for name in costs if isinstance(name, str) and axis_named(name) is Axis.TRUTH]
    return costs.set_index(named[0]) if len(named) == 1 else costs


def _with_true_rows(costs: pd.DataFrame, argument: str) -> pd.DataFrame:
    """Transpose a table if the names of its axes say that its rows are the decisions."""
    transposed = is_transposed(costs.index.name, costs.columns.name)
    if transposed is None and _may_be_read_both_ways(costs):
        names = [name for name in (costs.index.name, costs.columns.name) if name is not None]
        raise InputError(
            Arg(argument) if argument.isidentifier() else argument,
            f" has axes named {listing(names)}, which do not say which holds the true classes. "
            "Name that one 'true' and the other 'pred', as with "
            ".rename_axis(index='true', columns='pred').",
        )
    return costs.T if transposed else costs


def _may_be_read_both_ways(costs: pd.DataFrame) -> bool:
    """Tell whether the transposed table would fit too, and give other costs."""
    if costs.shape[0] != costs.shape[1]:
        return False
    values = costs.to_numpy()
    if not any(isinstance(axis, pd.RangeIndex) for axis in costs.axes):
        rows = LabelIndex(list(costs.index))
        order = [rows.of_name(name) for name in costs.columns]
        if None in order:  # actions that are no classes tell the axes apart
            return False
        values = values[np.array(order)]
    return not np.array_equal(values, values.T)


def is_frame(costs: Any) -> bool:
    return hasattr(costs, "iloc") and bool(costs.ndim == 2)


def _lacks_column(costs: Any, action: Label, n_actions: int) -> bool:
    """Tell whether the costs leave out the column of this action."""
    if is_frame(costs):
        index = LabelIndex([action])
        is_named = any(index.of_name(name) is not None for name in costs.columns)
        return not is_named and costs.shape[1] < n_actions
    return np.asarray(costs, dtype=object).shape[1:] == (n_actions - 1,)


def _in_order(
    costs: pd.DataFrame, space: DecisionSpace, actions: list[Label], argument: str
) -> pd.DataFrame:
    """Put a frame's rows in the order of the classes, and its columns in that of `actions`."""
    action_index = LabelIndex(actions, "class" if space.is_square else "action")
    try:
        columns = _order(costs.columns, action_index, f"the header of {argument}")
    except InputError as error:
        if costs.shape[1] <= len(actions):
            raise
        raise InputError(
            error, " Declare another action in ", Arg("abstain"), " or ", Arg("actions"), "."
        ) from None
    rows = _order(costs.index, LabelIndex(space.classes), f"the index of {argument}")
    if costs.shape != (len(space.classes), len(actions)):
        return costs  # `_as_numbers` names the shape that is needed

    # In a square table, an axis without labels follows the other one, as it would on paper.
    if action_index.labels == space.classes:
        rows = rows or columns
        columns = columns or rows
    if rows is not None:
        costs = costs.iloc[rows]
    if columns is not None:
        costs = costs.iloc[:, columns]
    return costs


def _order(index: pd.Index, labels: LabelIndex, where: str) -> list[int] | None:
    """Find each label in a pandas index. Return `None` if that is only the default numbering."""
    is_numbering = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
    if is_numbering and set(index) != set(labels.labels):
        return None
    return labels.order_of(index, where)


def _as_numbers(values: Any, argument: str, *axes: Labels) -> Floats:
    """Return finite numbers: one for each class, or for each class and action."""
    shape = tuple(len(labels) for labels in axes)
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        hint = " Read a file with distroc.read_costs." if len(shape) == 2 else ""
        raise InputError(f"{argument} must be a table or list of numbers.{hint}") from None
    if numbers.shape != shape:
        named = f"the classes {listing(axes[0])}"
        if axes[-1] != axes[0]:
            named += f" and the actions {listing(axes[-1])}"
        raise InputError(
            f"{argument} has the shape {numbers.shape}, but {named} need the shape {shape}."
        )
    if not np.isfinite(numbers).all():
        cell = tuple(np.argwhere(~np.isfinite(numbers))[0])
        names = [labels[index] for labels, index in zip(axes, cell, strict=True)]
        raise InputError(
            f"{argument} is {numbers[cell]} at {listing(names)}. Give a finite number."
        )
    return numbers


def as_priors(priors: Any, classes: LabelIndex, argument: str = "priors") -> Floats | None:
    """Turn shares, percentages or counts into shares that add up to 1, of shape (C,)."""
    if priors is None:
        return None
    if hasattr(priors, "dims"):
        priors = priors.to_pandas()
    if isinstance(priors, Mapping):
        values = list(priors.values())
        priors = [values[index] for index in classes.order_of(priors, argument)]
    elif hasattr(priors, "iloc") and priors.ndim == 1:
        order = _order(priors.index, classes, argument)
        if order is not None:
            priors = priors.iloc[order]

    shares = _as_numbers(priors, argument, classes.labels)
    total = shares.sum()
    if (shares < 0).any():
        raise InputError(f"{argument}={shares.tolist()} holds a negative share. Use 0 or more.")
    if shares.max() < 1 and abs(total - 1) > _ROUNDED_SHARES:
        raise InputError(
            f"{argument}={shares.tolist()} adds up to {total:g}. Give shares that add up to 1, "
            "or counts."
        )
    # Shares that add up already stay as they are, so that a saved goal loads bit for bit.
    return shares if abs(total - 1) < 1e-14 else shares / total


def as_scenarios(
    scenarios: Any,
    default_costs: Floats | None,
    default_priors: Floats | None,
    space: DecisionSpace,
    abstain: Any,
) -> tuple[Scenario, ...]:
    """Check a list of scenarios. One that leaves out its costs or priors gets the defaults."""
    advice = "Give a list like [{'costs': …, 'priors': …}, …]."
    if not isinstance(scenarios, list | tuple) or not scenarios:
        raise InputError(f"scenarios must hold at least one scenario. {advice}")
    classes = LabelIndex(space.classes)
    parsed = []
    corners_fit = []  # for each scenario that leaves the rest to other classes
    for number, scenario in enumerate(scenarios):
        name = f"scenarios[{number}]"
        if not isinstance(scenario, Mapping) or set(scenario) - {
            "costs",
            "priors",
            WORST_CASE_ONLY,
        }:
            raise InputError(f"{name} may hold only 'costs' and 'priors'. {advice}")
        costs = default_costs
        if scenario.get("costs") is not None:
            costs = as_costs(scenario["costs"], space, abstain, f"{name}['costs']")
        if costs is None:
            raise InputError(f"{name} has no costs. Give it its own, or give costs= for all.")
        given = scenario.get("priors")
        priors = default_priors
        if _leaves_rest(given):
            priors = _as_partial_priors(given, default_priors, classes, f"{name}['priors']")
            corners_fit.append(priors is not None)
            if priors is None:
                continue
        elif given is not None:
            priors = as_priors(given, classes, f"{name}['priors']")
        is_worst_case_only = bool(scenario.get(WORST_CASE_ONLY))
        parsed.append(Scenario(costs, priors, None, number, is_worst_case_only))
    if corners_fit and not any(corners_fit):
        raise InputError(
            "the scenarios' priors name every class, but none of them add up to 1. Widen their "
            "ranges, or leave out a class, which then takes the rest."
        )
    return tuple(parsed)


def _leaves_rest(priors: Any) -> bool:
    """Tell whether priors leave a rest to other classes: by the key `...`, or `None` in a list."""
    if isinstance(priors, Mapping):
        return ... in priors
    return isinstance(priors, list | tuple) and any(share is None for share in priors)


def _as_partial_priors(
    priors: Any, default_priors: Floats | None, classes: LabelIndex, argument: str
) -> Floats | None:
    """Return shares of shape (C,), with NaN for classes that share the rest as they are observed.

    Return `None` if there is a rest, and no class to take it. `scenarios` lists such corners,
    because it cannot know whether its ranges name every class.
    """
    stated_rest = None
    if isinstance(priors, Mapping):
        stated_rest = priors[...]
        named = {classes.require(key, argument): priors[key] for key in priors if key is not ...}
        if len(named) < len(priors) - 1:
            raise InputError(f"{argument} names a class twice. Remove one.")
        priors = [named.get(index) for index in range(len(classes.labels))]
    is_open = np.array([share is None for share in priors])
    shares = _as_numbers([share or 0 for share in priors], argument, classes.labels)
    rest = 1 - shares.sum()
    if (shares < 0).any() or rest < -ROUNDED_SUM:
        raise InputError(f"{argument} needs shares of 0 or more that add up to at most 1.")
    if stated_rest is not None and not _is_near(stated_rest, rest):
        raise InputError(f"{argument} gives `...` {stated_rest!r}, but the rest is {rest:g}.")
    if rest <= ROUNDED_SUM:
        return np.asarray(shares / shares.sum())
    if not is_open.any():
        return None
    shares[is_open] = np.nan
    if default_priors is not None:
        return filled_priors(shares, default_priors)
    if is_open.sum() == 1:
        shares[is_open] = rest
    return shares


def _is_near(share: Any, expected: float) -> bool:
    return isinstance(share, Real) and abs(float(share) - expected) <= _ROUNDED_SHARES
