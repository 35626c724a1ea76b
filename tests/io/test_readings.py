"""Files and objects that are easy to misread: each gives the right value, or says what it took."""

import gzip
import json
from decimal import Decimal

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFile

from distroc import InputError, Scores, read_scores
from distroc.data.kinds import LOGIT, PROBABILITY
from distroc.data.scores import rows_of
from distroc.io.read_features import read_features
from distroc.io.read_unlabelled import read_score_table
from tests.io.samples import CLEAN, ROWS, VALUES, assert_clean, codes

FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
CONFIDENCES = "truth,label,score\nno,no,0.95\nno,no,0.90\nyes,yes,0.80\nyes,yes,0.70\n"


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.mark.parametrize("held", [pa.decimal128(5, 2), pa.decimal128(38, 18), pa.decimal256(50, 9)])
@pytest.mark.parametrize("labels", [None, [0, 1], ["0", "1"]])
def test_decimals_are_read_as_their_text_is(tmp_path, held, labels):
    y = pa.array([Decimal(k % 2) for k in range(101)], held)
    s = pa.array([Decimal(k) / 100 for k in range(101)], held)
    pq.write_table(pa.table({"y": y, "s": s}), tmp_path / "s.parquet")
    frame = pd.read_parquet(tmp_path / "s.parquet")
    read = read_scores(tmp_path / "s.parquet", target="y", labels=labels)
    for scores in (read, Scores(frame.y, frame.s, labels=labels)):
        assert repr(scores.labels) == repr(labels or [0, 1])
        assert codes(scores) == [k % 2 for k in range(101)]
        assert rows_of(scores).memory.values[:, 1].tolist() == [k / 100 for k in range(101)]


@pytest.mark.parametrize(
    "source", ["", "t", "t/data", "t/data/k=1", "t/*/*/*.parquet", "**/*.parquet"]
)
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/notes.json", None),
    ],
)
def test_a_table_with_a_log_is_refused_however_it_is_reached(tmp_path, source, log, name):
    save(tmp_path / "t" / log, json.dumps({}).encode())
    save(tmp_path / "t/data/k=1/0.parquet", FRAME.to_parquet())
    if name is None:
        assert_clean(read_scores(tmp_path / source, target="y"))
        return
    with pytest.raises(InputError, match=f"the {name} table t has .* deleted rows"):
        read_scores(tmp_path / source, target="y")


@pytest.mark.parametrize(
    "source", ["run[1]/s.parquet", "run[1]", "run[1]/*.parquet", "run[1]/[s]*"]
)
def test_a_path_that_exists_is_no_pattern(tmp_path, source):
    save(tmp_path / "run[1]/s.parquet", FRAME.to_parquet())
    save(tmp_path / "run1/s.parquet", FRAME[::-1].to_parquet())
    assert_clean(read_scores(tmp_path / source, target="y"))
    assert codes(read_scores(tmp_path / "run[12]/*.parquet", target="y")) == [1, 1, 0]


@pytest.mark.parametrize("name", ["0.parquet", "000000_0", "part-0.csv"])
@pytest.mark.parametrize("pattern", ["", "/*"])
def test_empty_keys_that_mark_folders_are_passed_over(monkeypatch, name, pattern):
    filesystem = fsspec.filesystem("memory")
    content = CLEAN.encode() if name.endswith("csv") else FRAME.to_parquet()
    keys = {f"/marked/f=1/{name}": content, "/marked/": b"", "/marked/f=1_$folder$": b""}
    for key, data in keys.items():
        monkeypatch.setitem(filesystem.store, key, MemoryFile(filesystem, key, data))
    assert_clean(read_scores(f"memory://marked{pattern}", target="y"))


def test_an_empty_part_is_no_marker(tmp_path):
    save(tmp_path / "0.parquet", FRAME.to_parquet())
    save(tmp_path / "1.parquet", b"")
    with pytest.raises(InputError, match=r"1.parquet.* cannot be read"):
        read_scores(tmp_path, target="y")


@pytest.mark.parametrize("name", ["df.parquet.gzip", "df.parquet.gz", "df.pq.snappy", "s.csv.gzip"])
def test_a_codec_after_the_extension(write, name):
    content = gzip.compress(CLEAN.encode()) if "csv" in name else FRAME.to_parquet()
    assert_clean(read_scores(write(content, name), target="y"))


def test_a_file_url_is_decoded(write):
    assert_clean(read_scores(write(CLEAN, "my scores.csv").as_uri(), target="y"))


@pytest.mark.parametrize("at", [0, 2])
def test_a_long_cell_beside_cells_of_several_lines(read, at):
    notes = ["a\nb"] * 3
    notes[at] = "long text, " * 15_000
    assert_clean(read(FRAME.assign(note=notes).to_csv(index=False)))


@pytest.mark.parametrize("columns", [None, ["score"]])
def test_the_predicted_class_s_score_is_refused(write, columns):
    path, cause = write(CONFIDENCES), "predicted class in 'label'.* that of 'yes'"
    with pytest.raises(InputError, match=cause):
        read_scores(path, target="truth", columns=columns)
    with pytest.raises(InputError, match=r"never below 0\.5"):
        read_score_table(path, ("no", "yes"), PROBABILITY, columns, [])


def test_predictions_may_have_names_of_their_own(tmp_path):
    rows = {"y": [0, 1] * 6, "label": ["NEG", "POS"] * 6, "score": np.linspace(0.6, 0.9, 12)}
    pd.DataFrame(rows).to_parquet(tmp_path / "s.parquet")
    with pytest.raises(InputError, match="predicted class in 'label'"):
        read_scores(tmp_path / "s.parquet", target="y")


@pytest.mark.parametrize(
    "text",
    [
        CONFIDENCES.replace("0.9", "0.1"),
        CONFIDENCES.replace("0.9", "0.6"),  # the predictions of a high threshold
        CONFIDENCES.replace("score", "p_yes"),
    ],
)
def test_a_class_s_own_score_beside_predictions_is_read(read, text):
    assert read(text.replace("0.80", "0.99"), target="truth").labels == ["no", "yes"]


def test_a_chosen_column_is_named(read, write):
    text = "y,s\na,0.25\nb,0.75\n"
    assert "'probability' from column 's';" in repr(read(text).persist())
    assert "score column" in read(text)._repr_html_()
    assert "column" not in repr(read(text, columns=["s"])) + repr(read(CLEAN))
    assert read_score_table(write(text), ("a", "b"), LOGIT, None, []).chosen_column == "s"


@pytest.mark.parametrize("form", ["P (y={})", "{}_prob", "p[{}]"])
def test_columns_with_a_common_suffix_pair_by_name(read, form):
    cat, dog = form.format("cat"), form.format("dog")
    text = CLEAN.replace("cat,dog", f"{cat},{dog}")
    assert_clean(read(text, columns=[dog, cat], labels=["cat", "dog"]))


def test_columns_that_hint_at_their_classes_are_paired_by_name(read):
    columns = ["cat score", "prob of dog here"]
    text = CLEAN.replace("cat,dog", ",".join(columns))
    assert_clean(read(text, columns=columns[::-1], labels=["cat", "dog"]))


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("y,predict,p0,p1\n0,0,0.75,0.25\n1,1,0.25,0.75\n", "probability"),
        ("y,predict,p0,p1\n0,0,3,-1\n1,1,-2,2\n", "logit"),
        ("y,p_value,p_0,p_1\n0,0.1,0.75,0.25\n1,0.2,0.25,0.75\n", "probability"),
    ],
)
def test_a_column_that_only_starts_like_the_scores_is_no_class(read, text, kind):
    assert read(text, kind=kind).labels == [0, 1]


class BFloat16Tensor:
    """Refuses NumPy as PyTorch does."""

    def __init__(self, values, requires_grad=True, narrow=True):
        self.values, self.requires_grad, self.narrow = values, requires_grad, narrow

    def detach(self):
        return BFloat16Tensor(self.values, False, self.narrow)

    def cpu(self):
        return self

    def float(self):
        return BFloat16Tensor(self.values, self.requires_grad, False)

    def numpy(self, *_, **__):
        if self.requires_grad or self.narrow:
            raise RuntimeError if self.requires_grad else TypeError
        return np.array(self.values, np.float32)

    __array__ = numpy


def test_tensors_with_gradients_or_in_bfloat16():
    assert_clean(Scores(FRAME.y, BFloat16Tensor(VALUES)))
    assert_clean(Scores(FRAME.y, list(map(BFloat16Tensor, VALUES))))


@pytest.mark.parametrize(
    ("text", "options", "flag"),
    [
        (CLEAN.replace("0.75", "-1"), {}, "--kind logit"),
        (CLEAN.replace("0.75", ""), {}, "--missing drop"),
        (CLEAN + "fox,1,0\n", {}, "--columns and their classes, in the same order, in --labels"),
        (CLEAN + "fox,1,0\n", {"labels": ["cat", "dog"]}, "add it to --labels"),
        (CLEAN, {"sample_weight": "w"}, "which --sample-weight names"),
        ("y,p_a,p_b,q_a,q_b\na,1,0,1,0\nb,0,1,0,1\n", {}, "(--columns)"),
    ],
)
def test_errors_name_flags_after_they_are_restated(read, text, options, flag):
    with pytest.raises(InputError) as caught:
        read(text, **options)
    assert flag in caught.value.for_command_line()
    assert "--" not in str(caught.value).rpartition(".csv")[2]


def test_only_a_column_of_words_may_be_no_feature(write):
    with pytest.raises(InputError, match=r"not a number.*If it is no feature"):
        read_features(write("y,x,note\na,0.5,u\nb,0.7,v\n"), "y")
