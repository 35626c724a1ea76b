"""Surfaces with dimensions, against a loop over the slices and points."""

from collections import Counter
from unittest.mock import patch

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import distroc as dr
from distroc.data.scores import rows_of
from distroc.errors import InputError, LimitError, StoreError
from distroc.parallel import lazy
from distroc.storage.block_writer import BlockWriter
from distroc.surface.sources.slice_counter import SliceCounter
from distroc.surface.sources.slice_survey import SliceSurvey
from distroc.surface.surface import source_of

N_DAYS = 8
EMPTY_DAY = 3
GRID = {"resolution": 5, "log10_range": (-1, 1)}


def sample(n_rows=600, n_classes=3, kind="probability", *, is_sorted=False):
    """Truth, scores with many ties, and days, of which one has no rows."""
    random = np.random.default_rng(0)
    truth = random.integers(n_classes, size=n_rows)
    scores = random.integers(1, 9, (n_rows, n_classes)) + 4 * np.eye(n_classes)[truth]
    scores = {
        "probability": scores / 16,
        "logit": scores / 4,
        "distance": 4 - scores / 4,
        "marker": truth + random.integers(3, size=n_rows) / 2,
    }[kind]
    days = random.choice(np.delete(np.arange(N_DAYS), EMPTY_DAY), n_rows)
    return truth, scores, np.sort(days) if is_sorted else days


def by_day(days):
    """Give the days as week × weekday, so that the empty one has a slice too."""
    return {"week": days // 4, "weekday": days % 4}


def loop(surface, truth, scores, days, weights=None):
    """Counts of shape (8 days, true, pred, point), from one decision for each day and point."""
    n = len(surface.labels)
    points = source_of(surface).points.table()
    counts = np.zeros((8, n, n, len(points)))
    for number, point in enumerate(points):
        if surface.kind == "marker":
            decisions = (scores[:, None] > point).sum(axis=1)
        elif surface.kind == "probability":
            decisions = (scores * point).argmax(axis=1)
        else:
            decisions = ((scores if surface.kind == "logit" else -scores) + point).argmax(axis=1)
        np.add.at(counts, (days, truth, decisions, number), 1 if weights is None else weights)
    return counts


def check(surface, *rows):
    assert surface.counts.dims[:4] == ("week", "weekday", "true", "pred")
    expected = loop(surface, *rows)
    np.testing.assert_array_equal(surface.counts.values.reshape(expected.shape), expected)


class Reads(Counter):
    """Makes a Dask array that counts how often each of its chunks is computed."""

    def of(self, values, chunk_rows):
        def read(block, block_id=None):
            self[block_id[0]] += 1
            return block

        chunks = (chunk_rows, *values.shape[1:])
        return da.from_array(values, chunks).map_blocks(read, meta=values[:0])


@pytest.fixture
def small_tasks(monkeypatch):
    """Shards of 20 rows, and tasks that hold two slices of `GRID`."""
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 60)
    monkeypatch.setattr("distroc.surface.sources.base.BLOCK_CELLS", 2 * 9 * 25)


def lazy_scores(reads, truth, scores, days):
    result = dr.Scores(truth, reads.of(scores, 20), by=by_day(days), labels=[0, 1, 2])
    reads.clear()
    return result


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kind", "n_classes"), [("probability", 2), ("probability", 3), ("logit", 4), ("distance", 3)]
)
def test_a_grid_matches_a_loop(kind, n_classes, weighted, is_sorted, small_tasks):
    truth, scores, days = sample(200, n_classes, kind, is_sorted=is_sorted)
    weights = np.arange(200) % 5 / 4 if weighted else None
    given = dr.Scores(truth, scores, kind=kind, sample_weight=weights, by=by_day(days))
    check(dr.roc_grid(given, **GRID), truth, scores, days, weights)


@pytest.mark.parametrize("prefer_shift", [False, True])
def test_both_kernels_count_a_grid_of_several_blocks(prefer_shift):
    rows = sample()
    with (
        patch("distroc.kernels.counting.grid._shift_pays", return_value=prefer_shift),
        patch.multiple("distroc.storage.tiling", BOX_POINTS=4, CHUNK_CELLS=80, BLOCK_CELLS=300),
    ):
        surface = dr.roc_grid(dr.Scores(*rows[:2], by=by_day(rows[2])), resolution=9)
        assert source_of(surface).tiling.n_blocks > 1
        check(surface, *rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("kind", "n_classes"), [("probability", 3), ("logit", 6), ("distance", 2), ("marker", 3)]
)
def test_scattered_points_match_a_loop(kind, n_classes, weighted, monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 300)
    monkeypatch.setattr("distroc.surface.sources.counted._TASK_CELLS", 20_000)
    truth, scores, days = sample(300, n_classes, kind)
    weights = np.arange(300) % 5 / 4 if weighted else None
    given = dr.Scores(
        truth, scores, kind=kind, labels=range(n_classes), sample_weight=weights, by=by_day(days)
    )
    steps = np.random.default_rng(1).integers(1, 7, (130, n_classes)) / 2
    if kind == "marker":
        surface = dr.roc_points(given, thresholds=np.sort(steps[:, 1:]))
    else:
        surface = dr.roc_points(given, **{"weights" if kind == "probability" else "offsets": steps})
    check(surface, truth, scores, days, weights)


@pytest.mark.parametrize("method", ["adaptive", "tree"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_skeleton_has_the_points_of_the_pooled_rows(method, is_stored, tmp_path, monkeypatch):
    monkeypatch.setattr("distroc.surface.skeleton.adaptive.N_ROUNDS", 2)
    truth, scores, days = sample()
    store = tmp_path / "skeleton.zarr" if is_stored else None
    given = dr.Scores(truth, scores, by=by_day(days))
    surface = dr.roc_skeleton(given, n_points=30, method=method, store=store)
    pooled = dr.roc_skeleton(dr.Scores(truth, scores), n_points=30, method=method)
    np.testing.assert_array_equal(surface.weights, pooled.weights)
    check(dr.open_surface(store) if is_stored else surface, truth, scores, days)


def test_the_same_call_finishes_a_stored_skeleton_and_another_is_refused(tmp_path):
    truth, scores, days = sample()
    given = dr.Scores(truth, scores, by=by_day(days))
    options = {"n_points": 30, "method": "tree", "store": tmp_path / "skeleton.zarr"}
    with patch.object(BlockWriter, "write", side_effect=MemoryError), pytest.raises(MemoryError):
        dr.roc_skeleton(given, **options)
    check(dr.roc_skeleton(given, **options), truth, scores, days)
    with pytest.raises(StoreError, match="overwrite"):
        dr.roc_skeleton(given, **options, random_state=1)
    check(dr.roc_skeleton(given, **options, random_state=1, overwrite=True), truth, scores, days)


def test_default_axes_are_those_of_the_pooled_rows_and_evaluate_keeps_dimensions():
    truth, scores, days = sample(n_classes=2, kind="logit")
    given = dr.Scores(truth, 20 * scores, kind="logit", by=by_day(days))
    pooled = dr.roc_grid(dr.Scores(truth, 20 * scores, kind="logit"))
    np.testing.assert_array_equal(dr.roc_grid(given).offsets, pooled.offsets)
    other = dr.roc_grid(dr.Scores(truth, scores, kind="logit"), **GRID)
    check(other.evaluate(given), truth, 20 * scores, days)


def test_a_map_with_more_slices_than_16_bits_hold():
    random = np.random.default_rng(0)
    truth = xr.DataArray(random.integers(2, size=(3, 40_000)), dims=("time", "cell"))
    forecast = (truth + 2 * random.random(truth.shape)) / 3
    scores = dr.Scores(truth.chunk(time=2), forecast.chunk(time=2), dim="time", labels=[0, 1])
    expected = ((forecast > 0.5) & (truth == 1)).sum("time")
    for surface in (dr.roc_grid(scores, axes=[[1, 2]]), dr.roc_points(scores, [[1, 1]])):
        np.testing.assert_array_equal(surface.counts.values[:, 1, 1, 0], expected)


def test_counts_of_small_shards_do_not_wrap(monkeypatch):
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 60_000)
    truth = np.append(np.ones(70_000, int), [0, 1])
    scores = dr.Scores(truth, 0.1 + 0.8 * truth, by={"day": np.arange(70_002) // 70_000})
    for surface in (dr.roc_grid(scores, axes=[[1]]), dr.roc_points(scores, [[1, 1]])):
        assert surface.counts.values[:, 1, 1, 0].tolist() == [70_000, 1]


@pytest.mark.parametrize("is_sorted", [False, True])
def test_all_slices_take_one_pass(is_sorted, small_tasks):
    rows = sample(is_sorted=is_sorted)
    reads = Reads()
    surface = dr.roc_grid(lazy_scores(reads, *rows), **GRID)
    assert surface.counts.data.npartitions == 4
    assert not reads
    check(surface, *rows)
    assert list(reads.values()) == [1] * 30


@pytest.mark.parametrize("is_sorted", [False, True])
def test_saving_takes_one_pass_after_the_summary(is_sorted, small_tasks, tmp_path, monkeypatch):
    monkeypatch.setattr("distroc.parallel.lazy.WAVE_TASKS", 1)
    monkeypatch.setattr("distroc.parallel.lazy._TASKS_PER_THREAD", 0)
    rows = sample(is_sorted=is_sorted)
    reads = Reads()
    stored = dr.roc_grid(lazy_scores(reads, *rows), **GRID).save(tmp_path / "days.zarr")
    assert list(reads.values()) == [2] * 30
    check(stored, *rows)


@pytest.mark.slow
def test_held_rows_serve_every_wave_on_a_cluster(client, small_tasks, monkeypatch):
    monkeypatch.setattr("distroc.parallel.lazy.WAVE_TASKS", 1)
    monkeypatch.setattr("distroc.parallel.lazy._TASKS_PER_THREAD", 0)
    truth, scores, days = sample(100)
    surface = dr.roc_grid(dr.Scores(truth, da.from_array(scores, (20, 3)), by=by_day(days)), **GRID)
    source = source_of(surface)
    (block,) = source.tiling.blocks()
    counts = lazy.compute(source.slice_counts(batch, block) for batch in source.slice_batches())
    expected = loop(surface, truth, scores, days)
    np.testing.assert_array_equal(np.concatenate(counts).reshape(expected.shape), expected)
    check(surface, truth, scores, days)


def test_sorted_rows_that_are_too_many_to_hold_are_read_only_where_needed(small_tasks, monkeypatch):
    monkeypatch.setattr("distroc.surface.sources.counted.HELD_BYTES", 0)
    truth, scores, days = sample(is_sorted=True)
    reads = Reads()
    surface = dr.roc_grid(lazy_scores(reads, truth, scores, days), **GRID)
    source_of(surface).slice_summary()
    reads.clear()
    counts = surface.sel(week=1, weekday=[2, 1]).counts.values
    assert set(reads) == set(np.flatnonzero(np.isin(days, [5, 6])) // 20)
    expected = loop(surface, truth, scores, days)[[6, 5]]
    np.testing.assert_array_equal(counts.reshape(expected.shape), expected)


def test_no_shard_of_a_shuffled_frame_is_skipped():
    truth, scores, days = sample()
    frame = dd.from_pandas(pd.DataFrame(scores).assign(y=truth, day=days), npartitions=4)
    for rows in (frame.sort_values("day"), frame.shuffle("day")):
        given = dr.Scores(rows["y"], rows[[0, 1, 2]], by=rows[["day"]])
        assert SliceSurvey.of(rows_of(given)).shards_with(np.array([0])).all()


def test_a_selection_counts_only_its_rows_and_few_rows_get_one_table(small_tasks):
    truth, scores, days = sample(200)
    surface = dr.roc_grid(lazy_scores(Reads(), truth, scores, days), resolution=51)
    with patch.object(
        SliceCounter, "_count", autospec=True, side_effect=SliceCounter._count
    ) as spy:
        surface.sel(week=0, weekday=2).counts.compute()
    assert [len(call.args[1]) for call in spy.call_args_list] == [(days == 2).sum()]


def test_each_slices_summary_is_that_of_its_rows_alone(small_tasks):
    truth, scores, days = sample()
    weights = np.arange(600) % 5 / 4
    given = dr.Scores(truth, scores, sample_weight=weights, by=by_day(days))
    summary = source_of(dr.roc_grid(given, **GRID)).slice_summary()
    assert summary.n_rows.tolist() == np.bincount(days, minlength=8).tolist()
    argmax_counts = np.zeros((8, 3, 3))
    np.add.at(argmax_counts, (days, truth, scores.argmax(axis=1)), weights)
    np.testing.assert_array_equal(summary.argmax_counts, argmax_counts)
    np.testing.assert_array_equal(summary.support, argmax_counts.sum(axis=2))

    rows = np.flatnonzero(days == 5)[::-1]
    alone = dr.Scores(truth[rows], scores[rows], sample_weight=weights[rows], by=by_day(days[rows]))
    digests = source_of(dr.roc_grid(alone, **GRID)).slice_summary().digests
    np.testing.assert_array_equal(digests, summary.digests[[5]])


def test_the_fingerprint_covers_the_coordinates_and_each_rows_slice():
    truth, scores, days = sample()

    def fingerprint(by, order=slice(None)):
        given = dr.Scores(truth[order], scores[order], by=pd.DataFrame(by).iloc[order])
        return source_of(dr.roc_grid(given, **GRID)).metadata().fingerprint

    keys = [{"day": days}, {"day": days + 1}, {"day": days[::-1]}, {"fold": days}]
    assert len(set(map(fingerprint, keys))) == 4
    assert fingerprint(keys[0]) == fingerprint(keys[0], slice(None, None, -1))


def test_lazy_rows_report_a_bad_row_and_dropped_rows(small_tasks):
    truth, scores, days = sample()
    scores[433] = np.nan
    frame = dd.from_pandas(pd.DataFrame(scores).assign(y=truth, **by_day(days)), npartitions=4)
    columns = (frame["y"], frame[[0, 1, 2]])
    by = frame[["week", "weekday"]]
    with pytest.raises(InputError, match="row 433"):
        dr.roc_grid(dr.Scores(*columns, by=by), **GRID).counts.compute()
    surface = dr.roc_grid(dr.Scores(*columns, by=by, missing="drop"), **GRID)
    with pytest.warns(UserWarning, match="dropped 1 of 600") as caught:
        check(surface, *(np.delete(column, 433, axis=0) for column in (truth, scores, days)))
    assert len(caught) == 1


def test_too_many_slices_or_points_are_refused_before_any_pass():
    reads = Reads()

    def cells(n_cells):
        truth = xr.DataArray(da.ones((n_cells, 2), dtype=int), dims=("cell", "time"))
        forecast = truth.copy(data=reads.of(np.full((n_cells, 2), 0.5), n_cells))
        scores = dr.Scores(truth, forecast, dim="time", labels=[0, 1])
        reads.clear()
        return scores

    too_many = cells(10**6 + 1)
    for make in (dr.roc_grid, dr.roc_skeleton, lambda scores: dr.roc_points(scores, [1, 1])):
        with pytest.raises(LimitError, match=r"1,000,001 slices.* 1,000,000"):
            make(too_many)
    assert not reads
    many = cells(10**6)
    with pytest.raises(LimitError, match=r"slices × points.* 1,000,000 points or fewer"):
        dr.roc_points(many, np.ones((10**6 + 1, 2)))
    with pytest.raises(LimitError, match=r"by cell \(1,000,000\) would take .* of memory"):
        dr.roc_skeleton(many)
    assert not reads


def test_a_dimension_named_like_the_surfaces_own_is_refused():
    truth, scores, days = sample()
    with pytest.raises(InputError, match=r"'point'.*Rename"):
        dr.roc_points(dr.Scores(truth, scores, by={"point": days}), [1, 1, 1])
