import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from distroc import InputError, LimitError, Scores, read_costs, read_scores
from distroc.io import table
from distroc.io.formats import csv, xlsx
from tests.io.samples import CLEAN, ROWS, assert_clean


def test_the_size_of_text_counts_unpacked_and_over_all_parts(tmp_path, write, monkeypatch):
    monkeypatch.setattr(csv, "MAX_TEXT_BYTES", 4 * len(CLEAN))
    for number in range(5):
        assert_clean(read_scores(write(CLEAN, f"part-{number}.csv"), target="y"))
    packed = write(gzip.compress(CLEAN.encode() * 9), "s.csv.gz")
    for path in (write(CLEAN * 9), packed, tmp_path):
        with pytest.raises(LimitError, match="Parquet"):
            read_scores(path, target="y")


@pytest.mark.parametrize("limit", ["MAX_XLSX_BYTES", "MAX_UNPACKED_XLSX_BYTES"])
def test_the_size_of_a_workbook(workbook, monkeypatch, limit):
    monkeypatch.setattr(xlsx, limit, 200)
    with pytest.raises(LimitError, match="Parquet"):
        read_scores(workbook(s=ROWS), target="y")


def test_a_stray_cell_far_from_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["AG1048576"] = "y"
    book.save(tmp_path / "s.xlsx")
    with pytest.raises(LimitError, match="reaches to the cell AG1048576"):
        read_scores(tmp_path / "s.xlsx", target="y")


def test_wide_tables(read, tmp_path, frame, monkeypatch):
    with pytest.raises(LimitError, match="65,537 columns"):
        read("y" + ",x" * 2**16)
    with pytest.raises(LimitError, match="a line of more than 4 MiB"):
        read(CLEAN + "x" * 2 * csv.MAX_LINE_BYTES)
    monkeypatch.setattr(table, "MAX_FILE_COLUMNS", 4)
    frame.to_parquet(tmp_path / "s.parquet")
    with pytest.raises(LimitError, match="5 columns"):
        read_scores(tmp_path / "s.parquet", target="y")


@pytest.mark.parametrize("n_rows", [5_001, 60_000])
def test_too_many_classes(write, n_rows):
    path = write("true,pred,cost\n" + "".join(f"r{row},a,1\n" for row in range(n_rows)))
    matrix = write(path.read_text().replace("pred,cost", "r0,r1"), "matrix.csv")
    for read in (read_costs, lambda _: read_costs(matrix), lambda p: read_scores(p, target="true")):
        with pytest.raises(LimitError, match="5,000 classes"):
            read(path)


@pytest.mark.parametrize(
    "values", [np.array([2**53, 2**53 + 1]), 1 + np.arange(2) * np.finfo(np.longdouble).eps]
)
def test_scores_that_float64_would_tie_are_refused(tmp_path, values):
    if values.dtype.kind == "f" and values.itemsize == 8:
        pytest.skip("a long double is a float64 on this platform")
    for y_score in (values, pd.Series(values), pd.DataFrame({"x": values})):
        with pytest.raises(InputError, match="float64 would round"):
            Scores([0, 1], y_score, kind="marker")
    np.save(tmp_path / "s.npy", values)
    np.save(tmp_path / "y.npy", [0, 1])
    with pytest.raises(InputError, match=r"s\.npy holds .* float64 would round"):
        read_scores(tmp_path / "s.npy", target=tmp_path / "y.npy", kind="marker")
    assert Scores([0, 1], np.arange(2, dtype=values.dtype), kind="marker").labels == [0, 1]
