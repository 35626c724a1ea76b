"""Studies

The rows are those of "Closed-form classifiers", in a CSV file. Both sides' times include reading
it, and ours includes writing the store and all seven measures.

- `GridSearchCV` tunes `RidgeClassifier` over 20 values of `alpha`, with and without balanced class
  weights, by AUC and with `n_jobs` for all cores. It gets the same projection ready-made and does
  no refit. Its workers are started beforehand.
- The large cube has 2 data sets of 300 rows, 4 criteria, 10 sizes, 250 ridges, 5 repeats and 10
  folds. Tasks are counted by a Dask callback, against a cube of a hundredth of the cells.
- The study of decisions has logistic regression, a forest and boosting; the tables vehicle,
  thyroid, pima and heart; three cost matrices; and all rules but `risk`. The loop is one
  `cross_val_score` of the tuner, or of the plain model, for each combination. Both sides use all
  cores and `effort=0.01`, and must give the same losses.
- A seventh data set is added to a copy of a finished study of six, and is run alone into a new
  store. The closed-form study is that of the first row. The study of decisions has 2,000 rows in
  each data set, logistic regression and a forest, two rules and five folds.
- Fits are counted on that study of decisions with one data set, the inner fits for tuning included.
"""

import os
import shutil
import statistics
from collections.abc import Iterator
from functools import partial
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from dask.callbacks import Callback
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import matthews_corrcoef
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import distroc as dr
from benchmarks.fitting import synthetic_rows
from benchmarks.harness import (
    DATA,
    GIB,
    Result,
    duration,
    in_new_process,
    random_costs,
    seconds,
    speedup,
    workers,
)

RIDGES = np.logspace(-6, 2, 20)
CLOSED_FORM = {"kind": "classifiers", "criterion": ["lse", "ter"], "n_hidden": 200, "ridge": RIDGES}
DECISIONS = {
    "kind": "decisions",
    "model": [
        {"name": "logistic", "estimator": "logistic"},
        {"name": "forest", "estimator": "forest", "params": {"n_estimators": 10}},
    ],
    "goal": [{"name": "cheap", "costs": [[0, 1], [5, 0]]}],
}


def run() -> Iterator[Result]:
    with TemporaryDirectory() as place:
        yield _against_grid_search(Path(place))
        if DATA.is_dir():
            yield _against_a_loop(Path(place))
        yield _seventh_data_set(Path(place), CLOSED_FORM, 20_000)
        yield _seventh_data_set(Path(place), DECISIONS, 2_000)
        yield _with_kept_scores(Path(place), 2_000)
        (small, _), _ = in_new_process(_large_cube, Path(place), 1, 25)
        (large, time_s), peak = in_new_process(_large_cube, Path(place), 10, 250)
    yield Result(
        "10⁶ cells",
        f"{large} tasks, against {small} for 10⁴ cells; {peak / GIB:.2f} GiB at peak; "
        f"{duration(time_s)}",
        "no more tasks; ≤ 2 GiB",
        large == small and peak <= 2 * GIB,
    )


def dataset(folder: Path, n_rows: int, seed: int) -> dict[str, str]:
    features, truth = synthetic_rows(n_rows, seed)
    path = folder / f"{n_rows}-{seed}.csv"
    pd.DataFrame(features.round(6)).add_prefix("x").assign(label=truth).to_csv(path, index=False)
    return {"name": path.stem, "path": str(path), "target": "label"}


def _against_grid_search(folder: Path) -> Result:
    data, numbers = dataset(folder, 20_000, 0), count()

    def ours():
        return dr.run_study(CLOSED_FORM | {"dataset": [data]}, folder / f"{next(numbers)}.zarr")

    def theirs(alphas=RIDGES):
        table = pd.read_csv(data["path"])
        truth = table.pop("label")
        units = dr.ClosedFormClassifier(n_hidden=200).fit(table, truth).project(table)
        search = GridSearchCV(
            RidgeClassifier(),
            {"alpha": alphas, "class_weight": [None, "balanced"]},
            scoring="roc_auc",
            cv=StratifiedKFold(10, shuffle=True, random_state=0),
            n_jobs=-1,
            refit=False,
        )
        return search.fit(units, truth).best_score_

    best = float(ours().auc.sel(ridge=RIDGES[0], criterion="lse").mean())
    np.testing.assert_allclose(best, theirs(RIDGES[:1]), atol=1e-3)
    work = "20,000 rows, 200 units, 10 folds, 2 criteria × 20 ridges"
    return speedup(work, seconds(ours), seconds(theirs, 1), "`GridSearchCV`", 50)


def _seventh_data_set(folder: Path, spec: dict, n_rows: int) -> Result:
    datasets = [dataset(folder, n_rows, seed) for seed in range(7)]
    six = folder / f"six-{spec['kind']}.zarr"
    dr.run_study(spec | {"dataset": datasets[:6]}, six)
    alone = []
    added = []
    for number in range(5):
        grown = shutil.copytree(six, six.with_suffix(f".grown-{number}"))
        add = partial(dr.run_study, spec | {"dataset": datasets}, grown, extend=True)
        new = six.with_suffix(f".new-{number}")
        added.append(seconds(add, 1))
        alone.append(seconds(partial(dr.run_study, spec | {"dataset": datasets[6:]}, new), 1))
    alone_s = statistics.median(alone)
    added_s = statistics.median(added)
    return Result(
        f"{spec['kind']}: adding a seventh data set to a study of six",
        f"{added_s / alone_s:.2f}× that data set alone "
        f"({duration(added_s)} against {duration(alone_s)})",
        "≤ 1.5×",
        added_s <= 1.5 * alone_s,
    )


def _with_kept_scores(folder: Path, n_rows: int) -> Result:
    def count_fits(spec: dict, **options) -> int:
        fits = []
        with (
            patch.object(LogisticRegression, "fit", _counted(LogisticRegression.fit, fits)),
            patch.object(RandomForestClassifier, "fit", _counted(RandomForestClassifier.fit, fits)),
        ):
            cube = dr.run_study(spec, folder / "kept.zarr", keep_scores=True, **options)
        assert cube.attrs["n_failed"] == 0
        return len(fits)

    spec = DECISIONS | {"dataset": [dataset(folder, n_rows, 0)]}
    at_first = count_fits(spec)
    spec["goal"] = [*spec["goal"], {"name": "balanced", "metric": "balanced_accuracy"}]
    for_goal = count_fits(spec, extend=True)
    measures = {"mcc": lambda y_true, decisions, _: matthews_corrcoef(y_true, decisions)}
    for_measure = count_fits(spec, measures=measures, extend=True)
    return Result(
        "a new goal, and then a new measure, with `keep_scores=True`",
        f"{for_goal} and {for_measure} fits, against {at_first} in the first run",
        "no model is fitted",
        at_first > 0 and for_goal == for_measure == 0,
    )


def _counted(fit, fits: list):
    def counting(model, *arguments, **options):
        fits.append(type(model))
        return fit(model, *arguments, **options)

    return counting


def _cost(costs: np.ndarray, is_bayes: bool, model, X, y) -> float:
    if is_bayes:
        return costs[y, (model.predict_proba(X) @ costs).argmin(axis=1)].mean()
    return costs[y, model.predict(X)].mean()


def _against_a_loop(folder: Path) -> Result:
    models = {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "forest": RandomForestClassifier(30, random_state=0),
        "boosting": HistGradientBoostingClassifier(max_iter=20, random_state=0),
    }
    paths = {
        name: DATA / f"features/{name}.csv.gz" for name in ("vehicle", "thyroid", "pima", "heart")
    }
    sizes = {name: pd.read_csv(path)["label"].nunique() for name, path in paths.items()}
    goals = [{name: random_costs(n, seed) for name, n in sizes.items()} for seed in range(3)]
    rules, losses = ["argmax", "bayes", "weights", "calibrated", "auto"], []
    spec = {
        "kind": "decisions",
        "rule": rules,
        "dataset": [{"name": name, "path": own, "target": "label"} for name, own in paths.items()],
        "goal": [{"name": str(at), "costs": own, "effort": 0.01} for at, own in enumerate(goals)],
    }

    def loop():
        cv = StratifiedKFold(5, shuffle=True, random_state=0)
        for name, model, goal, rule in product(paths, models.values(), goals, rules):
            X = pd.read_csv(paths[name])
            y = np.unique(X.pop("label"), return_inverse=True)[1]
            if rule not in ("argmax", "bayes"):
                model = dr.TunedWeightsClassifierCV(model, costs=goal[name], rule=rule, effort=0.01)
            scoring = partial(_cost, goal[name], rule == "bayes")
            losses.append(cross_val_score(model, X, y, cv=cv, scoring=scoring, n_jobs=-1))

    def ours():
        return dr.run_study(spec, folder / "decisions.zarr", models=models)

    baseline = seconds(loop, 1)
    with workers(os.cpu_count(), "4GiB"):
        time_s = seconds(ours, 1)
    np.testing.assert_allclose(ours().loss.values.reshape(-1, 5), losses)
    work = "decisions: 3 models × 4 data sets × 3 goals × 5 rules × 5 folds"
    return speedup(work, time_s, baseline, "the scikit-learn loop", 3)


def _large_cube(folder: Path, n_sizes: int, n_ridges: int) -> tuple[int, float]:
    spec = {
        "kind": "classifiers",
        "n_hidden": range(10, 10 * n_sizes + 1, 10),
        "ridge": np.logspace(-6, 2, n_ridges),
        "repeats": 5,
        "dataset": [dataset(folder, 300, seed) for seed in (1, 2)],
    }
    tasks = []
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        time_s = seconds(lambda: dr.run_study(spec, folder / f"large-{n_sizes}.zarr"), 1)
    return len(tasks), time_s
