import numpy as np
import pytest

from distroc.decision import bootstrap
from distroc.decision.cells import Cells
from distroc.goals.goal import Goal
from distroc.goals.measures import MEASURES

COUNTS = np.array([[30, 4, 1], [6, 12, 0], [2, 3, 5]])
METRICS = [f"{name}[1]" if kind.takes == ("class",) else name for name, kind in MEASURES.items()]


@pytest.mark.parametrize("priors", [None, [0.2, 0.3, 0.5]])
@pytest.mark.parametrize(
    "aim",
    [{"metric": name} for name in METRICS if name not in ("rate", "share")]
    + [{"costs": [[0, 1, 2], [3, 0, 1], [9, 4, 0]]}],
    ids=str,
)
def test_draws_that_are_measured_together_have_the_values_of_their_own_tables(
    aim, priors, monkeypatch
):
    monkeypatch.setattr(bootstrap, "N_BATCHES", 4)
    monkeypatch.setattr(bootstrap, "N_DRAWS", 8)
    goal = Goal.parse((0, 1, 2), aim | {"priors": priors})
    cells = Cells.of_frequencies(COUNTS[None, None])
    (batches,) = bootstrap.resample(cells, np.zeros(3, bool))
    tables = np.zeros((8, 3, 3))
    tables[:, cells.classes, cells.actions[0]] = batches.weights.reshape(-1, 8).T
    (values,) = bootstrap.measure(goal, [goal.objective], cells, batches)
    np.testing.assert_allclose(values, [goal.value(table[None, None]) for table in tables])
