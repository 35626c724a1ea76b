import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import distroc as dr
from distroc.classifiers.projection import Projection
from distroc.classifiers.solver import Solver
from distroc.cli.app import app
from distroc.storage.block_writer import BlockWriter
from distroc.study.spec import KINDS, ClassifiersSpec, DataSpec

TOML = """kind = "classifiers"
n_hidden = [5, 20]
repeats = 12
[[dataset]]
name = "two"
path = "two.csv"
target = "label"
"""


def read(name):
    table = pd.read_csv(f"{name}.csv")
    return table.iloc[:, :-1].to_numpy(), pd.factorize(table.label, sort=True)[0]


def spy_on_writes():
    return patch.object(BlockWriter, "write", autospec=True, side_effect=BlockWriter.write)


def scikit_learns_measures(model, X, y):
    values, decisions = model.decision_function(X), model.predict(X)
    binary = values.ndim == 1
    average, table = (
        "binary" if binary else "macro",
        metrics.multilabel_confusion_matrix(y, decisions),
    )
    precision, recall, f_measure, _ = metrics.precision_recall_fscore_support(
        y, decisions, average=average, zero_division=0
    )
    specificity = (table[:, 0, 0] / table[:, 0].sum(axis=1))[int(binary) :].mean()
    auc = metrics.roc_auc_score(y if binary else np.eye(3)[y], values)
    accuracy = metrics.accuracy_score(y, decisions)
    return [auc, accuracy, precision, recall, specificity, f_measure, 2 - recall - specificity]


@pytest.mark.parametrize("name", ["two", "three"])
def test_a_cell_equals_a_fit_on_its_fold(spec, name, no_compute):
    dr.run_study(spec, "s.zarr")
    with no_compute():
        cube = dr.open_study("s.zarr").sel(dataset=name, repeat=1, fold=2)
    cube = cube.drop_vars(["error", "member"]).to_dataarray().load()
    X, y = read(name)
    X = StandardScaler().fit_transform(X)
    train, test = list(StratifiedKFold(3, shuffle=True, random_state=2001).split(X, y))[2]
    for criterion, n_hidden, ridge in product(spec["criterion"], spec["n_hidden"], spec["ridge"]):
        options = {
            "n_hidden": n_hidden or None,
            "ridge": ridge,
            "scale": False,
            "random_state": 2001,
        }
        members = (
            dr.ScaledAUC.sample(3, random_state=2001) if criterion == "scaled" else [criterion]
        )
        models = (
            dr.ClosedFormClassifier(own, **options).fit(X[train], y[train]) for own in members
        )
        cell = cube.sel(criterion=criterion, n_hidden=n_hidden, ridge=ridge)
        assert any(np.allclose(cell, scikit_learns_measures(m, X[test], y[test])) for m in models)


@pytest.mark.slow
def test_shuffled_labels_give_chance_even_where_members_are_chosen(spec):
    random, datasets = np.random.default_rng(0), []
    for number in range(12):
        table = pd.DataFrame(random.normal(size=(80, 30))).add_prefix("x")
        table.assign(label=random.permutation(80) % 2).to_csv(f"{number}.csv")
        datasets.append({"name": str(number), "path": f"{number}.csv", "target": "label"})
    spec |= {"dataset": datasets, "n_hidden": 40, "repeats": 1, "folds": 8, "members": 20}
    aucs = dr.mean_ranks(dr.run_study(spec, "s.zarr"))["mean"]
    assert (abs(aucs - 0.5) < 0.05).all()
    assert aucs["scaled"] < aucs.drop("scaled").max() + 0.02


SURFACES = {
    "kind": "surfaces",
    "classifier": ["lda", "auc"],
    "n_points": [9, 40],
    "cost_matrices": 2,
}


def test_a_cell_of_surfaces_equals_the_direct_calls(spec):
    cube = dr.run_study(SURFACES | {"dataset": spec["dataset"][1], "classifier": "lda"}, "s.zarr")
    cell = cube.sel({"method": "grid", "n_points": 40}).squeeze().load()
    X, y = read("three")
    train, *parts = (
        rows for _, rows in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y)
    )
    model = LinearDiscriminantAnalysis().fit(X[train], y[train])
    seen, unseen = (dr.Scores(y[rows], model.predict_proba(X[rows])) for rows in parts)
    grid = dr.roc_grid(seen, resolution=7)
    matrices = 10 ** np.random.default_rng(0).random((2, 3, 3)) * (1 - np.eye(3))
    for prefix, scores in (("", seen), ("held_out_", unseen)):
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr("distroc.surface.analysis.best.warn", lambda _: None)
            cost = sum(grid.best(costs=costs).evaluate(scores).value for costs in matrices)
        least = sum(dr.optimize(scores, costs=costs, rule="weights").value for costs in matrices)
        expected = [grid.evaluate(scores).volume().value, dr.vus(scores).value, cost / least - 1]
        found = [cell[prefix + name] for name in ("volume", "vus", "cost_regret")]
        np.testing.assert_allclose(found, expected, atol=1e-12)
    assert cell.actual_points == 49


@pytest.mark.parametrize("kind", ["classifiers", "surfaces"])
@pytest.mark.slow
def test_threads_and_worker_processes_give_one_cube(spec, kind, client, monkeypatch):
    monkeypatch.setattr("distroc.study.datasets._KEPT_CELLS", 0)
    spec = (
        spec if kind == "classifiers" else SURFACES | {"dataset": spec["dataset"], "n_points": 12}
    )
    on_workers = dr.run_study(spec, "workers.zarr").load()
    with dask.config.set(scheduler="threads"):
        xr.testing.assert_identical(dr.run_study(spec, "threads.zarr").load(), on_workers)
    assert on_workers.attrs["n_failed"] == 0


@pytest.mark.slow
def test_a_killed_run_is_finished_by_the_same_command(folder):
    Path("study.toml").write_text(TOML)
    line = ["run", "study.toml", "--out", "s.zarr", "--workers", "0"]
    with subprocess.Popen(
        [sys.executable, "-m", "distroc", *line], stderr=subprocess.DEVNULL
    ) as run:
        while len(list(folder.glob("s.zarr/records/points/c/0/*"))) < 3 and run.poll() is None:
            time.sleep(0.005)
        run.kill()
    with pytest.raises(dr.StoreError, match="unfinished"):
        dr.open_study("s.zarr")
    with spy_on_writes() as spy:
        assert "mean rank" in CliRunner().invoke(app, line).stdout
    assert spy.call_count <= 10
    xr.testing.assert_identical(dr.open_study("s.zarr"), dr.run_study("study.toml", "whole.zarr"))


def test_a_failed_cell_is_recorded_and_retried(spec):
    solve, whole = Solver.solve, dr.run_study(spec, "whole.zarr").load()

    def failing(self, criterion, ridges):
        if criterion == dr.ScaledAUC.preset("ter"):
            raise MemoryError("out of room")
        return solve(self, criterion, ridges)

    with patch.object(Solver, "solve", failing), pytest.warns(dr.DistrocWarning, match="72 of 360"):
        cube = dr.run_study(spec, "s.zarr").load()
    assert (cube.error.sel(criterion="ter") == "MemoryError: out of room").all()
    assert cube.auc.sel(criterion="ter").isnull().all()
    xr.testing.assert_allclose(cube.drop_sel(criterion="ter"), whole.drop_sel(criterion="ter"))
    with patch.object(Solver, "solve", autospec=True, side_effect=solve) as spy:
        xr.testing.assert_allclose(dr.run_study(spec, "s.zarr"), whole)
    assert {call.args[1] for call in spy.call_args_list} == {dr.ScaledAUC.preset("ter")}


def test_only_data_that_gave_no_result_may_change(spec):
    table = pd.read_csv("two.csv")
    table[:3].to_csv("two.csv", index=False)
    with pytest.warns(dr.DistrocWarning, match="180 of 360|'two' will fail: the class") as caught:
        assert "the class" in dr.run_study(spec, "s.zarr").error.values.flat[0]
    assert len(caught) == 2
    table.to_csv("two.csv", index=False)
    with spy_on_writes() as spy:
        assert dr.run_study(spec, "s.zarr").auc.notnull().all()
    assert spy.call_count == 2
    table[1:].to_csv("two.csv", index=False)
    for changed, message in [(spec, "other data for 'two'"), (spec | {"seed": 3}, "other inputs")]:
        with pytest.raises(dr.StoreError, match=message):
            dr.run_study(changed, "s.zarr")
    assert dr.open_study("s.zarr").attrs["data"]["two"]["support"] == [75, 75]
    assert sum(dr.run_study(spec, "s.zarr", overwrite=True).attrs["data"]["two"]["support"]) == 149


@pytest.mark.parametrize("name", ["auc", "error"])
def test_a_lost_chunk_is_named_and_then_mended(spec, name):
    whole = dr.run_study(spec, "s.zarr").load()
    plain = xr.open_zarr("s.zarr", consolidated=False)
    np.testing.assert_array_equal(plain.auc.sel(criterion="fld"), whole.auc.sel(criterion="fld"))
    assert plain.attrs["versions"][0]["numpy"] == np.__version__
    Path(f"s.zarr/{name}/c/1/0/0/0/1/0").unlink()
    with pytest.raises(dr.StoreError, match=f"{name}/c/1/0/0/0/1/0 is missing"):
        dr.open_study("s.zarr").load()
    with spy_on_writes() as spy:
        xr.testing.assert_identical(dr.run_study(spec, "s.zarr"), whole)
    assert spy.call_count == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_hidden", "n_hiden", "n_hiden is not known. Did you mean 'n_hidden'"),
        ("repeats = 12", "criterion = ['lse', 'auk']", r"criterion\[1\] = 'auk' .* mean 'auc'"),
        ("repeats = 12", "repeats = true", "repeats = True is wrong"),
        ("repeats = 12", "ridge = [1, -1]", r"ridge\[1\] = -1 .* greater than or equal to 0"),
        ("[5, 20]", "[5, 5]", "repeats 5"),
        ("[5, 20]", "[5, 20", "is not TOML"),
        ('"classifiers"', '"classifier"', "Did you mean 'classifiers'"),
        ('target = "label"', "folds = 3", r"(?s)target is missing.*above the first \[\[dataset"),
        ('"label"', '"lable"', "'two': .* Did you mean 'label'"),
        ('"label"', '"label"\nlabels = [["a"], "b"]', r"labels\[0\] is wrong"),
        ("two.csv", "too.csv", "too.csv"),
    ],
)
def test_a_wrong_spec_is_named_before_any_work(folder, old, new, message):
    Path("study.toml").write_text(TOML.replace(old, new))
    with pytest.raises(dr.InputError, match=message):
        dr.run_study("study.toml", "s.zarr")
    assert not Path("s.zarr").exists()


def test_paths_start_from_the_spec_or_the_data_folder(folder, monkeypatch):
    (folder / "specs").mkdir()
    for place in (folder, folder / "specs"):
        (place / "study.toml").write_text("\ufeff" + TOML, newline="\r\n", encoding="utf-8")
    monkeypatch.chdir("specs")
    for line in (["../study.toml"], ["study.toml", "--data", ".."]):
        plan = json.loads(CliRunner().invoke(app, ["run", *line, "--dry-run", "--json"]).stdout)
        assert (plan["n_cells"], plan["n_blocks"]) == (960, 12)


@pytest.fixture
def small(spec):
    return spec | {"criterion": ["lse", "auc"], "n_hidden": 4, "dataset": spec["dataset"][:1]}


def test_a_store_outlives_a_new_key_and_names_an_unknown_one(small, monkeypatch):
    class LaterData(DataSpec):
        group: str | None = None

    class Later(ClassifiersSpec):
        dataset: list[LaterData]
        activation: str = "sigmoid"

    whole = dr.run_study(small, "s.zarr").load()
    with monkeypatch.context() as patched:
        patched.setitem(KINDS, "classifiers", Later)
        with spy_on_writes() as spy:
            xr.testing.assert_identical(dr.run_study(small, "s.zarr"), whole)
        assert spy.call_count == 0
        for change in ({"activation": "relu"}, {"dataset": [small["dataset"][0] | {"group": "g"}]}):
            with pytest.raises(dr.StoreError, match="other inputs"):
                dr.run_study(small | change, "s.zarr")
        dr.run_study(small | {"activation": "relu"}, "later.zarr")
    with pytest.raises(dr.StoreError, match="upgrade distroc"):
        dr.open_study("later.zarr")


def test_a_run_writes_nothing_once_other_data_own_the_store(small):
    def replace_meanwhile(*_):
        root = json.loads((path := Path("s.zarr/zarr.json")).read_text())
        root["attributes"]["data"]["two"]["fingerprint"] = "other"
        path.write_text(json.dumps(root))

    with (
        patch("distroc.study.kinds.classifiers.run_repeat", replace_meanwhile),
        spy_on_writes() as spy,
        pytest.raises(dr.StoreError, match="with other data for 'two'"),
    ):
        dr.run_study(small | {"repeats": 1}, "s.zarr")
    assert spy.call_count == 0


def test_an_open_cube_never_shows_the_results_of_other_data(small):
    old = dr.run_study(small, "s.zarr")
    pd.read_csv("two.csv")[9:].to_csv("two.csv", index=False)
    dr.run_study(small, "s.zarr", overwrite=True)
    with pytest.raises(dr.StoreError, match="replaced by another run"):
        old.load()


def test_another_kind_of_store_is_replaced_only_on_request(small):
    dr.roc_grid(dr.Scores([0, 1], [0.2, 0.7]), resolution=3).save("s.zarr")
    with pytest.raises(dr.StoreError, match="overwrite=True"):
        dr.run_study(small, "s.zarr")
    assert dr.run_study(small, "s.zarr", overwrite=True).auc.notnull().all()


def test_a_size_over_the_limit_fails_alone(small):
    with pytest.warns(dr.DistrocWarning, match="cells failed"):
        cube = dr.run_study(small | {"n_hidden": [4096, 4], "folds": 5}, "s.zarr")
    assert "fewer hidden units" in cube.error.values.flat[0]
    alone = dr.run_study(small | {"folds": 5}, "alone.zarr")
    xr.testing.assert_equal(cube.sel(n_hidden=[4]), alone)


def test_a_dict_may_hold_numpy_values(small):
    small["dataset"][0]["labels"] = list(np.array(["b", "a"]))
    cube = dr.run_study(small | {"n_hidden": list(np.arange(2)), "seed": np.int64(1)}, "s.zarr")
    assert (cube.n_hidden.values.tolist(), cube.data["two"]["labels"]) == ([0, 1], ["b", "a"])


@pytest.mark.parametrize("dim", ["fold", "repeat"])
def test_a_paired_test_refuses_averaged_splits(small, dim):
    cube = dr.run_study(small, "s.zarr")[["auc"]]
    assert dr.paired_test(cube.isel({dim: 0}), "lse", "auc").pvalue.notna().all()
    with pytest.raises(dr.InputError, match=f"lost its dimension '{dim}'"):
        dr.paired_test(cube.mean(dim, keep_attrs=True), "lse", "auc")


def test_equal_rows_tie_however_a_product_rounds_them(spec, monkeypatch):
    table = pd.read_csv("two.csv")[:4]
    table.loc[[*table.index] * 30].assign(label=np.arange(120) // 4 % 2).to_csv("two.csv")
    spec |= {"dataset": spec["dataset"][:1], "criterion": "lse", "n_hidden": 3, "ridge": 1}
    exact, scores = dr.run_study(spec, "exact.zarr").auc.values, Projection.scores

    def by_place(self, features, *model):
        return scores(self, features, *model) + 1e-15 * np.arange(len(features))[:, None]

    monkeypatch.setattr(Projection, "scores", by_place)
    np.testing.assert_array_equal(dr.run_study(spec, "rounded.zarr").auc, exact)
