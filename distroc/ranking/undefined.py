"""Imported only when an AUC is NaN, since scikit-learn is slow to load."""

from sklearn.exceptions import UndefinedMetricWarning

from distroc.errors import DistrocWarning


class UndefinedAUCWarning(DistrocWarning, UndefinedMetricWarning):  # type: ignore[misc]
    """Filters for either library's warnings catch it."""
