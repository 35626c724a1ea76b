"""No command loses a file: not an input, and not one that it did not write."""

import os
import stat
import sys
from pathlib import Path

import fsspec
import numpy as np
import openpyxl
import pandas as pd
import pytest

import distroc as dr
from distroc.report.page import Picture
from distroc.storage.location import Location

WRITERS = {
    "apply p.json scores.csv": "out.csv",
    "apply p.json scores.csv --keep id": "out.xlsx",
    "apply p.json scores.csv --keep y": "out.parquet",
    "export p.json": "out.py",
    "export p.json --dialect sqlite": "out.sql",
    "export p.json ": "out.onnx",
    "report p.json": "out.html",
    "tune scores.csv --target y --cv 0 --rule calibrated": "out.json",
    "best s.zarr": "out.json",
}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and links")


@pytest.fixture(autouse=True)
def point(run, monkeypatch):
    monkeypatch.setattr(Picture, "of", lambda draw, caption, *_: Picture("", caption, 1))
    scores = dr.read_scores("scores.csv", target="y")
    dr.roc_points(scores, np.ones((1, 3))).best().save("p.json")


@pytest.fixture
def surface(point):
    return dr.roc_points(dr.read_scores("scores.csv", target="y"), np.ones((1, 3))).save("s.zarr")


@posix_only
@pytest.mark.usefixtures("surface")
@pytest.mark.parametrize(("command", "name"), WRITERS.items())
def test_only_earlier_output_is_replaced_and_it_keeps_its_mode(run, command, name):
    mine = 'My notes on an "operating_point", exported by distroc.\n'
    path = Path(name)
    path.write_text(mine)
    path.chmod(0o640)
    assert "--overwrite" in run(f"{command} --out {name}", 2).stderr
    assert path.read_text() == mine
    run(f"{command} --out {name} --overwrite")
    run(f"{command} --out {name}")
    assert path.read_bytes() != mine.encode()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_table_that_looks_like_decisions_is_not_taken_for_them(run):
    Path("truth.csv").write_text("id,decision\n0,a\n1,b\n")
    run("apply p.json scores.csv --keep id --out truth.csv", 2)

    run("apply p.json scores.csv --keep id --out d.csv")
    run("apply p.json scores.csv --out d.csv")
    pd.read_csv("d.csv").assign(checked="a").to_csv("d.csv", index=False)
    run("apply p.json scores.csv --out d.csv", 2)

    run("apply p.json scores.csv --out d.xlsx")
    book = openpyxl.load_workbook("d.xlsx")
    book.create_sheet("notes")
    book.save("d.xlsx")
    run("apply p.json scores.csv --out d.xlsx", 2)


def test_a_log_of_points_is_not_a_point(run):
    Path("log.json").write_text(2 * run("evaluate p.json scores.csv --target y --json").stdout)
    run("tune scores.csv --target y --out log.json", 2)


def test_earlier_decisions_are_known_behind_a_url(run, tmp_path):
    folder = f"memory://{tmp_path.name}"
    for _ in range(2):
        run(f"apply p.json scores.csv --out {folder}/d.csv")
    fsspec.filesystem("memory").pipe_file(f"{folder}/d.csv", Path("scores.csv").read_bytes())
    assert "--overwrite" in run(f"apply p.json scores.csv --out {folder}/d.csv", 2).stderr
    refused = run(f"apply p.json {folder}/*.csv --out {folder}/d.csv --overwrite", 2)
    assert "over an input" in refused.stderr


@posix_only
@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("parts/part-*.csv", "parts/part-1.csv"),
        ("p*s/*.csv", "parts/../parts/part-1.csv"),
        ("parts", "parts/part-1.csv"),
        ("parts", "parts/part-2.csv"),
        ("linked", "parts/part-1.csv"),
        ("soft.csv", "parts/part-1.csv"),
        ("parts/part-1.csv", "soft.csv"),
        ("parts/part-*.csv", "hard.csv"),
        ("file://{here}/parts/part-1.csv", "parts/part-1.csv"),
        ("parts/part-1.csv", "local://{here}/parts/part-1.csv"),
        ("simplecache::file://{here}/parts/part-1.csv", "parts/part-1.csv"),
    ],
)
def test_an_input_is_never_replaced_however_it_is_spelt(run, source, out):
    content = Path("scores.csv").read_bytes()
    for folder in ("parts", "linked"):
        Path(folder).mkdir()
    for name in ("part-0.csv", "part-1.csv"):
        Path("parts", name).write_bytes(content)
    Path("soft.csv").symlink_to("parts/part-1.csv")
    Path("linked/part-0.csv").symlink_to("../parts/part-1.csv")
    os.link("parts/part-1.csv", "hard.csv")
    line = f"apply p.json {source} --out {out} --overwrite".format(here=Path.cwd())
    assert "over an input" in run(line, 2).stderr
    assert Path("parts/part-1.csv").read_bytes() == content


@pytest.mark.usefixtures("surface")
@pytest.mark.parametrize(
    "line",
    [
        "tune scores.csv --truth t.csv --on id --out t.csv",
        "tune scores.csv --target y --priors-from t.csv --out t.csv",
        "tune s.npy --target y.npy --out y.npy",
        "report p.json --held-out t.csv --target y --out t.csv",
        "report s.zarr --costs costs.csv --out costs.csv",
        "report p.json --out p.json",
        "skeleton scores.csv --target y --start s.zarr --out s.zarr",
    ],
)
def test_every_kind_of_input_is_spared(run, line):
    Path("t.csv").write_bytes(Path("scores.csv").read_bytes())
    np.save("y.npy", [0, 1])
    assert "over an input" in run(f"{line} --overwrite", 2).stderr


def test_a_report_from_python_spares_its_store(surface):
    with pytest.raises(dr.InputError, match="over an input"):
        dr.write_report(surface, "s.zarr/zarr.json", overwrite=True)
    with pytest.raises(dr.InputError, match="overwrite=True"):
        dr.write_report(surface, "costs.csv")


@posix_only
def test_a_draft_is_never_more_readable_than_the_file():
    Path("secret.csv").touch(0o600)
    with Location.of("secret.csv").replacing():
        (draft,) = Path().glob("secret.csv.*")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


def test_the_demo_spares_a_folder_of_the_users(run):
    Path("test.csv").write_text("mine")
    assert "--overwrite" in run("demo --out .", 2).stderr
    assert Path("test.csv").read_text() == "mine"
