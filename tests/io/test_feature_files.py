import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.io.read_features import read_features

TABLE = pd.DataFrame({"a": [0.5, 1.25, -3], "b": [1.0, 2, 3], "label": [10, 2, 10]})


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv", lambda path: TABLE.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")),
        ("t.csv.gz", lambda path: TABLE.rename(columns={"label": " Label"}).to_csv(path)),
        ("t.xlsx", lambda path: TABLE.to_excel(path, startrow=2)),
        ("t.parquet", TABLE.to_parquet),
    ],
)
def test_every_way_of_saving_gives_one_table(tmp_path, name, write):
    write(tmp_path / name)
    table = read_features(tmp_path / name, "label")
    np.testing.assert_array_equal(table.features, TABLE[["a", "b"]])
    assert (table.labels, table.codes.tolist()) == ((2, 10), [1, 0, 1])


def test_an_identifier_is_no_feature(tmp_path):
    TABLE.assign(patient_id=[1, 2, 3]).to_csv(path := tmp_path / "t.csv")
    with pytest.warns(dr.DistrocWarning, match="'patient_id' is taken for an identifier"):
        assert read_features(path, "label").features.shape == (3, 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",2,x", "line 3 has no finite value in column 'a'"),
        ("1,high,x", "line 3 .*'high'.* list the others in columns"),
        ("1,2,", "line 3 has no label"),
        ("1,2,NA", "may be a class or a missing value"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (path := tmp_path / "t.csv").write_text(f"a,b,label\n1,2,y\n{row}\n")
    with pytest.raises(dr.InputError, match=message):
        read_features(path, "label")


LONG = pd.DataFrame({"a": np.arange(12) / 4, "risk_index": [1, 2] * 6, "label": list("xy") * 6})
NUMBERINGS = {
    "X": range(1, 13),
    "sample": [3, 11, 0, 7, 4, 9, 1, 10, 2, 8, 6, 5],
    "PassengerId": [1, 1, 2] * 4,
    "level_0": [0] * 6 + [1] * 6,
    "rownames": list("abcdefghijkl"),
}


@pytest.mark.parametrize("name", NUMBERINGS)
def test_a_column_that_names_the_rows_is_no_feature(tmp_path, name):
    LONG.set_axis(pd.Index(NUMBERINGS[name], name=name)).to_csv(path := tmp_path / "t.csv")
    with pytest.warns(dr.DistrocWarning, match=f"'{name}' is taken for an identifier"):
        np.testing.assert_array_equal(read_features(path, "label").features, LONG.iloc[:, :2])


def test_a_parquet_index_is_no_feature(tmp_path):
    index = pd.MultiIndex.from_product([range(4), range(3)], names=["site", None])
    LONG.set_axis(index).astype({"label": "category"}).to_parquet(path := tmp_path / "t.parquet")
    with pytest.warns(dr.DistrocWarning, match="'site' is taken for an identifier"):
        np.testing.assert_array_equal(read_features(path, "label").features, LONG.iloc[:, :2])
    assert read_features(path, "label", ["site"]).features[:, 0].tolist() == index.codes[0].tolist()


@pytest.mark.parametrize("order", [sorted, list])
def test_a_feature_that_may_be_an_identifier_is_refused_unless_listed(tmp_path, order):
    LONG.assign(n=np.array(order(NUMBERINGS["sample"])) * 7).to_csv(path := tmp_path / "t.csv")
    with pytest.raises(dr.InputError, match=r"'n' may be a feature, but like an ident.* columns"):
        read_features(path, "label")
    assert read_features(path, "label", ["a", "n"]).features.shape == (12, 2)


@pytest.mark.parametrize("other", ["Very\xa0low", "very low\u200b"])
def test_two_spellings_of_a_label_are_not_silently_two_classes(tmp_path, other):
    (path := tmp_path / "t.csv").write_text(f"a,label\n1,very low\n2,high\n3,{other}\n", "utf-8")
    with pytest.raises(dr.InputError, match="may be one class or several"):
        read_features(path, "label")
    assert read_features(path, "label", labels=["very low", "high"]).codes.tolist() == [0, 1, 0]


def test_fractions_under_an_identifier_s_name_and_booleans_are_features(tmp_path):
    table = LONG.assign(refractive_idx=LONG.a + 1.3, smoker=LONG.a > 1)
    table.to_csv(path := tmp_path / "t.csv")
    expected = table.drop(columns="label").astype(float)
    np.testing.assert_array_equal(read_features(path, "label").features, expected)
    table.assign(smoker=[True, 0.5] * 6).to_csv(path)
    with pytest.raises(dr.InputError, match="'True' in column 'smoker'"):
        read_features(path, "label")


def test_a_folder_above_the_table_is_no_partition_key(tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    LONG.to_parquet(path := tmp_path / "lr=0.1/t.parquet")
    np.testing.assert_array_equal(read_features(path, "label").features, LONG.iloc[:, :2])
