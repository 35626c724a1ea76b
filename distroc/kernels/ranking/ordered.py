"""The share of tuples, one row of each class, in which a marker rises along the classes.

The input is a list of *entries*, sorted by value and then by class: each class's share at each
distinct value. Where k neighbouring classes tie, a tuple counts 1/k!.
"""

import numpy as np

from distroc.kernels.arrays import Floats, Ints
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import starts_in_python


@helper
def _continues(values: Floats, codes: Ints, entry: int) -> bool:
    """Tell whether an entry ties with the one before it, and is of the next class."""
    return bool(
        0 < entry < len(values)
        and values[entry] == values[entry - 1]
        and codes[entry] == codes[entry - 1] + 1
    )


@starts_in_python(lambda values: 5 * len(values))
@kernel
def advance(values: Floats, codes: Ints, shares: Floats, placed: Floats) -> Floats:
    """Update `placed[k]`, the share of ways to put the first k classes in order so far.

    Returns, for each entry, `placed[its class]` as it stood below the entry's value.
    """
    before = np.empty(len(values))
    start = 0
    while start < len(values):
        stop = start + 1
        while stop < len(values) and values[stop] == values[start]:
            stop += 1
        for entry in range(start, stop):
            before[entry] = placed[codes[entry]]
        for last in range(start, stop):
            first = last
            run = 1.0
            while True:
                run *= shares[first] / (last - first + 1)
                placed[codes[last] + 1] += before[first] * run
                if not _continues(values, codes, first):
                    break
                first -= 1
        start = stop
    return before


@starts_in_python(lambda values: 5 * len(values))
@kernel
def entry_credits(
    values: Floats, codes: Ints, shares: Floats, before: Floats, after: Floats
) -> Floats:
    """Compute, for each entry, the mean credit of the tuples that hold one of its rows."""
    credits = np.zeros(len(values))
    for first in range(len(values)):
        last = first
        run = 1.0
        while True:
            run *= shares[last] / (last - first + 1)
            for entry in range(first, last + 1):
                credits[entry] += before[first] * run * after[last] / shares[entry]
            last += 1
            if not _continues(values, codes, last):
                break
    return credits
