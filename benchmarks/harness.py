"""What every benchmark uses: timing, peak memory, synthetic scores and the result rows."""

import logging
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
GIB = 2**30


@dataclass(frozen=True)
class Result:
    work: str
    measured: str
    target: str
    met: bool | None  # None where there is no target


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median wall time. Callers warm up first where compilation must not count."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def duration(time_s: float) -> str:
    if time_s < 0.001:
        return f"{time_s * 1e6:.0f} µs"
    if time_s < 1:
        return f"{time_s * 1e3:.3g} ms"
    return f"{time_s:.3g} s" if time_s < 100 else f"{time_s:,.0f} s"


def speedup(work: str, ours: float, baseline: float, name: str, target: float | None) -> Result:
    ratio = baseline / ours
    shown = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.{1 if ratio >= 2 else 2}f}"
    return Result(
        work,
        f"{shown}× {name} ({duration(ours)} against {duration(baseline)})",
        "" if target is None else f"≥ {target:,g}×",
        None if target is None else ratio >= target,
    )


def memory(work: str, peak: int, most_gib: float) -> Result:
    return Result(
        work, f"{peak / GIB:.2f} GiB at peak", f"≤ {most_gib} GiB", peak <= most_gib * GIB
    )


def _with_peak(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    result = function(*arguments)
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, ru_maxrss starts from the parent's peak
        line = next(line for line in status.read_text().splitlines() if line.startswith("VmHWM"))
        return result, int(line.split()[1]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, peak if sys.platform == "darwin" else peak * 1024


def in_new_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """A function's result, and the peak resident memory of the whole process that ran it."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


@contextmanager
def workers(n_workers: int, memory_limit: str) -> Iterator[Any]:
    """An active client of worker processes, each of one thread, set up as the commands' are."""
    import dask.config
    from distributed import Client, LocalCluster

    from distroc.cli.cluster import LOCAL_SETTINGS

    with dask.config.set(LOCAL_SETTINGS):
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        )
    with cluster, Client(cluster) as client:
        yield client


def synthetic(n_rows: int, n_classes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Equally common classes, and the softmax of unit Gaussians with 2 added to the true one."""
    random = np.random.default_rng(seed)
    truth = random.integers(n_classes, size=n_rows)
    logits = random.normal(size=(n_rows, n_classes))
    logits[np.arange(n_rows), truth] += 2
    scores = np.exp(logits)
    return truth, scores / scores.sum(axis=1, keepdims=True)


def confident(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Like a network's output, in float32: Gaussians of width 2, with 8 added to the true one."""
    random = np.random.default_rng(0)
    truth = random.integers(n_classes, size=n_rows)
    logits = 2 * random.standard_normal((n_rows, n_classes), np.float32)
    logits[np.arange(n_rows), truth] += 8
    scores = np.exp(logits)
    return truth, scores / scores.sum(axis=1, keepdims=True)


def random_costs(n_classes: int, seed: int) -> np.ndarray:
    """Errors that cost from 1 to 10, evenly on a log scale."""
    costs = 10 ** np.random.default_rng(seed).random((n_classes, n_classes))
    return costs * (1 - np.eye(n_classes))


def numpy_loop(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The obvious way to count: one argmax over all rows for each point."""
    n = scores.shape[1]
    return np.array(
        [np.bincount(truth * n + (scores * w).argmax(1), minlength=n * n) for w in weights]
    ).reshape(-1, n, n)
