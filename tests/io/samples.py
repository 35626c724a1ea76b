from numpy.testing import assert_array_equal

from distroc import Scores
from distroc.data.scores import rows_of

CLEAN = "y,cat,dog\ncat,0.75,0.25\ndog,0.5,0.5\ndog,0.125,0.875\n"
ROWS = [["y", "cat", "dog"], ["cat", 0.75, 0.25], ["dog", 0.5, 0.5], ["dog", 0.125, 0.875]]
VALUES = [row[1:] for row in ROWS[1:]]


def codes(scores):
    return rows_of(scores).memory.codes.tolist()


def assert_clean(scores):
    assert scores.labels == ["cat", "dog"]
    assert codes(scores) == [0, 1, 1]
    assert rows_of(scores).memory.values.tolist() == VALUES


def assert_holds(scores, frame, weighted=False):
    weights = frame.w if weighted else None
    expected = Scores(frame.y, frame[["p_b", "p_a", "p_c"]], sample_weight=weights)
    assert scores.labels == expected.labels
    assert_array_equal(rows_of(scores).summary().digest, rows_of(expected).summary().digest)
