import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from distroc import DistrocWarning, InputError, read_scores
from distroc.data import shards
from distroc.data.scores import rows_of
from tests.io.samples import assert_holds


def test_small_parquet_is_in_memory(tmp_path, frame):
    frame.astype({"y": "category"}).to_parquet(tmp_path / "s.parquet", row_group_size=7)
    scores = read_scores(tmp_path / "s.parquet", target="y", sample_weight="w")
    assert len(rows_of(scores).memory) == 120
    assert_holds(scores, frame, weighted=True)


def test_parquet_keeps_the_type_of_its_labels(tmp_path):
    for y, labels in ([[2, None, 10], [2, 10]], [["2", "", "10"], ["2", "10"]]):
        pq.write_table(pa.table({"y": y, "x": [1, 2, 3]}), tmp_path / "s.parquet")
        with pytest.warns(DistrocWarning, match="dropped 1"):
            scores = read_scores(tmp_path / "s.parquet", target="y", kind="marker", missing="drop")
        assert repr(scores.labels) == repr(labels)


def test_spark_folders_and_globs(tmp_path, frame, write):
    for part in range(12):
        frame[part * 10 : part * 10 + 10].to_parquet(tmp_path / f"part-{part}.parquet")
    frame[:0].to_parquet(tmp_path / "empty.parquet")
    (tmp_path / "_temporary").mkdir()
    frame.to_parquet(tmp_path / "_temporary" / "part-0.parquet")
    write("", "_SUCCESS")
    write("", ".part-0.parquet.crc")
    for source in (tmp_path, tmp_path / "*", tmp_path / "**" / "*.parquet"):
        assert_array_equal(rows_of(read_scores(source, target="y")).memory.values[:, 0], frame.p_b)
    frame.assign(p_a=-1.0).to_parquet(tmp_path / "part-3.parquet")
    with pytest.raises(InputError, match=r"part-3.parquet\), row 0 .* column 'p_a'"):
        read_scores(tmp_path, target="y")
    frame.drop(columns="p_a").to_parquet(tmp_path / "part-3.parquet")
    with pytest.raises(InputError, match=r"part-3.parquet\) has no column 'p_a'"):
        read_scores(tmp_path, target="y")


@pytest.mark.parametrize("labels", [["01", "2"], [2, 10], ["a/b", "c d"]])
def test_the_target_may_be_a_partition_key(tmp_path, labels):
    pd.DataFrame({"y": labels, "x": [1.0, 2.0]}).to_parquet(tmp_path, partition_cols=["y"])
    scores = read_scores(tmp_path, target="y", kind="marker")
    assert scores.labels == labels
    assert_array_equal(rows_of(scores).memory.values, rows_of(scores).memory.codes + 1)


@pytest.mark.usefixtures("small_shards")
def test_large_parquet_is_lazy(tmp_path, frame, no_compute, monkeypatch):
    frame.to_parquet(tmp_path / "s.parquet", row_group_size=7)
    monkeypatch.chdir(tmp_path)
    with no_compute():
        given = read_scores("s.parquet", target="y", labels=["b", "a", "c"], sample_weight="w")
    found = read_scores("s.parquet", target="y")
    monkeypatch.chdir(tmp_path.parent)
    assert rows_of(given).memory is None
    assert_holds(given, frame, weighted=True)
    assert_holds(found, frame)


@pytest.mark.usefixtures("small_shards", "client")
def test_workers_read_their_own_rows(tmp_path, frame):
    frame.to_parquet(tmp_path, partition_cols=["y"], row_group_size=7)
    assert_holds(read_scores(tmp_path, target="y"), frame)


@pytest.mark.usefixtures("small_shards")
def test_a_lazy_fault_names_its_row_and_column(tmp_path, frame):
    frame.loc[77, "p_a"] = None
    frame.to_parquet(tmp_path / "s.parquet", row_group_size=7)
    with pytest.raises(InputError, match=r"row 77 .* column 'p_a'"):
        read_scores(tmp_path / "s.parquet", target="y").persist()


@pytest.mark.usefixtures("small_shards")
def test_lazy_integer_labels_may_be_missing_in_one_row_group(tmp_path):
    table = pa.table({"y": [0, 1] * 30 + [None] + [1] * 59, "x": np.arange(120) / 2})
    pq.write_table(table, tmp_path / "s.parquet", row_group_size=7)
    scores = read_scores(tmp_path / "s.parquet", target="y", kind="marker", missing="drop")
    assert repr(scores.labels) == "[0, 1]"
    with pytest.warns(DistrocWarning, match="dropped 1 of 120"):
        assert rows_of(scores).summary().support.tolist() == [30, 89]


@pytest.mark.parametrize("cells", [100, 10_000])
@pytest.mark.parametrize("held", ["string", "large_string", "binary", "coded"])
def test_text_labels_are_tidied_in_every_row_group(tmp_path, monkeypatch, cells, held):
    monkeypatch.setattr(shards, "SHARD_CELLS", cells)
    texts = ["b", " a", "a"] * 20 + [None] * 20 + ["NA", "", "a", "b "] * 10
    y = pa.array(texts, "string" if held == "coded" else held)
    if held == "coded":  # with a category that no row has
        y = pa.array(["unused", *texts]).dictionary_encode()[1:]
    pq.write_table(
        pa.table({"y": y, "x": np.arange(120) / 2}), tmp_path / "s.parquet", row_group_size=7
    )
    options = {"labels": ["a", "b"], "kind": "marker", "missing": "drop"}
    with pytest.warns(DistrocWarning) as caught:
        census = rows_of(read_scores(tmp_path / "s.parquet", target="y", **options)).summary()
    assert census.support.tolist() == [50, 30]
    assert "dropped 40 of 120" in str(caught[0].message)


@pytest.mark.parametrize("y", [[["a"], ["b"]], [{"k": "a"}, {"k": "b"}]])
def test_a_nested_parquet_target_is_refused(tmp_path, y):
    pq.write_table(pa.table({"y": y, "x": [1, 2]}), tmp_path / "s.parquet")
    with pytest.raises(InputError, match=r"s\.parquet"):
        read_scores(tmp_path / "s.parquet", target="y", kind="marker")


def test_a_saved_index_is_no_score_but_may_be_the_target(tmp_path):
    frame = pd.DataFrame({"visit": [7, 7], "y": ["a", "b"], "x": [0.5, 1.5]})
    frame.set_index(["visit", "y"]).to_parquet(tmp_path / "s.parquet")
    scores = read_scores(tmp_path / "s.parquet", target="y", kind="marker")
    assert rows_of(scores).memory.values.tolist() == [0.5, 1.5]


def test_integers_that_float64_would_tie_are_refused(tmp_path):
    pq.write_table(pa.table({"y": [0, 1], "x": [2**53, 2**53 + 1]}), tmp_path / "s.parquet")
    with pytest.raises(InputError, match="column 'x' holds integers beyond"):
        read_scores(tmp_path / "s.parquet", target="y", kind="marker")
