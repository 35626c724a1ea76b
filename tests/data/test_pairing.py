"""Groups and a second model's scores reach the rows that they belong to, from every source."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.data import shards
from distroc.data.scores import rows_of

N = 600


@pytest.fixture
def frame(monkeypatch):
    """The score `a` tells its row's `b` and `g`. Some rows lack their scores."""
    monkeypatch.setattr(shards, "SHARD_CELLS", 200)
    ids = np.random.default_rng(0).permutation(N)
    a = np.where(ids % 7 == 0, np.nan, ids / N)
    return pd.DataFrame({"id": ids, "y": ids % 2, "a": a, "b": 1 - a, "g": ids // 3})


def merged(frame):
    left = dd.from_pandas(frame[["id", "y", "a"]], npartitions=4)
    right = dd.from_pandas(frame[["id", "b", "g"]][::-1], npartitions=4)
    return left.merge(right, on="id")


SOURCES = {
    "memory": lambda frame: frame,
    "array": lambda frame: {name: da.from_array(frame[name].values, 170) for name in frame},
    "frame": lambda frame: dd.from_pandas(frame, npartitions=3),
    "merged": merged,
}


def scored(table, column, persist=False):
    scores = dr.Scores(table["y"], table[column], labels=[0, 1], missing="drop")
    return rows_of(scores.persist() if persist else scores)


def check(rows):
    gathered = rows.shards.gather()[0]
    ids = np.rint(gathered.values[:, 1] * N)
    assert sorted(ids) == [k for k in range(N) if k % 7]
    np.testing.assert_array_equal(gathered.columns["group"], ids // 3)
    np.testing.assert_allclose(gathered.columns["other"], gathered.values[:, ::-1], atol=1e-12)


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("persist", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [(a, b) for a in ("memory", "array", "frame") for b in ("memory", "array", "frame")]
    + [("merged", "merged")],
)
def test_later_columns_reach_their_rows(frame, first, second, persist):
    table = SOURCES[first](frame)
    other = table if first == second else SOURCES[second](frame)
    rows = scored(table, "a", persist).with_groups(other["g"])
    check(rows.with_scores_of(scored(other, "b", persist), "other"))


@pytest.mark.filterwarnings("ignore:dropped")
def test_a_merged_frame_is_not_paired_by_position(frame):
    with pytest.raises(dr.InputError, match="no fixed order"):
        scored(merged(frame), "a").with_groups(frame["g"])
    with pytest.raises(dr.InputError, match="no fixed order"):
        scored(frame, "a").with_groups(merged(frame)["g"])


@pytest.mark.filterwarnings("ignore:dropped")
def test_other_rows_are_refused(frame):
    rows = scored(frame, "a")
    with pytest.raises(dr.InputError, match="true classes"):
        rows.with_scores_of(scored(frame.assign(y=frame.id // 2 % 2), "b"), "other")
    with pytest.raises(dr.InputError, match="their rows"):
        rows.with_scores_of(scored(frame.fillna(0.5), "b"), "other")
    with pytest.raises(dr.InputError, match="groups has 5 rows"):
        rows.with_groups(range(5))
