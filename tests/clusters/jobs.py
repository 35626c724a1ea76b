"""The commands that every kind of cluster runs, and what they must give."""

import json
import subprocess

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.datasets import make_classification

from tests import oracles
from tests.servers import program

JOBS = {
    "grid": "grid {data}/scores.parquet --target y --resolution 101 --out {out}/grid.zarr",
    "skeleton": "skeleton {data}/scores.parquet --target y --points 300 --out {out}/skeleton.zarr",
    "auc": "auc {data}/scores.parquet --target y --json",
    "study": "run {data}/study.toml --out {out}/study.zarr",
    "decisions": "run {data}/decisions.toml --out {out}/decisions.zarr",
}
STUDY = """kind = "classifiers"
n_hidden = [5, 20]
repeats = 4
folds = 3
[[dataset]]
name = "blobs"
path = "features.csv"
target = "label"
"""
DECISIONS = f"""kind = "decisions"
folds = 2
rule = ["argmax", "calibrated"]
{STUDY[STUDY.index("[[dataset]]") :]}
[[model]]
name = "bayes"
estimator = "naive_bayes"
[[goal]]
name = "cheap"
costs = [[0, 1], [4, 0]]
"""


def arguments(job, data, out):
    """What follows `distroc` on the job's command line."""
    return [word.format(data=data, out=out) for word in JOBS[job].split()]


def write_inputs(folder):
    """The scores are too many for one shard, so workers read them and their counts are merged."""
    truth, scores = oracles.noisy_scores(800_000, 3)
    frame = pd.DataFrame(scores, columns=["p_a", "p_b", "p_c"])
    frame["y"] = np.take(list("abc"), truth)
    frame.to_parquet(folder / "scores.parquet", row_group_size=100_000)
    features, labels = make_classification(200, 6, random_state=0)
    table = pd.DataFrame(features).add_prefix("x").assign(label=labels)
    table.to_csv(folder / "features.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    (folder / "decisions.toml").write_text(DECISIONS)


def result(job, out, stdout="", storage_options=None):
    """What a finished job left, read without distroc."""
    if job == "auc":
        return json.loads(next(line for line in stdout.splitlines() if line.startswith("{")))
    store = f"{out}/{job}.zarr"
    return xr.open_zarr(store, consolidated=False, storage_options=storage_options).load()


def run_locally(job, data, out):
    command = [program("distroc"), *arguments(job, data, out), "--workers", "0"]
    return result(
        job, out, subprocess.run(command, check=True, capture_output=True, text=True).stdout
    )


def assert_same(job, found, expected):
    if job == "auc":
        assert found == expected
    elif "error" in found:  # sums of floats depend on the number of BLAS threads
        cubes = (
            own.drop_vars(["error", "fit_seconds"], errors="ignore") for own in (found, expected)
        )
        xr.testing.assert_allclose(*cubes)
        assert (found.error == "").all()
    else:
        xr.testing.assert_identical(found, expected)
