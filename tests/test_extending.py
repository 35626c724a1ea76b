"""The recipes of the architecture page: each one file, which a copy of the package then knows."""

import re
import shutil
import subprocess
import sys
from inspect import signature
from pathlib import Path

import pytest

import distroc as dr
from distroc.goals.keywords import KEYWORDS

ROOT = Path(__file__).parents[1]
USE = """
import pandas as pd
import distroc as dr

rows = {"y": list("aabb"), "a": [0.9, 0.4, 0.6, 0.1], "b": [0.1, 0.6, 0.4, 0.9]}
pd.DataFrame(rows).to_orc("scores.orc")
scores = dr.read_scores("scores.orc", target="y")
point = dr.optimize(scores, rule="balanced", metric="miss_rate[b]")
print(point.value, point.intervals().shape, list(dr.cross_validate(scores, cv=2)))
"""


@pytest.mark.slow
def test_a_measure_a_rule_and_a_format_take_one_file_each(tmp_path):
    shutil.copytree(ROOT / "distroc", tmp_path / "distroc")
    page = (ROOT / "docs/development/architecture.md").read_text(encoding="utf-8")
    recipes = re.findall(r"```python\n# (distroc/\S+)\n(.*?)```", page, re.DOTALL)
    assert len(recipes) == 3
    for path, code in recipes:
        with (tmp_path / path).open("a", encoding="utf-8") as file:
            file.write(code)
    done = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("0.5 (5, 3) ['argmax', 'bayes', "), done.stderr
    assert "'balanced'" in done.stdout


@pytest.mark.parametrize("function", [dr.optimize, dr.cross_validate])
def test_help_shows_the_keywords_of_a_goal(function):
    assert set(KEYWORDS) <= set(signature(function).parameters)
    assert all(f"{keyword} : " in function.__doc__ for keyword in KEYWORDS)
