"""Costs and priors, checked and put in the order of the labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from distroc.data.deferred import pd
from distroc.data.labels import DecisionSpace, Label, LabelIndex, Labels
from distroc.errors import Arg, InputError, listing
from distroc.io.cost_axes import Axis, axis_named, is_transposed
from distroc.kernels.arrays import Floats

_ROUNDED_SHARES = 0.02  # how far shares such as 0.33, 0.33, 0.33 may be from adding up


@dataclass(frozen=True)
class Scenario:
    """Costs, and the shares of the classes at which they are paid."""

    costs: Floats  # (C, A)
    priors: Floats | None  # (C,); None for the observed shares
    amount_costs: Floats | None = None  # (C, A), for each unit of a row's amount


def as_costs(costs: Any, space: DecisionSpace, abstain: Any, argument: str = "costs") -> Floats:
    """Return the costs in the shape (C, A). Labelled input is matched by label.

    The action `abstain` costs 0 if its column is left out.
    """
    costs = _as_frame_if_labelled(costs)
    if _is_frame(costs):
        costs = _with_true_rows(_with_classes_as_index(costs), argument)
    actions = list(space.actions)
    omits_abstain = abstain is not None and _lacks_column(costs, abstain, len(actions))
    if omits_abstain:
        actions.remove(abstain)
    if _is_frame(costs):
        costs = _in_order(costs, space, actions, argument)
    numbers = _as_numbers(costs, argument, space.classes, tuple(actions))
    if omits_abstain:
        return np.insert(numbers, space.actions.index(abstain), 0, axis=1)
    return numbers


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


def _is_frame(costs: Any) -> bool:
    return hasattr(costs, "iloc") and bool(costs.ndim == 2)


def _lacks_column(costs: Any, action: Label, n_actions: int) -> bool:
    """Tell whether the costs leave out the column of this action."""
    if _is_frame(costs):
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
    parsed = []
    for number, scenario in enumerate(scenarios):
        name = f"scenarios[{number}]"
        if not isinstance(scenario, Mapping) or set(scenario) - {"costs", "priors"}:
            raise InputError(f"{name} may hold only 'costs' and 'priors'. {advice}")
        costs = default_costs
        if scenario.get("costs") is not None:
            costs = as_costs(scenario["costs"], space, abstain, f"{name}['costs']")
        if costs is None:
            raise InputError(f"{name} has no costs. Give it its own, or give costs= for all.")
        priors = default_priors
        if scenario.get("priors") is not None:
            priors = as_priors(scenario["priors"], LabelIndex(space.classes), f"{name}['priors']")
        parsed.append(Scenario(costs, priors))
    return tuple(parsed)
