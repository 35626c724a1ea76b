"""scikit-learn's own tests, where they are installed, with distroc's functions swapped in."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import distroc as dr


@pytest.mark.slow
def test_scikit_learns_tests_pass(tmp_path):
    modules = [f"sklearn.metrics.tests.{name}" for name in ("test_ranking", "test_common")]
    options = ["-q", "-p", "swap_into_sklearn", "-p", "no:cacheprovider", "--disable-warnings"]
    folders = [Path(__file__).parent, Path(dr.__file__).parents[1]]
    (tmp_path / "pytest.ini").touch()  # so that this project's settings do not apply
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-c", "pytest.ini", *options, "--pyargs", *modules],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 90
