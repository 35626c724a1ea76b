import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from distroc import InputError
from distroc.data.kinds import as_kind
from distroc.errors import RowError
from distroc.io.read_unlabelled import read_score_table


def open_table(path, labels=("cat", "dog"), kind="probability", columns=None, keep=()):
    return read_score_table(path, tuple(labels), as_kind(kind), columns, list(keep))


def test_table_keeps_original_text_and_restates_rows(write):
    table = open_table(write("Run 1\nid,p_dog,p_cat\n007,0.25,0.75\n\nNA,,1\n"), keep=["ID"])
    [(scores, others)] = table.batches()
    expected = pd.DataFrame({"p_dog": [0.25, np.nan], "p_cat": [0.75, 1]})
    pd.testing.assert_frame_equal(scores["y_score"], expected)
    assert others.to_dict("list") == {"id": ["007", "NA"]}
    with pytest.raises(InputError, match=r"scores\.csv, line 5 is wrong"), table.placing_errors():
        raise RowError(1, "is wrong.")


def test_table_by_position_is_an_array(write):
    [(scores, others)] = open_table(write("u,v\n1,2\n"), columns=["v", "u"]).batches()
    assert scores["y_score"].tolist() == [[2, 1]]
    assert others.shape == (1, 0)


@pytest.mark.parametrize("text", ["my score\n0.5\n0.25\n", "id,my score\n1,0.5\n2,0.25\n"])
def test_table_of_one_score(write, text):
    [(scores, _)] = open_table(write(text), keep=["id"] if "id" in text else []).batches()
    assert scores["y_score"].tolist() == [[0.5], [0.25]]


@pytest.mark.parametrize("text", ["0.5\n0.25\n", "id,u,v\n7,0,1\n8,0.5,0.5\n", "s\n0,5\n1,5\n"])
def test_table_never_takes_data_for_a_header(write, text):
    with pytest.raises(InputError):
        open_table(write(text), labels=[0, 1])


@pytest.mark.usefixtures("small_shards")
def test_table_batches_are_bounded(tmp_path, frame):
    values = frame[["p_b", "p_a", "p_c"]]
    frame.to_parquet(tmp_path / "s.parquet")
    np.save(tmp_path / "s.npy", values)
    for name, keep in (("s.parquet", ["y"]), ("s.npy", [])):
        batches = list(open_table(tmp_path / name, labels=list("bac"), keep=keep).batches())
        assert max(scores["y_score"].size for scores, _ in batches) <= 100
        assert_array_equal(np.concatenate([scores["y_score"] for scores, _ in batches]), values)
        assert_array_equal(pd.concat([others for _, others in batches]), frame[keep])


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        *((name, ["cat", "dog"]) for name in ("cat_prob", "P(cat)", "probCat", "p_not_dog")),
        ("p.not.spam.", ["not spam", "spam"]),
        ("p0", [0, 1]),
        ("p_0", [False, True]),
    ],
)
def test_a_lone_score_of_the_first_class_is_refused(write, name, labels):
    with pytest.raises(InputError, match=f"named after the class {labels[0]!r}"):
        open_table(write(f"{name}\n0.5\n"), labels=labels)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        *((name, ["cat", "dog"]) for name in ("dog_prob", "catboost", "not_cat_but_dog")),
        ("P(not spam)", ["spam", "not spam"]),
        ("model_v2.0", [0, 1]),
        ("p_1", [-1, 1]),
        ("score", ["+", "-"]),
    ],
)
def test_other_lone_scores_get_no_warning(write, name, labels):
    assert open_table(write(f"{name}\n0.5\n"), labels=labels).n_rows == 1


@pytest.mark.parametrize("header", ["p_cat,p_dog,p_fox", "cat,dog,fox"])
def test_the_score_of_a_further_class_is_refused(write, header):
    path = write(f"{header}\n0.1,0.05,0.85\n")
    with pytest.raises(InputError, match="fox' looks like the score of a class that the point"):
        open_table(path)
    assert open_table(path, columns=header.split(",")[:2]).n_rows == 1
    assert open_table(path, keep=header.split(",")[2:]).n_rows == 1
