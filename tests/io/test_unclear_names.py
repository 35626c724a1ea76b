"""Segments that may be missing values, and labels that may be slips."""

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.data.scores import rows_of
from distroc.io.read_features import read_features
from tests.io.test_further_columns import inputs_of


def with_segments(segments):
    frame = pd.DataFrame({"y": list("aba"), "p_b": [0.25, 0.75, 0.5], "site": segments})
    return frame.to_csv(index=False)


@pytest.mark.parametrize(
    "segments",
    [
        ["1", "2", "NA"],
        ["2024-01-01", "2024-02-01", "null"],
        ["(0,40]", "(40,Inf]", "NA"],
        ["18-30", "65+", "n/a"],
        ["DE", "NA", "#N/A"],
        ["DE", "US", "\\N"],
    ],
)
def test_a_segment_that_can_only_be_a_missing_value_is_one(read, write, segments):
    text = with_segments(segments)
    with pytest.raises(dr.InputError, match=r"line 4, column 'site' .*missing='drop'"):
        read(text, segment="site")
    with pytest.warns(dr.DistrocWarning, match="dropped 1 of 3"):
        scores = read(text, segment="site", missing="drop")
    assert rows_of(scores).segments == tuple(segments[:2])
    unlabelled = inputs_of(write(text), segment="site")
    assert pd.isna(unlabelled["segment"]).tolist() == [False, False, True]


@pytest.mark.parametrize("segments", [["DE", "NA", "US"], ["Basic", "Full", "None"]])
def test_na_among_words_is_a_segment(read, segments):
    assert rows_of(read(with_segments(segments), segment="site")).segments == tuple(segments)


@pytest.mark.parametrize("slip", ["slow.", "'slow'", "\uff53\uff4c\uff4f\uff57"])
def test_a_slip_in_a_label_is_not_silently_a_class(write, slip):
    path = write(f"x,y\n0.5,fast\n1.5,slow\n2.5,{slip}\n")
    with pytest.raises(dr.InputError, match="may be one class or several"):
        read_features(path, "y")
    with pytest.raises(dr.InputError, match="may be one class or several"):
        dr.read_scores(path, target="y", kind="marker")
    assert read_features(path, "y", labels=["fast", "slow", slip]).codes.tolist() == [0, 1, 2]


def test_grades_that_differ_by_a_sign_are_classes(write):
    table = read_features(write("x,y\n0.5,A\n1.5,A+\n2.5,A-\n3.5,A*\n"), "y")
    assert np.bincount(table.codes).tolist() == [1, 1, 1, 1]
