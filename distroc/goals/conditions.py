"""Costs and priors, checked and put in the order of the labels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from operator import getitem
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
    costs: Floats
    priors: Floats | None
    amount_costs: Floats | None = None


def _numbers(values: Any, argument: str, *axes: Labels) -> Floats:
    shape = tuple(map(len, axes))
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        hint = " Read a file with distroc.read_costs." if len(shape) == 2 else ""
        raise InputError(f"{argument} must be a table or list of numbers.{hint}") from None
    if numbers.shape != shape:
        actions = f" and the actions {listing(axes[-1])}" * (axes[-1] != axes[0])
        raise InputError(
            f"{argument} has the shape {numbers.shape}, but the classes "
            f"{listing(axes[0])}{actions} need the shape {shape}."
        )
    if not np.isfinite(numbers).all():
        place = np.argwhere(~np.isfinite(numbers))[0]
        raise InputError(
            f"{argument} is {numbers[tuple(place)]} at "
            f"{listing(map(getitem, axes, place))}. Give a finite number."
        )
    return numbers


def as_costs(costs: Any, space: DecisionSpace, abstain: Any, argument: str = "costs") -> Floats:
    """Over (class, action). Labelled input is matched by label. `abstain` may be left out."""
    classes, given = LabelIndex(space.classes), list(space.actions)
    if hasattr(costs, "dims"):
        costs = _from_data_array(costs)
    elif isinstance(costs, Mapping) and all(isinstance(row, Mapping) for row in costs.values()):
        costs = pd.DataFrame.from_dict(dict(costs), orient="index")
    elif hasattr(costs, "to_pandas"):
        costs = costs.to_pandas()
    if _is_frame(costs):
        costs = _with_true_rows(_with_classes_as_index(costs), argument)
    if abstain is not None and _lacks(costs, abstain, len(given)):
        given.remove(abstain)
    if _is_frame(costs):
        actions = LabelIndex(given, "class" if space.is_square else "action")
        try:
            columns = _order(costs.columns, actions, f"the header of {argument}")
        except InputError as error:
            more = " Declare another action in ", Arg("abstain"), " or ", Arg("actions"), "."
            raise InputError(error, *more * (costs.shape[1] > len(given))) from None
        rows = _order(costs.index, classes, f"the index of {argument}")
        if actions.labels == space.classes:  # an axis without labels follows the other, as on paper
            rows, columns = rows or columns, columns or rows
        if costs.shape == (len(space.classes), len(given)):
            costs = costs.iloc[rows or slice(None), columns or slice(None)]
    numbers = _numbers(costs, argument, space.classes, tuple(given))
    if len(given) == len(space.actions):
        return numbers
    return np.insert(numbers, space.actions.index(abstain), 0, axis=1)


def _from_data_array(costs: Any) -> Any:
    if costs.ndim != 2:
        return costs.to_numpy()
    return costs.to_pandas().rename_axis(index=costs.dims[0], columns=costs.dims[1])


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
        places = [rows.of_name(name) for name in costs.columns]
        if None in places:  # actions that are no classes tell the axes apart
            return False
        values = values[np.array(places)]
    return not np.array_equal(values, values.T)


def _is_frame(costs: Any) -> bool:
    return hasattr(costs, "iloc") and bool(costs.ndim == 2)


def _lacks(costs: Any, action: Label, n_actions: int) -> bool:
    if _is_frame(costs):
        named = any(LabelIndex([action]).of_name(name) == 0 for name in costs.columns)
        return not named and costs.shape[1] < n_actions
    return np.asarray(costs, dtype=object).shape[1:] == (n_actions - 1,)


def _order(index: pd.Index, classes: LabelIndex, where: str) -> list[int] | None:
    """Each class's place in a pandas index; `None` if it is only the default numbering."""
    numbering = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))
    if numbering and set(index) != set(classes.labels):
        return None
    return classes.order_of(index, where)


def as_priors(priors: Any, classes: LabelIndex, argument: str = "priors") -> Floats | None:
    """Shares that add up to 1, from shares, percentages or counts."""
    if priors is None:
        return None
    if hasattr(priors, "dims"):
        priors = priors.to_pandas()
    if isinstance(priors, Mapping):
        values = list(priors.values())
        priors = [values[at] for at in classes.order_of(priors, argument)]
    elif hasattr(priors, "iloc") and priors.ndim == 1:
        priors = priors.iloc[_order(priors.index, classes, argument) or slice(None)]
    shares = _numbers(priors, argument, classes.labels)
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
    scenarios: Any, costs: Floats | None, priors: Floats | None, space: DecisionSpace, abstain: Any
) -> tuple[Scenario, ...]:
    """What a scenario leaves out comes from the goal's own `costs` and `priors`."""
    form = "Give a list like [{'costs': …, 'priors': …}, …]."
    if not isinstance(scenarios, list | tuple) or not scenarios:
        raise InputError(f"scenarios must hold at least one scenario. {form}")
    parsed = []
    for number, scenario in enumerate(scenarios):
        name = f"scenarios[{number}]"
        if not isinstance(scenario, Mapping) or set(scenario) - {"costs", "priors"}:
            raise InputError(f"{name} may hold only 'costs' and 'priors'. {form}")
        own_costs = costs
        if scenario.get("costs") is not None:
            own_costs = as_costs(scenario["costs"], space, abstain, f"{name}['costs']")
        if own_costs is None:
            raise InputError(f"{name} has no costs. Give it its own, or give costs= for all.")
        own_priors = as_priors(
            scenario.get("priors"), LabelIndex(space.classes), f"{name}['priors']"
        )
        parsed.append(Scenario(own_costs, priors if own_priors is None else own_priors))
    return tuple(parsed)
