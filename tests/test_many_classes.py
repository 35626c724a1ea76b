"""What changes with hundreds of classes: how a rule decides, and how much is printed."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from distroc.cli.app import app
from distroc.rules.stages import ExpectedCost
from tests import oracles


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_screening_leads_to_the_exact_choice(unit):
    random = np.random.default_rng(0)
    logits = random.normal(size=(900, 250)) * np.repeat([0, 1e-9, 1e-5, 1, 30, 500], 150)[:, None]
    logits -= logits.max(axis=1, keepdims=True)
    for costs in (1 - np.eye(250), random.integers(0, 9, (250, 251))):
        stage = ExpectedCost(unit * costs)
        for offsets in (np.zeros(costs.shape[1]), unit * random.normal(size=costs.shape[1]) / 1e3):
            chosen = (stage.screened(logits, offsets) + offsets).argmax(axis=1)
            np.testing.assert_array_equal(chosen, (stage(logits) + offsets).argmax(axis=1))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distroc.errors.DistrocWarning")
def test_commands_print_about_a_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, scores = oracles.noisy_scores(6000, 210, separation=3)
    pd.DataFrame(scores).add_prefix("p_").assign(y=truth).to_parquet("s.parquet")
    pd.DataFrame((1 - np.eye(210)) * (1 + np.arange(210) % 5)[:, None]).to_csv("costs.csv")
    for line in (
        "tune s.parquet --target y --costs costs.csv --cv 2 --effort 0.01 --out p.json",
        "evaluate p.json s.parquet --target y",
        "apply p.json s.parquet --out decided.csv",
        "auc s.parquet --target y",
    ):
        done = CliRunner().invoke(app, line, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        lines = done.stdout.splitlines()
        assert len(lines) < 70, line
        assert max(map(len, lines)) < 250, line
