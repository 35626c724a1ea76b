import numpy as np
import openpyxl
import pandas as pd
import pytest

from distroc import read_scores
from distroc.data import shards


@pytest.fixture
def write(tmp_path):
    def write(content, name="scores.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **options: read_scores(write(content), **{"target": "y"} | options)


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "scores.xlsx")
        return tmp_path / "scores.xlsx"

    return workbook


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_CELLS", 100)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    scores = rng.dirichlet([1, 1, 1], 120)
    columns = {"p_b": scores[:, 0], "p_a": scores[:, 1], "p_c": scores[:, 2]}
    y = np.array(["b", "a", "c"])[scores.argmax(axis=1)]
    return pd.DataFrame({"y": y, **columns, "w": rng.integers(1, 4, 120)})
