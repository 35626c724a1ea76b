"""scikit-learn's checks of an estimator's input, without the conversions that lose something."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d, validate_data

from distroc.classifiers.features import checked_features, feature_table
from distroc.data.containers import as_table
from distroc.errors import InputError, listing
from distroc.parallel import is_lazy

_FLOAT_TYPES = [np.float64, np.float32]


def validated_features(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Check the features' number and names against the fit's; or with `reset`, record them."""
    if hasattr(X, "collect"):  # a lazy polars frame
        X = X.collect()
    _check_column_order(estimator, X, reset)
    if is_lazy(X):  # its values are checked by the tasks that read them
        table = feature_table(X)
        empty = table.data._meta if hasattr(table.data, "iloc") else np.empty((0, table.n_columns))
        with _as_input_error():
            validate_data(estimator, empty, reset=reset, skip_check_array=True)
        return table.data
    if np.ma.isMaskedArray(X):  # scikit-learn would drop the mask
        X = checked_features(feature_table(X).data)

    is_frame = hasattr(X, "columns")
    try:
        with _as_input_error():
            return validate_data(
                estimator, X, reset=reset, dtype=_FLOAT_TYPES, ensure_all_finite=is_frame
            )
    except (InputError, TypeError) as error:
        fault = error
    if is_frame and "feature names" not in str(fault).lower():
        checked_features(feature_table(X).data)  # its message names the row and the column
    raise fault


def _check_column_order(estimator: Any, X: Any, reset: bool) -> None:
    """Refuse reordered columns. scikit-learn does so only if their names are text."""
    names = list(X.columns) if isinstance(getattr(X, "columns", None), pd.Index) else None
    if reset:
        estimator._columns = names
        return
    fitted = estimator._columns
    if names and fitted and names != fitted and set(names) == set(fitted):
        raise InputError(
            "The feature names should match those that were passed during fit.\nFeature names "
            f"must be in the same order as they were in fit.\nThat order is {listing(fitted)}."
        )


def validated_target(y: Any) -> Any:
    """Check `y` and return it as it is. scikit-learn would turn nullable integers into floats."""
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    if not is_lazy(y):
        data = as_table(y, "y").data
        if data.ndim == 2:
            with _as_input_error():
                column_or_1d(data, warn=True)
    return y


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
