"""Costs in frames and DataArrays are read the way round that the names of their axes say."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import distroc as dr

LABELS = ["ill", "well"]
COSTS = np.array([[0, 20], [1, 0]])
FORMS = {
    "frame": lambda values, names: pd.DataFrame(values, LABELS, LABELS).rename_axis(
        index=names[0], columns=names[1]
    ),
    "array": lambda values, names: xr.DataArray(values, [LABELS, LABELS], names),
    "array without coordinates": lambda values, names: xr.DataArray(values, dims=names),
}


def mean_cost(costs):
    """Return the cost of calling two ill rows and one well row well."""
    scores = dr.Scores(["ill", "ill", "well"], [[0.1, 0.9], [0.2, 0.8], [0.05, 0.95]])
    return dr.roc_points(scores, [[1, 1]]).best(costs=costs).value


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    ("truth", "decision"),
    [
        ("true", "pred"),
        ("outcome", "decision"),
        ("y", "y_hat"),
        ("Actual class", "predictedClass"),
        ("label", "prediction"),
        ("truth", "response"),
    ],
)
def test_named_axes_are_read_either_way_round(form, truth, decision):
    assert mean_cost(form(COSTS, (truth, decision))) == pytest.approx(40 / 3)
    assert mean_cost(form(COSTS.T, (decision, truth))) == pytest.approx(40 / 3)


@pytest.mark.parametrize("names", [(None, None), ("class", "label"), ("dim_0", "dim_1"), "aa"])
def test_names_that_say_nothing_mean_a_row_for_each_true_class(names):
    assert mean_cost(FORMS["frame"](COSTS, names)) == pytest.approx(40 / 3)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("names", [("Vorhersage", "Wahrheit"), ("x", "y"), ("true", "actual")])
def test_names_in_doubt_are_refused_unless_the_costs_are_symmetric(form, names):
    with pytest.raises(dr.InputError, match=r"costs= has axes named .* Name that one 'true'"):
        mean_cost(form(COSTS, names))
    assert mean_cost(form(COSTS + COSTS.T, names)) == pytest.approx(42 / 3)


def test_a_frame_may_have_its_true_classes_in_a_column():
    frame = pd.DataFrame({"ill": [1, 0], "well": [0, 20], "true": ["well", "ill"]})
    assert mean_cost(frame) == pytest.approx(40 / 3)
