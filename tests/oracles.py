"""Slow, plain implementations that the tests hold distroc to. They import none of it."""

from itertools import permutations, product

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


def pair_auc(positive, scores, sample_weight=None):
    """The AUC from every pair of a positive and a negative row."""
    weights = np.ones(len(scores)) if sample_weight is None else sample_weight
    high, low = scores[positive, None], scores[~positive]
    credits = (high > low) + (high == low) / 2
    return np.average(credits, weights=np.outer(weights[positive], weights[~positive]))


def tuple_credits(truth, merit):
    """Each tuple's credit, over (row of class 0, row of class 1, …).

    `merit(rows, assignment)` is compared exactly, so give it integers or fractions.
    """
    classes = range(truth.max() + 1)
    members = [np.flatnonzero(truth == k) for k in classes]
    credits = []
    for rows in product(*members):
        merits = [merit(rows, assignment) for assignment in permutations(classes)]
        credits.append((merits[0] == max(merits)) / merits.count(merits[0]))
    return np.reshape(credits, [len(rows) for rows in members])


def point_counts(kind, truth, scores, points, sample_weight=None):
    """Counts over (true, pred, point), by one argmax for each point."""
    n = points.shape[1] + (kind == "marker")
    counts = [confusion(truth, decisions(kind, scores, p), n, sample_weight) for p in points]
    return np.moveaxis(counts, 0, -1)


def front(merits):
    """The distinct rows that no other row dominates, sorted."""
    distinct = np.unique(merits, axis=0)
    return distinct[[(distinct >= row).all(axis=1).sum() == 1 for row in distinct]]


def union_volume(corners):
    """The volume of the boxes from the origin to each corner, by slicing along the first axis."""
    if corners.shape[1] == 1:
        return corners.max()
    heights = np.unique(corners[:, 0])
    areas = [union_volume(corners[corners[:, 0] >= height, 1:]) for height in heights]
    return np.diff(heights, prepend=0) @ areas


def all_confusions(truth, logs, sample_weight=None):
    """Every confusion matrix that offsets can give, over (true, pred, point).

    `logs` holds whole numbers and -inf. Then every cell between the ties holds a point whose
    offsets are multiples of 1/C, and those are all tried.
    """
    n, reach = logs.shape[1], np.ptp(logs[np.isfinite(logs)]) + 1
    axis = np.arange(-(n - 1) * reach * n, (n - 1) * reach * n + 1)
    points = np.stack(np.meshgrid([0], *[axis] * (n - 1)), axis=-1).reshape(-1, 1, n)
    chosen = (n * logs + points).argmax(axis=2)
    # One number for each point's decisions sorts far faster than the rows themselves.
    codes = np.ravel_multi_index(chosen.T, [n] * len(truth))
    chosen = chosen[np.unique(codes, return_index=True)[1]]
    return np.moveaxis([confusion(truth, row, n, sample_weight) for row in chosen], 0, -1)


def exact_scores(n_rows, n_classes, seed=0):
    """Each row once for each class, weighted by its probability: perfectly calibrated scores."""
    chances = np.random.default_rng(seed).dirichlet(np.full(n_classes, 0.7), n_rows)
    truth = np.tile(np.arange(n_classes), n_rows)
    return truth, chances.repeat(n_classes, axis=0), chances.ravel()


def linear_programme(losses, limits):
    """The best of all randomised rules, and the multipliers of `limits` that sum to at most 0.

    Each table is over (row, action).
    """
    from scipy import sparse
    from scipy.optimize import linprog

    # The dual has fewer variables: a value for each row, and the multipliers.
    n, k = len(losses), len(limits)
    by_row = sparse.kron(sparse.eye(n), np.ones((losses.shape[1], 1)))
    terms = sparse.hstack([by_row, -n * np.reshape(limits, (k, -1)).T])
    bounds = [(None, None)] * n + [(0, None)] * k
    best = linprog(np.r_[-np.ones(n), np.zeros(k)], terms, n * losses.ravel(), bounds=bounds)
    return -best.fun / n, best.x[n:]
