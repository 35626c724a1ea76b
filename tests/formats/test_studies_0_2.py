"""The studies that release 0.2.0 stored keep the defaults that they began with."""

import shutil
import tomllib
from pathlib import Path
from unittest.mock import patch

import dask
import pandas as pd
import pytest
import xarray as xr

import distroc as dr
from distroc.study import run
from distroc.study.kinds import decisions

STUDIES = ["classifiers", "surfaces", "defaults", "rules"]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(Path(__file__).with_name("release-0.2.0.zip"), folder)
    return folder


@pytest.fixture
def stored(sample, tmp_path):
    """Return a function that copies one of the sample's stores."""
    with dask.config.set(scheduler="sync"):
        yield lambda name: shutil.copytree(sample / f"{name}.zarr", tmp_path / f"{name}.zarr")


def run_and_count(*arguments, **options):
    """Return the cube, and the number of blocks that were computed."""
    with patch.object(run, "_compute", wraps=run._compute) as spy:
        cube = dr.run_study(*arguments, **options).load()
    return cube, spy.call_count


def spy_on_tuning():
    return patch.object(decisions, "optimize", wraps=decisions.optimize)


def settings_of(spy):
    calls = [call.kwargs for call in spy.call_args_list]
    return [(call["rule"], call.get("calibration", "auto")) for call in calls]


def results(cube):
    return cube.drop_vars("fit_seconds", errors="ignore").load()


@pytest.mark.parametrize("name", STUDIES)
def test_a_finished_study_opens_whole_and_is_not_computed_again(sample, stored, name):
    expected = pd.read_csv(sample / f"{name}.csv", dtype={"error": str}).fillna({"error": ""})
    store = stored(name)
    cube = dr.open_study(store).load()
    pd.testing.assert_frame_equal(cube.to_dataframe().reset_index(), expected, check_dtype=False)
    assert cube.attrs["spec"]["defaults_version"] == 1
    for extend in (False, True):
        again, n_computed = run_and_count(sample / f"{name}.toml", store, extend=extend)
        xr.testing.assert_identical(again, cube)
        assert n_computed == 0


@pytest.mark.parametrize("name", ["classifiers", "surfaces"])
def test_an_unfinished_study_ends_as_the_release_would_have_ended_it(sample, stored, name):
    cube, n_computed = run_and_count(sample / f"{name}.toml", stored(f"unfinished_{name}"))
    assert n_computed == 1
    xr.testing.assert_allclose(cube, dr.open_study(sample / f"{name}.zarr").load())


def test_an_unfinished_study_with_default_settings_resumes_under_them(sample, stored):
    with spy_on_tuning() as spy:
        cube, n_computed = run_and_count(sample / "defaults.toml", stored("unfinished_defaults"))
    assert n_computed == 1
    for_costs, for_metric = settings_of(spy)
    assert for_costs[1] == "temperature"
    assert for_metric[0] == "weights"
    finished = dr.open_study(sample / "defaults.zarr")
    xr.testing.assert_allclose(results(cube), results(finished))


@pytest.mark.slow
def test_the_default_calibration_depends_on_the_goal_the_rule_and_the_data(sample, stored):
    with spy_on_tuning() as spy:
        cube, n_computed = run_and_count(sample / "rules.toml", stored("unfinished_rules"))
    assert n_computed == 3
    assert cube.n_failed == 0
    found = set()
    for call in spy.call_args_list:
        is_segmented = bool(decisions.rows_of(call.args[0]).segments)
        is_constrained = "constraints" in call.kwargs
        calibration = call.kwargs.get("calibration", "auto")
        if calibration != "matrix":
            found.add((is_segmented, is_constrained, call.kwargs["rule"], calibration))
    assert {calibration for is_segmented, *_, calibration in found if is_segmented} == {"auto"}
    assert found >= {
        (False, False, "calibrated", "temperature"),
        (False, False, "risk", "temperature"),
        (False, True, "risk", "temperature"),
        (False, True, "calibrated", "auto"),
    }


def test_an_extension_keeps_the_version_until_the_spec_names_another(sample, stored, tmp_path):
    store = stored("defaults")
    spec = tomllib.loads((sample / "defaults.toml").read_text())
    spec["goal"] = [spec["goal"][1], {"name": "new", "metric": "balanced_accuracy", "effort": 0.01}]
    with spy_on_tuning() as spy:
        cube = dr.run_study(spec, store, data=sample, extend=True)
    assert [rule for rule, _ in settings_of(spy)] == ["weights"] * 2
    assert cube.attrs["spec"]["defaults_version"] == 1
    assert run_and_count(spec, store, data=sample)[1] == 0

    upgraded = spec | {"defaults_version": 2}
    with pytest.raises(dr.StoreError, match=r"defaults_version was 1, and is 2.*extend=True"):
        dr.run_study(upgraded, store, data=sample)
    with spy_on_tuning() as spy:
        cube = dr.run_study(upgraded, store, data=sample, extend=True)
    assert settings_of(spy) == [("auto", "auto")] * 4
    fresh = dr.run_study(spec, tmp_path / "fresh.zarr", data=sample)
    xr.testing.assert_equal(results(cube), results(fresh))


def test_a_study_that_starts_again_stores_the_current_defaults(sample, stored):
    cube = dr.run_study(sample / "defaults.toml", stored("defaults"), overwrite=True)
    spec = cube.attrs["spec"]
    assert spec["defaults_version"] == 2
    assert spec["rule"] == ["argmax", "auto"]
    assert [goal["calibration"] for goal in spec["goal"]] == ["auto", "auto"]


def test_a_choice_that_would_void_a_guarantee_fails_and_names_the_way_out(sample, stored):
    spec = tomllib.loads((sample / "defaults.toml").read_text())
    spec["goal"] = [spec["goal"][0] | {"constraints": ["recall[a] >= 0.5"], "confidence": 0.8}]
    with pytest.warns(dr.DistrocWarning, match="2 of 4 cells failed"):
        cube = dr.run_study(spec, stored("defaults"), data=sample, extend=True)
    assert "defaults_version = 2" in cube.error.sel(rule="auto").values.flat[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classifiers", "surfaces", "defaults"])
def test_a_study_grows_in_place_and_then_gains_a_measure(sample, stored, name):
    store = stored(name)
    old = dr.open_study(store).load()
    spec = tomllib.loads((sample / f"{name}.toml").read_text())
    spec["repeats"] = old.sizes["repeat"] + 1
    grown, n_computed = run_and_count(spec, store, data=sample, extend=True)
    n_blocks = dr.open_study(store).error.data.npartitions
    assert n_computed == n_blocks / spec["repeats"]
    xr.testing.assert_equal(grown.sel(repeat=old["repeat"]), old)

    measures = {"n_rows": lambda y_true, *_: len(y_true)}
    cube = dr.run_study(spec, store, data=sample, measures=measures, keep_scores=True, extend=True)
    assert (cube.n_rows > 0).all()
    xr.testing.assert_equal(cube.drop_vars("n_rows").load(), grown)
