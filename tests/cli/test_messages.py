import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distroc.errors import shell_word


def test_users_text_that_looks_like_an_argument_stays_as_it_is(run):
    path = "runs/method=knn/kind=test/s.csv"
    assert path in run(f"auc {path} --target y", 2).stderr
    assert "'kind=x'" in run("auc scores.csv --target kind=x", 2).stderr


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("auc scores.csv --target y --kind odds", "--kind odds is not known"),
        ("auc scores.csv --target y --confidence 95", "--confidence 95.0 must"),
        ("auc scores.csv --target y --labels a,b", "--labels"),
        ("tune scores.csv --target y --rule risk", "--rule risk needs costs. Use --rule auto."),
        ("tune scores.csv --target y --cv 1", "--cv 1 must"),
        ("tune scores.csv --target y --cv 0 --time-limit -1", "--time-limit -1.0 must"),
        ("grid scores.csv --target y --out g.zarr --resolution 0", "--resolution 0"),
        ("skeleton scores.csv --target y --out g.zarr --points 0", "--points 0"),
    ],
)
def test_messages_name_flags(run, line, told):
    message = run(line, 2).stderr
    assert told in message
    assert not re.search(r"\w=", message)


@pytest.mark.slow
def test_a_label_that_the_output_cannot_encode_is_escaped(run):
    pd.DataFrame({"y": ["<65", "≥65"] * 2, "≥65": [0.1, 0.9, 0.2, 0.8]}).to_csv(
        "s.csv", index=False
    )
    command = [sys.executable, "-m", "distroc", "auc", "s.csv", "--target", "y"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert rb"\u226565" in subprocess.run(command, env=environment, capture_output=True).stdout


@pytest.mark.parametrize("text", ["a", "x >= 0.9", "it's", r"C:\my files", 'a"b', "$HOME", "a\\"])
def test_advised_commands_can_be_pasted(text):
    echoed = subprocess.run(f"printf %s {shell_word(text)}", shell=True, capture_output=True)
    assert echoed.stdout.decode() == text
    assert shell_word("x >= 0.9") == '"x >= 0.9"'


def test_evaluate_gives_the_figure_at_the_priors_and_that_of_the_rows(run):
    run("tune scores.csv --target y --costs costs.csv --priors 98,1,1 --cv 0 --out p.json")
    assumed = run("evaluate p.json scores.csv --target y")
    observed = run("evaluate p.json scores.csv --target y --priors observed --json")
    found = json.loads(observed.stdout)
    cost = (np.array(found["counts"]) * found["goal"]["costs"]).sum() / 300
    assert found["value"] == pytest.approx(cost)
    assert f"the cost is {cost:.4g}" in assumed.stdout
    assert "--priors observed" in assumed.stderr
    assert "warning" not in observed.stderr


@pytest.mark.parametrize("command", ["apply {} --out d.csv", "evaluate {} --target y"])
def test_probabilities_for_a_rule_of_logits_are_refused(run, command):
    table = pd.read_csv("scores.csv")
    table.assign(**np.log(table.filter(like="p_"))).to_csv("logits.csv", index=False)
    run("tune logits.csv --target y --kind logit --cv 0 --effort 0.01 --out p.json")
    assert Path("p.json").exists()
    assert "warning" not in run(command.format("p.json logits.csv")).stderr
    assert "look like probabilities" in run(command.format("p.json scores.csv"), 2).stderr
    run("apply p.json scores.csv --out d.csv --kind logit")


def test_a_column_that_distroc_chose_is_named(run):
    Path("s.csv").write_text("y,risk\nno,0.1\nno,0.4\nyes,0.3\nyes,0.9\n")
    for line in (
        "tune s.csv --target y --cv 0 --out p.json --json",
        "apply p.json s.csv --out d.csv",
    ):
        assert run(line).stderr == "note: the scores are read from the column 'risk'.\n"
    assert not run("auc s.csv --target y --columns risk").stderr
