"""The same three rows as common tools write them."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import distroc as dr
from distroc import InputError, LimitError, Scores, read_costs, read_scores
from distroc.data.kinds import PROBABILITY
from distroc.data.scores import rows_of
from distroc.io.read_unlabelled import read_score_table
from tests.io.samples import CLEAN, ROWS, VALUES, assert_clean, assert_holds, codes

Y = ["cat", "dog", "dog"]
RECORDS = [
    sorted(
        ({"label": label, "score": score} for label, score in zip(Y, row, strict=False)),
        key=lambda record: -record["score"],
    )
    for row in VALUES
]
SPARK = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
CELLS = {
    "list": pa.array(VALUES),
    "large list of float32": pa.array(VALUES, pa.large_list(pa.float32())),
    "fixed list": pa.array(VALUES, pa.list_(pa.float64(), 2)),
    "Spark": pa.array([{"type": 1, "values": row} for row in VALUES], SPARK),
    "records": pa.array(RECORDS),
    "struct": pa.array([{"dog": dog, "cat": cat} for cat, dog in VALUES]),
}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def save(table, path):
    if path.suffix == ".jsonl":
        path.write_text(lines(table.to_pylist()))
    else:
        (pq.write_table if path.suffix == ".parquet" else pa.feather.write_feather)(table, path)
    return path


@pytest.mark.parametrize("name", ["s.parquet", "s.feather", "s.jsonl"])
@pytest.mark.parametrize("cells", CELLS.values(), ids=CELLS)
def test_a_column_with_all_scores_in_each_cell(tmp_path, name, cells):
    if (name, cells.type) == ("s.jsonl", SPARK):
        cells = CELLS["list"]
    others = {"latency": [0.2, 0.7, 0.1], "embedding": [[1.5, 2, 3]] * 3, "raw": [[3, -3]] * 3}
    path = save(pa.table({"y": Y, "probs": cells, **others}), tmp_path / name)
    assert_clean(scores := read_scores(path, target="y"))
    assert "from column 'probs'" in repr(scores)
    assert_clean(read_scores(path, target="y", columns=["probs"], labels=["cat", "dog"]))


def test_sparse_vectors_of_spark(tmp_path):
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [1.0]}
    cells = pa.array([sparse, {"type": 1, "values": [0.5, 0.25, 0.25]}, sparse], SPARK)
    path = save(pa.table({"label": [2.0, 0.0, 1.0], "probability": cells}), tmp_path / "s.parquet")
    values = rows_of(read_scores(path, target="label")).memory.values
    assert values.tolist() == [[0, 0, 1], [0.5, 0.25, 0.25], [0, 0, 1]]


@pytest.mark.parametrize("as_records", [False, True])
def test_lists_in_parquet_stay_lazy(tmp_path, frame, small_shards, no_compute, as_records):
    cells = frame[["p_b", "p_a", "p_c"]].to_numpy().tolist()
    if as_records:
        cells = [[{"label": k, "score": p} for k, p in zip("bac", r, strict=True)] for r in cells]
    table = pa.table({"y": frame.y, "p": cells, "w": frame.w})
    pq.write_table(table, tmp_path / "s.parquet", row_group_size=50)
    with no_compute():
        scores = read_scores(tmp_path, target="y", labels=list("bac"), sample_weight="w")
    assert rows_of(scores).memory is None
    assert_holds(scores, frame, weighted=True)
    cells[107] = cells[107][:2]
    pq.write_table(pa.table({"y": frame.y, "p": cells}), tmp_path / "s.parquet", row_group_size=50)
    with pytest.raises(InputError, match=r"row 107 .* has 2 scores in column 'p', and the first"):
        dr.pairwise_auc(read_scores(tmp_path, target="y", labels=list("bac")))


@pytest.mark.parametrize("form", [list, np.array, lambda row: list(np.array(row))])
def test_lists_as_text(read, form):
    frame = pd.DataFrame({"y": Y, "p": list(map(form, VALUES)), "w": [1, 2, 3]})
    scores = read(frame.to_csv(), sample_weight="w")
    assert_clean(scores)
    assert rows_of(scores).memory.weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[0.5 ...]", "line 3 has '...' in column 'p', which is not a number"),
        ("[0.5]", "line 3 has 1 scores"),
        ("", "line 3 has a missing score"),
    ],
)
def test_a_broken_list_is_named(read, cell, message):
    with pytest.raises(InputError, match=message):
        read(f"y,p\ncat,[0.5 0.5]\ndog,{cell}\n", columns=["p"])


def test_lists_that_may_be_misread_are_not_read_in_silence(read):
    with pytest.raises(InputError, match="lists that may be the scores in 'p', 'q'"):
        read("y,p,q\na,[1 0],[1 0]\nb,[0 1],[0 1]\n")
    with pytest.raises(InputError, match=r"3 score.* only the classes 'a', 'b'. List every class"):
        read("y,p\na,[1 0 0]\nb,[0 1 0]\n")
    with pytest.raises(InputError, match=r"'s' may be the score.* may be in 'p'"):
        read("y,s,p\na,0.5,[3 1]\nb,1.5,[1 4]\n", kind="logit")
    with pytest.raises(InputError, match="holds lists in 'p', where a row needs one value"):
        read("y,s,p\na,0.5,[3 1]\nb,1,[1 4]\n", sample_weight="p")


ZERO_SHOT = [
    {"sequence": "t", "labels": [r["label"] for r in row], "scores": [r["score"] for r in row]}
    for row in RECORDS
]
IN_MEMORY = {
    "records": RECORDS,
    "zero-shot": ZERO_SHOT,
    "dicts": [{"dog": dog, "cat": cat} for cat, dog in VALUES],
    "series of records": pd.Series(RECORDS, index=[5, 6, 7]),
    "series of arrays": pd.Series(list(np.array(VALUES))),
    "polars": pl.Series(VALUES),
    "arrow": pa.chunked_array([RECORDS[:1], RECORDS[1:]]),
}


@pytest.mark.parametrize("cells", IN_MEMORY.values(), ids=IN_MEMORY)
def test_cells_in_memory(cells):
    assert_clean(scores := Scores(Y, cells))
    assert dr.roc_points(scores, [[1, 2]]).point(0).predict(cells).tolist() == Y


def test_json_lines_of_a_pipeline(write):
    rows = [row | {"y": y} for row, y in zip(ZERO_SHOT, Y, strict=True)]
    assert_clean(read_scores(write(lines(rows), "s.jsonl"), target="y"))
    rows = [{"y": f"2020-01-0{1 + (y == 'dog')}", "p": p} for p, y in zip(VALUES, Y, strict=True)]
    assert read_scores(write(lines(rows), "s.json"), target="y").labels[1] == "2020-01-02"
    with pytest.raises(InputError, match="is not JSON Lines"):
        read_scores(write(json.dumps(rows), "s.json"), target="y")
    with pytest.raises(InputError, match="line 4 has a missing score"):
        read_scores(write(lines(rows[:2]) + '\n{"y": "2020-01-01"}', "s.jsonl"), target="y")


TOP_2 = [[{"label": a, "score": 0.6}, {"label": b, "score": 0.3}] for a, b in ("ab", "bc", "ca")]


@pytest.mark.parametrize(
    "cells", [TOP_2, TOP_2[:1] * 3, [row[:1] for row in TOP_2], [row[0] for row in TOP_2]]
)
def test_the_top_few_are_refused_by_cause(tmp_path, cells):
    point = dr.roc_grid(Scores(list("abc"), np.eye(3)), resolution=3).point(0)
    path = save(pa.table({"y": list("abc"), "p": cells}), tmp_path / "s.jsonl")
    for use in (Scores, lambda _, p: point.predict(p), lambda *_: read_scores(path, target="y")):
        with pytest.raises(InputError, match="not the top few"):
            use(list("abc"), cells)


@pytest.mark.parametrize(
    "truth",
    [np.eye(2)[[0, 1, 1]], pd.get_dummies(Y).iloc[:, ::-1], pd.get_dummies(Y, prefix="is")],
)
@pytest.mark.parametrize("labels", [None, ["cat", "dog"]])
def test_one_hot_truth(truth, labels):
    scores = Scores(truth, pd.DataFrame(VALUES, columns=["cat", "dog"]), labels=labels)
    assert dr.roc_points(scores, [[1, 1]]).point(0).counts.trace() in (2, 3)
    assert [scores.labels[code] for code in codes(scores)] == Y
    assert rows_of(scores).memory.values[0, scores.labels.index("cat")] == 0.75


def test_one_hot_truth_is_checked_also_when_lazy():
    import dask.array as da

    for row, cause in (([1, 1], "one-hot truth"), ([0.9, 0.1], "one-hot"), ([0, 0], "no label")):
        marks = np.array([[1, 0], [0, 1], row])
        for truth in (marks, da.from_array(marks, 2)):
            with pytest.raises(InputError, match=f"row 2 .* {cause}"):
                dr.pairwise_auc(Scores(truth, VALUES))
    with pytest.raises(InputError, match="y_true has 3 columns, and there are 2 classes"):
        Scores(np.eye(3), VALUES, labels=[0, 1])


@pytest.mark.parametrize("form", ["P (y={})", "{}_prob", "p[{}]", "Prob. {} (test)"])
def test_a_class_s_name_inside_a_pattern(read, form):
    header = ",".join(map(form.format, ["cat", "dog"]))
    rows = CLEAN.replace("cat,dog", header).splitlines()
    text = "\n".join(f"{row},{age}" for row, age in zip(rows, ["age", 3, 4, 5], strict=True))
    assert_clean(read(text))
    with pytest.raises(InputError, match="no score column named after 'dgo';"):
        read(text + "\ndgo,0,1,3")


def test_a_name_at_the_end_and_a_lone_score_come_first(read):
    assert_clean(
        read("y,cat_lo,dog_lo,p_cat,p_dog\ncat,0,0,.75,.25\ndog,0,0,.5,.5\ndog,0,0,.125,.875")
    )
    assert_clean(read("y,cat_note,dog_note,s\ncat,u,v,.25\ndog,u,v,.5\ndog,u,v,.875"))


def test_names_that_r_made_valid(read):
    text = "true.class,high,very.low,X1st\nvery low,0,1,0\nhigh,1,0,0\n1st,0,0,1\n"
    scores = read(text, target="true class")
    assert (scores.labels, codes(scores)) == (["high", "very low", "1st"], [1, 0, 2])


def test_columns_with_labels_always_pair(read):
    text = "y,a,b,other\na,1,0,0\nb,0,1,0\nc,0,0,1\n"
    scores = read(text, columns=["a", "b", "other"], labels=list("abc"))
    assert rows_of(scores).memory.values.tolist() == np.eye(3).tolist()
    with pytest.raises(InputError, match="'a' is named after 'a', but stands in the place of 'b'"):
        read(text, columns=["b", "a", "other"], labels=list("abc"))


@pytest.mark.parametrize("delimiter", [" ", ","])
@pytest.mark.parametrize("fmt", ["%.18e", "%.6f"])
def test_savetxt(read, delimiter, fmt):
    text, header = io.StringIO(), delimiter.join(["y", "p0", "p1"])
    np.savetxt(text, np.column_stack([[0, 1, 1], VALUES]), fmt, delimiter, header=header)
    scores = read(text.getvalue())
    assert (codes(scores), rows_of(scores).memory.values.tolist()) == ([0, 1, 1], VALUES)
    assert fmt == "%.6f" or scores.labels == [0, 1]
    assert codes(read(text.getvalue(), labels=[1, 0])) == [1, 0, 0]


def test_npz(tmp_path, monkeypatch):
    path = tmp_path / "s.npz"
    np.savez_compressed(
        path, y=Y, p=np.array(VALUES, ">f2"), hot=np.eye(2)[[0, 1, 1]], x=np.ones(9)
    )
    assert_clean(read_scores(path, target="y", columns="p"))
    assert_clean(read_scores(path, target="hot", labels=["cat", "dog"]))
    monkeypatch.setattr("distroc.io.formats.arrow.MAX_ARROW_BYTES", 100)
    with pytest.raises(LimitError, match="unpacks to more than"):
        read_scores(path, target="y")
    monkeypatch.undo()
    np.savez(path, y=np.array(Y, object), p=VALUES)
    with pytest.raises(InputError, match="pickled objects in 'y'"):
        read_scores(path, target="y")


def test_one_hot_npy(tmp_path):
    np.save(tmp_path / "s.npy", VALUES)
    np.save(tmp_path / "y.npy", np.eye(2, dtype=bool)[[0, 1, 1]])
    assert codes(read_scores(tmp_path / "s.npy", target=tmp_path / "y.npy")) == [0, 1, 1]


def test_feather_of_pandas_and_polars(tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"y": "category"})
    frame.to_feather(tmp_path / "s.feather")
    pl.DataFrame({"y": pl.Series(Y, dtype=pl.Categorical), "p": VALUES}).write_ipc(
        tmp_path / "s.arrow"
    )
    pl.DataFrame({"y": Y, "p": RECORDS}).write_ipc_stream(tmp_path / "s.ipc")
    for path in tmp_path.iterdir():
        assert_clean(read_scores(path, target="y"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_named_and_then_read(read, write, encoding):
    content = CLEAN.replace("dog", "bébé").encode(encoding)
    with pytest.raises(InputError, match=r"encoding='cp1252'.* encoding='utf-16'"):
        read(content)
    assert read(content, encoding=encoding).labels == ["cat", "bébé"]
    costs = write("true:é:b\né:0:1,500\nb:2:0".encode(encoding))
    assert read_costs(costs, encoding=encoding, sep=":", decimal=",").loc["é", "b"] == 1.5


def test_percentages_and_decimal_marks(read):
    assert_clean(read("y;cat;dog\ncat;75%;25 %\ndog;50%;50\xa0%\ndog;12,5%;87,5%\n"))
    assert rows_of(read("y,s\na,8.1%\nb,57%")).memory.values[:, 1].tolist() == [0.081, 0.57]
    text = "y;x\na;1.125\nb;2.250\n"
    with pytest.raises(InputError, match=r"else give decimal='\.'"):
        read(text, kind="marker")
    assert rows_of(read(text, kind="marker", decimal=".")).memory.values.tolist() == [1.125, 2.25]
    assert rows_of(read(text, kind="marker", decimal=",")).memory.values.tolist() == [1125, 2250]
    with pytest.raises(InputError, match=r"line 2 has '0.125' .* the decimal mark is ','"):
        read(text.replace("1.125", "0.125"), kind="marker", decimal=",")


@pytest.mark.parametrize(
    "options", [{"encoding": "hex"}, {"sep": ";;"}, {"decimal": ";"}, {"sheet": "a"}, {"on": "id"}]
)
def test_bad_options_are_named(read, options):
    with pytest.raises(InputError, match=f"{next(iter(options))}="):
        read(CLEAN, **options)


def test_a_sheet_by_name_or_place(workbook):
    path = workbook(train=[ROWS[0], *ROWS[:0:-1]], test=ROWS)
    assert_clean(read_scores(path, target="y", sheet="test"))
    assert_clean(read_scores(path, target="y", sheet=2))
    with pytest.raises(InputError, match=r"no sheet 'tset'. Did you mean 'test'"):
        read_scores(path, target="y", sheet="tset")


def test_costs_of_yardstick(write):
    costs = read_costs(write("truth,estimate,cost\nill,well,20\nwell,ill,1\n"))
    assert costs.to_numpy().tolist() == [[0, 20], [1, 0]]


def test_ranked_lists_are_paired_with_their_names_or_refused(tmp_path, read):
    table = pa.Table.from_pylist(ZERO_SHOT).append_column("y", [Y])
    for name in ("s.parquet", "s.feather"):
        assert_clean(scores := read_scores(save(table, tmp_path / name), target="y"))
    point = dr.optimize(scores, costs=[[0, 1], [1, 0]], rule="weights")
    for frame in (table, table.to_pandas(), pl.from_arrow(table)):
        assert point.predict(frame).tolist() == Y
    with pytest.raises(InputError, match="lists of class names beside 'scores'"):
        read(table.to_pandas().to_csv(), columns=["scores"])


def test_records_are_never_paired_by_place(tmp_path):
    with pytest.raises(InputError, match="no column is named after 0, 1"):
        Scores([0, 1, 1], RECORDS, labels=[0, 1])
    path = save(pa.table({"y": [0, 1, 1], "p": RECORDS}), tmp_path / "s.parquet")
    with pytest.raises(InputError, match="Spell the true classes as"):
        read_scores(path, target="y", labels=[0, 1])


def test_an_archive_s_classes_give_the_order(tmp_path):
    np.savez(tmp_path / "s.npz", y=Y, p=np.fliplr(VALUES), classes=["dog", "cat"])
    assert_clean(read_scores(tmp_path / "s.npz", target="y"))


def test_an_archive_s_classes_may_be_numbers_and_need_no_target(tmp_path):
    np.savez(tmp_path / "s.npz", y=[3, 7, 7], p=np.fliplr(VALUES), classes=[7, 3])
    assert rows_of(read_scores(tmp_path / "s.npz", target="y")).memory.values.tolist() == VALUES
    np.savez(tmp_path / "s.npz", p=np.fliplr(VALUES), classes=["dog", "cat"])
    table = read_score_table(tmp_path / "s.npz", ("cat", "dog"), PROBABILITY, None, [])
    assert table.load()["y_score"][["cat", "dog"]].to_numpy().tolist() == VALUES


def test_one_hot_lists_are_the_truth_and_not_the_scores(tmp_path, read):
    frame = pd.DataFrame({"y": [0, 1] * 5, "hot": [[1, 0], [0, 1]] * 5, "s": [0.25, 0.75] * 5})
    frame.to_parquet(path := tmp_path / "s.parquet")
    with pytest.raises(InputError, match="'s' may be the score"):
        read_scores(path, target="y")
    for scores in (
        read_scores(path, target="hot", columns="s"),
        read(frame.to_csv(), target="hot", columns="s"),
    ):
        assert (scores.labels, codes(scores)) == ([0, 1], [0, 1] * 5)
    with pytest.raises(InputError, match="like one-hot truth"):
        read("y,a_true,b_true,u,v\n" + "a,1,0,.5,.5\nb,0,1,.5,.5\n" * 5)


def test_text_that_only_looks_like_lists_or_scores(read, write):
    text = 'y,age,s,a_note,b_note,a_url,b_url\na,"[0,40)",.25,u,v,w,x\nb,"[40,99]",.75,u,v,w,x\n'
    assert rows_of(read(text, segment="age")).segments == ("[0,40)", "[40,99]")
    assert read(text, target="age").labels == ["[0,40)", "[40,99]"]
    rows = [{"y": "NaN?", "s": 0.25, "x": float("nan")}, {"y": "b", "s": 0.5, "x": 1}]
    assert read_scores(write(lines(rows), "s.jsonl"), target="y", columns="s").labels[0] == "NaN?"


@pytest.mark.parametrize("names", ["['dog', 'cat']", "['dog' 'cat']", '["dog","cat"]'])
@pytest.mark.parametrize("options", [{}, {"labels": ["cat", "dog"]}, {"columns": ["scores"]}])
def test_a_csv_pairs_lists_with_names_that_every_row_repeats(read, names, options):
    table = pd.DataFrame({"y": Y, "labels": names, "scores": [row[::-1] for row in VALUES]})
    scores = read(table.to_csv(index=False), **options)
    assert [scores.labels[code] for code in codes(scores)] == Y
    cats = rows_of(scores).memory.values[:, scores.labels.index("cat")]
    assert cats.tolist() == [row[0] for row in VALUES]
