import numpy as np

from distroc.data.rows import Rows
from distroc.data.sampling import merged


def test_merging_confident_rows_ignores_their_order():
    random = np.random.default_rng(0)
    distinct = np.column_stack([np.ones(200), 1e-20 * random.uniform(size=(200, 2))])
    rows = Rows(np.zeros(400, int), np.vstack([distinct, distinct]), None)
    expected = merged(rows)
    found = merged(rows[random.permutation(400)])
    np.testing.assert_array_equal(found.values, expected.values)
    np.testing.assert_array_equal(found.weights, np.full(200, 2))
