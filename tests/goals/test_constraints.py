import decimal
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distroc as dr
from distroc.data.labels import DecisionSpace
from distroc.goals.confusion import table_of
from distroc.goals.constraints import parse_constraints, parse_measure
from distroc.goals.goal import Goal
from distroc.goals.measures import quote


def parse_constraint(text, space):
    (constraint,) = parse_constraints(text, space, None)
    return constraint


CLASSES = DecisionSpace(*[("a", "b", "c")] * 2)
COMPARISONS = {
    ">=": operator.ge,
    "≥": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "≤": operator.le,
    "<": operator.lt,
}
AWKWARD = st.text('[],"\\ \n\x1c\xa0<>=%.01aAe\xe9\u0301', max_size=4)
LABELS = st.one_of(
    st.lists(kind, min_size=2, max_size=3, unique=True)
    for kind in (
        AWKWARD,
        st.text(),
        st.integers(),
        st.floats(allow_nan=False, allow_infinity=False),
    )
)
VALID = ["recall[a] >= 0.95", 'rate["a", b]<5e-1%', "mcc > -.5", "f1[c]"]


@given(LABELS, st.sampled_from(list(COMPARISONS)), st.floats(0, 1))
def test_any_label_and_limit_can_be_written_and_read_back(labels, sign, limit):
    classes = DecisionSpace(*[tuple(labels)] * 2)
    text = f"rate[{quote(labels[1])}, {quote(labels[0])}] {sign} {limit}"
    constraint = parse_constraint(text, classes)
    assert (constraint.measure.places, constraint.limit) == ((1, 0), limit)
    assert parse_constraint(str(constraint), classes) == constraint


@st.composite
def edited(draw):
    """Random text seldom gets past the first bracket, so start from text that does."""
    text = draw(st.sampled_from(VALID))
    start = draw(st.integers(0, len(text)))
    return (
        text[:start] + draw(AWKWARD | st.text(max_size=2)) + text[start + draw(st.integers(0, 3)) :]
    )


@settings(max_examples=400)
@given(edited() | st.text())
def test_any_text_is_read_or_refused(text):
    for parse in (parse_constraint, parse_measure):
        try:
            parsed = parse(text, CLASSES)
        except dr.InputError:
            continue
        assert parse(getattr(parsed, "text", str(parsed)), CLASSES) == parsed


@pytest.mark.parametrize("start", ["", "recall[", 'rate[a, "', "recall[a] >= 2"])
@pytest.mark.parametrize("run", [" ", "1", "a ", '\\"', "["])
def test_a_long_run_is_refused_without_backtracking(start, run):
    for end in ("", "] >= 0.5 x"):
        with pytest.raises(dr.InputError):
            parse_constraint(start + run * 1_100_000 + end, CLASSES)


def test_a_limit_does_not_depend_on_the_decimal_context():
    with decimal.localcontext(prec=2):
        assert parse_constraint("recall[a] >= 95.7%", CLASSES).limit == 0.957


def exact_value(name, counts, k, j):
    hits = counts[k, k]
    true = counts[k].sum()
    predicted = counts[:, k].sum()
    total = counts.sum()
    numerator, denominator = {
        "recall": (hits, true),
        "precision": (hits, predicted),
        "specificity": (total - true - predicted + hits, total - true),
        "f1": (2 * hits, true + predicted),
        "share": (predicted, total),
        "rate": (counts[k, j], true),
    }[name]
    return Fraction(int(numerator), int(denominator)) if denominator else None


@settings(max_examples=300)
@given(
    name=st.sampled_from(["recall", "precision", "specificity", "f1", "share", "rate"]),
    classes=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    sign=st.sampled_from(list(COMPARISONS)),
    tenths=st.integers(0, 10),
    form=st.sampled_from(["{}e-1", "{}0%", "+{}0 %", "0{}.0E-01"]),
    space=st.sampled_from(["", " ", "\t\xa0"]),
    seed=st.integers(0, 2**32),
)
def test_a_constraint_holds_where_exact_fractions_say(
    name, classes, sign, tenths, form, space, seed
):
    named = ",".join("aBc"[at] for at in classes[: 1 + (name == "rate")])
    text = space.join(["", name.title(), "[", named, "]", sign, form.format(tenths), ""])
    goal = Goal.parse(CLASSES.classes, {"constraints": [text]})
    # With ten rows of each class, many values lie exactly on the limit.
    random = np.random.default_rng(seed)
    counts = random.multinomial(10, random.dirichlet([0.5] * 3, (20, 3)))
    misses = goal.misses(goal.confusions(table_of(counts.transpose(1, 2, 0)), np.full(3, 10)))
    for matrix, miss in zip(counts, misses, strict=True):
        value = exact_value(name, matrix, *classes)
        holds = value is not None and COMPARISONS[sign](value, Fraction(tenths, 10))
        assert (miss == 0) == holds
