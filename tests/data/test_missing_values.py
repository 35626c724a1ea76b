"""A missing value is dropped and counted, or refused with a remedy that the call offers."""

import dask.array as da
import numpy as np
import pytest

import distroc as dr

RANDOM = np.random.default_rng(0)
PROBA = RANDOM.uniform(0.05, 0.95, 400)
TRUTH = (RANDOM.uniform(size=400) < PROBA).astype(int)
WITH_GAPS = np.where(np.arange(400) < 3, np.nan, PROBA)


@pytest.fixture(scope="module")
def point():
    return dr.optimize(dr.Scores(TRUTH, PROBA), costs=[[0, 1], [3, 0]])


@pytest.mark.parametrize("container", [np.asarray, da.from_array])
@pytest.mark.parametrize("call", ["monitor", "estimate_priors"])
def test_unlabelled_rows_are_refused_or_counted(point, call, container):
    def run(**options):
        if call == "monitor":
            return point.monitor(container(WITH_GAPS), **options)
        return dr.estimate_priors(dr.Scores(TRUTH, PROBA), container(WITH_GAPS), **options)

    with pytest.raises(dr.InputError, match="missing='drop'"):
        run()
    with pytest.warns(dr.DistrocWarning, match="dropped 3 of 400 rows") as caught:
        run(missing="drop")
    assert len(caught) == 1


def test_predict_suggests_no_argument_that_it_lacks(point):
    with pytest.raises(dr.InputError, match="or leave the row out"):
        point.predict(WITH_GAPS)


def test_a_missing_group_is_refused_with_a_remedy():
    groups = np.where(np.isnan(WITH_GAPS), np.nan, np.arange(400) // 4)
    with pytest.raises(dr.InputError, match="remove those rows from both"):
        dr.cross_validate(dr.Scores(TRUTH, PROBA, missing="drop"), groups=groups, metric="f1_macro")
    with pytest.raises(dr.InputError, match="out with missing='drop'"):
        dr.auc_interval(TRUTH, PROBA, groups=groups)
