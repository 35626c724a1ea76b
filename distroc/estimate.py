"""`Estimate`: a number with its uncertainty."""

import math
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist

from distroc.display import as_html, number
from distroc.errors import Arg, InputError

OPTIMISTIC = "optimistic: these rows chose the point"


@dataclass(frozen=True, kw_only=True, repr=False)
class Estimate:
    """A number with its uncertainty. `float(estimate)` is its value.

    Attributes
    ----------
    value : float
        The number itself.
    low, high : float
        An interval at the level `confidence`, which covers both errors below as far as known.
    stderr : float or None
        The standard error from the sampling of the data, where it is known.
    numerical_error : float
        The standard error of any Monte Carlo step; 0 when the value is exact.
    statistic, pvalue : float or None
        For a comparison: `value / stderr`, and a two-sided p-value that agrees with the interval.
    optimistic : bool
        Whether a rule's gain was measured on the rows that chose the rule.

    See Also
    --------
    auc_interval : Gives one for an AUC.
    OperatingPoint.compare : Gives one for a gain.

    Examples
    --------
    >>> import distroc as dr
    >>> auc = dr.auc_interval([0, 0, 0, 1, 1, 1], [0.1, 0.2, 0.6, 0.5, 0.8, 0.9])
    >>> f"{auc:.2f}, and at least {auc.low:.2f}"
    '0.89, and at least 0.21'
    """

    value: float
    low: float
    high: float
    confidence: float
    stderr: float | None = None
    numerical_error: float = 0.0
    statistic: float | None = None
    pvalue: float | None = None
    optimistic: bool = False

    def __float__(self) -> float:
        return self.value

    def __format__(self, specification: str) -> str:
        return format(self.value, specification) if specification else repr(self)

    def __repr__(self) -> str:
        parts = [f"{self.value:.4g}"]
        if self.low != self.high:
            parts.append(f"{100 * self.confidence:g}% interval {self.low:.4g} to {self.high:.4g}")
        if self.numerical_error:
            parts.append(f"numerical error {self.numerical_error:.2g}")
        if self.pvalue is not None:
            parts.append(f"p = {self.pvalue:.3g}")
        if self.optimistic:
            parts.append(OPTIMISTIC)
        return f"<Estimate: {'; '.join(parts)}>"

    def _repr_html_(self) -> str:
        facts = {"value": number(self.value)}
        if self.low != self.high:
            span = f"{number(self.low)} to {number(self.high)}"
            facts[f"{100 * self.confidence:g}% interval"] = span
        others = {
            "standard error": self.stderr,
            "numerical error": self.numerical_error or None,
            "z": self.statistic,
            "p": self.pvalue,
        }
        facts |= {name: f"{value:.3g}" for name, value in others.items() if value is not None}
        title = f"Estimate ({OPTIMISTIC})" if self.optimistic else "Estimate"
        return str(as_html([facts], title))


def in_words(estimate: Estimate) -> str:
    """Describe an estimate and its interval as part of a sentence."""
    text = number(estimate.value)
    if not math.isnan(estimate.low):
        text += (
            f", with a {100 * estimate.confidence:g}% interval of "
            f"{number(estimate.low)} to {number(estimate.high)}"
        )
    return text + (" (sampled)" if estimate.numerical_error else "")


def check_confidence(confidence: float) -> None:
    if not isinstance(confidence, Real) or not 0 < confidence < 1:
        raise InputError(Arg("confidence", confidence), " must lie between 0 and 1, like 0.95.")


def normal_quantile(confidence: float) -> float:
    """Return how many standard errors a two-sided normal interval reaches to each side."""
    check_confidence(confidence)
    return NormalDist().inv_cdf((1 + confidence) / 2)


def student_quantile(confidence: float, freedom: float) -> float:
    """Return that reach for Student's t distribution, with so many degrees of freedom."""
    if freedom == math.inf:
        return normal_quantile(confidence)

    from scipy.special import stdtrit  # SciPy is slow to import, and `predict` does without it

    return float(stdtrit(freedom, (1 + confidence) / 2))


def difference(
    value: float, stderr: float, confidence: float, step: float = 0.0, freedom: float = math.inf
) -> Estimate:
    """Return a difference with its t interval, and the two-sided test of whether it is 0.

    `step` is a continuity correction for few rows: how far one more row could move the difference.
    """
    error = math.hypot(stderr, step)
    reach = step + student_quantile(confidence, freedom) * error
    corrected = max(abs(value) - step, 0.0)
    return Estimate(
        value=value,
        low=value - reach,
        high=value + reach,
        confidence=confidence,
        stderr=stderr,
        statistic=z_score(value, stderr),
        pvalue=two_sided_pvalue(z_score(corrected, error), freedom),
    )


def z_score(value: float, stderr: float) -> float:
    """Return `value / stderr`, where 0/0 is 0 and any other value over 0 is infinite."""
    if stderr != 0:
        return value / stderr
    return 0.0 if value == 0 else math.copysign(math.inf, value)


def two_sided_pvalue(statistic: float, freedom: float = math.inf) -> float:
    if freedom == math.inf:
        return math.erfc(abs(statistic) / math.sqrt(2))
    from scipy.special import stdtr

    return float(2 * stdtr(freedom, -abs(statistic)))


def share_interval(
    value: float, stderr: float, n_rows: float, confidence: float, ceiling: float = 1.0
) -> tuple[float, float]:
    """Return an interval for a mean of values from 0 to 1, whose smallest class has `n_rows`.

    For each end, one row is added to that class: with the value 0, or with `ceiling`. The end is a
    quantile of the beta distribution that has the resulting mean and variance. For a proportion,
    this is close to Clopper and Pearson's interval.
    """
    from scipy.special import betaincinv

    ends = []
    for added, level in ((0.0, (1 - confidence) / 2), (ceiling, (1 + confidence) / 2)):
        step = (added - value) / (n_rows + 1)
        mean = value + step
        variance = (stderr**2 + step**2) * n_rows / (n_rows + 2)
        if variance == 0 or mean in (0, 1):
            ends.append(mean)
            continue
        size = max(mean * (1 - mean) / variance - 1, 1)
        ends.append(float(betaincinv(mean * size, (1 - mean) * size, level)))
    return min(ends[0], value), max(ends[1], value)


def undefined(confidence: float) -> Estimate:
    nan = math.nan
    return Estimate(value=nan, low=nan, high=nan, stderr=nan, confidence=confidence)
