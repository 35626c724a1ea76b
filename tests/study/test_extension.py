"""`extend=True` gives a fresh run's cube, computes only what is new, and loses nothing."""

import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.naive_bayes import GaussianNB

import distroc as dr
from distroc.storage.lease import Folder, Lease
from distroc.study import datasets, run

TWO, THREE = ({"name": n, "path": f"{n}.csv", "target": "label"} for n in ("two", "three"))
SMALL = {"kind": "classifiers", "criterion": "lse", "n_hidden": 3, "folds": 2, "dataset": [TWO]}
SURFACES = {"kind": "surfaces", "n_points": 9, "cost_matrices": 1, "dataset": [TWO]}
DECISIONS = {
    "kind": "decisions",
    "folds": 2,
    "rule": "argmax",
    "dataset": [TWO],
    "model": [{"name": "k", "estimator": "knn", "params": {"n_neighbors": [3]}}],
    "goal": [{"name": "a", "metric": "accuracy"}],
}


def extended(spec, store="s.zarr", **options):
    """The number of cells that were computed. The cube must be that of a fresh run."""
    computed, compute = [], run._compute

    def counting(*arguments):
        computed.append((arguments[-1].errors != "").sum())
        compute(*arguments)

    with patch.object(run, "_compute", counting):
        cube = dr.run_study(spec, store, extend=True, **options)
    shutil.rmtree("fresh.zarr", ignore_errors=True)
    fresh = dr.run_study(spec, "fresh.zarr", **options)
    xr.testing.assert_equal(
        *(own.drop_vars("fit_seconds", errors="ignore").load() for own in (cube, fresh))
    )
    return sum(computed)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("before", "change", "told", "n_new"),
    [
        (SMALL, {"dataset": [THREE, TWO]}, "dataset gains 'three'", 2),
        (SMALL | {"dataset": [TWO, THREE]}, {"dataset": [THREE, TWO]}, "another order", 0),
        (
            SMALL,
            {"repeats": 2, "ridge": [1, 1e-4]},
            "repeats was 1, and is 2; ridge gains '1.0'",
            6,
        ),
        (SMALL, {"criterion": ["scaled", "lse"], "n_hidden": [9, 3]}, "gains 'scaled'", 6),
        (SMALL | {"criterion": ["scaled", "lse"]}, {"members": 2}, "members was 8", 2),
        (SMALL | {"beta": 1}, {"beta": [0.5, 1]}, "beta gains '0.5'", 2),
        (SMALL, {"beta": 2}, "beta was None", 2),
        (SMALL, {"folds": 3}, "folds was 2", 3),
        (
            SURFACES,
            {"classifier": ["qda", "lda"], "method": ["tree", "grid"]},
            "loses 'adaptive'",
            3,
        ),
        (SURFACES, {"log10_range": [-1, 1]}, "log10_range was", 1),
        (SURFACES, {"costs": [[0, 1], [3, 0]]}, "costs was None", 2),
        (DECISIONS, {"rule": ["bayes", "argmax"], "repeats": 2}, "rule gains 'bayes'", 6),
        (DECISIONS, {"goal": [{"name": "b"}, *DECISIONS["goal"]]}, "goal gains 'b'", 2),
        (DECISIONS, {"goal": [{"name": "a", "metric": "mcc"}]}, "goal has changed 'a'", 2),
    ],
)
def test_only_what_is_new_is_computed(before, change, told, n_new):
    dr.run_study(before, "s.zarr")
    with pytest.raises(dr.StoreError, match=f"{told}.*extend=True"):
        dr.run_study(before | change, "s.zarr")
    assert extended(before | change) == n_new


@pytest.mark.usefixtures("folder")
def test_changed_estimators_files_and_costs_are_never_mixed_into_old_cells():
    spec = DECISIONS | {"goal": [*DECISIONS["goal"], {"name": "c", "costs": "c.csv"}]}
    Path("c.csv").write_text(",a,b\na,0,1\nb,5,0")
    dr.run_study(spec, "s.zarr", models={"nb": GaussianNB()})
    models = {"nb": GaussianNB(var_smoothing=1)}
    with pytest.raises(dr.StoreError, match="model has changed 'nb'"):
        dr.run_study(spec, "s.zarr", models=models)
    assert extended(spec, models=models) == 4
    Path("c.csv").write_text(",a,b\na,0,1\nb,7,0")
    with pytest.raises(dr.StoreError, match=r"other data for 'two'.*extend=True"):
        dr.run_study(spec, "s.zarr", models=models)
    assert extended(spec, models=models) == 4
    pd.read_csv("two.csv")[1:].to_csv("two.csv", index=False)
    assert extended(spec, models=models) == 8


@pytest.mark.usefixtures("folder")
def test_cells_that_a_spec_drops_stay_until_the_store_is_overwritten():
    def kept():
        return len(list(Path("s.zarr").glob("earlier_*")))

    both = SMALL | {"dataset": [TWO, THREE]}
    assert (extended(both), extended(SMALL), kept()) == (4, 0, 1)
    assert xr.open_zarr("s.zarr", consolidated=False).dataset.values.tolist() == ["two"]
    assert (extended(both), kept()) == (0, 0)
    assert (extended(SMALL | {"seed": 1}), kept()) == (2, 1)
    dr.run_study(SMALL, "s.zarr", overwrite=True)
    assert kept() == 0
    with pytest.raises(dr.StoreError, match="overwrite=True"):
        dr.run_study(SURFACES, "s.zarr", extend=True)


def chunk_stamps(store):
    chunks = (path for path in Path(store).glob("[ael]*/c/**/*") if path.is_file())
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in chunks}


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("before", "change"),
    [
        (SMALL, {}),
        (
            DECISIONS | {"goal": [{"name": "a", "metric": {"two": "mcc"}}]},
            {"goal": [{"name": "a", "metric": {"two": "mcc", "three": "accuracy"}}]},
        ),
    ],
)
def test_a_new_data_set_neither_reads_nor_writes_the_old_ones(before, change):
    dr.run_study(before, "s.zarr")
    stamps = chunk_stamps("s.zarr")
    after = before | change | {"dataset": [TWO, THREE]}
    with (
        patch.object(datasets, "read_features", wraps=datasets.read_features) as parse,
        patch.object(Folder, "read", autospec=True, side_effect=Folder.read) as read,
    ):
        dr.run_study(after, "s.zarr", extend=True)
    assert [Path(call.args[0]).name for call in parse.call_args_list] == ["three.csv"]
    keys = {Path("s.zarr", call.args[1]) for call in read.call_args_list}
    assert Path("s.zarr/zarr.json") in keys
    assert stamps
    assert not keys & set(stamps)
    assert stamps.items() < chunk_stamps("s.zarr").items()
    assert extended(after) == 0


@pytest.mark.usefixtures("folder")
def test_an_extension_notices_an_edit_that_keeps_a_files_size_and_time():
    dr.run_study(SMALL, "s.zarr")
    file = Path("two.csv")
    status = file.stat()
    file.write_text(file.read_text().replace(",a\n", ",b\n", 1))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert extended(SMALL | {"dataset": [TWO, THREE]}) == 4


class Killed(Exception):
    pass


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("change", "stride", "least_writes"),
    [
        ({"ridge": [1, 1e-4]}, 19, 50),
        pytest.param({"ridge": [1, 1e-4]}, 4, 50, marks=pytest.mark.slow),
        pytest.param({"dataset": [TWO, THREE], "repeats": 2}, 5, 40, marks=pytest.mark.slow),
    ],
)
def test_a_kill_at_any_write_loses_no_old_cell(change, stride, least_writes):
    dr.run_study(SMALL, "old.zarr")
    for last in count(0, stride):
        shutil.rmtree("s.zarr", ignore_errors=True)
        shutil.copytree("old.zarr", "s.zarr")
        steps = count()

        def mortal(act, steps=steps, last=last):
            def step(*arguments):
                if next(steps) >= last:
                    raise Killed
                act(*arguments)

            return step

        with (
            patch.multiple(Lease, write=mortal(Lease.write), delete=mortal(Lease.delete)),
            dask.config.set(scheduler="sync"),
            suppress(Killed),
        ):
            dr.run_study(SMALL | change, "s.zarr", extend=True)
            break
        if "dataset" in change:  # it grows in place, and the same call finishes it
            assert extended(SMALL | change, shutil.copytree("s.zarr", f"{last}.zarr")) <= 6
        assert extended(SMALL | {"ridge": [1e-4]}) == 0
    assert last > least_writes


@pytest.mark.usefixtures("folder")
def test_a_sweep_of_scalings_holds_the_named_one_and_scaled_tells_its_member():
    spec = SMALL | {"criterion": ["auc", "scaled"], "beta": [0.1, 1], "gamma": [1, 0.1]}
    cube = dr.run_study(spec, "s.zarr").load().squeeze()
    swept = cube.isel(criterion=slice(2, None))
    assert swept.beta.values.tolist() == [0.1, 0.1, 1, 1]
    assert swept.criterion.values[2] == "beta=1.0, gamma=1.0, u=0.0, v=0.0"
    np.testing.assert_array_equal(swept.auc[2], cube.auc.sel(criterion="auc"))
    assert np.ptp(swept.auc.values, axis=0).any()
    chosen = cube.member.sel(criterion="scaled").astype(int)
    np.testing.assert_array_equal(
        swept.auc.isel(criterion=chosen), cube.auc.sel(criterion="scaled")
    )
    assert swept.member.isnull().all()
