"""Skeletons and scattered points, beside release 0.1.0

Each version runs in a process of its own, on rows in memory, after a run that compiles. A time is
the best of three for points, and of two for a skeleton. The points have offsets from −2 to 2.
The 1,000 classes are synthetic, and 0.1.0 is stopped there once it has taken five times as long.
"""

import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.classifiers import published
from benchmarks.harness import DATA, ROOT, Result, confident, duration, speedup, unpack_release

TIMED = """
import pickle, signal, sys, timeit, warnings
import numpy as np, distroc as dr
warnings.simplefilter("ignore")
work, (truth, values, kind), n, repeats, limit = pickle.load(sys.stdin.buffer)
scores, made = dr.Scores(truth, values, kind=kind), []
offsets = np.random.default_rng(0).uniform(-2, 2, (n, values.shape[1]))
rules = {"offsets": offsets} if kind == "logit" else {"weights": np.exp(offsets)}
if work == "points":
    make = lambda: made.append(dr.roc_points(scores, **rules).persist())
    make()
else:
    make = lambda: made.append(dr.roc_skeleton(scores, n_points=n).persist())
    few = dr.Scores(np.arange(2000) % 9, np.random.default_rng(0).random((2000, 9)))
    dr.roc_skeleton(few, n_points=300).persist()
signal.alarm(limit)
time_s = min(timeit.repeat(make, number=1, repeat=repeats))
has_volume = work == "skeleton" and values.shape[1] <= 10
pickle.dump((time_s, made[-1].volume().value if has_volume else None), sys.stdout.buffer)
"""


def run() -> Iterator[Result]:
    with TemporaryDirectory() as release:
        unpack_release(release)
        if DATA.is_dir():
            yield from points(release)
            yield from skeletons(release)
        yield many_classes(release)


def _timed(tree: str | Path, *job: object, limit: int = 0) -> tuple[float, float | None]:
    command = [sys.executable, "-c", TIMED]
    return pickle.loads(
        subprocess.check_output(command, input=pickle.dumps((*job, limit)), cwd=tree)
    )


def points(release: str) -> Iterator[Result]:
    for name, n, target in [
        ("agnews", 10**5, 0.95),
        ("cifar10", 10**5, 2.5),
        ("cifar100", 4000, 5),
    ]:
        _, *case = next(published(name))
        ours, theirs = (_timed(tree, "points", case, n, 3)[0] for tree in (ROOT, release))
        work = f"`roc_points`, {n:,} points on {name}, of {case[1].shape[1]} classes"
        yield speedup(work, ours, theirs, "0.1.0", target)


def _demo() -> tuple:
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "distroc", "demo", "--out", folder]
        subprocess.run(command, capture_output=True, check=True, cwd=ROOT)
        table = pd.read_csv(Path(folder, "validation.csv"))
    values = table.filter(like="p_")
    return (
        "the demo",
        values.columns.get_indexer("p_" + table.iloc[:, 0]),
        values.to_numpy(),
        "probability",
    )


def skeletons(release: str) -> Iterator[Result]:
    for name, *case in [_demo(), *published("pathmnist", "cifar10")]:
        for n in (1000, 10_000):
            (ours, volume), (theirs, before) = (
                _timed(tree, "skeleton", case, n, 2) for tree in (ROOT, release)
            )
            result = speedup(f"a skeleton of {n:,} points on {name}", ours, theirs, "0.1.0", 3)
            yield replace(
                result,
                measured=f"{result.measured}; volume {volume:.4f} against {before:.4f}",
                target=f"{result.target}, and at most 0.003 less volume",
                met=result.met and volume >= before - 0.003,
            )


def many_classes(release: str) -> Result:
    job = "skeleton", (*confident(50_000, 1000), "probability"), 1000, 1
    work, (ours, _) = "a skeleton of 1,000 points, 50,000 rows × 1,000 classes", _timed(ROOT, *job)
    try:
        return speedup(work, ours, _timed(release, *job, limit=int(5 * ours) + 1)[0], "0.1.0", 5)
    except subprocess.CalledProcessError as error:
        if error.returncode != -signal.SIGALRM:
            raise
        return Result(work, f"over 5× 0.1.0 ({duration(ours)})", "≥ 5×", True)
