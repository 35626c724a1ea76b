"""scikit-learn's checks of an estimator's input, without the conversions that lose something."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d, validate_data

from distroc.classifiers.features import checked_features, feature_table
from distroc.data.containers import as_table
from distroc.errors import InputError, listing
from distroc.parallel import is_lazy


def validated_features(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Checks or records the features' number and names. Tasks check lazy rows."""
    if hasattr(X, "collect"):  # a lazy polars frame
        X = X.collect()
    _check_order(estimator, X, reset)
    if is_lazy(X):
        table = feature_table(X)
        blank = table.data._meta if hasattr(table.data, "iloc") else np.empty((0, table.n_columns))
        _as_input_error(validate_data, estimator, blank, reset=reset, skip_check_array=True)
        return table.data
    if np.ma.isMaskedArray(X):  # scikit-learn would drop the mask
        X = checked_features(feature_table(X).data)
    named = hasattr(X, "columns")
    options = {"dtype": [np.float64, np.float32], "ensure_all_finite": named}
    try:
        return _as_input_error(validate_data, estimator, X, reset=reset, **options)
    except (InputError, TypeError) as error:
        fault = error
    if named and "feature names" not in str(fault).lower():
        checked_features(feature_table(X).data)  # its message names the row and the column
    raise fault


def _check_order(estimator: Any, X: Any, reset: bool) -> None:
    """scikit-learn compares only names that are text."""
    names = list(X.columns) if isinstance(getattr(X, "columns", None), pd.Index) else None
    if reset:
        estimator._columns = names
    elif names and (fitted := estimator._columns) and names != fitted and set(names) == set(fitted):
        raise InputError(
            "The feature names should match those that were passed during fit.\nFeature names "
            f"must be in the same order as they were in fit.\nThat order is {listing(fitted)}."
        )


def validated_target(y: Any) -> Any:
    """Not scikit-learn's copy, in which nullable integers and booleans have become floats."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    if not is_lazy(y) and (data := as_table(y, "y").data).ndim == 2:
        _as_input_error(column_or_1d, data, warn=True)
    return y


def _as_input_error(check: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return check(*arguments, **options)
    except ValueError as error:
        raise InputError(str(error)) from None
