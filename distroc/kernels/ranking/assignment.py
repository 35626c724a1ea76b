"""Whether a tuple of rows, one of each class, is best assigned to its true classes.

Giving row i the class j instead of its own changes the sum of log scores by a *gain*. The true
assignment is best when no cycle of such moves gains anything, and cycles that gain exactly
nothing make the assignments that tie with it.
"""

import math

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import starts_in_python

_ROUNDING = 8 * float(np.finfo(np.float64).eps)
_MOST_STEPS = 20_000  # of counting tied assignments one by one; enough for any 7 classes
_PROBES = 200
_MOST_SCREENED_CLASSES = 6  # beyond, the kernel is the faster
_SCREENED_CELLS = 2**17  # of the gains that are screened at once, which stay in the cache


def tuple_credits(logs: Floats, tuples: Ints, seed: int) -> Floats:
    """Credit each tuple of rows with 1/k if its true assignment is one of k best, else 0.

    `logs` has shape (row, class), and `tuples` holds row numbers, with shape (tuple, class).
    """
    n_classes = tuples.shape[1]
    credits = np.full(len(tuples), np.nan)
    if n_classes <= _MOST_SCREENED_CLASSES:
        step = _SCREENED_CELLS // n_classes**2
        for start in range(0, len(tuples), step):
            credits[start : start + step] = _screen(logs, tuples[start : start + step])
    is_open = np.isnan(credits)
    credits[is_open] = _solve(logs, tuples[is_open], np.random.default_rng(seed))
    return credits


def _screen(logs: Floats, tuples: Ints) -> Floats:
    """Give 0 where some cycle clearly gains, 1 where all clearly lose, and otherwise NaN.

    Without ties this decides every tuple, so nothing is compiled.
    """
    n = tuples.shape[1]
    classes = np.arange(n)
    gains = np.ascontiguousarray(logs.take(tuples.T, axis=0).transpose(0, 2, 1))
    true_logs = gains[classes, classes]
    gains -= true_logs[:, None]
    gains[classes, classes] = -np.inf
    for k in range(n):  # the Floyd-Warshall algorithm
        np.maximum(gains, gains[:, k, None] + gains[k], out=gains)
    best = gains[classes, classes].max(axis=0)
    # That is the gain of a walk of up to 2ⁿ moves. `_solve` takes less than this for a tie.
    margin = 2**n * n**3 * _ROUNDING * (1 - true_logs.min(axis=0))
    return np.where(np.abs(best) > margin, best < 0, np.nan)


def _solving_time(tuples: Ints) -> float:
    n_tuples, n_classes = tuples.shape
    return float(n_tuples * 5 * (n_classes**2 + math.factorial(min(n_classes, 8))))


@starts_in_python(_solving_time, patience=1)
@kernel
def _solve(logs: Floats, tuples: Ints, random: np.random.Generator) -> Floats:
    """Compute each tuple's credit, with ties."""
    n = tuples.shape[1]
    credits = np.zeros(len(tuples))
    gains = np.empty((n, n))
    tight = np.empty((n, n), np.bool_)
    true_logs = np.empty(n)
    levels = np.empty(n)
    work = np.empty((3, n), np.int64)
    for index in range(len(tuples)):
        size = 1.0
        for i in range(n):
            true_logs[i] = logs[tuples[index, i], i]
            size = max(size, -true_logs[i])  # no log score is positive, so no gain is above this
        tolerance = _ROUNDING * n * size
        if not _fill_gains(logs, tuples, index, true_logs, gains, tolerance):
            continue
        if not _find_levels(gains, tolerance, levels, work):
            continue
        for i in range(n):
            for j in range(n):
                tight[i, j] = levels[i] + gains[i, j] >= levels[j] - n * tolerance
        n_core = _trim(tight, work)
        credits[index] = 1 / _count_assignments(tight, work[0, :n_core], random) if n_core else 1
    return credits


@helper
def _fill_gains(
    logs: Floats, tuples: Ints, index: int, true_logs: Floats, gains: Floats, tolerance: float
) -> bool:
    """Fill `gains`. Return False once two rows gain by swapping, as in most failing tuples."""
    for i in range(len(true_logs)):
        row = tuples[index, i]
        for j in range(len(true_logs)):
            gains[i, j] = logs[row, j] - true_logs[i]
        for j in range(i):
            if gains[i, j] + gains[j, i] > 2 * tolerance:
                return False
    return True


@helper
def _find_levels(gains: Floats, tolerance: float, levels: Floats, work: Array) -> bool:
    """Find offsets under which every row prefers its class, by the Bellman-Ford algorithm.

    Returns False if a cycle gains, so that there are none.
    """
    n = len(levels)
    raised_by = 0
    pending = 1
    seen = 2
    for i in range(n):
        levels[i] = 0.0
        work[raised_by, i] = -1
        work[pending, i] = 1
    for _ in range(n + 1):
        settled = True
        for i in range(n):
            if work[pending, i]:
                work[pending, i] = 0
                for j in range(n):
                    if levels[i] + gains[i, j] > levels[j] + tolerance:
                        levels[j] = levels[i] + gains[i, j]
                        work[raised_by, j] = i
                        work[pending, j] = 1
                        settled = False
        if settled:
            return True
        # A loop in who raised whom is a gaining cycle, and shows long before n rounds.
        for i in range(n):
            work[seen, i] = -1
        for first in range(n):
            i = first
            while i >= 0 and work[seen, i] < 0:
                work[seen, i] = first
                i = work[raised_by, i]
            if i >= 0 and work[seen, i] == first:
                return False
    return False


@helper
def _trim(tight: Bools, work: Array) -> int:
    """Put in `work[0]` the rows that may lie on a cycle of tight moves, and return their number."""
    n_core = len(tight)
    for i in range(n_core):
        work[0, i] = i
    while True:
        n_kept = 0
        for a in range(n_core):
            leaves = enters = 0
            for b in range(n_core):
                leaves += tight[work[0, a], work[0, b]]
                enters += tight[work[0, b], work[0, a]]
            if leaves > 1 and enters > 1:  # one of each is the row's own class
                work[1, n_kept] = work[0, a]
                n_kept += 1
        if n_kept == n_core:
            return n_core
        n_core = n_kept
        for a in range(n_core):
            work[0, a] = work[1, a]


@helper
def _count_assignments(tight: Bools, core: Ints, random: np.random.Generator) -> float:
    """Count the assignments of tight moves by backtracking. Estimate if there are very many."""
    n = len(core)
    chosen = np.full(n, -1)
    taken = np.zeros(n, np.bool_)
    depth = found = steps = 0
    while depth >= 0:
        if chosen[depth] >= 0:
            taken[chosen[depth]] = False
        option = chosen[depth] + 1
        while option < n and (taken[option] or not tight[core[depth], core[option]]):
            option += 1
        if option == n:
            chosen[depth] = -1
            depth -= 1
            continue
        chosen[depth] = option
        taken[option] = True
        if depth == n - 1:
            found += 1
        else:
            depth += 1
        steps += 1
        if steps > _MOST_STEPS:
            return max(_estimate_assignments(tight, core, random), float(max(found, 1)))
    return found


@helper
def _estimate_assignments(tight: Bools, core: Ints, random: np.random.Generator) -> float:
    """Apply Knuth's estimator of tree size. It is exact where rows tie in whole blocks."""
    n = len(core)
    total = 0.0
    options = np.empty(n, np.int64)
    for _ in range(_PROBES):
        taken = np.zeros(n, np.bool_)
        ways = 1.0
        for row in core:
            n_options = 0
            for option in range(n):
                if not taken[option] and tight[row, core[option]]:
                    options[n_options] = option
                    n_options += 1
            if n_options == 0:
                ways = 0.0
                break
            ways *= n_options
            taken[options[int(random.random() * n_options)]] = True
        total += ways
    return total / _PROBES
