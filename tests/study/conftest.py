import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with data sets of two and of three classes."""
    monkeypatch.chdir(tmp_path)
    for name, n_classes in (("two", 2), ("three", 3)):
        X, y = make_classification(150, 5, n_informative=3, n_classes=n_classes, random_state=0)
        table = pd.DataFrame(X * [1, 10, 100, 1, 1] + 5).add_prefix("x")
        table.assign(label=np.take(["a", "b", "c"], y)).to_csv(f"{name}.csv", index=False)
    return tmp_path


@pytest.fixture
def spec(folder):
    return {
        "kind": "classifiers",
        "criterion": ["lse", "fld", "ter", "auc", "scaled"],
        "n_hidden": [0, 4, 12],
        "ridge": [1e-3, 1],
        "folds": 3,
        "repeats": 2,
        "members": 3,
        "seed": 2,
        "dataset": [{"name": n, "path": f"{n}.csv", "target": "label"} for n in ("two", "three")],
    }
