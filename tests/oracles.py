"""Slow, plain implementations that the tests hold distroc to. They import none of it."""

from itertools import product

import numpy as np


def decisions(kind, scores, parameters):
    with np.errstate(over="ignore"):
        if kind == "probability":
            return np.argmax(scores * parameters, axis=1)
    if kind == "logit":
        return np.argmax(scores + parameters, axis=1)
    if kind == "distance":
        return np.argmax(parameters - scores, axis=1)
    return (parameters < scores[:, None]).sum(axis=1)


def confusion(truth, predicted, n_classes, sample_weight=None):
    counts = np.zeros((n_classes, n_classes), int if sample_weight is None else float)
    np.add.at(counts, (truth, predicted), 1 if sample_weight is None else sample_weight)
    return counts


def grid_counts(kind, truth, scores, axes, sample_weight=None):
    """Counts over (true, pred, axis 1, …), by one argmax for each point."""
    n = scores.shape[1]
    parameters = [np.asarray(axis, float) for axis in [[1], *axes]]
    if kind != "probability":
        parameters = [np.log(axis) for axis in parameters]
    counts = [
        confusion(truth, decisions(kind, scores, np.array(point)), n, sample_weight)
        for point in product(*parameters)
    ]
    return np.moveaxis(counts, 0, -1).reshape(n, n, *map(len, axes))


def noisy_scores(n_rows, n_classes, seed=0, separation=1.5):
    """True classes, all of which occur, and probabilities that tell them apart in part."""
    random = np.random.default_rng(seed)
    truth = random.choice(n_classes, n_rows, p=random.dirichlet(np.full(n_classes, 5.0)))
    truth[:n_classes] = np.arange(n_classes)
    scores = np.exp(random.normal(size=(n_rows, n_classes)) + separation * np.eye(n_classes)[truth])
    return truth, scores / scores.sum(axis=1, keepdims=True)
