"""`scenarios`: ranges of costs and priors, as the list of their corners.

A rule's mean cost is linear in the costs and in the priors, and its regret is convex in each. So
both are greatest at a corner. docs/methods/uncertainty.md has the argument.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from distroc.data.sampling import as_seed
from distroc.errors import Arg, InputError, LimitError, warn
from distroc.goals.conditions import ROUNDED_SUM, WORST_CASE_ONLY, as_oriented, is_frame
from distroc.kernels.arrays import Array, Bools, Floats
from distroc.limits import MAX_SCENARIO_CELLS, MAX_SCENARIO_CORNERS


def scenarios(
    *, costs: Any = None, priors: Any = None, n_samples: int | None = None, random_state: Any = 0
) -> list[dict[str, Any]]:
    """List the scenarios that stand for ranges of costs and priors, to be given as `scenarios=`.

    They are the corners of the ranges, where a rule's cost and its regret are greatest. Past 4,096
    corners, only those with the high costs are listed. The worst case is then still exact, and
    regret is refused unless you give `n_samples`.

    Parameters
    ----------
    costs : pair of array-like of shape (C, A), optional
        The lowest and the highest costs. Each cell varies by itself, and frames are matched by
        label. One table gives fixed costs. By default, the goal's `costs` apply.
    priors : mapping, optional
        A pair `(low, high)`, or a fixed share, for some or all classes. The other classes share
        the rest in their observed proportions, or in those of the goal's `priors`.
    n_samples : int, optional
        List only so many random corners, beside those that the worst case needs. The regret over
        them is a lower bound on that over the ranges.
    random_state : int
        Fixes the sample.

    Returns
    -------
    list of dict
        Each has `"costs"`, `"priors"` or both. In the priors, `...` stands for the other classes.

    Raises
    ------
    LimitError
        If the priors alone have more than 4,096 corners, and `n_samples` is not given.

    See Also
    --------
    Surface.best : Find the point with the least worst cost, or the least regret.
    optimize : Tune a rule for the worst case.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.scenarios(priors={"b": (0.25, 0.5)})
    [{'priors': {'b': 0.25, Ellipsis: 0.75}}, {'priors': {'b': 0.5, Ellipsis: 0.5}}]
    >>> ranges = dr.scenarios(costs=([[0, 1], [2, 0]], [[0, 1], [8, 0]]), priors={"b": (0.25, 0.5)})
    >>> surface = dr.roc_grid(dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9]))
    >>> surface.best(scenarios=ranges).value
    0.375
    """
    if costs is None and priors is None:
        raise InputError("scenarios needs ranges: give costs=(low, high), priors=, or both.")
    _check_n_samples(n_samples)
    random = np.random.default_rng(as_seed(random_state))
    cost_range = _CostRange.of(costs)
    prior_range = _PriorRange.of(priors)

    vertices = list(islice(prior_range.vertices(), MAX_SCENARIO_CORNERS + 1))
    if len(vertices) > MAX_SCENARIO_CORNERS:
        _allow_sampled_priors(n_samples)
        vertices = []
    prior_corners = [prior_range.as_scenario(shares) for shares in vertices]
    n_corners = len(vertices) * 2**cost_range.n_uncertain
    most_corners = min(MAX_SCENARIO_CORNERS, MAX_SCENARIO_CELLS // cost_range.low.size)
    if 0 < n_corners <= max(n_samples or most_corners, len(vertices)):
        cost_range.check_size(n_corners)
        return [table | shares for table in cost_range.corners() for shares in prior_corners]

    cost_range.check_size(len(vertices) + (n_samples or 0))
    highest = cost_range.corner(np.ones(cost_range.n_uncertain, bool))
    worst_cases = [highest | shares for shares in prior_corners]
    if n_samples is None:
        return [scenario | {WORST_CASE_ONLY: True} for scenario in worst_cases]
    samples = [cost_range.sample(random) | prior_range.sample(random) for _ in range(n_samples)]
    return worst_cases + samples


def _check_n_samples(n_samples: Any) -> None:
    if n_samples is None:
        return
    is_whole = isinstance(n_samples, int | np.integer) and not isinstance(n_samples, bool)
    if not is_whole or n_samples < 1:
        raise InputError(Arg("n_samples", n_samples), " must be a whole number, 1 or more.")
    if n_samples > MAX_SCENARIO_CORNERS:
        raise LimitError(
            Arg("n_samples", n_samples), f" is past the limit of {MAX_SCENARIO_CORNERS:,}."
        )


def _allow_sampled_priors(n_samples: int | None) -> None:
    """Refuse priors with too many corners, or say what a sample of them gives up."""
    problem = f"the ranges of priors have more than {MAX_SCENARIO_CORNERS:,} corners"
    if n_samples is None:
        raise LimitError(
            f"{problem}, and the worst case needs each. Give ranges for fewer classes, or ",
            Arg("n_samples"),
            " for an approximate answer.",
        )
    warn(f"{problem}, so even the worst case over a sample of them is only a lower bound.")


@dataclass(frozen=True)
class _CostRange:
    """A box of costs. Its methods give the part of a scenario that holds the costs."""

    low: Floats
    high: Floats
    as_scenario: Callable[[Floats], dict[str, Any]]

    @classmethod
    def of(cls, costs: Any) -> "_CostRange":
        if costs is None:
            return cls(np.zeros((1, 1)), np.zeros((1, 1)), lambda _: {})
        low, high = map(as_oriented, costs if _is_pair_of_tables(costs) else (costs, costs))
        if is_frame(low) or is_frame(high):
            high = _matched(high, low)
        lowest = _as_table(low)
        highest = _as_table(high)
        if lowest.shape != highest.shape:
            raise InputError(
                f"the low costs have the shape {lowest.shape}, and the high ones {highest.shape}. "
                "Give two tables of one shape."
            )
        if (lowest > highest).any():
            row, column = np.argwhere(lowest > highest)[0]
            cell = (low.index[row], low.columns[column]) if is_frame(low) else (row, column)
            raise InputError(
                f"the low cost {lowest[row, column]:g} is above the high one, "
                f"{highest[row, column]:g}, in row {cell[0]} and column {cell[1]}. Give "
                "costs=(low, high)."
            )
        if not is_frame(low):
            return cls(lowest, highest, lambda table: {"costs": table})
        named = low.rename_axis(index="true", columns="pred")
        return cls(
            lowest, highest, lambda table: {"costs": type(named)(table, named.index, named.columns)}
        )

    @property
    def n_uncertain(self) -> int:
        return int(np.count_nonzero(self.low < self.high))

    def check_size(self, n_scenarios: int) -> None:
        if n_scenarios * self.low.size > MAX_SCENARIO_CELLS:
            raise LimitError(
                f"{n_scenarios:,} scenarios of {self.low.size:,} costs each are past the limit of "
                f"{MAX_SCENARIO_CELLS:,} costs. Give ranges of priors for fewer classes, or fewer "
                "samples."
            )

    def corner(self, is_high: Bools) -> dict[str, Any]:
        """Take the high end of the marked ones among the uncertain cells, and else the low end."""
        is_uncertain = self.low < self.high
        table = self.low.copy()
        table[is_uncertain] = np.where(is_high, self.high[is_uncertain], self.low[is_uncertain])
        return self.as_scenario(table)

    def corners(self) -> Iterator[dict[str, Any]]:
        for is_high in product((False, True), repeat=self.n_uncertain):
            yield self.corner(np.array(is_high, bool))

    def sample(self, random: np.random.Generator) -> dict[str, Any]:
        return self.corner(random.random(self.n_uncertain) < 0.5)


def _is_pair_of_tables(costs: Any) -> bool:
    """Tell `(low, high)` from one table with two rows."""
    if not isinstance(costs, list | tuple | np.ndarray):
        return False
    if getattr(costs, "ndim", 1) == 0 or len(costs) != 2:
        return False
    return any(np.asarray(as_oriented(end), dtype=object).ndim == 2 for end in costs)


def _matched(high: Any, low: Any) -> Any:
    """Put the frame of high costs in the order of the low one."""
    if is_frame(low) and is_frame(high):
        pairs = zip(low.axes, high.axes, strict=True)
        if all(
            one.is_unique and other.is_unique and set(one) == set(other) for one, other in pairs
        ):
            return high.loc[low.index, low.columns]
    raise InputError(
        "the low and the high costs must have the same labels, each once. Give two such frames, "
        "or two arrays."
    )


def _as_table(costs: Any) -> Floats:
    try:
        table = np.array(costs, dtype=np.float64)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise InputError(
            "costs must be a pair of tables (low, high), or one table, of finite numbers with a "
            "row per true class."
        )
    return table


@dataclass(frozen=True)
class _PriorRange:
    """A box of the named classes' shares, cut where they add up to more than 1.

    Its methods give the part of a scenario that holds the priors.
    """

    names: list[Any]
    low: Floats
    high: Floats

    @classmethod
    def of(cls, priors: Any) -> "_PriorRange":
        if priors is None:
            return cls([], np.empty(0), np.empty(0))
        if not isinstance(priors, Mapping) or not priors or ... in priors:
            raise InputError(
                "priors must map classes to their ranges or fixed shares, like "
                "{'a': (0.02, 0.15), 'b': 0.3}."
            )
        low, high = np.transpose([_as_ends(name, ends) for name, ends in priors.items()])
        if low.sum() > 1 + ROUNDED_SUM:
            raise InputError(
                f"the lowest priors add up to {low.sum():g}, so no shares in these ranges add up "
                "to 1. Lower some of them."
            )
        return cls(list(priors), low, high)

    def vertices(self) -> Iterator[Floats]:
        """Yield each vertex once. Each share is at an end, but one may stop where the sum is 1."""
        widths = self.high - self.low
        waiting: list[list[int]] = [[]]  # each lists the classes that are at their high end
        for raised in waiting:
            shares = self.low.copy()
            shares[raised] = self.high[raised]
            yield shares
            room = 1 - shares.sum()
            can_rise = shares < self.high
            fits = widths <= room + ROUNDED_SUM
            if room > ROUNDED_SUM:
                for index in np.flatnonzero(can_rise & ~fits):
                    filled = shares.copy()
                    filled[index] += room
                    yield filled
            if len(waiting) <= MAX_SCENARIO_CORNERS:  # no caller reads further
                can_rise[: max(raised, default=0)] = False  # so that each set comes up once
                waiting += [[*raised, index] for index in np.flatnonzero(can_rise & fits).tolist()]

    def sample(self, random: np.random.Generator) -> dict[str, Any]:
        """Draw a vertex: raise some classes in a random order, each as far as there is room."""
        shares = self.low.copy()
        n_raised = random.integers(len(shares) + 1)
        for index in random.permutation(len(shares))[:n_raised]:
            room = max(1 - shares.sum(), 0)
            shares[index] = min(self.high[index], shares[index] + room)
        return self.as_scenario(shares)

    def as_scenario(self, shares: Floats) -> dict[str, Any]:
        if not self.names:
            return {}
        rest = float(1 - shares.sum())
        named = dict(zip(self.names, shares.tolist(), strict=True))
        return {"priors": named | {...: rest if rest > ROUNDED_SUM else 0.0}}


def _as_ends(name: Any, ends: Any) -> Array:
    """Return the low and the high end of one class's share."""
    try:
        pair = np.array([ends, ends] if np.ndim(ends) == 0 else ends, dtype=np.float64)
    except (TypeError, ValueError):
        pair = np.empty(0)
    if pair.shape != (2,) or not 0 <= pair[0] <= pair[1] <= 1:
        raise InputError(
            f"priors[{name!r}] is {ends!r}. Give a share, or a pair (low, high), between 0 and 1."
        )
    return pair
