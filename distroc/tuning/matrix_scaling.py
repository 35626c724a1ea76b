"""Fits `MatrixScaling`, shrunk towards a temperature as far as held-out rows ask.

See Berta et al. (2025), "Structured Matrix Scaling for Multi-Class Calibration". Arrays have the
rows along their last axis here, which makes sums over few classes several times faster.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.optimize import minimize

from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.softmax import softmax
from distroc.rules.stages import MatrixScaling

MOST_COUPLED = 128  # classes. Beyond, each one's logit depends on its own score alone
_FLOORS = 10.0 ** -np.array([1.5, 2, 3, 4, 6, 8, 12, 16, 24, 40])
_COARSE_FLOOR = 0.1  # a second view of the scores, in which only the likely classes differ
_RIDGES = 1e4 * 0.2 ** np.arange(9)
_LEAST_RIDGE = 0.1  # holds a fit finite where the classes can be told apart without error
_STEPS = 30  # for a fit on the path, which starts near its end


@dataclass(frozen=True)
class _Model:
    """Logits that are linear in some views of the scores.

    Its parameters are one table, with a column for each class: the shifts, a slope that all
    classes share for each view, their own slopes, and the weights of the principal components.
    """

    views: Array  # over (view, class, row), centred and scaled
    axes: Floats  # over (view and class, component); with no component if nothing is coupled
    codes: Ints
    weights: Floats  # 1 for the usual row

    def part(self, shares: Floats) -> "_Model":
        rows = np.flatnonzero(shares)
        weights = (self.weights * shares)[rows]
        return _Model(self.views.take(rows, axis=2), self.axes, self.codes[rows], weights)

    def start(self, slope: float) -> Floats:
        table = np.zeros((1 + 2 * len(self.views) + self.axes.shape[1], self.views.shape[1]))
        table[1] = slope
        return table

    def matrices(self, table: Floats) -> Floats:
        """Over (view, score, class); or over (view, class)."""
        n, n_classes = self.views.shape[:2]
        slopes = table[1 : n + 1].mean(axis=1, keepdims=True) + table[n + 1 : 2 * n + 1]
        if not self.axes.size:
            return np.asarray(slopes)
        coupling = (self.axes @ table[2 * n + 1 :]).reshape(n, n_classes, n_classes)
        return np.asarray(coupling + slopes[..., None] * np.eye(n_classes))

    @property
    def _flat(self) -> Array:
        return self.views.reshape(-1, len(self.codes))

    def predict(self, table: Floats) -> tuple[float, Array]:
        """The total log loss, and the probabilities."""
        matrices = self.matrices(table).astype(np.float32)
        if self.axes.size:
            logits = np.vstack(list(matrices)).T @ self._flat
        else:
            logits = np.einsum("vj,vji->ji", matrices, self.views)
        logits += table[0, :, None].astype(np.float32)
        logits -= logits.max(axis=0)
        own = logits[self.codes, np.arange(len(self.codes))]
        np.exp(np.maximum(logits, -40, out=logits), out=logits)  # far smaller floats are slow
        totals = logits.sum(axis=0)
        logits /= totals
        return float(self.weights @ (np.log(totals) - own)), logits

    def _slopes(self, errors: Array) -> Floats:
        """The loss's, by the table."""
        if not self.axes.size:
            return _stacked(errors.sum(axis=1), np.einsum("vji,ji->vj", self.views, errors))
        full = self._flat @ errors.T
        own = full.reshape(len(self.views), len(errors), -1).diagonal(axis1=1, axis2=2)
        return _stacked(errors.sum(axis=1), own, self.axes.T @ full)

    def _curvatures(self, table: Floats) -> Floats:
        chances = self.predict(table)[1]
        doubts = (chances * (1 - chances) + 1e-4 / len(chances)) * self.weights.astype(np.float32)
        components = self.axes.T.astype(np.float32) @ self._flat
        own = np.einsum("vji,ji->vj", self.views**2, doubts)
        return _stacked(doubts.sum(axis=1), own, components**2 @ doubts.T)

    def fit(self, table: Floats, ridge: float, n_steps: int = _STEPS) -> Floats:
        n, weights = len(self.views), self.weights.astype(np.float32)
        ridges = np.full((len(table), 1), ridge)
        ridges[0], ridges[1 : n + 1] = _LEAST_RIDGE, _LEAST_RIDGE / table.shape[1]
        # In these units the loss curves alike in all directions, and few steps are needed.
        units = (self._curvatures(table) + ridges) ** -0.5
        truth = self.codes, np.arange(len(weights))

        def loss(scaled: Floats) -> tuple[float, Floats]:
            table = scaled.reshape(units.shape) * units
            value, errors = self.predict(table)
            errors[truth] -= 1
            errors *= weights
            slopes = (self._slopes(errors) + ridges * table) * units
            return value + float((ridges * table**2).sum()) / 2, slopes.ravel()

        options = {"maxiter": n_steps, "ftol": 1e-5, "gtol": 0.02, "maxls": 8}
        start = (table / units).ravel()
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x.reshape(units.shape) * units)


def _stacked(shifts: Array, own: Array, *coupling: Array) -> Floats:
    shared = own.mean(axis=1, keepdims=True).repeat(own.shape[1], axis=1)
    return np.vstack([shifts, shared, own, *coupling], dtype=np.float64)


def fit_matrix(
    logs: Floats, sharpness: float, codes: Ints, weights: Floats, folds: list[Floats]
) -> tuple[MatrixScaling, float]:
    """The calibrator, and its mean loss on held-out rows.

    A fold tells how much of each row it holds out.
    """
    chances, weights = softmax(sharpness * logs).T.copy(), weights / weights.mean()
    floor, doubts = _best_floor(chances, codes, weights)
    floors = np.array([floor, _COARSE_FLOOR])
    model, centres, scales = _standardised(chances, floors, codes, weights, doubts)
    if coupled := len(chances) <= MOST_COUPLED:
        flat = model.views.reshape(-1, len(codes))
        model = replace(model, axes=np.linalg.eigh((flat * doubts) @ flat.T)[1])
    ridge, table, loss = _best_ridge(model, model.start(scales[0]), folds)
    table = model.fit(table, ridge, 3 * _STEPS)
    matrices = (model.matrices(table).T / scales).T.copy()
    shifts = table[0] - np.einsum("vi,vij->j" if coupled else "vj,vj->j", centres, matrices)
    return MatrixScaling(sharpness, floors, matrices, shifts), loss


def _standardised(
    chances: Floats, floors: Floats, codes: Ints, weights: Floats, doubts: Floats
) -> tuple[_Model, Floats, Floats]:
    """A model with nothing coupled; and the centres and scales of its views, in doubtful rows."""
    views, shares = np.log(chances + floors[:, None, None]), doubts / doubts.sum()
    centres = views @ shares
    views -= centres[..., None]
    scales = np.sqrt((views**2 @ shares).mean(axis=1)) + 1e-6
    views = (views / scales[:, None, None]).astype(np.float32)
    return _Model(views, np.empty((centres.size, 0)), codes, weights), centres, scales


def _best_floor(chances: Floats, codes: Ints, weights: Floats) -> tuple[float, Floats]:
    """By the likelihood of one slope and shifts. Also how much each row is then in doubt."""

    @cache
    def fitted(at: int) -> tuple[float, Floats]:
        floors = _FLOORS[at : at + 1]
        model, centres, scales = _standardised(chances, floors, codes, weights, weights)
        start = model.start(scales[0])
        start[0] = centres[0] - centres.mean()
        loss, found = model.predict(model.fit(start, 1e7))
        return loss, 1 - found.max(axis=0)

    at = 3
    for step in (1, -1):
        while 0 <= at + step < len(_FLOORS) and fitted(at + step)[0] < fitted(at)[0]:
            at += step
    return _FLOORS[at], weights * (fitted(at)[1] + 1e-3)


def _best_ridge(model: _Model, table: Floats, folds: list[Floats]) -> tuple[float, Floats, float]:
    """Down a path of ridges, each fit starting from the last, until the held-out loss rises."""
    table = model.fit(table, _RIDGES[0])
    tables, best = [table] * len(folds), (_RIDGES[0], table, np.inf)
    known, held_out = [model.part(1 - fold) for fold in folds], list(map(model.part, folds))
    total = sum(part.weights.sum() for part in held_out)
    for ridge in _RIDGES if folds else ():
        tables = [part.fit(table, ridge) for part, table in zip(known, tables, strict=True)]
        pairs = zip(held_out, tables, strict=True)
        loss = sum(part.predict(table)[0] for part, table in pairs) / total
        if loss > 1.002 * best[2]:
            break
        if loss < best[2]:
            best = ridge, np.mean(tables, axis=0), loss
    return best
