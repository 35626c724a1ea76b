import pytest

from distroc import InputError, read_scores
from tests.io.samples import ROWS, assert_clean


def test_xlsx_takes_the_sheet_with_the_columns(workbook):
    summary = [["y", "n", "share"], ["cat", 1, 0.3], ["dog", 2, 0.7]]
    assert_clean(read_scores(workbook(summary=summary, data=[["Title"], [], *ROWS]), target="y"))
    with pytest.raises(InputError, match="each of 'one', 'two'"):
        read_scores(workbook(one=ROWS, two=ROWS), target="y")


def test_xlsx_numbers_as_labels_and_rows_in_errors(workbook):
    rows = [[], [None, "y", 0, 1], [None, 0, 0.9, 0.1], [], [None, 1, 0.2, 0.8]]
    assert repr(read_scores(workbook(s=rows), target="y").labels) == "[0, 1]"
    with pytest.raises(InputError, match="sheet 's', row 6 has 'high' in column '1'"):
        read_scores(workbook(s=[*rows, [None, 1, 0.2, "high"]]), target="y")
