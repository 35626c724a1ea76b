"""The columns of `by`, which become dimensions."""

import datetime
import decimal
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distroc as dr
from distroc.data.scores import rows_of
from tests.io.test_further_columns import WRITERS, save

DAYS = pd.date_range("2024-01-01", periods=4)
LONG_ID = 2**60  # its neighbours are equal in float64


@pytest.fixture
def log():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.choice(["a", "b"], 240),
            "score": rng.random(240).round(3),
            "day": rng.choice(DAYS.date, 240),
            "fold": rng.choice([-1, 2, 10], 240),
            "site": rng.choice(["NA", "EU", "=1+1"], 240),
        }
    )


def keys_of(scores):
    """Return a frame of each row's keys, as its slice and the coordinates tell them."""
    rows = rows_of(scores)
    dimensions = rows.dimensions
    positions = np.unravel_index(rows.shards.gather()[0].slices, dimensions.shape)
    indexes = zip(dimensions.coordinates.values(), positions, strict=True)
    return pd.DataFrame({index.name: index[position] for index, position in indexes})


def assert_has_keys(scores, log):
    keys = keys_of(scores)
    assert keys.day.dt.date.tolist() == log.day.tolist()
    assert keys.fold.tolist() == log.fold.tolist()
    assert keys.site.tolist() == log.site.tolist()
    assert rows_of(scores).dimensions.coordinates["fold"].tolist() == [-1, 2, 10]


def read(path, by=("day", "fold", "site"), **options):
    return dr.read_scores(path, **{"target": "y", "by": by} | options)


def with_keys(keys):
    return {"y": ["a", "b"] * (len(keys) // 2), "p_b": np.linspace(0.1, 0.9, len(keys)), "k": keys}


@pytest.mark.parametrize("extension", WRITERS)
def test_every_format_gives_the_same_keys_and_takes_none_for_a_score(tmp_path, log, extension):
    log["site"] = log.site.str.lstrip("=")  # a workbook would hold a formula
    if extension == "jsonl":
        scores = read(save(log.astype({"day": str}), tmp_path, extension))
    else:
        scores = read(save(log, tmp_path, extension))
    assert_has_keys(scores, log)
    assert rows_of(scores).chosen_column == "score"


def test_numpy_files_hold_keys(tmp_path, log):
    arrays = {name: np.array(log[name].tolist()) for name in log}
    arrays["day"] = arrays["day"].astype("datetime64[h]")
    np.savez(tmp_path / "log.npz", **arrays)
    assert_has_keys(read(tmp_path / "log.npz"), log)
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    by = [tmp_path / f"{name}.npy" for name in ("day", "fold", "site")]
    assert_has_keys(read(tmp_path / "score.npy", by, target=tmp_path / "y.npy"), log)


@pytest.mark.parametrize("row_group_size", [7, 240])
def test_keys_of_a_large_file_stay_lazy(tmp_path, log, small_shards, monkeypatch, row_group_size):
    monkeypatch.setattr("distroc.io.formats.parquet._BATCH_CELLS", 11)
    log.astype({"site": "category"}).to_parquet(tmp_path / "l.pq", row_group_size=row_group_size)
    scores = read(tmp_path / "l.pq")
    assert rows_of(scores).memory is None
    assert rows_of(scores).shards.reread
    assert_has_keys(scores, log)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_partition_keys_have_the_type_of_stored_ones(tmp_path, log, request, is_lazy):
    if is_lazy:
        request.getfixturevalue("small_shards")
    log.to_parquet(tmp_path / "log", partition_cols=["day", "fold"])
    scores = read(tmp_path / "log")
    assert (rows_of(scores).memory is None) == is_lazy
    assert keys_of(scores).value_counts().to_dict() == (
        log.assign(day=pd.to_datetime(log.day)).value_counts(["day", "fold", "site"]).to_dict()
    )


@pytest.mark.usefixtures("client", "small_shards")
@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_workers_read_the_keys_behind_a_url(tmp_path, log, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("log.csv", log.to_csv())
        archive.writestr("log.parquet", log.to_parquet(row_group_size=50))
    scores = read(f"zip://{name}::file://{tmp_path}/a.zip")
    assert rows_of(scores).memory is None
    assert_has_keys(scores, log)


def test_one_partition_of_text_has_its_key(tmp_path, log):
    folder = tmp_path / "day=2024-01-02"
    folder.mkdir()
    log[["y", "score"]].to_csv(folder / "part-0.csv", index=False)
    assert keys_of(read(folder, "day")).day.unique().tolist() == [DAYS[1]]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_keys_may_be_in_the_file_of_truth(tmp_path, log, request, is_lazy):
    if is_lazy:
        request.getfixturevalue("small_shards")
    log["id"] = range(len(log))
    log[["id", "score", "site"]].to_parquet(tmp_path / "scores.parquet")
    log[["id", "y", "day", "fold"]][::-1].to_csv(tmp_path / "truth.csv", index=False)
    options = {"truth": tmp_path / "truth.csv", "on": "id", "target": None}
    assert_has_keys(read(tmp_path / "scores.parquet", **options), log)


@pytest.mark.parametrize(
    "texts",
    [
        ["01", "1"],
        ["1.0", "1"],
        ["0x10", "16"],
        ["-0", "0"],
        ["north", "North"],
        ["01/02/2024", "02/01/2024"],
        ["2024-01-01", "2024-02-30"],
        [str(10**30), str(10**30 + 1)],
    ],
)
def test_other_text_stays_as_it_is_written(tmp_path, texts):
    path = save(pd.DataFrame(with_keys(texts)), tmp_path, "csv")
    assert keys_of(read(path, "k")).k.tolist() == texts


@pytest.mark.parametrize(
    "keys",
    [
        [LONG_ID, LONG_ID + 1],
        pd.to_datetime(["2024-01-01 06:00", "2024-01-01 18:30"]),
        pd.to_datetime(["2024-01-01 06:00+01:00", "2024-01-01 18:30+01:00"]),
    ],
)
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_long_integers_and_times_are_exact(tmp_path, keys, extension):
    path = save(pd.DataFrame(with_keys(keys)), tmp_path, extension)
    assert keys_of(read(path, "k")).k.tolist() == list(keys)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (["2", "10"], ["2", "10"]),
        ([True, False], [True, False]),
        ([0.0, -0.0, 0.5, np.inf], [0, 0, 0.5, np.inf]),
        ([decimal.Decimal(2), decimal.Decimal(10)], [2, 10]),
        ([b"u", b"v"], ["u", "v"]),
        ([datetime.time(6), datetime.time(18)], [datetime.time(6), datetime.time(18)]),
        (
            pd.period_range("2024-01", periods=2, freq="M"),
            pd.PeriodIndex(["2024-01", "2024-02"], freq="M"),
        ),
    ],
)
def test_stored_keys_keep_their_type(tmp_path, stored, expected):
    scores = read(save(pd.DataFrame(with_keys(stored)), tmp_path, "parquet"), "k")
    assert keys_of(scores).k.tolist() == list(expected)
    assert rows_of(scores).dimensions.n_slices == len(set(expected))


def test_long_ids_beside_missing_ones_are_not_rounded(tmp_path, small_shards, monkeypatch):
    monkeypatch.setattr("distroc.io.formats.parquet._BATCH_CELLS", 11)
    ids = [LONG_ID, LONG_ID + 1, None] * 40
    pq.write_table(pa.table(with_keys(ids)), tmp_path / "ids.parquet")
    scores = read(tmp_path / "ids.parquet", "k", missing="drop")
    assert keys_of(scores).k.tolist() == [LONG_ID, LONG_ID + 1] * 40


def test_ids_that_json_would_round_are_refused(write):
    lines = [f'{{"y": "{y}", "p_b": 0.5, "k": {10**19 + n}}}\n' for n, y in enumerate("ab")]
    with pytest.raises(dr.InputError, match=r"line 1 has 1e\+19 in column 'k'.* as text"):
        read(write("".join(lines), "scores.jsonl"), "k")


@pytest.mark.parametrize(("key", "gap"), [("7", ""), ("7", "NA"), ("2024-01-01", " "), ("u", "")])
def test_a_missing_key_is_placed_or_dropped(write, key, gap):
    path = write(f"y,p_b,k\na,0.1,{key}\nb,0.9, {key}\nb,0.8,{gap}\n")
    with pytest.raises(dr.InputError, match=r"line 4, column 'k' .*missing='drop'"):
        read(path, "k")
    with pytest.warns(dr.DistrocWarning, match="dropped 1 of 3"):
        assert keys_of(read(path, "k", missing="drop")).k.astype(str).tolist() == [key, key]


@pytest.mark.parametrize("keys", [[0.5, np.nan], ["u", ""], [DAYS[0], None]])
def test_a_stored_key_may_be_missing(tmp_path, keys):
    pq.write_table(pa.table(with_keys(keys)), tmp_path / "s.parquet")
    with pytest.raises(dr.InputError, match=r"row 1 \(counting from 0\), column 'k'"):
        read(tmp_path / "s.parquet", "k")


def test_files_may_differ_in_a_key_s_width_but_not_in_its_kind(tmp_path):
    pq.write_table(pa.table(with_keys(np.int8([1, 2]))), tmp_path / "0.parquet")
    pq.write_table(pa.table(with_keys([2, 300])), tmp_path / "1.parquet")
    assert keys_of(read(tmp_path, "k")).k.tolist() == [1, 2, 2, 300]
    pq.write_table(pa.table(with_keys(["1", "2"])), tmp_path / "2.parquet")
    with pytest.raises(dr.InputError, match=r"column 'k'\. Save it with one type"):
        read(tmp_path, "k")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "days"}, "no column 'days', which by= names"),
        ({"by": "y"}, "target= and by= both name 'y'"),
        ({"by": ["day", "day"]}, "each once"),
        ({"by": []}, "one or more columns"),
        ({"by": pd.Series([1, 2])}, "must name"),
        ({"by": "lists"}, "one value in each row"),
        ({"by": "fold", "columns": ["fold"]}, "keys of slices"),
    ],
)
def test_wrong_keys_are_refused(tmp_path, log, options, message):
    path = save(log.assign(lists=[["u"]] * len(log)), tmp_path, "parquet")
    with pytest.raises(dr.InputError, match=message):
        read(path, **{"columns": ["score"]} | options)
