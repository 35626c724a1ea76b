"""The source text from which an exported Python module is put together."""

MODULE = '''\
"""A decision rule for scores of the kind {kind!r}, {signature}."""

import re

import numpy as np

{constants}


def decide(y_score, segment=None, amount=None, *, kind=None):
    """Return each row's action, or None where a score is missing.

    A frame is read by the names of its columns. The columns of an array follow LABELS.
    `kind` confirms what the scores are, where they look like another kind.
    """
    if kind not in (None, {kind!r}):
        raise ValueError("the rule was made for scores of the kind {kind!r}.")
    x = _scores(y_score)
    missing = np.isnan(x).any(axis=1)
    x[missing] = 0
{inputs}    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
{steps}
    return np.where(missing, None, np.array(ACTIONS, dtype=object)[{result}])


{functions}'''

LABEL_MODULE = '''\
"""A decision rule for scores of the kind {kind!r}, {signature}."""

import numpy as np

{constants}


def decide(y_score):
    """Return whether each row has each of LABELS, or None where that label's score is missing.

    A frame is read by the names of its columns. The columns of an array follow LABELS.
    A label whose threshold is None is never predicted.
    """
    x = _scores(y_score)
    thresholds = np.array(THRESHOLDS, dtype=np.float64)  # None becomes NaN, which no score reaches
    return np.where(np.isnan(x), None, x >= thresholds)


def _scores(y_score):
    if hasattr(y_score, "dims") and hasattr(y_score, "to_pandas"):  # xarray
        y_score = y_score.to_pandas()
    names = _column_names(y_score)
    if names:
        columns = [np.array(y_score[name], dtype=np.float64) for name in _select(names)]
        y_score = np.column_stack(columns)
    x = np.array(y_score, dtype=np.float64)
    if x.shape[1:] != (len(LABELS),):
        raise ValueError(f"y_score must have a column for each of {{LABELS}}."){check}
    return x


{functions}'''

CHECK_LABEL_PROBABILITIES = """
    if ((x < 0) | (x > 1)).any():
        raise ValueError("y_score holds a value that is not a probability.")"""

COLUMN_NAMES = '''\
def _column_names(table):
    """Return the names of a table's columns, or an empty list for an array."""
    if isinstance(table, dict):
        return list(table)
    for attribute in ("column_names", "columns"):
        if hasattr(type(table), attribute):
            return list(getattr(table, attribute))
    return []
'''

MARKER_SCORES = """\
def _scores(y_score):
    if COLUMNS and COLUMNS[0] in _column_names(y_score):
        y_score = y_score[COLUMNS[0]]
    x = np.array(y_score, dtype=np.float64)
    if x.shape[1:] not in ((), (1,)):
        raise ValueError("y_score must have one value for each row.")
    return x.reshape(-1, 1)
"""

CLASS_SCORES = """\
def _scores(y_score):
    if hasattr(y_score, "dims") and hasattr(y_score, "to_pandas"):  # xarray
        y_score = y_score.to_pandas()
    names = _column_names(y_score)
    selected = []
    if names:
        is_range = type(getattr(y_score, "columns", None)).__name__ == "RangeIndex"
        selected = names if is_range else _select(names)
        x = np.column_stack([np.array(y_score[name], dtype=np.float64) for name in selected])
        if len(selected) > 1:
            _refuse_further_class(y_score, selected, x)
    else:
        x = np.array(y_score, dtype=np.float64)
        if x.shape == (len(LABELS),) and hasattr(y_score, "iloc"):
            if _may_name_every_class([name for name in y_score.index if isinstance(name, str)]):
                raise ValueError("y_score looks like one row. Give a table of rows.")
        if isinstance(getattr(y_score, "name", None), str):
            selected = _select([y_score.name]){widen}
    if x.shape[1:] != (len(LABELS),):
        raise ValueError(f"y_score must have a column for each of {{LABELS}}."){check}
    return x
"""

WIDEN = """
    if x.shape[1:] in ((), (1,)):  # it scores the second class, unless its name says otherwise
        x = np.column_stack([{other}, x])
        if selected and _SINGLE_COLUMNS.get(selected[0]) == 0:
            x = x[:, ::-1]"""

CHECK_PROBABILITIES = """
    if ((x < 0) | (x == np.inf)).any():
        raise ValueError("y_score holds a value that is not a probability.")"""

REFUSE_PROBABILITIES = """\
def _refuse_probabilities(x):
    if x.size == 0 or x.min() < 0 or x.max() > 1:
        return
    sums = x.sum(axis=1)[x.any(axis=1)]
    if x.shape[1] == 2 and not x[:, 0].any():  # a single column
        is_alike = _CHECKS_ONE_COLUMN and len(sums) >= 20
    elif len(sums) >= 20:
        is_alike = (abs(sums - 1) <= 0.005 * x.shape[1]).all()  # they may be rounded
    else:
        is_alike = (abs(sums - 1) <= 1e-6).all() and not np.isin(x, [0, 0.5, 1]).all()
    if is_alike:
        raise ValueError(
            "the scores look like probabilities, but the rule was made for {kind}s. "
            "If they are {kind}s, say so with kind={kind!r}."
        )
"""

SELECT_COLUMNS = '''\
def _select(names):
    """Return the score columns in the order of LABELS. Names that are not listed are refused."""
    by_text = {str(name): name for name in names}
    if len(by_text) < len(names):
        raise ValueError("y_score has two columns of the same name.")
    if COLUMNS and set(COLUMNS) <= set(by_text):
        return [by_text[name] for name in COLUMNS]
    if names == list(range(len(names))):
        return [int(label) for label in LABELS] if set(names) == set(LABELS) else names
    if len(names) == 1 and (names[0] in _SINGLE_COLUMNS or not _classes_in(names[0])):
        return names
    for pattern in _PATTERNS:
        wanted = [pattern.format(label) for label in LABELS]
        if set(wanted) <= set(by_text) and not _may_name_every_class(set(by_text) - set(wanted)):
            return [by_text[name] for name in wanted]
    raise ValueError(
        f"cannot tell from {names} which column scores which class. Give only the columns "
        f"{COLUMNS or LABELS}, or an array in the order {LABELS}, or export the rule with columns=."
    )


def _classes_in(name):
    """Return the indices of the classes that a column's name might refer to."""
    letters = "".join(filter(str.isalnum, str(name).casefold()))
    return {k for k, words in enumerate(_CLASS_WORDS) if any(word in letters for word in words)}


def _may_name_every_class(names):
    mentions = [classes for classes in map(_classes_in, names) if classes]
    return len(mentions) >= len(LABELS) and len(set().union(*mentions)) == len(LABELS)
'''

# This follows `plausibility.find_left_out_classes`. A test checks that the two agree.
FURTHER_CLASS = '''\
def _refuse_further_class(table, selected, x):
    """Refuse a table in which another column scores a class that the rule does not know."""
    rows = np.flatnonzero(~np.isnan(x[:1000]).any(axis=1))
    others = {}
    for name in _column_names(table):
        if name not in selected:
            values = np.asarray(table[name])
            if values.dtype.kind == "f" and values.ndim == 1:
                others[name] = values[rows]
    if not others or not len(rows):
        return
    left_out = _left_out_classes(x[rows], others, _named_alike(selected, others))
    if left_out:
        raise ValueError(
            f"y_score seems to score more classes than {LABELS}: see {left_out}. "
            f"If it does not, give only the columns {selected}."
        )


def _named_alike(selected, others):
    """Return the other names that have the scores' pattern, as p_d has beside p_a and p_b."""
    names = [str(name).casefold() for name in selected]
    words = [str(label).casefold() for label in LABELS]
    is_text = isinstance(LABELS[0], str)
    inside = ".+" if is_text else "-?[0-9.]+"
    for start in range(len(names[0])):
        prefix = names[0][:start]
        suffix = names[0][start + len(words[0]) :]
        is_pattern = names == [prefix + word + suffix for word in words]
        if is_pattern and (prefix or suffix or not is_text):
            pattern = re.escape(prefix) + inside + re.escape(suffix)
            return [name for name in others if re.fullmatch(pattern, str(name).casefold())]
    return []


def _left_out_classes(x, others, named_alike):
    """Return the columns that bring probabilities to a sum of 1, or else those named alike."""
    are_logs = _MAY_BE_LOGS and not (x > 0).any()
    if not (_ARE_PROBABILITIES or are_logs):
        return named_alike
    shortfall = 1 - (np.exp(x) if are_logs else x).sum(axis=1)
    total = abs(shortfall).sum()
    if total < 1e-6 * len(x):
        return []
    proba = np.column_stack(list(others.values()))
    if are_logs:
        proba = np.exp(proba.clip(max=1))
    rounding = 0.02
    fits = ((proba >= 0) & (proba <= shortfall[:, None] + rounding)).all(axis=0)
    if abs(shortfall - proba[:, fits].sum(axis=1)).sum() < total / 4:
        return [name for name, fit in zip(others, fits) if fit]
    return [] if abs(shortfall).max() < rounding else named_alike
'''

SEGMENTS = '''\
def _segments(segment, n_rows):
    """Return each row's index into SEGMENTS."""
    if segment is None or len(segment) != n_rows:
        raise ValueError("the rule needs each row's segment.")
    values = list(segment)
    codes = {name: code for code, name in enumerate(SEGMENTS)}
    for value in set(values) - set(codes):
        codes[value] = _respelled_segment(value)
    return np.array([codes[value] for value in values], dtype=int)


def _respelled_segment(value):
    invisible = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])
    text = " ".join(str(value).translate(invisible).split())
    if text in _SEGMENT_BY_TEXT:
        return _SEGMENT_BY_TEXT[text]
    try:
        if not isinstance(value, str) or (_TEXT_MAY_BE_NUMBER and "_" not in value):
            return _SEGMENT_BY_NUMBER[float(value)]
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError(f"the rule has not seen the segment {value!r}. It knows {SEGMENTS}.")
'''

AMOUNTS = """\
def _amounts(amount, n_rows):
    amount = np.array(amount, dtype=np.float64).reshape(-1, 1)
    if len(amount) != n_rows or not ((amount >= 0) & (amount <= {limit})).all():
        raise ValueError("the rule needs each row's amount, finite and not negative.")
    return amount
"""

CENTRED = """\
def _centred(x):
    x = np.where(np.isinf(x), x, x.clip(-1e290, 1e290))
    highest = x.max(axis=1, keepdims=True)
    return np.where(x == highest, 0.0, x - highest)
"""

SOFTMAX = """\
def _softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
"""

PRODUCT = """\
def _product(x, matrices, segment=0):
    # A matrix product would round a row differently depending on its neighbours.
    return sum(x[:, [k]] * matrices[segment, k] for k in range(x.shape[1]))
"""
