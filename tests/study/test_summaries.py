"""Settings that are chosen on the other folds, tables, and the critical-difference diagram."""

import pickle

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy.stats import wilcoxon

import distroc as dr
from distroc.study.describe import summaries


def cube_of(values, name="loss", **coords):
    return xr.DataArray(values, coords).to_dataset(name=name)


def test_choosing_among_settings_of_pure_noise_gains_nothing():
    noise = np.random.default_rng(0).normal(size=(200, 2, 30, 2, 4))
    coords = {"dataset": range(200), "criterion": ["a", "b"], "ridge": range(30)}
    cube = cube_of(noise, "auc", **coords, repeat=[0, 1], fold=range(4))
    ranks = dr.mean_ranks(cube, choose=True)
    by_hand = [
        noise[d, 0, np.delete(noise[d, 0, :, r], k, axis=1).mean(axis=1).argmax(), r, k]
        for d, r, k in np.ndindex(200, 2, 4)
    ]
    assert ranks.loc["a", "mean"] == pytest.approx(np.mean(by_hand))
    assert abs(ranks["mean"]).max() < 0.12 < noise.mean(axis=(3, 4)).max(axis=2).mean()
    assert ranks.attrs["notes"] == ["Each fold has the ridge that did best on the others."]
    assert dr.mean_ranks(cube).attrs["notes"] == ["It is averaged over ridge."]


@pytest.fixture
def decisions():
    """Argmax is the cheapest, but misses the constraint of the goal "floor"."""
    loss = np.add.outer([0, 0.5], [[1, 2], [1, 2]])[None, ..., None] + np.zeros(3)
    coords = {"model": ["m", "n"], "goal": ["free", "floor"], "rule": ["argmax", "auto"]}
    cube = cube_of(loss, dataset=["d"], **coords, fold=range(3))
    met = xr.ones_like(cube.loss).where((cube.goal == "free") | (cube.rule == "auto"), 0)
    return cube.assign(constraints_met=met)


def test_goals_stay_apart_and_a_rule_that_ignores_a_constraint_never_wins(decisions):
    table = dr.study_table(decisions, digits=1)
    assert "| d, free | **1.0** ± 0.0 | 1.5 ± 0.0 |" in table
    assert "| d, floor | **2.0** ± 0.0 | 2.5 ± 0.0 |" in table
    table = dr.study_table(decisions, over="rule", digits=1)
    assert "argmax ignored and missed constraints" in table
    assert "| d, free | **1.0** ± 0.0 | 2.0 ± 0.0 |" in table
    assert "| d, floor | 1.0 ± 0.0 | **2.0** ± 0.0 |" in table
    floor = decisions.sel(goal="floor")
    for cube in (floor, floor.sel(dataset="d")):
        assert dr.mean_ranks(cube, over="rule").index.tolist() == ["auto", "argmax"]
    assert dr.paired_test(floor, "auto", "argmax", over="rule")["difference"].tolist() == [1]
    by_rule = [own for own in summaries(decisions) if (own.variable, own.over) == ("loss", "rule")]
    assert [own.means.columns.tolist() for own in by_rule] == [["argmax", "auto"], ["auto"]]
    with pytest.raises(dr.InputError, match="Select one goal"):
        dr.plot.critical_difference(decisions)


def test_a_derived_variable_does_not_inherit_a_direction(decisions):
    decisions.loss.attrs = {"long_name": "loss", "lower_is_better": 1}
    decisions["gain"] = (1 - decisions.loss).assign_attrs(decisions.loss.attrs)
    with pytest.raises(dr.InputError, match=r"nothing says which way 'gain'.*lower_is_better"):
        dr.mean_ranks(decisions, "gain")
    assert dr.mean_ranks(decisions, "gain", lower_is_better=False).index[0] == "m"


def test_labels_stay_text_in_tables():
    names = ["a|b\n*c*", r"50%_\input{x}&$"]
    cube = cube_of([[0.25, -0.5], [0.5, 0.5]], "auc", dataset=["[x]", "<i>"], criterion=names)
    markdown, latex = (
        dr.study_table(cube, "auc", own).splitlines() for own in ("markdown", "latex")
    )
    assert markdown[0] == r"| data set | a\|b\\n\*c\* | 50%\_\\input{x}\&\$ |"
    assert markdown[3] == r"| \<i\> | **0.500** | **0.500** |"
    assert latex[5].endswith(r"& 50\%\_\textbackslash{}input\{x\}\&\$ \\")
    assert latex[7] == r"{[}x{]} & \textbf{0.250} & $-$0.500 \\"


def bars_of(values):
    coords = {"dataset": range(len(values)), "criterion": list("abcd")}
    ax = dr.plot.critical_difference(cube_of(values, "auc", **coords), ax=Figure().subplots())
    return [np.round(line.get_xdata(), 1).tolist() for line in ax.lines if line.get_gid()]


def test_bars_join_those_that_the_test_does_not_tell_apart():
    values = np.array([9, 5, 5, 0]) + np.random.default_rng(0).normal(0, 0.5, (12, 4))
    assert wilcoxon(values[:, 1], values[:, 2]).pvalue > 0.05
    share = (values[:, 1] > values[:, 2]).mean()
    assert bars_of(values) == [sorted(np.round([3 - share, 2 + share], 1))]
    assert bars_of(values[:5])[0] == [1, 4]


def test_the_post_hoc_test_holds_its_level():
    from distroc.study.statistics import signed_rank_tests

    noise = np.random.default_rng(0).normal(size=(150, 12, 3))
    found = [signed_rank_tests(xr.DataArray(own).to_pandas()).min() < 0.1 for own in noise]
    assert 0.03 < np.mean(found) <= 0.1 + 2 * 0.025


def test_cubes_and_surfaces_go_to_netcdf(spec):
    small = spec | {"criterion": ["lse", "ter"], "n_hidden": 2, "ridge": 1}
    cube = dr.run_study(small, "s.zarr")
    cube.isel(ridge=0).to_netcdf("cube.nc")
    with xr.open_dataset("cube.nc") as copy:
        assert dr.paired_test(copy, "lse", "ter").equals(dr.paired_test(cube, "lse", "ter"))
        dr.write_report(copy, "report.html")
    assert cube.attrs["spec"]["seed"] == 2
    assert b"distroc" not in pickle.dumps(cube.load().drop_attrs())
    assert pickle.loads(pickle.dumps(cube)).identical(cube)

    surface = dr.roc_grid(dr.Scores(["ill", "well"], [0.2, 0.7]), resolution=3).save("g.zarr")
    surface.to_xarray().to_netcdf("surface.nc")
    for opened in (xr.load_dataset("surface.nc"), xr.open_zarr("g.zarr", consolidated=False)):
        assert opened.weight_1.attrs["label"] == "well"
        np.testing.assert_array_equal(opened.counts, surface.counts)
