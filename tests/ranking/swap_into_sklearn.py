"""A pytest plugin that runs scikit-learn's own tests on distroc's functions of the same names.

Each allowance here is a difference that docs/methods/auc.md lists.
"""

import inspect

import numpy as np
import pytest
import sklearn.metrics

import distroc as dr

NAMES = ["average_precision_score", "precision_recall_curve", "det_curve"]
_PARAMETERS = inspect.signature(sklearn.metrics.det_curve).parameters
_HAS_OLD_DET_CURVE = "drop_intermediate" not in _PARAMETERS
_OLD_DET_TESTS = [
    f"test_det_curve_{name}" for name in ("toydata", "tie_handling", "constant_scores")
]

# Before the tests are collected, since their tables of cases hold the functions themselves.
for name in NAMES:
    setattr(sklearn.metrics, name, getattr(dr, name))


def pytest_collection_modifyitems(items):
    """Keep the tests that reach one of the functions, and mark the known differences."""
    items[:] = filter(_reaches_ours, items)
    for item in items:
        reason = _known_difference(item)
        if reason:
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))


def _reaches_ours(item):
    if "array_api" in item.name or "label_ranking" in item.name:
        return False
    mentioned = [item.name, *item.function.__code__.co_names]
    return any(name in text for name in NAMES for text in mentioned)


def _known_difference(item):
    if "bytes_pos_label" in item.name:
        return "bytes are refused with a ValueError"
    if "inf_nan_input" in item.name and not np.isnan(item.callspec.params["y_score"]).any():
        return "infinite scores are ranked"
    if item.name == "test_precision_recall_curve_deprecation_warning":
        return "probas_pred is gone since scikit-learn 1.7"
    if _HAS_OLD_DET_CURVE and item.originalname in _OLD_DET_TESTS:
        return "since scikit-learn 1.7, a DET curve may end at an infinite threshold"
    return None


@pytest.fixture(autouse=True)
def any_wording(monkeypatch):
    """Expect the same errors and warnings, in any words."""
    raises = pytest.raises
    warns = pytest.warns

    monkeypatch.setattr(pytest, "raises", lambda kind, match=None: raises(kind))
    monkeypatch.setattr(pytest, "warns", lambda kind, match=None: warns(kind))
