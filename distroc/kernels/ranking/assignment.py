"""Whether a tuple of rows, one of each class, is best assigned to its true classes.

Giving row i the class j instead of its own changes the sum of log scores by a *gain*. The true
assignment is best when no cycle of such moves gains anything, and cycles that gain exactly
nothing make the assignments that tie with it.
"""

import numpy as np

from distroc.kernels.arrays import Array, Bools, Floats, Ints
from distroc.kernels.compile import helper, kernel

_ROUNDING = 8 * float(np.finfo(np.float64).eps)
_MOST_STEPS = 20_000  # of counting tied assignments one by one; enough for any 7 classes
_PROBES = 200


@kernel
def tuple_credits(logs: Floats, tuples: Ints, seed: int) -> Floats:
    """For each tuple of rows: 1/k if its true assignment is one of k best, else 0."""
    np.random.seed(seed)  # noqa: NPY002 - numba's own generator, one for each thread
    n = tuples.shape[1]
    credits = np.zeros(len(tuples))
    gains, tight = np.empty((n, n)), np.empty((n, n), np.bool_)
    own, levels = np.empty(n), np.empty(n)
    work = np.empty((3, n), np.int64)
    for at in range(len(tuples)):
        size = 1.0
        for i in range(n):
            own[i] = logs[tuples[at, i], i]
            size = max(size, -own[i])  # no log score is positive, so no gain is above this
        tolerance = _ROUNDING * n * size
        if not _fill_gains(logs, tuples, at, own, gains, tolerance):
            continue
        if not _find_levels(gains, tolerance, levels, work):
            continue
        for i in range(n):
            for j in range(n):
                tight[i, j] = levels[i] + gains[i, j] >= levels[j] - n * tolerance
        n_core = _trim(tight, work)
        credits[at] = 1 / _count_assignments(tight, work[0, :n_core]) if n_core else 1
    return credits


@helper
def _fill_gains(
    logs: Floats, tuples: Ints, at: int, own: Floats, gains: Floats, tolerance: float
) -> bool:
    """False as soon as two rows gain by swapping, which is how most tuples fail."""
    for i in range(len(own)):
        row = tuples[at, i]
        for j in range(len(own)):
            gains[i, j] = logs[row, j] - own[i]
        for j in range(i):
            if gains[i, j] + gains[j, i] > 2 * tolerance:
                return False
    return True


@helper
def _find_levels(gains: Floats, tolerance: float, levels: Floats, work: Array) -> bool:
    """Bellman-Ford: offsets under which every row prefers its class. False if a cycle gains."""
    n = len(levels)
    raised_by, pending, seen = 0, 1, 2
    for i in range(n):
        levels[i], work[raised_by, i], work[pending, i] = 0.0, -1, 1
    for _ in range(n + 1):
        settled = True
        for i in range(n):
            if work[pending, i]:
                work[pending, i] = 0
                for j in range(n):
                    if levels[i] + gains[i, j] > levels[j] + tolerance:
                        levels[j] = levels[i] + gains[i, j]
                        work[raised_by, j], work[pending, j], settled = i, 1, False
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
def _count_assignments(tight: Bools, core: Ints) -> float:
    """The assignments that use tight moves only: by backtracking, or estimated if very many."""
    n = len(core)
    chosen, taken = np.full(n, -1), np.zeros(n, np.bool_)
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
        chosen[depth], taken[option] = option, True
        if depth == n - 1:
            found += 1
        else:
            depth += 1
        steps += 1
        if steps > _MOST_STEPS:
            return max(_estimate_assignments(tight, core), float(found), 1.0)
    return found


@helper
def _estimate_assignments(tight: Bools, core: Ints) -> float:
    """Knuth's estimate from random descents. It is exact where rows tie in whole blocks."""
    n, total = len(core), 0.0
    options = np.empty(n, np.int64)
    for _ in range(_PROBES):
        taken, ways = np.zeros(n, np.bool_), 1.0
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
            taken[options[np.random.randint(n_options)]] = True  # noqa: NPY002
        total += ways
    return total / _PROBES
