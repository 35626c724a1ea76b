"""Closed-form classifiers

The synthetic rows have 20 Gaussian features, and a class that is a noisy function of three of them.

- The baseline standardises, multiplies by as many random weights, applies SciPy's `expit` in place
  and fits `RidgeClassifier`, with BLAS on all cores. Extra memory is the peak that `tracemalloc`
  sees beyond the input.
- The bare BLAS rate is that of `A.T @ A` on all cores: by BLAS's threads or by one product in each
  of ours, whichever is faster. Ours counts the operations of the projection and of the scatter
  matrices, over the whole fit's time.
- The large input is Zarr, read by two worker processes of one thread and 1 GiB, with 100 units.
- Test AUCs are means over 5 stratified folds, with each model's default settings and no tuning.
  Logistic regression gets standardised features. The best of each row is bold.
"""

import time
import tracemalloc
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import distroc as dr
from benchmarks.harness import DATA, Result, duration, seconds, speedup, workers
from distroc.parallel.threads import blas_on_one_thread, map_in_threads, n_local_threads

N_FEATURES, N_HIDDEN, CHUNK_ROWS = 20, 200, 10**5


def run() -> Iterator[Result]:
    yield from _in_memory()
    yield _larger_than_memory()
    yield from _accuracy()


def synthetic_rows(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_rows, N_FEATURES))
    signal = features[:, 0] + features[:, 1] * features[:, 2] + random.normal(size=n_rows)
    return features, (signal > 0).astype(np.int8)


def _peak(work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _in_memory() -> Iterator[Result]:
    features, truth = synthetic_rows(10**6)
    random = np.random.default_rng(0)
    weights, bias = random.normal(size=(N_FEATURES, N_HIDDEN)) / 3, random.normal(size=N_HIDDEN)

    def ours():
        dr.ClosedFormClassifier("lse", n_hidden=N_HIDDEN).fit(features, truth)

    def theirs():
        units = StandardScaler().fit_transform(features) @ weights
        units += bias
        RidgeClassifier(1e-4).fit(expit(units, out=units), truth)

    ours()
    own, other = _peak(ours), _peak(theirs)
    time_s = seconds(ours)
    yield speedup("fit, 10⁶ rows, 200 units", time_s, seconds(theirs, 3), "`RidgeClassifier`", 5)
    sizes = f"{own / 2**20:,.0f} against {other / 2**20:,.0f} MiB"
    measured = f"{own / other:.1%} of its extra memory ({sizes})"
    yield Result("the same", measured, "≤ 20%", own <= other / 5)
    table = random.random((10**5, N_HIDDEN))
    parts = np.array_split(table, n_local_threads())
    with blas_on_one_thread():
        by_parts = seconds(lambda: map_in_threads(lambda part: part.T @ part, parts))
    bare = table.size * N_HIDDEN / min(seconds(lambda: table.T @ table), by_parts)
    rate = len(truth) * N_HIDDEN * (N_HIDDEN + 2 * N_FEATURES) / time_s
    yield Result(
        "the same", f"{rate / bare:.0%} of the bare BLAS rate of {bare / 1e9:.0f} GFLOP/s", "", None
    )


def _larger_than_memory() -> Result:
    with TemporaryDirectory() as folder, workers(2, "1GiB") as client:
        arrays = [
            zarr.create_array(
                f"{folder}/{name}",
                shape=(5 * 10**7, *more),
                chunks=(CHUNK_ROWS, *more),
                dtype=dtype,
                compressors=None,
            )
            for name, more, dtype in (("X", (N_FEATURES,), "f8"), ("y", (), "i1"))
        ]
        for start in range(0, 5 * 10**7, CHUNK_ROWS):
            for array, values in zip(arrays, synthetic_rows(CHUNK_ROWS, start), strict=True):
                array[start : start + CHUNK_ROWS] = values
        started, times = set(client.nthreads()), []
        for n_rows in (10**6, 5 * 10**6, 5 * 10**7):  # the first warms the workers up
            begin = time.perf_counter()
            dr.ClosedFormClassifier().fit(*(da.from_zarr(array)[:n_rows] for array in arrays))
            times.append(time.perf_counter() - begin)
        restarted = set(client.nthreads()) != started
    _, small, large = times
    return Result(
        "fit, 5×10⁷ rows × 20 from Zarr, two workers of 1 GiB",
        f"{'a' if restarted else 'no'} restart; {large / small:.1f}× the time of 5×10⁶ rows "
        f"({duration(large)} against {duration(small)})",
        "no restart; linear, taken as ≤ 12×",
        not restarted and large <= 12 * small,
    )


def _accuracy() -> Iterator[Result]:
    models = {
        "closed form": dr.ClosedFormClassifier(),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }
    for path in sorted((DATA / "features").glob("*.csv.gz")):
        table = pd.read_csv(path)
        if (truth := table.pop("label")).nunique() != 2:
            continue
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        results = [
            cross_validate(m, table, truth, cv=folds, scoring="roc_auc") for m in models.values()
        ]
        aucs = [result["test_score"].mean() for result in results]
        cells = (
            f"{name} {'**' * int(auc == max(aucs))}{auc:.3f}{'**' * int(auc == max(aucs))} "
            f"({duration(np.median(result['fit_time']))})"
            for name, auc, result in zip(models, aucs, results, strict=True)
        )
        yield Result(f"test AUC (fit time), {path.name.split('.')[0]}", ", ".join(cells), "", None)
