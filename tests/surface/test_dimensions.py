"""Surfaces with dimensions as arrays and tables, and their selections and sums."""

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.surface.sources import base

DAYS = pd.date_range("2024-01-01", periods=5)
SITES = ["north", "south", "west"]
AXES = [[0.3, 1, 2], [0.5, 1, 3, 9]]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.dirichlet(np.ones(3), 600), columns=list("abc"))
    frame["y"] = rng.choice(list("abc"), 600)
    frame["day"] = rng.choice(DAYS, 600)
    frame["site"] = rng.choice(SITES, 600)
    is_empty = (frame.day == DAYS[1]) & (frame.site == "west")
    lacks_class = (frame.day == DAYS[2]) & (frame.site == "north") & (frame.y == "c")
    return frame[~is_empty & ~lacks_class]


def grid_of(rows, by=None):
    keys = None if by is None else rows[by]
    return dr.roc_grid(dr.Scores(rows.y, rows[list("abc")], labels=list("abc"), by=keys), axes=AXES)


def counted_by_hand(rows):
    counts = np.zeros((3, 3, 3, 4), int)
    true = pd.Index(list("abc")).get_indexer(rows.y)
    for i, j in np.ndindex(3, 4):
        pred = (rows[list("abc")].to_numpy() * [1, AXES[0][i], AXES[1][j]]).argmax(axis=1)
        np.add.at(counts[..., i, j], (true, pred), 1)
    return counts


@pytest.fixture(params=["lazy", "persisted", "small tasks", "small persisted"])
def surface(request, table, monkeypatch):
    if "small" in request.param:
        monkeypatch.setattr(base, "BLOCK_CELLS", 2 * 9 * 12)
    surface = grid_of(table, ["day", "site"])
    return surface.persist() if "persisted" in request.param else surface


def test_each_slice_holds_its_own_rows(surface, table):
    counts = surface.counts
    assert counts.dims == ("day", "site", "true", "pred", "weight_1", "weight_2")
    counts = counts.compute()
    for day in DAYS:
        for site in SITES:
            rows = table[(table.day == day) & (table.site == site)]
            assert (counts.sel(day=day, site=site) == counted_by_hand(rows)).all()


@pytest.mark.filterwarnings("ignore:the best point is on the edge")
def test_selections_and_sums_are_surfaces_of_those_rows(surface, table):
    chosen = surface.sel(day=slice("2024-01-02", "2024-01-04"), site=["west", "north"])
    rows = table[table.day.between(DAYS[1], DAYS[3]) & (table.site != "south")]
    by_site = chosen.sum("day")
    assert by_site.sizes == {"site": 2}
    assert (by_site.counts[0] == counted_by_hand(rows[rows.site == "west"])).all()
    assert (by_site.sel(site="north").counts == counted_by_hand(rows[rows.site == "north"])).all()
    assert (chosen.sum().counts == counted_by_hand(rows)).all()
    costs = [[0, 1, 2], [3, 0, 1], [1, 1, 0]]
    assert chosen.best(costs=costs).value == grid_of(rows).best(costs=costs).value
    assert chosen.volume().value == grid_of(rows).volume().value


def test_subsets_judge_the_pooled_counts_and_keep_the_dimensions(surface, table):
    pooled = grid_of(table)
    for select in (lambda one: one.pareto(), lambda one: one.where("recall[b] >= 0.2")):
        subset = select(surface)
        assert subset.sizes == {"day": 5, "site": 3}
        assert subset.counts.sum(["day", "site"]).equals(select(pooled).counts)
        first_day = select(pooled).evaluate(
            dr.Scores(table.y, table[list("abc")], by=table.day == DAYS[0])
        )
        assert (subset.sel(day=DAYS[0]).sum().counts == first_day.counts.sel(day=True)).all()


def test_a_slice_that_cannot_be_judged_is_nan(table):
    surface = grid_of(table, ["day", "site"])
    accuracy = surface.metric("accuracy").compute()
    balanced = surface.metric("balanced_accuracy").compute()
    cost = surface.metric("cost", costs=1 - np.eye(3), priors=[0.2, 0.3, 0.5]).compute()
    for day in DAYS:
        for site in SITES:
            counts = counted_by_hand(table[(table.day == day) & (table.site == site)])
            with np.errstate(invalid="ignore"):
                recalls = np.einsum("iijk->ijk", counts) / counts.sum(axis=1)
                share_right = np.einsum("iijk->jk", counts) / counts.sum(axis=(0, 1))
            where = {"day": day, "site": site}
            np.testing.assert_allclose(accuracy.sel(where), share_right)
            present = counts.any(axis=(1, 2, 3))
            mean_recall = recalls[present].mean(axis=0) if present.any() else np.nan
            np.testing.assert_allclose(balanced.sel(where), mean_recall)
            np.testing.assert_allclose(
                cost.sel(where), np.tensordot([0.2, 0.3, 0.5], 1 - recalls, 1)
            )


def test_rates_intervals_and_tables_are_those_of_each_slice(surface, table):
    where = {"day": DAYS[3], "site": "south"}
    alone = grid_of(table[(table.day == DAYS[3]) & (table.site == "south")])
    assert (surface.to_xarray().rates.sel(where) == alone.rates).all()
    assert (surface.intervals().low.sel(where) == alone.intervals().low).all()
    frame = surface.to_dataframe()
    assert frame.xs((DAYS[3], "south"), level=["day", "site"]).equals(alone.to_dataframe())
    assert len(surface.to_dataframe(lazy=True).compute()) == len(frame) == 15 * 12


def test_no_sum_wraps_around_in_a_small_type():
    scores = dr.Scores([0, 1] * 2000, [0.2, 0.7] * 2000, by={"day": np.arange(4000) // 100})
    surface = dr.roc_grid(scores, axes=[[1]]).persist()
    assert surface.sel(day=slice(0, 29)).sum().counts.values.max() == 1500


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda surface: surface.sel(fold=1), "names the dimension 'fold'"),
        (lambda surface: surface.sum("fold"), "only 'day', 'site'"),
        (lambda surface: surface.sum().sum("day"), "there is none"),
        (lambda surface: surface.sel(site="east"), "cannot be selected"),
        (lambda surface: surface.sel(site=["west", "west"]), "twice"),
        (lambda surface: surface.sel(day=slice("2030", "2031")), "selects nothing"),
    ],
)
def test_bad_selections_are_refused(table, ask, message):
    with pytest.raises(dr.InputError, match=message):
        ask(grid_of(table, ["day", "site"]))


def test_the_views_name_the_dimensions_as_text(table):
    surface = grid_of(table.rename(columns={"site": "<b>"}), ["<b>"])
    assert "by <b> (3)" in repr(surface)
    assert "&lt;b&gt; (3)" in surface._repr_html_()


def one_day(day, scores):
    return dr.Scores([0, 1] * 9, scores * 9, by={"day": [day] * 18})


def test_a_day_that_the_first_days_axes_do_not_span_is_refused(tmp_path):
    dr.roc_grid(one_day(1, [0.49, 0.51]), resolution=11).save(tmp_path, append_dim="day")
    with pytest.raises(dr.InputError, match="cannot overturn 9 of the 9 errors"):
        dr.roc_grid(one_day(2, [0.1, 0.2])).save(tmp_path, append_dim="day")
    assert dr.open_surface(tmp_path).sizes == {"day": 1}


def test_a_stored_skeleton_takes_a_day_that_is_counted_at_its_points(tmp_path):
    dr.roc_skeleton(one_day(1, [0.3, 0.6])).save(tmp_path, append_dim="day")
    second = dr.open_surface(tmp_path).evaluate(one_day(2, [0.2, 0.7]))
    stored = second.save(tmp_path, append_dim="day")
    assert stored.sizes == {"day": 2}
    assert (stored.sel(day=[2]).counts == second.counts).all()


def test_a_slice_with_one_class_has_no_balanced_accuracy():
    scores = dr.Scores([0, 0, 0, 1, 0, 1], [0.2, 0.6, 0.3, 0.7, 0.6, 0.4], by=[1, 1, 2, 2, 2, 2])
    surface = dr.roc_grid(scores, resolution=61)
    with pytest.warns(dr.DistrocWarning, match="two or more classes"):
        np.testing.assert_equal(surface.best_each()["value"].values, [np.nan, 0.75])
    assert surface.metric("balanced_accuracy").sel(group=1).isnull().all()
    with pytest.raises(dr.InputError, match="group=1"):
        surface.best(across="regret")
