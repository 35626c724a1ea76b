"""Fits `MatrixScaling`, shrunk towards a temperature as far as held-out rows ask.

See Berta et al. (2025), "Structured Matrix Scaling for Multi-Class Calibration". The model has V
features of each class's score: log(p + floor), for V floors. Arrays have the N rows along their
last axis here, which makes sums over few classes several times faster.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.optimize import minimize, nnls

from distroc.data.rows import Rows
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.softmax import softmax
from distroc.parallel.threads import map_in_threads
from distroc.rules.stages import MatrixScaling

MAX_COUPLED_CLASSES = 128  # beyond, each class's logit depends on its own score alone
_FLOORS = 10.0 ** -np.array([1.5, 2, 3, 4, 6, 8, 12, 16, 24, 40])
_FIRST_FLOOR = 3  # the index at which the search among those begins
_COARSE_FLOOR = 0.1  # of the second feature, in which only the likely classes differ
_RIDGES = 1e4 * 0.2 ** np.arange(9)
_LEAST_RIDGE = 0.1  # holds a fit finite where the classes can be told apart without error
_BLOCK_CELLS = 2**19  # rows × classes
_N_STEPS = 30  # of a fit on the path of ridges, which starts near its end
_TOLERANCE = 1e-5  # a fit ends at a step that gains less than this share of the loss


@dataclass(frozen=True)
class _Model:
    """A multinomial logistic regression on the features.

    Its parameters have a column for each class. Their rows are the bias; for each feature, a slope
    that all classes share; for each feature, the class's own slope; and the weights of the
    features' principal components, which couple the classes.
    """

    features: Array  # of shape (V, C, N), centred and scaled
    components: Floats  # of shape (V × C, K). K is 0 if the classes are not coupled
    codes: Ints
    weights: Floats  # 1 for the usual row

    @property
    def is_coupled(self) -> bool:
        return self.components.size > 0

    @property
    def flat_features(self) -> Array:
        return self.features.reshape(-1, len(self.codes))

    @cached_property
    def true_cells(self) -> Ints:
        """The place of each row's true class in a flattened array of shape (C, N)."""
        n_rows = len(self.codes)
        return self.codes.astype(np.intp) * n_rows + np.arange(n_rows)

    def subset(self, shares: Floats) -> "_Model":
        """Return the model of a share of each row."""
        rows = np.flatnonzero(shares)
        weights = (self.weights * shares)[rows]
        return _Model(self.features.take(rows, axis=2), self.components, self.codes[rows], weights)

    def start(self, slope: float) -> Floats:
        """Return parameters that have only a shared slope, on the first feature."""
        n_features, n_classes, _ = self.features.shape
        parameters = np.zeros((1 + 2 * n_features + self.components.shape[1], n_classes))
        parameters[1] = slope
        return parameters

    def matrices(self, parameters: Floats) -> Floats:
        """Return the matrices, of shape (V, C, C); or their diagonals if nothing is coupled."""
        n_features, n_classes, _ = self.features.shape
        shared = parameters[1 : 1 + n_features]
        by_class = parameters[1 + n_features : 1 + 2 * n_features]
        slopes = shared.sum(axis=1, keepdims=True) / n_classes + by_class
        if not self.is_coupled:
            return np.asarray(slopes)
        coupled = (self.components @ parameters[1 + 2 * n_features :]).reshape(n_features, -1)
        coupled[:, :: n_classes + 1] += slopes  # on the diagonals
        return coupled.reshape(n_features, n_classes, n_classes)

    def loss_and_proba(self, parameters: Floats) -> tuple[float, Array]:
        """Return the total log loss, and the probabilities of shape (C, N)."""
        matrices = self.matrices(parameters).astype(np.float32)
        if self.is_coupled:
            logits = matrices.reshape(-1, matrices.shape[-1]).T @ self.flat_features
        else:
            logits = np.einsum("vj,vji->ji", matrices, self.features)
        logits += parameters[0, :, None].astype(np.float32)
        logits -= logits.max(axis=0)
        true_logits = logits.take(self.true_cells)
        logits.clip(-40, 0, out=logits)  # far smaller floats are slow
        proba = np.exp(logits, out=logits)
        totals = proba.sum(axis=0)
        proba /= totals
        return float(self.weights @ (np.log(totals) - true_logits)), proba

    def fit(self, start: Floats, ridge: float, n_steps: int = _N_STEPS) -> Floats:
        """Return the parameters of least penalised loss. The shared ones are hardly penalised."""
        ridges = np.full((len(start), 1), ridge)
        ridges[0] = _LEAST_RIDGE
        ridges[1 : len(self.features) + 1] = _LEAST_RIDGE / start.shape[1]
        # In these units the loss curves alike in all directions, and few steps are needed.
        blocks = self._blocks()
        curvatures = map_in_threads(lambda block: block._hessian_diagonal(start), blocks)
        units = (sum(curvatures) + ridges) ** -0.5

        def loss_and_gradient(scaled: Floats) -> tuple[float, Floats]:
            parameters = scaled.reshape(units.shape) * units
            parts = map_in_threads(lambda block: block._loss_and_gradient(parameters), blocks)
            losses, gradients = zip(*parts, strict=True)
            gradient = (sum(gradients) + ridges * parameters) * units
            return sum(losses) + float((ridges * parameters**2).sum()) / 2, gradient.ravel()

        found = minimize(
            loss_and_gradient,
            (start / units).ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": n_steps, "ftol": _TOLERANCE, "gtol": 0.02, "maxls": 8},
        )
        return np.asarray(found.x.reshape(units.shape) * units)

    def _blocks(self) -> list["_Model"]:
        """Split the rows into blocks that fit the cache. No sum depends on the number of cores."""
        _, n_classes, n_rows = self.features.shape
        size = _BLOCK_CELLS // n_classes
        spans = [slice(start, start + size) for start in range(0, n_rows, size)]
        return [
            _Model(self.features[..., span], self.components, self.codes[span], self.weights[span])
            for span in spans
        ]

    def _loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        loss, errors = self.loss_and_proba(parameters)
        errors.put(self.true_cells, errors.take(self.true_cells) - 1)
        errors *= self.weights.astype(np.float32)
        return loss, self._gradient(errors)

    def _gradient(self, errors: Array) -> Floats:
        if not self.is_coupled:
            return _stacked(errors.sum(axis=1), np.einsum("vji,ji->vj", self.features, errors))
        by_feature = self.flat_features @ errors.T
        matrices = by_feature.reshape(len(self.features), len(errors), -1)
        diagonals = matrices.diagonal(axis1=1, axis2=2)
        return _stacked(errors.sum(axis=1), diagonals, self.components.T @ by_feature)

    def _hessian_diagonal(self, parameters: Floats) -> Floats:
        _, proba = self.loss_and_proba(parameters)
        variances = 1 - proba
        variances *= proba
        variances += 1e-4 / len(proba)
        variances *= self.weights.astype(np.float32)
        components = self.components.T.astype(np.float32) @ self.flat_features
        squares = (np.square(feature, out=proba) for feature in self.features)
        diagonals = np.array([np.einsum("ji,ji->j", square, variances) for square in squares])
        return _stacked(variances.sum(axis=1), diagonals, components**2 @ variances.T)


def _stacked(biases: Array, slopes: Array, *coupling: Array) -> Floats:
    """Lay derivatives out as the parameters are."""
    n_classes = len(biases)
    shared = (slopes.sum(axis=1, keepdims=True) / n_classes).repeat(n_classes, axis=1)
    return np.concatenate([biases[None], shared, slopes, *coupling], dtype=np.float64)


def fit_matrix(
    logs: Floats, sharpness: float, rows: Rows, n_rows: float, folds: list[Floats]
) -> tuple[MatrixScaling, float]:
    """Fit the calibrator to log scores of shape (N, C), and return it with its held-out log loss.

    The rows tell as much as `n_rows`. Each fold gives the share of each row that it holds out.
    """
    proba = softmax(sharpness * logs).T.copy()
    weights = rows.frequencies * n_rows / rows.frequencies.sum()
    floor, doubts = _best_floor(proba, rows.codes, weights)
    floors = np.array([floor, _COARSE_FLOOR])
    model, centres, scales = _standardised(proba, floors, rows.codes, weights, doubts)
    if len(proba) <= MAX_COUPLED_CLASSES:
        covariance = (model.flat_features * doubts) @ model.flat_features.T
        model = replace(model, components=np.linalg.eigh(covariance)[1])
    ridge, parameters, held_out_loss = _best_ridge(model, model.start(scales[0]), folds)
    parameters = model.fit(parameters, ridge, 3 * _N_STEPS)

    # Undo the centring and the scaling of the features.
    matrices = (model.matrices(parameters).T / scales).T.copy()
    offsets = np.einsum("vi,vij->j" if model.is_coupled else "vj,vj->j", centres, matrices)
    calibrator = MatrixScaling(sharpness, floors, matrices, parameters[0] - offsets)
    return calibrator, held_out_loss


def _standardised(
    proba: Floats, floors: Floats, codes: Ints, weights: Floats, doubts: Floats
) -> tuple[_Model, Floats, Floats]:
    """Return a model with nothing coupled, and its features' centres and scales.

    Those are weighted by the rows' `doubts`, since the doubtful rows decide the fit.
    """
    features = proba + floors[:, None, None]
    np.log(features, out=features)
    shares = doubts / doubts.sum()
    centres = features @ shares
    features -= centres[..., None]
    scales = np.sqrt((features**2 @ shares).mean(axis=1)) + 1e-6
    scaled = np.divide(features, scales[:, None, None], out=np.empty(features.shape, np.float32))
    return _Model(scaled, np.empty((centres.size, 0)), codes, weights), centres, scales


def _best_floor(proba: Floats, codes: Ints, weights: Floats) -> tuple[float, Floats]:
    """Choose the floor by the likelihood of one slope with biases.

    Also returns each row's weight times its chance of an error under that fit.
    """

    @cache
    def loss_and_error_chances(index: int) -> tuple[float, Floats]:
        floors = _FLOORS[index : index + 1]
        model, centres, scales = _standardised(proba, floors, codes, weights, weights)
        start = model.start(scales[0])
        start[0] = centres[0] - centres.mean()
        loss, fitted = model.loss_and_proba(model.fit(start, ridge=1e7))
        return loss, 1 - fitted.max(axis=0)

    # A fit of many classes is slow, so the search does not follow gains that are within its error.
    least_gain = _TOLERANCE if len(proba) > MAX_COUPLED_CLASSES else 0
    best = _FIRST_FLOOR
    for step in (1, -1):
        while 0 <= best + step < len(_FLOORS):
            loss_to_beat = (1 - least_gain) * loss_and_error_chances(best)[0]
            if not loss_and_error_chances(best + step)[0] < loss_to_beat:
                break
            best += step
    return _FLOORS[best], weights * (loss_and_error_chances(best)[1] + 1e-3)


def _best_ridge(model: _Model, start: Floats, folds: list[Floats]) -> tuple[float, Floats, float]:
    """Go down a path of ridges until the held-out loss rises. Each fit starts from the last.

    Returns the best ridge, the folds' mean parameters there, and their mean held-out loss.
    """
    best_ridge = _RIDGES[0]
    best_parameters = model.fit(start, best_ridge)
    best_loss = np.inf
    training = [model.subset(1 - fold) for fold in folds]
    held_out = [model.subset(fold) for fold in folds]
    held_out_weight = sum(part.weights.sum() for part in held_out)
    fits = [best_parameters] * len(folds)
    for ridge in _RIDGES if folds else ():
        fits = [part.fit(fit, ridge) for part, fit in zip(training, fits, strict=True)]
        losses = [part.loss_and_proba(fit)[0] for part, fit in zip(held_out, fits, strict=True)]
        loss = sum(losses) / held_out_weight
        if loss > 1.002 * best_loss:
            break
        if loss < best_loss:
            best_ridge = ridge
            best_parameters = np.mean(fits, axis=0)
            best_loss = loss
    return best_ridge, best_parameters, best_loss


def nearest_monotone(calibrator: MatrixScaling, logs: Floats, weights: Floats) -> MatrixScaling:
    """Return the nearest calibrator of two classes whose log odds rise with the score.

    A rule on top of it is then one threshold. Both log(p + coarse) and log((p + fine) / (p +
    coarse)) rise with p, so any sum of them with slopes of 0 or more does too.
    """
    # These have the shape (V, C): each feature's slope towards its own class.
    slopes = (calibrator.matrices[..., 1] - calibrator.matrices[..., 0]) * [-1, 1]
    if (slopes.cumsum(axis=0) >= 0).all():
        return calibrator
    proba = softmax(calibrator.sharpness * logs)
    fine, coarse = np.log(proba + calibrator.floors[:, None, None]) * [-1, 1]
    features = np.hstack([fine - coarse, coarse])
    log_odds = np.diff(calibrator.logits(logs)).ravel()

    # Least squares with the weights of a Newton step, so that the doubtful rows count most.
    weights = weights / np.cosh(log_odds.clip(-30, 30) / 2) ** 2
    mean_features = np.average(features, axis=0, weights=weights)
    mean_log_odds = np.average(log_odds, weights=weights)
    roots = np.sqrt(weights / weights.sum())
    design = (features - mean_features) * roots[:, None]
    found, _ = nnls(design, (log_odds - mean_log_odds) * roots, maxiter=1000)
    matrices = np.array([np.diag(found[:2]), np.diag(found[2:] - found[:2])])
    shifts = np.array([0, mean_log_odds - mean_features @ found])
    return replace(calibrator, matrices=matrices, shifts=shifts)
