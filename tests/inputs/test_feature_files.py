import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.inputs.feature_files import read_features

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
