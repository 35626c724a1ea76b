"""Stores of surfaces with dimensions, and appending to them."""

import json
import shutil
from decimal import Decimal
from itertools import count
from pathlib import Path
from unittest.mock import patch

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import distroc as dr
from distroc.storage.block_writer import BlockWriter
from distroc.storage.lease import Folder
from tests import oracles

TRUTH, SCORES = oracles.noisy_scores(360, 3)
DAY = np.arange(360) % 6
SITE = np.array(["east", "north", "west"])[np.arange(360) // 6 % 3]
AXES = [np.geomspace(0.01, 100, 5), np.geomspace(0.1, 10, 4)]


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def store(tmp_path):
    return tmp_path / "s.zarr"


def on(days, sites=SITE):
    return np.isin(DAY, days) & np.isin(SITE, sites)


def scores_of(rows, keys=("day", "site"), scores=SCORES, **options):
    by = {key: {"day": DAY, "site": SITE}[key][rows] for key in keys}
    return dr.Scores(TRUTH[rows], scores[rows], by=by, **options)


def grid(rows, keys=("day", "site"), **options):
    return dr.roc_grid(scores_of(rows, keys, **options), axes=AXES)


def expected(rows, axes=AXES):
    """Count each day and site of some rows, to (day, site, true, pred, *points)."""
    parts = [
        [rows & on(day, site) for site in np.unique(SITE[rows])] for day in np.unique(DAY[rows])
    ]
    return np.array(
        [
            [oracles.grid_counts("probability", TRUTH[part], SCORES[part], axes) for part in day]
            for day in parts
        ]
    )


def assert_holds(store, rows, *, in_xarray=True):
    surface = dr.open_surface(store)
    counts = surface.counts.transpose("day", "site", ...)
    assert counts.day.values.tolist() == np.unique(DAY[rows]).tolist()
    assert counts.site.values.tolist() == np.unique(SITE[rows]).tolist()
    np.testing.assert_array_equal(counts, expected(rows))
    if in_xarray:
        data = xr.open_zarr(store, consolidated=False).sortby(["day", "site"])
        np.testing.assert_array_equal(data.counts.transpose("day", "site", ...), expected(rows))
        np.testing.assert_array_equal(data.support.sum(["day", "site"]), np.bincount(TRUTH[rows]))


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def refuses(store, surface, error, match, **options):
    before = snapshot(store)
    with pytest.raises(error, match=match):
        surface.save(store, **{"append_dim": "day"} | options)
    assert snapshot(store) == before


def spy_on(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def quick(values, *chosen):
    """Mark all values but the chosen ones as slow."""
    return [pytest.param(v, marks=() if v in chosen else pytest.mark.slow) for v in values]


class Killed(BaseException):
    pass


def dies(nth, work):
    """Do some work, but stop for good before its nth move of a file. Tell whether it got there."""
    move = Folder.move
    moves = count()

    def dying(*arguments):
        if next(moves) >= nth:
            raise Killed
        move(*arguments)

    with patch.object(Folder, "move", dying):
        try:
            work()
        except Killed:
            return True
    return False


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tiles", quick(["small_tiles", "one_thread"], "small_tiles"))
def test_distroc_and_plain_xarray_read_the_store(store, tiles, request):
    request.getfixturevalue(tiles)
    rows = on([0, 1, 2])
    saved = grid(rows).save(store)
    assert_holds(store, rows)
    data = xr.open_zarr(store, consolidated=False)
    assert data.counts.dims == ("day", "site", "true", "pred", "weight_1", "weight_2")
    assert data.attrs["distroc_format"] == 2
    np.testing.assert_array_equal(data.n_rows, np.full((3, 3), 20))
    np.testing.assert_array_equal(saved.sum().counts, expected(rows).sum(axis=(0, 1)))
    pooled = dr.roc_grid(dr.Scores(TRUTH[rows], SCORES[rows]), axes=AXES)
    np.testing.assert_array_equal(saved.best().counts, pooled.best().counts)


DAYS = pd.date_range("2024-03-30", periods=3)
COORDINATES = {
    "integers": pd.Index([-1, 0, 2**63 - 1]),
    "bytes": pd.Index([0, 1, 255], dtype="uint8"),
    "large": pd.Index([2**63, 2**63 + 1, 2**64 - 1], dtype="uint64"),
    "floats": pd.Index([0, 0.1, np.inf], dtype="float32"),
    "booleans": pd.Index([False, True]),
    "text": pd.Index(["", "../a", "é"]),
    "dates": DAYS,
    "old dates": pd.DatetimeIndex(np.array(["1970-01-01", "1999-01-01"], "datetime64[s]")),
    "nanoseconds": DAYS + pd.Timedelta(1, "ns"),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize("+05:30"),
    "durations": pd.to_timedelta([0, 1, 36], unit="h"),
    "months": pd.period_range("2024-11", periods=3, freq="M"),
    "weeks": pd.period_range("2024-11-01", periods=3, freq="W-WED"),
    "intervals": pd.interval_range(0, 3),
    "time intervals": pd.interval_range(DAYS[0], periods=3, closed="left"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", quick(COORDINATES, "text", "dates", "zoned", "months"))
def test_coordinates_come_back_as_they_were(store, name):
    values = COORDINATES[name]
    key = pd.Series(values.take(np.arange(360) % len(values)), name="when")
    whole = dr.roc_grid(dr.Scores(TRUTH, SCORES, by=key), axes=AXES).counts
    for rows in (key != values[0], key == values[0]):
        scores = dr.Scores(TRUTH[rows], SCORES[rows], by=key[rows])
        surface = dr.roc_grid(scores, axes=AXES).save(store, append_dim="when")
    xr.testing.assert_equal(surface.counts, whole)
    assert surface.counts.get_index("when").tolist() == values.tolist()
    if name in ("months", "weeks"):
        values = values.to_timestamp()
    elif "intervals" in name:
        values = values.left
    elif name in ("zoned", "offset"):
        values = values.tz_convert(None)
    assert sorted(xr.open_zarr(store, consolidated=False).get_index("when")) == values.tolist()


def test_a_coordinate_that_would_not_come_back_is_refused(store):
    key = np.array([Decimal(1), Decimal("1.1")])[DAY % 2]
    with pytest.raises(dr.InputError, match="'price' cannot be stored"):
        dr.roc_grid(dr.Scores(TRUTH, SCORES, by={"price": key}), axes=AXES).save(store)
    cells = xr.DataArray(TRUTH.reshape(2, 3, 60) > 0, dims=["x", "y", "row"])
    cells = cells.stack(cell=["x", "y"])
    with pytest.raises(dr.InputError, match="'cell' cannot be stored"):
        dr.roc_grid(dr.Scores(cells, cells * 0.5, dim="row"), resolution=3).save(store)
    assert not store.exists()


def station_grid(days, stations=(2, 1, 0), height=2.0):
    coords = {"day": range(6), "station": ["a", "b", "c"]}
    truth = xr.DataArray(TRUTH.reshape(6, 3, 20), coords, ("day", "station", "row"))
    truth = truth.assign_coords(
        lat=("station", [50.5, np.nan, 0]),
        shift=(("station", "day"), np.array(list("abcdefghijklmnopqr")).reshape(3, 6)),
        issued=("day", pd.date_range("2024-01-01", periods=6, tz="Asia/Tokyo")),
        height=height,
        model="v1",
    )
    scores = xr.DataArray(SCORES.reshape(6, 3, 20, 3), coords, ("day", "station", "row", "class"))
    chosen = {"day": days, "station": list(stations)}
    return dr.roc_grid(dr.Scores(truth.isel(chosen), scores.isel(chosen), dim="row"), axes=AXES)


def test_attached_coordinates_and_a_given_order_are_kept(store):
    station_grid([4, 3]).save(store)
    xr.testing.assert_equal(dr.open_surface(store).counts, station_grid([4, 3]).counts)
    before = snapshot(store)
    station_grid([4, 3]).save(store)
    assert snapshot(store) == before
    grown = station_grid([1], stations=(0, 1, 2)).save(store, append_dim="day")
    xr.testing.assert_equal(grown.counts, station_grid([1, 3, 4]).counts)
    plain = xr.open_zarr(store, consolidated=False).counts
    np.testing.assert_array_equal(plain.lat, [0, np.nan, 50.5])
    assert plain.model == "v1"
    refuses(store, station_grid([0], height=10.0), dr.StoreError, "'height' conflicts")
    refuses(store, station_grid([0], stations=[0]), dr.StoreError, "'shift' would have no value")


@pytest.mark.parametrize(
    "name",
    ["../up", "a/b", "a\\b", ".", "..", ".run-1", "zarr.json", "Counts", "records", "earlier_1"],
)
def test_a_dimensions_name_is_no_path_and_no_member(store, name):
    with pytest.raises(dr.InputError, match="Rename it"):
        dr.roc_grid(dr.Scores(TRUTH, SCORES, by={name: DAY}), axes=AXES).save(store)
    assert not list(store.parent.iterdir())


def test_a_dimension_may_have_an_ordinary_name_but_not_that_of_a_users_file(store):
    surface = dr.roc_grid(dr.Scores(TRUTH, SCORES, by={"Día [UTC]": DAY}), axes=AXES)
    xr.testing.assert_equal(surface.save(store).counts, surface.counts)
    (store / "site").write_text("mine")
    refuses(store, grid(on([0])), dr.StoreError, "not distroc's", append_dim=None, overwrite=True)


def test_a_map_of_small_cells_takes_few_files(store):
    truth, scores = oracles.noisy_scores(10_000, 2)
    by = {"cell": np.arange(10_000) // 2}
    surface = dr.roc_points(dr.Scores(truth, scores, by=by), weights=[[1, 1], [1, 3]]).save(store)
    assert len(snapshot(store)) < 400
    decisions = (scores[8642:8644] * [1, 3]).argmax(axis=1)
    found = surface.sel(cell=4321).counts.isel(point=1)
    np.testing.assert_array_equal(found, oracles.confusion(truth[8642:8644], decisions, 2))


def test_too_many_chunks_are_refused(store):
    grid(on([0, 1])).save(store)
    with patch("distroc.surface.sources.slice_layout.MAX_STORED_CHUNKS", 2):
        refuses(store, grid(on([2])), dr.LimitError, "3 chunks")


def test_a_question_about_some_days_reads_only_those(store):
    for days in ([4, 5], [0, 1], [3], [2]):
        grid(on(days)).save(store, append_dim="day")
    assert_holds(store, on(range(6)))
    with spy_on(Folder, "read") as spy:
        point = dr.open_surface(store).sel(day=slice(1, 3)).best()
    keys = {call.args[1] for call in spy.call_args_list}
    assert {key.split("/")[2] for key in keys if key.startswith("counts/c/")} == {"3", "4", "5"}
    np.testing.assert_array_equal(point.counts, grid(on([1, 2, 3])).sum().best().counts)


@pytest.mark.parametrize("tiles", quick(["small_tiles", "one_thread"], "small_tiles"))
@pytest.mark.parametrize("keys", [("day", "site"), ("site", "day")])
def test_days_may_lack_sites_or_bring_new_ones(store, keys, tiles, request):
    request.getfixturevalue(tiles)
    rows = on([2, 3], ["north", "west"])
    first = grid(rows, keys).save(store)
    for new in (on([0], ["west"]), on([3], ["east"]), on([5], ["east", "north"])):
        grid(new).save(store, append_dim="day")
        rows = rows | new
        assert_holds(store, rows)
    np.testing.assert_array_equal(first.counts, grid(on([2, 3], ["north", "west"]), keys).counts)


def test_a_slice_that_is_there_changes_nothing_or_is_refused(store):
    grid(on([0])).save(store, append_dim="day")
    grid(on([0, 1])).save(store, append_dim="day")
    before = snapshot(store)
    backwards = np.flatnonzero(on([1]))[::-1]
    for rows in (on([0]), backwards, on([1], ["west"])):
        grid(rows).save(store, append_dim="day")
    dr.open_surface(store).save(store, append_dim="day")
    assert snapshot(store) == before
    changed = grid(on([1, 2]), scores=np.where(SCORES[1, 1] == SCORES, 0.5, SCORES))
    refuses(store, changed, dr.StoreError, "slice day=.?1.?, site='east' already")
    refuses(store, grid(on([0])), dr.StoreError, "Add to it with append_dim=", append_dim=None)
    assert_holds(store, on([0, 1]))


def test_a_replaced_store_is_not_read_for_the_old_one(store):
    grid(on([0])).save(store, append_dim="day")
    old = grid(on([1])).save(store, append_dim="day")
    grid(on([0])).save(store, overwrite=True)
    grid(on([2])).save(store, append_dim="day")
    assert_holds(store, on([0, 2]))
    with pytest.raises(dr.StoreError, match="replaced by another run"):
        old.counts.compute()


def test_what_does_not_fit_is_refused_before_any_write(store):
    grid(on([0])).save(store, append_dim="day")
    rows = on([1])
    new = scores_of(rows)
    weights = np.full(60, 0.5)
    by = {"day": DAY[rows], "site": SITE[rows]}

    def keyed(truth=TRUTH[rows], **keys):
        return dr.roc_grid(dr.Scores(truth, SCORES[rows], by=by | keys), axes=AXES)

    for surface, match in [
        (dr.roc_grid(new, axes=[AXES[0] * 2, AXES[1]]), "points differ"),
        (dr.roc_grid(new, resolution=5), "points differ"),
        (dr.roc_points(new, weights=np.ones((20, 3))), "points differ"),
        (grid(rows, ["day"]), "the dimensions 'day', 'site'"),
        (grid(rows, kind="logit"), "of kind 'probability'"),
        (keyed(TRUTH[rows].astype(str)), "the classes 0, 1, 2"),
        (grid(rows, sample_weight=weights, weight_type="sampling"), "sampling weights"),
        (grid(rows, sample_weight=weights, weight_type="frequency"), "whole counts"),
    ]:
        refuses(store, surface, dr.StoreError, match)
    for day in (1.5, "1", True, pd.Timestamp("2024-01-01")):
        refuses(store, keyed(day=np.full(60, day)), dr.InputError, "the store's type")
    refuses(store, grid(rows), dr.InputError, "dimension 'week'", append_dim="week")
    refuses(store, grid(rows), dr.InputError, "Give one of them", overwrite=True)
    grid(rows).sum().save(store, overwrite=True)
    refuses(store, grid(rows), dr.StoreError, "without dimensions")


def test_a_default_grid_takes_the_stores_axes_and_order_of_classes(store):
    sharp = SCORES**9 / (SCORES**9).sum(axis=1, keepdims=True)
    first = dr.roc_grid(scores_of(on([0]), scores=sharp), resolution=7).save(
        store, append_dim="day"
    )
    axes = [first.counts.weight_1.values, first.counts.weight_2.values]
    second = dr.roc_grid(scores_of(on([1])), resolution=7)
    assert not np.allclose(second.counts.weight_1, axes[0])
    second.save(store, append_dim="day")
    reordered = scores_of(on([2]), scores=SCORES[:, [2, 0, 1]], labels=[2, 0, 1])
    surface = dr.roc_grid(reordered).save(store, append_dim="day")
    np.testing.assert_array_equal(surface.counts[1:], expected(on([1, 2]), axes))


@pytest.mark.usefixtures("small_tiles")
def test_scattered_points_are_appended_and_compared(store):
    weights = np.random.default_rng(0).uniform(0.1, 1, (200, 3))
    dr.roc_points(scores_of(on([1]), ["day"]), weights=weights).save(store, append_dim="day")
    order = [1, 2, 0]
    new = scores_of(on([0]), ["day"], scores=SCORES[:, order], labels=order)
    refuses(store, dr.roc_points(new, weights=weights), dr.StoreError, "points differ")
    surface = dr.roc_points(new, weights=weights[:, order]).save(store, append_dim="day")
    for day in (0, 1):
        counts = oracles.point_counts("probability", TRUTH[on(day)], SCORES[on(day)], weights)
        np.testing.assert_array_equal(surface.counts.sel(day=day), counts)
    copy = surface.sel(day=[1]).save(store.with_name("copy.zarr"))
    xr.testing.assert_equal(copy.counts, surface.counts.sel(day=[1]))


def test_no_count_wraps(store):
    for day, size in enumerate([200, 200, 70_000]):
        truth = np.arange(size + 1) == size
        scores = dr.Scores(truth, truth * 0.8 + 0.1, by={"day": np.full(size + 1, day, np.uint8)})
        surface = dr.roc_grid(scores, axes=[[1.0]]).save(store, append_dim="day")
        assert surface.sum().counts.max() == [200, 400, 70_400][day]
    counts = xr.open_zarr(store, consolidated=False).counts
    assert counts[:, 0, 0, 0].values.tolist() == [200, 200, 70_000]


def test_weighted_counts_are_stored_whole(store):
    options = {"weight_type": "frequency", "sample_weight": np.full(60, 1 / 4)}
    grid(on([0]), **options).save(store, append_dim="day")
    grid(on([1])).save(store, append_dim="day")
    counts = grid(on([2]), **options).save(store, append_dim="day").counts
    shares = np.reshape([1 / 4, 1, 1 / 4], (3, 1, 1, 1, 1, 1))
    np.testing.assert_array_equal(counts, expected(on([0, 1, 2])) * shares)


@pytest.mark.slow
def test_lazy_rows_are_appended_by_workers(store, client):
    for days in ([1, 2], [0]):
        rows = on(days)
        lazy = [da.from_array(values[rows], 25) for values in (TRUTH, SCORES, DAY)]
        scores = dr.Scores(*lazy[:2], by={"day": lazy[2]})
        with dask.config.set(scheduler=client):
            surface = dr.roc_grid(scores, axes=AXES).save(store, append_dim="day")
    np.testing.assert_array_equal(surface.counts, expected(on([0, 1, 2])).sum(axis=1))


@pytest.mark.parametrize(
    "damage", quick([Path.unlink, lambda path: path.write_bytes(b"half")], Path.unlink)
)
@pytest.mark.parametrize("day", [0, 1])
def test_a_damaged_day_is_named_and_mended_by_its_own_call(store, day, damage):
    days = [on([0]), on([1], ["west"])]
    for rows in days:
        grid(rows).save(store, append_dim="day")
    damage(store / f"counts/c/{day}/0/0/0/0/0")
    with pytest.raises(dr.StoreError, match=f"counts/c/{day}/0/0/0/0/0 is missing or damaged"):
        dr.open_surface(store).best()
    refuses(store, dr.open_surface(store), dr.StoreError, "missing or damaged")
    with spy_on(BlockWriter, "write") as spy:
        grid(days[day]).save(store, append_dim="day")
    assert spy.call_count == 1
    assert_holds(store, days[0] | days[1])


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["day/c/0", "site/c/0", "support/c", "slices", "weight_1/c/0"])
def test_a_lost_coordinate_or_summary_is_noticed_and_mended(store, lost):
    grid(on([0, 1])).save(store)
    (shutil.rmtree if (store / lost).is_dir() else Path.unlink)(store / lost)
    with pytest.raises(dr.StoreError):
        dr.open_surface(store)
    grid(on([0, 1])).save(store)
    assert_holds(store, on([0, 1]))


def test_an_append_does_not_hide_damage_to_a_chunk_that_it_extends(store):
    grid(on([0, 1]), ["site", "day"]).save(store)
    grid(on([2])).save(store, append_dim="day")
    (store / "counts/c/0/1/0/0/0/0").unlink()
    with pytest.raises(dr.StoreError, match="missing or damaged"):
        grid(on([3])).save(store, append_dim="day")


def test_a_copy_that_xarray_cut_is_refused(store):
    grid(on([0, 1])).save(store)
    copy = store.with_name("copy.zarr")
    data = xr.open_zarr(store, consolidated=False).isel(day=[1, 0]).load().drop_encoding()
    data.to_zarr(copy, consolidated=False)
    with pytest.raises(dr.StoreError, match="not as distroc wrote it"):
        dr.open_surface(copy)


@pytest.mark.parametrize(
    ("keys", "new", "step"),
    [
        pytest.param(("day", "site"), on([0, 5], ["north"]), 9, id="some writes"),
        pytest.param(("day", "site"), on([0, 5], ["north"]), 1, id="days", marks=pytest.mark.slow),
        pytest.param(("site", "day"), on([0]), 1, id="shared chunks", marks=pytest.mark.slow),
    ],
)
def test_an_append_that_dies_at_any_write_harms_nothing(store, keys, new, step):
    old = on([1, 2], ["north", "west"]) | on([3], ["north"])
    other = on([4], ["west"])
    original = store.with_name("original.zarr")
    grid(old & on([1, 2]), keys).save(original)
    grid(old & on([3]), keys).save(original, append_dim="day")
    surface = grid(new)
    for nth in count(0, step):
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(original, store)
        if not dies(nth, lambda: surface.save(store, append_dim="day")):
            break
        assert_holds(store, old, in_xarray=False)
        if nth % 2:
            grid(other).save(store, append_dim="day")
            assert_holds(store, old | other)
        surface.save(store, append_dim="day")
        assert_holds(store, old | new | (other if nth % 2 else old))
        assert not list(store.glob(".run*"))
    assert nth > 15


@pytest.mark.filterwarnings("ignore:Object at .run")
def test_an_append_keeps_its_finished_blocks_and_no_other_appends(store):
    grid(on([0])).save(store, append_dim="day")
    write = BlockWriter.write

    def one_block(writer, block, values):
        write(writer, block, values)
        raise Killed

    for days in ([1, 2], [3, 4]):
        with patch.object(BlockWriter, "write", one_block), pytest.raises(Killed):
            grid(on(days)).save(store, append_dim="day")
        assert_holds(store, on([0]))
    with spy_on(BlockWriter, "write") as spy:
        grid(on([3, 4])).save(store, append_dim="day")
    assert spy.call_count == 1
    assert_holds(store, on([0, 3, 4]))


@pytest.mark.parametrize("nth", quick([0, 1, 12, 28], 28))
@pytest.mark.parametrize("days", [[0, 1], [2]])
def test_a_first_append_that_dies_is_finished_or_replaced(store, nth, days):
    assert dies(nth, lambda: grid(on([0, 1])).save(store, append_dim="day"))
    with pytest.raises(dr.StoreError, match=r"unfinished|no distroc surface"):
        dr.open_surface(store)
    grid(on(days)).save(store, append_dim="day")
    assert_holds(store, on(days))


def test_an_append_does_not_replace_an_unfinished_save(store):
    assert dies(28, lambda: grid(on([0, 1])).save(store))
    refuses(store, grid(on([2])), dr.StoreError, "unfinished")
    grid(on([0, 1])).save(store)
    assert_holds(store, on([0, 1]))


@pytest.mark.parametrize("exists", [False, True])
def test_a_run_that_was_overtaken_after_planning_is_refused(store, exists):
    if exists:
        grid(on([0])).save(store, append_dim="day")
    make_parent = Folder.make_parent

    def overtaken(*arguments):
        with patch.object(Folder, "make_parent", make_parent):
            grid(on([2])).save(store, append_dim="day")
        make_parent(*arguments)

    with (
        patch.object(Folder, "make_parent", overtaken),
        pytest.raises(dr.StoreError, match="another run"),
    ):
        grid(on([1])).save(store, append_dim="day")
    assert_holds(store, on([0, 2] if exists else [2]))
    assert not list(store.glob(".run*"))


def test_a_newer_format_is_refused_by_name(store):
    grid(on([0])).save(store)
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["distroc_format"] = 3
    (store / "zarr.json").write_text(json.dumps(root))
    refuses(store, grid(on([1])), dr.StoreError, "format 3")
