import numpy as np
import pytest
import xarray as xr
from scipy import stats

import distroc as dr

VALUES = np.random.default_rng(0).normal(size=(6, 3, 4, 5)) + np.array([0, 1.2, 0.3])[:, None, None]


def cube_of(values):
    dims = ("dataset", "criterion", "repeat", "fold")
    variables = {"auc": (dims, values), "total_error_rate": (dims, values)}
    return xr.Dataset(variables, {"dataset": list("uvwxyz"), "criterion": list("abc")})


def test_ranks_and_friedmans_test_agree_with_scipy():
    means = VALUES.mean(axis=(2, 3))
    ranks = dr.mean_ranks(cube_of(VALUES))
    np.testing.assert_allclose(ranks.mean_rank.sort_index(), stats.rankdata(-means, axis=1).mean(0))
    assert ranks.attrs["friedman_pvalue"] == pytest.approx(stats.friedmanchisquare(*means.T).pvalue)
    assert (ranks.index[0], dr.mean_ranks(cube_of(VALUES), "total_error_rate").index[-1]) == (
        "b",
        "b",
    )


def test_the_test_is_a_paired_t_test_with_a_wider_variance():
    table = dr.paired_test(cube_of(VALUES), "b", "a")
    plain = stats.ttest_rel(VALUES[:, 1].reshape(6, -1), VALUES[:, 0].reshape(6, -1), axis=1)
    expected = 2 * stats.t.sf(abs(plain.statistic) / np.sqrt(1 + 20 / 4), 19)
    np.testing.assert_allclose(table.pvalue, expected)
    assert table.holm.min() == pytest.approx(min(6 * expected.min(), 1))


def test_rounding_noise_is_no_win():
    cube = cube_of(VALUES[:, :1] + np.array([0, 1e-12, 2e-12])[:, None, None])
    assert dr.mean_ranks(cube).mean_rank.tolist() == [2, 2, 2]
    assert (dr.paired_test(cube, "b", "a").pvalue == 1).all()


def test_a_data_set_with_a_failed_cell_is_left_out():
    values = np.where(VALUES[2, 1, 0, 0] == VALUES, np.nan, VALUES)
    with pytest.warns(dr.DistrocWarning, match="leave out 'w'"):
        ranks = dr.mean_ranks(cube_of(values))
    assert ranks.equals(dr.mean_ranks(cube_of(VALUES).drop_sel(dataset="w")))
    assert dr.paired_test(cube_of(values), "b", "a").isna().all(axis=1).sum() == 1


def test_the_direction_of_another_variable_is_given_or_asked_for():
    cube = cube_of(VALUES)
    cube["cost"] = 1 - cube.auc
    for rank in (dr.mean_ranks, dr.plot.study):
        with pytest.raises(dr.InputError, match=r"which way 'cost'.*lower_is_better=True"):
            rank(cube, "cost")
    assert dr.mean_ranks(cube, "cost", lower_is_better=True).index[0] == "b"
    cube["cost"].attrs["lower_is_better"] = True
    assert dr.mean_ranks(cube, "cost").index[0] == "b"
    assert dr.mean_ranks(cube, "cost", lower_is_better=False).index[-1] == "b"
    assert dr.plot.study(cube, "cost").get_xlabel() == "mean cost (lower is better)"
    with pytest.raises(dr.InputError, match="lower_is_better='no'"):
        dr.mean_ranks(cube, "cost", lower_is_better="no")


@pytest.mark.parametrize(("folds", "join"), [((2, 3), "outer"), ((3, 2), "inner")])
def test_joined_studies_with_different_folds_are_not_tested(folds, join):
    cubes = []
    for name, n_folds in zip("xy", folds, strict=True):
        coords = {"dataset": [name], "criterion": ["a", "b"], "fold": range(n_folds)}
        values = np.random.default_rng(0).random((1, 2, n_folds))
        cube = xr.DataArray(values, coords).to_dataset(name="auc")
        cubes.append(cube.assign_attrs(spec={"folds": n_folds}, data={name: {}}))
    assert dr.paired_test(cubes[0], "a", "b").notna().all(axis=None)
    with pytest.raises(dr.InputError, match="different folds"):
        dr.paired_test(xr.concat(cubes, "dataset", join=join), "a", "b")
