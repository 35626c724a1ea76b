"""`ScaledAUC`: the family of criteria, of which the four named ones are members."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from distroc.data.sampling import as_seed
from distroc.errors import InputError, check_choice, suggestion
from distroc.kernels.arrays import Floats

Numbers: TypeAlias = float | Sequence[float]

_SIZES = ("negatives", "positives")
_NUMBERS = ("beta", "gamma", "u", "v", "copy_weight")
_SEPARATE_CLASSES = {"beta": (1, 0), "gamma": (0, 1)}  # one copy for each class
_PRESETS: dict[str, dict[str, Any]] = {
    "lse": {**_SEPARATE_CLASSES, "copy_weight": _SIZES, "threshold": "zero"},
    "fld": {**_SEPARATE_CLASSES, "u": (-1, 0), "v": (0, 1), "copy_weight": _SIZES},
    "ter": {**_SEPARATE_CLASSES, "threshold": "zero"},
    "auc": {},
}
NAMES = tuple(_PRESETS)


@dataclass(frozen=True)
class ScaledAUC:
    """A criterion: the squared AUC loss, summed over K scaled copies of the data.

    Copy k turns a positive row p⁺ and a negative row p⁻ into β p⁻ − γ p⁺ + u μ⁺ + v μ⁻, where μ
    are the classes' means. The solver brings the score of each such pair near to −½.

    Parameters
    ----------
    beta, gamma, u, v : float, or a sequence with one for each copy
        The scalings of the two classes, and the shifts by their means.
    copy_weight : float or sequence
        Each copy's weight, above 0. `"negatives"` and `"positives"` stand for the classes' sizes.
    threshold : {"midpoint", "zero"}
        The score above which a row is positive: halfway between the classes' means, or 0.

    See Also
    --------
    ClosedFormClassifier : Takes one as its criterion.

    References
    ----------
    Toh and Tan, "Exploiting the relationships among several binary classifiers via data
    transformation", Pattern Recognition 47, 2014.

    Examples
    --------
    >>> import distroc as dr
    >>> dr.ScaledAUC(1, 1, 0, 0, 1) == dr.ScaledAUC.preset("auc")
    True
    >>> members = dr.ScaledAUC.sample(5, random_state=0)
    >>> models = [dr.ClosedFormClassifier(member) for member in members]
    """

    beta: Numbers = 1.0
    gamma: Numbers = 1.0
    u: Numbers = 0.0
    v: Numbers = 0.0
    copy_weight: float | str | Sequence[float | str] = 1.0
    threshold: str = "midpoint"

    def __post_init__(self) -> None:
        check_choice("threshold", self.threshold, ("midpoint", "zero"))
        try:
            self._store_as_tuples()
        except (TypeError, ValueError):
            raise InputError(
                "beta, gamma, u, v and copy_weight must each be a number, or a list with one for "
                "each copy of the data."
            ) from None
        copies = self.copies(1, 1)
        beta, gamma, u, v, weights = copies
        if not np.isfinite(copies).all() or not (weights > 0).all():
            raise InputError(f"{self} must hold finite numbers, and copy weights above 0.")
        if not (np.any(gamma - u) or np.any(beta + v)):
            raise InputError(
                f"{self} cancels both classes' means, so every score would be 0. In some copy, let "
                "gamma differ from u, or beta from -v."
            )

    def _store_as_tuples(self) -> None:
        """Give each number one value for each copy, so that equal criteria compare equal."""
        given = [np.array(getattr(self, name), dtype=object, ndmin=1) for name in _NUMBERS]
        for name, values in zip(_NUMBERS, np.broadcast_arrays(*given), strict=True):
            words = _SIZES if name == "copy_weight" else ()
            numbers = tuple(value if value in words else float(value) for value in values)
            object.__setattr__(self, name, numbers)  # the class is frozen

    def copies(self, n_negatives: float, n_positives: float) -> Floats:
        """Return β, γ, u, v and the weight of each copy.

        Parameters
        ----------
        n_negatives, n_positives : float
            The sizes of the two classes, on which a weight may depend.

        Returns
        -------
        array of shape (5, K)
            The five quantities, each with a value for each copy.

        See Also
        --------
        preset : The named members.
        """
        sizes: dict[Any, float] = {"negatives": n_negatives, "positives": n_positives}
        weights = [sizes.get(weight, weight) for weight in np.array(self.copy_weight, dtype=object)]
        return np.array([self.beta, self.gamma, self.u, self.v, weights], dtype=np.float64)

    @classmethod
    def preset(cls, name: str) -> "ScaledAUC":
        """Return one of the four named criteria, as a member of the family.

        Parameters
        ----------
        name : {"lse", "fld", "ter", "auc"}
            Least squares, Fisher's discriminant, the total error rate, or the AUC.

        Returns
        -------
        ScaledAUC
            The member that equals that criterion.

        See Also
        --------
        sample : Draw other members.
        """
        check_choice("criterion", name, NAMES)
        return cls(**_PRESETS[name])

    @classmethod
    def sample(cls, n_members: int | None = None, *, random_state: Any = 0) -> Any:
        """Draw a list of new members, each of two copies; or one member, without `n_members`.

        One copy leans on the negatives and one on the positives, so scores rise towards the latter.

        Parameters
        ----------
        n_members : int, optional
            How many to draw.
        random_state : int
            The same seed gives the same members.

        Returns
        -------
        ScaledAUC or list of ScaledAUC
            The new members.

        See Also
        --------
        preset : The named members.
        """
        if n_members is not None and not (isinstance(n_members, Integral) and n_members > 0):
            raise InputError(f"n_members={n_members!r} must be a whole number, 1 or more.")
        random = np.random.default_rng(as_seed(random_state))
        members = [cls(*_draw_copies(random)) for _ in range(n_members or 1)]
        return members[0] if n_members is None else members


def _draw_copies(random: np.random.Generator) -> Floats:
    """Draw β, γ, u, v and the weight of two copies, in the shape (5, 2)."""
    scales = 10 ** random.uniform(-0.5, 0.5, 2)
    small = random.uniform(0, 0.3, 4)
    weights = 10 ** random.uniform(-0.5, 0.5, 2)
    beta = scales * [1, small[0]]
    gamma = scales * [small[1], 1]
    u = gamma - [small[2], 1]
    v = [1, small[3]] - beta
    return np.array([beta, gamma, u, v, weights])


def as_criterion(criterion: object) -> ScaledAUC:
    """Return the criterion that a name stands for, or a `ScaledAUC` as it is."""
    if isinstance(criterion, ScaledAUC):
        return criterion
    if not isinstance(criterion, str) or criterion not in NAMES:
        raise InputError(
            f"criterion={criterion!r} is not known. {suggestion(criterion, NAMES)} Or give a "
            "ScaledAUC."
        )
    return ScaledAUC.preset(criterion)
