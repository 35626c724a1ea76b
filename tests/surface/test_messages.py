import pytest

import distroc as dr
from tests import oracles


@pytest.mark.parametrize(
    ("function", "arguments", "python", "command_line"),
    [
        (dr.roc_grid, {"resolution": 1}, "resolution=1 must", "--resolution 1 must"),
        (dr.roc_grid, {"resolution": 10**7}, "use roc_skeleton,", "use `distroc skeleton`,"),
        (dr.roc_grid, {"log10_range": (1, -1)}, "log10_range=(1, -1) ", "--log10-range 1 -1 "),
        (dr.roc_skeleton, {"n_points": 0}, "n_points=0 must", "--points 0 must"),
    ],
)
def test_an_argument_is_named_as_its_user_types_it(function, arguments, python, command_line):
    with pytest.raises(dr.InputError) as caught:
        function(dr.Scores(*oracles.noisy_scores(60, 3)), **arguments)
    assert python in str(caught.value)
    assert command_line in caught.value.for_command_line()


def test_a_path_that_looks_like_an_argument_stays(tmp_path):
    scores, path = dr.Scores(*oracles.noisy_scores(60, 3)), tmp_path / "overwrite=True"
    dr.roc_grid(scores, resolution=3).save(path)
    with pytest.raises(dr.StoreError) as caught:
        dr.roc_grid(scores, resolution=4).save(path)
    assert caught.value.for_command_line().startswith(str(path))
    assert caught.value.for_command_line().endswith("with --overwrite.")
