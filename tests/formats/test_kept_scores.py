"""Studies with own measures and kept scores. Never write them again: later releases open these."""

import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

import distroc as dr
from distroc.classifiers.solver import Solver

FITS = {
    "decisions": (GaussianNB, "fit"),
    "classifiers": (Solver, "solve"),
    "surfaces": (LinearDiscriminantAnalysis, "fit"),
}


@pytest.mark.parametrize(
    "kind", ["decisions", *(pytest.param(kind, marks=pytest.mark.slow) for kind in [*FITS][1:])]
)
def test_it_opens_and_its_scores_serve_a_new_measure(kind, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("kept-scores.zip"), tmp_path)
    store = tmp_path / f"{kind}.zarr"
    with pytest.warns(dr.DistrocWarning, match="in a measure"):
        old = dr.open_study(store).load()
    assert (old.error == "measures['broken']: ZeroDivisionError: division by zero").all()
    assert old.broken.isnull().all()
    assert old.hits.lower_is_better == 0

    measures = {"misses": lambda y_true, decisions, _: np.mean(y_true != decisions)}
    with patch.object(*FITS[kind], side_effect=AssertionError):
        new = dr.run_study(tmp_path / f"{kind}.toml", store, measures=measures, extend=True)
    np.testing.assert_allclose(new.misses, 1 - old.hits, equal_nan=False)
