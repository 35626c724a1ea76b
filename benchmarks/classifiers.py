"""Held-out scores of real classifiers, from the public data sets."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import DATA

MODELS = {
    "LDA": LinearDiscriminantAnalysis,
    "naive Bayes": GaussianNB,
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "forest": lambda: RandomForestClassifier(random_state=0),
    "15-NN": lambda: KNeighborsClassifier(15),
}

Case = tuple[str, np.ndarray, np.ndarray, str]  # name, true classes, scores, kind


def trained(*names: str, models: Iterable[str] = MODELS) -> Iterator[Case]:
    """Each model is fitted on one half of a data set, and scores the other."""
    for name in names:
        table = pd.read_csv(DATA / "features" / f"{name}.csv.gz")
        truth = pd.factorize(table.pop("label"), sort=True)[0]
        known, new, known_truth, new_truth = train_test_split(
            table.to_numpy(), truth, test_size=0.5, stratify=truth, random_state=0
        )
        for model in models:
            with warnings.catch_warnings(action="ignore"):
                fitted = make_pipeline(StandardScaler(), MODELS[model]()).fit(known, known_truth)
            yield f"{name}, {model}", new_truth, fitted.predict_proba(new), "probability"


def published(*names: str) -> Iterator[Case]:
    for name in names:
        truth, scores = (np.load(DATA / "scores" / name / f"{n}.npy") for n in ("labels", "scores"))
        kind = "probability" if name == "20news" else "logit"
        yield name, truth.astype(int), scores.astype(float), kind
