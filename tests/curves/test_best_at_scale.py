import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import distroc as dr
from distroc.curves import ranked
from distroc.ranking import distributed_sort

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.random(3000) < 0.3
SCORES = (RANDOM.normal(size=3000) + 2 * TRUTH).round(3)
SITES = RANDOM.integers(2, size=3000)


@pytest.mark.parametrize("weights", [None, RANDOM.uniform(0.5, 2, 3000)])
def test_the_best_threshold_needs_no_list_of_all_scores(monkeypatch, weights):
    options = {"sample_weight": weights, "by": {"site": SITES}, "n_resamples": 40}
    in_memory = dr.Curve(TRUTH, SCORES, **options)
    monkeypatch.setattr(ranked, "MAX_CURVE_STEPS", 10)
    monkeypatch.setattr(distributed_sort, "RANGE_ROWS", 700)
    lazy = dr.Curve(da.from_array(TRUTH, 1000), da.from_array(SCORES, 1000), **options)
    with pytest.raises(dr.LimitError):
        lazy.table()

    for metric, constraints in [("recall", "specificity >= 0.99"), ("youden", ())]:
        found = lazy.best(metric, constraints)
        pd.testing.assert_frame_equal(found, in_memory.best(metric, constraints))
        for site in (0, 1):
            rows = site == SITES
            fpr, tpr, thresholds = metrics.roc_curve(
                TRUTH[rows],
                SCORES[rows],
                sample_weight=None if weights is None else weights[rows],
                drop_intermediate=False,
            )
            values = np.where(fpr <= 0.01, tpr, -1) if constraints else tpr - fpr
            expected = [thresholds[values.argmax()], values.max()]
            assert found.loc[site, "value"].tolist() == pytest.approx(expected)


def test_no_threshold_leaves_out_a_score_of_infinity():
    curve = dr.Curve([0, 0, 1, 1], [np.inf, 1, 2, 0], n_resamples=40)
    assert curve.best("specificity")["value"].tolist() == [np.inf, 0.5]
    with pytest.raises(dr.InfeasibleError):
        curve.best("recall", "specificity >= 0.9")
