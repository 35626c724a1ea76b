"""Run both papers' experiments, for the tables and figures of docs/methods/experiments.md."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import distroc as dr

HERE = Path(__file__).resolve().parent
FIGURES = HERE.parent / "docs" / "figures"
COLOURS = ["#555555", "#E69F00", "#56B4E9", "#D55E00"]  # Okabe and Ito's, for all colour vision


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("data", help="the folder of the data sets")
    parser.add_argument("out", type=Path, help="a folder for the two stores")
    arguments = parser.parse_args()
    FIGURES.mkdir(exist_ok=True)
    for name, report in (("toh-tan", _criteria), ("landgrebe-paclik", _surfaces)):
        store = arguments.out / f"{name}.zarr"
        report(dr.run_study(HERE / "studies" / f"{name}.toml", store, data=arguments.data).load())


def _show(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.round(4).to_string()}")


def _criteria(cube) -> None:
    ranks = dr.mean_ranks(cube, choose=True)
    _show(f"Ranks; {ranks.attrs}", ranks)
    _show("Ranks by total error rate", dr.mean_ranks(cube, "total_error_rate", choose=True))
    for name in ("lse", "fld", "ter", "auc"):
        _show(f"scaled less {name}", dr.paired_test(cube, "scaled", name, choose=True))
    figure = Figure(figsize=(8, 6), layout="constrained")
    dr.plot.study(cube, compare="scaled", choose=True, ax=figure.subplots())
    figure.savefig(FIGURES / "criteria.png", dpi=100)


def _surfaces(cube) -> None:
    cube["share"] = cube.volume / cube.vus
    cube["held_out_share"] = cube.held_out_volume / cube.held_out_vus
    labels = {
        "share": "volume ÷ vus",
        "held_out_share": "the same, held out",
        "cost_regret": "cost regret",
        "held_out_cost_regret": "the same, held out",
    }
    means = cube[[*labels, "actual_points"]].mean("repeat").to_dataframe()
    _show("Medians", means.groupby(["n_points", "method"]).median())
    gains = means.xs("adaptive", level="method") - means.xs("grid", level="method")
    _show("Share of cases where adaptive is higher", (gains > 0).groupby("n_points").mean())
    for method in ("base", "tree"):
        wins = means.xs(method, level="method") > means.xs("grid", level="method")
        _show(f"Share of cases where {method} is higher", wins.groupby("n_points").mean())
    for dim in ("classifier", "dataset"):
        _show("adaptive less grid", gains.groupby([dim, "n_points"]).median())
    figure = Figure(figsize=(11, 9), layout="constrained")
    axes = figure.subplots(len(labels), cube.sizes["dataset"], sharex="col", sharey="row")
    medians = means.groupby(["dataset", "method", "n_points"]).median()
    for row, (variable, label) in zip(axes, labels.items(), strict=True):
        for ax, name in zip(row, cube.dataset.values, strict=True):
            for number, method in enumerate(cube["method"].values):
                own = medians.loc[name, method]
                style = {"color": COLOURS[number], "marker": "osD^"[number], "label": method}
                ax.semilogx(own.actual_points, own[variable], **style)
        row[0].set_ylabel(label)
    for top, bottom, name in zip(axes[0], axes[-1], cube.dataset.values, strict=True):
        top.set_title(f"{name}, {len(cube.attrs['data'][name]['labels'])} classes")
        bottom.set_xlabel("points")
    axes[0, 0].legend()
    figure.savefig(FIGURES / "surfaces.png", dpi=90)


if __name__ == "__main__":
    main()
