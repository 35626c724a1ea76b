import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_no_output_is_committed(path):
    assert not any(cell.get("outputs") for cell in json.loads(path.read_bytes())["cells"])


@pytest.mark.notebooks
def test_the_site_builds_with_no_warning_and_each_notebook_draws(tmp_path, monkeypatch, data):
    pytest.importorskip("myst_nb")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    build = [sys.executable, "-m", "sphinx", "-W", "-q", "-c", "docs", ".", tmp_path / "site"]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted((ROOT / "notebooks").glob("[!.]*")) == NOTEBOOKS  # none has left a file
    for path in NOTEBOOKS:
        cells = json.loads((tmp_path / "jupyter_execute/notebooks" / path.name).read_bytes())[
            "cells"
        ]
        outputs = [output for cell in cells for output in cell.get("outputs", [])]
        printed = "".join("".join(output.get("text", "")) for output in outputs)
        assert set(re.findall(r"\w+Warning", printed)) <= {"DistrocWarning"}, printed
        assert any("image/png" in output.get("data", {}) for output in outputs), path.name
