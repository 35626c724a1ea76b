import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from distroc.cli.app import app
from tests import oracles


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in a folder that holds scores.csv and costs.csv."""
    monkeypatch.chdir(tmp_path)
    truth, scores = oracles.noisy_scores(300, 3)
    frame = pd.DataFrame(scores, columns=["p_a", "p_b", "p_c"])
    frame.assign(y=np.take(list("abc"), truth), id=range(300)).to_csv("scores.csv", index=False)
    (tmp_path / "costs.csv").write_text(",a,b,c\na,0,1,1\nb,2,0,1\nc,7,3,0\n")

    def run(line, status=0):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
