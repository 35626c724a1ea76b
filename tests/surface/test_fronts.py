"""Fronts against brute force on every path, what a surface remembers, and progress."""

import io
import pickle
import sys
from types import SimpleNamespace

import dask
import numpy as np
import pytest

import distroc as dr
from distroc.kernels.geometry import fronts
from distroc.kernels.geometry.dominance import Tree
from distroc.parallel.threads import listening, stage
from distroc.surface.analysis.rays import best_recalls
from distroc.surface.surface import source_of
from tests import oracles


def beaten(keys, ranks, rivals, rival_ranks):
    no_lower = (rivals[:, :, None] >= keys[:, None]).all(axis=0)
    higher = (rivals[:, :, None] > keys[:, None]).any(axis=0)
    return (no_lower & (higher | (rival_ranks[:, None] < ranks))).any(axis=0)


def near_a_plane(random, n_keys, n_points, spread):
    keys = random.integers(spread, size=(n_keys, n_points))
    keys[0] = n_keys * spread - keys[1:].sum(axis=0) - random.integers(2, size=n_points)
    return (keys + 2**15 - spread // 2).astype(np.uint16)  # on both sides of a sign bit


@pytest.mark.parametrize("n_points", [1, 32, 33, 1100])
@pytest.mark.parametrize(("n_keys", "spread"), [(2, 500), (3, 3), (4, 12), (12, 2)])
@pytest.mark.parametrize("few", [0, 2000])
def test_the_points_that_stay_are_those_of_brute_force(n_points, n_keys, spread, few, monkeypatch):
    monkeypatch.setattr(fronts, "FEW_POINTS", few)
    monkeypatch.setattr(fronts, "_SPAN", 100)
    random = np.random.default_rng(n_points)
    keys = near_a_plane(random, n_keys, n_points, spread)
    penalties = random.integers(3, size=n_points).astype(np.uint32)
    ranks = penalties * n_points + np.arange(n_points)
    found = fronts.front_indices(keys, (10, 10, 11) if n_points == 1100 else (), penalties)
    assert sorted(found) == list(np.flatnonzero(~beaten(keys, ranks, keys, ranks)))


@pytest.mark.parametrize("n_rivals", [1, 40, 1500])
def test_a_tree_is_beaten_by_another_as_by_brute_force(n_rivals):
    random = np.random.default_rng(0)
    keys = near_a_plane(random, 4, 300 + n_rivals, 12)
    ranks = random.permutation(keys.shape[1]).astype(np.uint64)
    own = Tree.of_ordered(keys[:, :300], ranks[:300])
    before = random.random(300) < 0.1
    found = own.beaten_by(Tree.of(keys[:, 300:], ranks[300:]), before)
    expected = beaten(keys[:, :300], ranks[:300], keys[:, 300:], ranks[300:])
    np.testing.assert_array_equal(found, before | expected)


@pytest.mark.parametrize("n_points", [1, 33, 1100])
@pytest.mark.parametrize("linear", [False, True])
def test_probes_find_the_best_point(n_points, linear):
    random = np.random.default_rng(0)
    recalls = random.dirichlet(np.ones(4), n_points)
    factors = random.random((200, 4))
    terms = factors[:, None] * recalls
    expected = terms.sum(axis=2) if linear else terms.min(axis=2)
    utilities, indices = best_recalls(recalls, factors, linear=linear)
    np.testing.assert_allclose(utilities, expected.max(axis=1), rtol=1e-14)
    np.testing.assert_array_equal(indices, expected.argmax(axis=1))


@pytest.mark.parametrize(("n_classes", "resolution"), [(3, 25), (5, 5), (6, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_grid_keeps_the_least_spread_of_equal_points_in_block_order(
    n_classes, resolution, weighted, small_tiles, monkeypatch
):
    monkeypatch.setattr(fronts, "FEW_POINTS", 0)
    monkeypatch.setattr("distroc.storage.tiling.BLOCK_CELLS", 4000)
    truth, values = oracles.noisy_scores(30, n_classes)
    weights = np.random.default_rng(0).integers(1, 4, size=30) / 4 if weighted else None
    scores = dr.Scores(truth, values, sample_weight=weights)
    grid = dr.roc_grid(scores, resolution=resolution, log10_range=(-1, 1)).persist()
    numbers = np.arange(grid.n_points).reshape(grid.counts.shape[2:])
    order = np.concatenate([numbers[block].ravel() for block in source_of(grid).tiling.blocks()])
    hits = np.einsum("kk...->k...", grid.counts.values).reshape(n_classes, -1)[:, order]
    table = grid.weights.values.reshape(n_classes, -1)[:, order]
    ranks = np.log(table).var(axis=0).round(9).argsort(kind="stable").argsort()
    expected = table[:, ~beaten(hits, ranks, hits, ranks)]
    np.testing.assert_array_equal(grid.pareto().weights, expected)


@pytest.mark.parametrize("kind", ["probability", "logit"])
def test_a_grid_has_the_spreads_of_its_points(kind):
    scores = dr.Scores(*oracles.noisy_scores(50, 4), kind=kind)
    points = source_of(dr.roc_grid(scores, resolution=21)).points
    np.testing.assert_array_equal(points.all_spreads(), points.spreads(np.arange(21**3)))


def daily(days):
    truth, values = oracles.noisy_scores(30 * len(days), 3, seed=days[0])
    scores = dr.Scores(truth, values, by={"day": np.repeat(days, 30)})
    return dr.roc_grid(scores, resolution=9, log10_range=(-1, 1))


def test_results_are_remembered_by_their_arguments(no_compute, tmp_path):
    def ask(surface):
        front = surface.pareto()
        volumes = [front.volume(), surface.volume(), surface.volume(hull=True)]
        return front.n_points, surface.pareto("errors").n_points, *volumes

    surface = daily([1, 2]).save(tmp_path)
    first = ask(surface)
    assert first[0] != first[1]
    assert first[3] != first[4]
    with no_compute():
        assert ask(surface) == ask(pickle.loads(pickle.dumps(surface))) == first
    with pytest.raises(dr.InputError, match="space"):
        surface.pareto(["recall"])


def test_each_seed_has_its_own_sample(monkeypatch):
    monkeypatch.setattr("distroc.surface.analysis.volume.MAX_EXACT_CLASSES", 0)
    monkeypatch.setattr("distroc.surface.analysis.volume.SET_RAYS", 16)
    surface = daily([1])
    assert len({surface.volume(random_state=seed).value for seed in (0, 1, 0, None, None)}) == 4


def test_a_changed_result_changes_no_later_one():
    surface = daily([1])
    counts = surface.pareto().counts.load()
    expected = counts.values.copy()
    counts.values[:] = 0
    np.testing.assert_array_equal(surface.pareto().counts, expected)


def test_other_slices_have_their_own_results(tmp_path):
    first = daily([1]).save(tmp_path, append_dim="day")
    before = first.volume()
    both = daily([2]).save(tmp_path, append_dim="day")
    assert both.volume() == dr.open_surface(tmp_path).volume() != before
    assert both.sel(day=2).volume() == daily([2]).volume()
    assert both.sel(day=1).volume() == before == dr.Surface(source_of(first)).volume()


@pytest.mark.parametrize("most", [1, 10**6])
def test_every_stage_runs_to_its_end(most, small_tiles, monkeypatch):
    monkeypatch.setattr("distroc.surface.analysis.volume._most_gathered", lambda *_: most)
    monkeypatch.setattr("distroc.surface.analysis.volume.SET_RAYS", 16)
    surface = dr.roc_grid(dr.Scores(*oracles.noisy_scores(30, 3)), resolution=25)
    steps = {}
    with listening(lambda name, done, total: steps.setdefault((name, total), []).append(done)):
        surface.pareto()
        surface.volume()
    assert len(steps) == (4 if most == 1 else 3)
    assert all(done == list(range(total + 1)) for (_, total), done in steps.items())


@pytest.mark.slow
def test_stages_are_followed_on_a_cluster(client, small_tiles):
    surface = dr.roc_grid(dr.Scores(*oracles.noisy_scores(30, 3)), resolution=15)
    ended = []
    with listening(lambda name, done, total: done == total and ended.append(name)):
        assert surface.pareto().n_points > 0 < surface.volume().value
    assert ended == ["Finding fronts", "Comparing", "Finding the front"]


@pytest.mark.parametrize(
    ("place", "quiet_seconds", "is_on", "is_shown"),
    [
        ("terminal", 0, True, True),
        ("notebook", 0, True, True),
        ("log", 0, True, False),
        ("terminal", 60, True, False),
        ("terminal", 0, False, False),
    ],
)
def test_only_long_work_that_is_watched_shows_progress(
    place, quiet_seconds, is_on, is_shown, monkeypatch
):
    stream = io.StringIO()
    stream.isatty = lambda: place == "terminal"
    shell = SimpleNamespace(kernel=None) if place == "notebook" else None
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr("distroc.parallel.progress.QUIET_SECONDS", quiet_seconds)
    with dask.config.set({"distroc.progress": is_on}):
        on_done = stage("Comparing", 2, 1)
    if on_done:
        on_done()
    line = "Comparing [############            ] 1/2"
    assert stream.getvalue() == (f"\r{line}\r\r{' ' * len(line)}\r" if is_shown else "")
