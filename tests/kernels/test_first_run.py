"""A kernel gives the same bits in Python as compiled, and small input compiles next to nothing."""

import copy
import inspect
import os
import subprocess
import sys
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core.registry import CPUDispatcher

import distroc as dr
from distroc.kernels import first_run
from distroc.kernels.ranking.ranks import doubled_wins

SCRATCH = {"_descend": ["line"], "_count": ["tile", "best", "winners", "sums"]}


def starters():
    modules = [module for name, module in sys.modules.items() if name.startswith("distroc.kernels")]
    return {
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, CPUDispatcher) and "_compile_for_args" in vars(value)
    }


def outputs(kernel, arguments):
    """The arguments after a call, but for the room that each way may leave as it pleases."""
    named = inspect.signature(kernel.py_func).bind(*arguments).arguments
    return {
        name: value.bit_generator.state if name == "random" else value
        for name, value in named.items()
        if name not in SCRATCH.get(kernel.__name__, ())
    }


@pytest.fixture
def compared(monkeypatch):
    """Runs each kernel both ways, and collects those that were run."""
    seen = set()
    call = CPUDispatcher.__call__

    def call_both_ways(kernel, *arguments):
        start = vars(kernel).get("_compile_for_args")
        if start is None or start.seconds(*arguments) > 0.2:
            return call(kernel, *arguments)
        copies = copy.deepcopy(arguments)
        result = call(kernel, *arguments)
        np.testing.assert_equal(start.run_in_python(*copies), result, err_msg=kernel.__name__)
        np.testing.assert_equal(outputs(kernel, copies), outputs(kernel, arguments))
        seen.add(kernel)
        return result

    monkeypatch.setattr(CPUDispatcher, "__call__", call_both_ways)
    return seen


def use_everything(seed):
    """Rank, tune and resample rows that have, by turns, ties, zeros, weights and groups."""
    random = np.random.default_rng(seed)
    n_classes = 3 + seed % 3
    truth = np.arange(60) % n_classes
    values = np.exp(random.normal(size=(60, n_classes)) + np.eye(n_classes)[truth])
    values /= values.sum(axis=1, keepdims=True)
    if seed % 2:
        values = np.array([random.multinomial(8, row) / 8 for row in values])
    weights = random.uniform(0.5, 2, 60) if seed // 2 % 2 else None
    costs = random.integers(1, 9, (n_classes, n_classes)) * (1 - np.eye(n_classes))
    scores = dr.Scores(truth, values, sample_weight=weights)
    marker = dr.Scores(truth, values @ np.arange(n_classes), kind="marker", sample_weight=weights)
    quick = {"effort": 0.01, "random_state": seed}

    dr.pairwise_auc(scores)
    dr.vus(dr.Scores(truth[: 3 * n_classes], values[: 3 * n_classes]))
    dr.vus(marker)
    dr.roc_skeleton(scores, n_points=30, random_state=seed)
    dr.optimize(scores, rule="weights", costs=costs, **quick)
    dr.optimize(scores, rule="weights", metric="f1_macro", **quick)
    dr.optimize(marker, costs=costs, **quick)
    many = dr.Scores(np.tile(truth, 5), np.tile(values, (5, 1)))
    dr.optimize(many, rule="calibrated", costs=costs, constraints=["recall[0] >= 0.9"], **quick)

    is_first = (truth == 0).astype(int)
    column = values[:, 0]
    by = np.arange(60) // 30
    dr.roc_auc_score(is_first, column, sample_weight=weights, by=by[::-1], max_fpr=0.3)
    doubled_wins(np.sort(column[:30]), np.empty(0), np.sort(column[30:]), np.empty(0), True)
    for slices in (None, by):
        dr.roc_auc_score(is_first, column, sample_weight=weights, by=slices)
        dr.average_precision_score(is_first, column, sample_weight=weights, by=slices)
    groups = [None, np.arange(60) // 2, tuple(random.integers(40, size=(2, 60)))][seed % 3]
    for slices in (None, by):
        curve = dr.Curve(
            is_first, column, sample_weight=weights, groups=groups, by=slices, n_resamples=300
        )
        curve.auc()
        curve.average_precision()
        curve.eer()
        curve.table([0.3])
        curve.table()


def test_every_kernel_gives_the_same_bits_in_python(compared):
    for seed in range(6):
        use_everything(seed)
    assert {kernel.__name__ for kernel in starters() - compared} == set()


SOURCE = """
from distroc.kernels.compile import helper, kernel
from distroc.kernels.first_run import starts_in_python

@helper
def _double(x):
    return 2 * x

@starts_in_python(lambda size: size, patience=1)
@kernel
def double(x, size):
    return _double(x)
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes the same kernel anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(first_run, "is_allowed", True)
    source = tmp_path / "doubling.py"
    source.write_text(SOURCE)

    def make():
        module = ModuleType("doubling")
        monkeypatch.setitem(sys.modules, "doubling", module)
        exec(compile(SOURCE, source, "exec"), vars(module))
        first_run._in_python.cache_clear()
        return module.double

    return make


def test_small_work_is_not_compiled_and_large_work_is(fresh):
    double = fresh()
    assert (double(2, 10), len(double.signatures)) == (4, 0)
    assert (double(3, 10**7), len(double.signatures)) == (6, 1)


def test_many_small_calls_use_up_the_patience(fresh, monkeypatch):
    clock = iter(np.arange(0, 100, 0.3))
    monkeypatch.setattr(first_run, "thread_time", lambda: next(clock))
    double = fresh()
    compiled = [(double(1, 10), len(double.signatures)) for _ in range(6)]
    assert compiled == [(2, 0)] * 4 + [(2, 1)] * 2


def test_code_on_disk_is_used_at_once(fresh):
    fresh()(1, 10**7)
    double = fresh()
    assert (double(2, 10), sum(double.stats.cache_hits.values())) == (4, 1)


@pytest.mark.slow
def test_the_first_auc_and_tuning_of_a_small_file_compile_nothing(tmp_path):
    random = np.random.default_rng(0)
    truth = np.arange(240) % 3
    logits = random.normal(size=(240, 3)) + np.eye(3)[truth]
    np.save(tmp_path / "scores.npy", np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))
    np.save(tmp_path / "truth.npy", truth)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    files = [tmp_path / "scores.npy", "--target", tmp_path / "truth.npy"]
    for words in (["auc"], ["tune", "--metric", "accuracy", "--effort", "0.1"]):
        command = [sys.executable, "-m", "distroc", *words, *files]
        subprocess.run(command, env=environment, check=True)
    assert list(tmp_path.rglob("*.nbc")) == []
