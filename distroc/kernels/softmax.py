"""Scores of any kind as normalised logs, with zeros and infinities as ordinary input."""

import numpy as np

from distroc.kernels.arrays import Floats


def log_scores(kind: str, values: Floats) -> Floats:
    """Scores on the scale to which offsets are added."""
    if kind == "probability":
        with np.errstate(divide="ignore"):
            return np.log(values)
    return -values if kind == "distance" else values


def finite_logs(kind: str, values: Floats) -> Floats:
    """`log_scores` whose differences cannot overflow. True infinities stay."""
    logs = log_scores(kind, values)
    return np.ascontiguousarray(np.where(np.isinf(logs), logs, logs.clip(-1e290, 1e290)))


def log_scale(kind: str, logs: Floats) -> float:
    """The usual size of log scores, against which a difference counts as rounding or as large."""
    sizes = np.abs(logs[np.isfinite(logs) & (logs != 0)])
    scale = float(np.quantile(sizes, 0.1)) if sizes.size else 1.0
    return max(scale, 1.0) if kind == "probability" else scale


def centred(logits: Floats) -> Floats:
    """Logits less their row's highest. Infinities that are highest together tie at 0."""
    highest = logits.max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(logits == highest, 0.0, logits - highest)


def log_softmax(logits: Floats) -> Floats:
    shifted = centred(logits)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def log_odds(logits: Floats) -> Floats:
    """log(p / (1 - p)) for each softmax probability p, which keeps apart what p rounds to 1."""
    shifted = centred(logits)
    if shifted.shape[1] == 2:
        return shifted - shifted[:, ::-1]
    # Sums run in sorted order, so that rows with the same values in other columns tie exactly.
    others = np.sort(shifted, axis=1)[:, :-1]
    second = others[:, -1:]
    rest = np.exp(centred(others)).sum(axis=1, keepdims=True)
    odds = shifted - np.log1p(np.maximum(rest * np.exp(second) - np.exp(shifted), 0))
    return np.asarray(np.where(shifted == 0, -second - np.log(rest), odds))
