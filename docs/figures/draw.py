"""Draw the manual's pictures from the demo's data: python docs/figures/draw.py"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import distroc as dr

HERE = Path(__file__).resolve().parent


def save(figure: Figure, name: str, dpi: int = 80) -> None:
    figure.savefig(HERE / f"{name}.png", dpi=dpi, metadata={"Software": None})


def draw_overview(
    curves: dict[str, dr.Curve], folds: dr.Surface, surface: dr.Surface, point: dr.OperatingPoint
) -> None:
    figure = Figure(figsize=(12.5, 4.3), layout="constrained")
    figure.get_layout_engine().set(wspace=0.06, h_pad=0.08, w_pad=0.08)
    left, middle, right = (part.subplots() for part in figure.subfigures(1, 3))
    dr.plot.roc_curve(curves, band=True, ax=left)
    dr.plot.tradeoff(folds, "recall[moderate]", "recall[rapid]", band="fold", ax=middle)
    dr.plot.weight_map(surface, point=point, ax=right)
    save(figure, "overview", dpi=96)


def draw_study(folder: Path) -> None:
    patients, datasets = pd.read_csv(folder / "features.csv"), []
    older = patients["age"] >= 50
    for name, rows in {
        "all": patients,
        "under 50": patients[~older],
        "50 and over": patients[older],
    }.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
        datasets.append({"name": name, "path": folder / f"{name}.csv", "target": "progression"})
    spec = {"kind": "classifiers", "n_hidden": 50, "ridge": 0.1, "folds": 5, "dataset": datasets}
    save(dr.plot.study(dr.run_study(spec, folder / "study.zarr")).figure, "study")


def draw_folds(folder: Path) -> dr.Surface:
    X = pd.read_csv(folder / "features.csv")
    y = X.pop("progression")
    fold = X.index % 5
    surfaces = {}
    for name, model in {"LDA": LinearDiscriminantAnalysis(), "naive Bayes": GaussianNB()}.items():
        proba = cross_val_predict(model, X, y, cv=PredefinedSplit(fold), method="predict_proba")
        surfaces[name] = dr.roc_grid(dr.Scores(y, proba, by={"fold": fold})).persist()
    costs = dr.read_costs(folder / "costs.csv")
    drawn = {
        "band": dr.plot.tradeoff(surfaces["LDA"], "recall[moderate]", "recall[rapid]", band="fold"),
        "cost_curves": dr.plot.dominance(surfaces, costs, classes=["slow", "rapid"]),
        "dominance": dr.plot.dominance(surfaces, costs),
    }
    for name, ax in drawn.items():
        save(ax.figure, name)
    return surfaces["LDA"]


def draw_curves(folder: Path) -> dict[str, dr.Curve]:
    X = pd.read_csv(folder / "features.csv")
    is_rapid = X.pop("progression") == "rapid"
    models = {}
    for name, features in {"all measurements": X, "blood pressure": X[["bp"]]}.items():
        model = LinearDiscriminantAnalysis()
        proba = cross_val_predict(model, features, is_rapid, method="predict_proba")
        models[name] = dr.Curve(is_rapid, proba[:, 1])
    drawn = {
        "roc_models": dr.plot.roc_curve(models, band=True),
        "pr_curve": dr.plot.pr_curve(models, band=True),
        "det_curve": dr.plot.det_curve(models, band=True),
        "decision_curve": dr.plot.decision_curve(models, band=True),
    }
    for name, ax in drawn.items():
        save(ax.figure, name)
    return models


def main(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "distroc", "demo", "--out", folder], check=True)
    scores = dr.read_scores(folder / "validation.csv", target="progression")
    costs = dr.read_costs(folder / "costs.csv")
    surface = dr.roc_grid(scores, resolution=201, log10_range=(-0.5, 0.5)).persist()
    point = surface.best(costs=costs, constraints=["recall[moderate] >= 0.3"])
    drawn = {
        "weight_map": dr.plot.weight_map(surface, point=point),
        "tradeoff": dr.plot.tradeoff(surface, "recall[moderate]", "cost", point=point),
        "surface": dr.plot.surface(surface, point=point),
        "roc_curve": dr.plot.roc_curve(scores, point=point),
        "confusion": dr.plot.confusion(point),
        "pairwise_auc": dr.plot.pairwise_auc(scores),
    }
    for name, ax in drawn.items():
        save(ax.figure, name)
    chosen = dr.OperatingPoint.load(folder / "point.json")
    draw_overview(draw_curves(folder), draw_folds(folder), surface, chosen)
    draw_study(folder)


if __name__ == "__main__":
    matplotlib.use("agg")
    with TemporaryDirectory() as place:
        main(Path(place))
