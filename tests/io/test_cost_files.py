import openpyxl
import pandas as pd
import pytest

from distroc import InputError, read_costs

MATRIX = "true,ill,well\nill,0,20.5\nwell,1,0\n"
TRANSPOSED = "?,ill,well\nwell,20.5,\nill,0,1\n"
PAIRS = "true,pred,cost\nill,well,20.5\nwell,ill,1\n"
EXPECTED = pd.DataFrame(
    [[0, 20.5], [1, 0]],
    index=pd.Index(["ill", "well"], name="true"),
    columns=pd.Index(["ill", "well"], name="pred"),
    dtype=float,
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "costs.csv").write_bytes(text.encode())
        return read_costs(tmp_path / "costs.csv")

    return read


SAVED_AS = {
    "matrix": MATRIX,
    "empty corner": MATRIX.replace("true", ""),
    "no corner": MATRIX.replace("true,", ""),
    "write.table": '"ill" "well"\n"ill" 0 20.5\n"well" 1 0\n',
    "other column order": ",well,ill\nill,20.5,0\nwell,0,1\n",
    "letter case and spaces": "true, Ill , WELL\n ill,0, 20.5\nwell ,1,0\n",
    "empty diagonal": ",ill,well\nill,,20.5\nwell,1,\n",
    "decimal commas": "\ufeffsep=;\r\n" + MATRIX.replace(",", ";").replace(".", ","),
    "title and empty rows": "Costs, in euros\n\n" + MATRIX.replace("\n", "\n,,\n"),
    "empty columns": ",,ill,well,\n,ill,0,20.5,\n,well,1,0,\n",
    "index": ",true,ill,well\n0,ill,0,20.5\n1,well,1,0\n",
    "named index": "index,true,ill,well\n0,ill,0,20.5\n1,well,1,0\n",
    "corner that names both": MATRIX.replace("true", "true/predicted"),
    "pairs in other letter cases": PAIRS.replace("well,ill", "well,ILL") + "Well,well,0\n",
    "caption above the columns": ",Predicted,\n" + MATRIX.replace("true", "Actual"),
    "notes": "true,ill,well,why\nill,0,20.5,missed\nwell,1,0,\n",
    **{
        f"corner {corner}": MATRIX.replace("true", corner)
        for corner in ("class", "label", "y", "outcome", "Cost", "true (EUR)", "pred → true ↓")
    },
    **{
        f"transposed, {corner}": TRANSPOSED.replace("?", corner)
        for corner in ("pred/true", "Decision \\ Outcome", "y_hat vs y", "response \\ truth")
    },
    "transposed, caption above": ",Reference,\n" + TRANSPOSED.replace("?", ""),
    "transposed, both captions": ",outcome,\n" + TRANSPOSED.replace("?", "decision"),
    "a title above the columns": ",Actual costs,\n" + MATRIX.replace("true", ""),
    "true last": "ill,well,true\n0,20.5,ill\n1,0,well\n",
    "true last, with an index": ",ill,well,true\n0,0,20.5,ill\n1,1,0,well\n",
    "class last, below a title": "Costs\nwell,ill,class\n20.5,,ill\n,1,well\n",
    "pairs of decision and outcome": "decision,outcome,cost\nwell,ill,20.5\nill,well,1\n",
    "pairs of y_hat and y": "y_hat,y,cost\nwell,ill,20.5\nill,well,1\n",
    "pairs": PAIRS,
    "pairs with tabs": PAIRS.replace(",", "\t"),
    "pairs with a diagonal": PAIRS + "ill,ill,0\nwell,well,\n",
    "pairs in another order": "Cost,why,Pred,True\n20.5,missed,well,ill\n1,,ill,well\n",
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_ways_of_saving_give_the_same_costs(read, text):
    pd.testing.assert_frame_equal(read(text), EXPECTED)


@pytest.mark.parametrize(
    ("a", "b", "labels"), [("1", "0", [1, 0]), ("01", "1", ["01", "1"]), ("NA", "é", ["NA", "é"])]
)
def test_label_types_and_gains(read, a, b, labels):
    matrix = f",{b},{a}\n{a},2,-1\n{b},0,3\n"
    for text in (matrix, matrix[1:], f"true,pred,cost\n{a},{b},2\n{b},{a},3\n{a},{a},-1\n"):
        costs = read(text)
        assert costs.index.tolist() == costs.columns.tolist() == labels
        assert costs.to_numpy().tolist() == [[-1, 2], [3, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("true,pred,cost\n", "no rows of costs"),
        ("0,1\n5,0\n", "does not name the classes(.|\n)*true,cat,dog"),
        ("0,1,2\n1,0,1\n2,1,0\n", "does not name the classes"),
        ("ill,well\n0,1\n5,0\n", "does not name the classes"),
        (MATRIX.replace("20.5", ""), "line 2 has no cost in column 'well'"),
        (MATRIX.replace("20.5", "inf"), "line 2 has 'inf' in column 'well'"),
        (MATRIX.replace("20.5", "$20"), r"line 2 has '\$20' in column 'well'"),
        (MATRIX.replace("ill,0", "ill,NA"), "line 2 has 'NA' in column 'ill'"),
        *(
            (MATRIX.replace("true", corner), f"caption '{corner}', .* Write 'true' .* 'pred/true'")
            for corner in ("pred", "y_hat", "decision", "response", "Vorhersage", "Actual costs")
        ),
        (",Actual class,\n" + MATRIX, "caption 'true', 'Actual class'"),
        ("outcome,decision,action,cost\na,b,b,1\n", "more than one column 'decision', 'action'"),
        (MATRIX + "ill,0,3\n", "line 4 repeats the true class 'ill'"),
        (MATRIX + "total,1,20.5\n", "line 4 is for the class 'total'"),
        (",a,b,c\na,0,1,1\nb,1,0,1\n", "names 'c', which is not a class"),
        (",a,b,a\na,0,1,0\nb,1,0,2\n", "the class 'a' twice"),
        (";a;b\na;0;1.000\nb;1;0\n", "line 2 has '1.000' in column 'b'.*decimals or thousands"),
        (";a;b\na;0;1.000\nb;0,5;0\n", "line 2 has '1.000' in column 'b'"),
        ("\ta\tb\na\t0\t1,000\nb\t1\t0\n", "line 2 has '1,000' in column 'b'"),
        (',a,b\na,0,"1,000"\nb,1,0\n', "line 2 has '1,000' in column 'b'"),
        (",a,b\na,0,1,000\nb,1,0\n", "line 2 has 4 cell"),
        (PAIRS + "ill,well,3\n", "line 4 repeats .* true 'ill', predicted 'well' from line 2"),
        ("true,pred,cost\nill,well,1\n", "no cost for true 'well', predicted 'ill'"),
        ("true,pred,cost,Cost\na,b,1,2\nb,a,1,2\n", "more than one column 'cost'"),
        (PAIRS + ",ill,3\n", "line 4 has no class in column 'true'"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_xlsx_takes_the_sheet_with_costs(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Author", "Finance"])
    sheet = book.create_sheet("costs")
    for row in (["Costs"], [], [None, "ill", "well"], ["ill", None, 20.5], ["well", 1, 0]):
        sheet.append(row)
    book.save(tmp_path / "costs.xlsx")
    pd.testing.assert_frame_equal(read_costs(tmp_path / "costs.xlsx"), EXPECTED)
    book.copy_worksheet(sheet)
    book.save(tmp_path / "costs.xlsx")
    with pytest.raises(InputError, match="each of 'costs', 'costs Copy'"):
        read_costs(tmp_path / "costs.xlsx")


def test_the_classes_0_and_1_beside_notes_are_no_index(write):
    costs = read_costs(write(",0,1,why\n0,0,1,alarm\n1,5,0,missed\n"))
    assert costs.to_dict("index") == {0: {0: 0, 1: 1}, 1: {0: 5, 1: 0}}


@pytest.mark.parametrize(
    "text",
    [
        ",review,0,1\n0,1,0,5\n1,0,9,0\n",
        "true,1,0,review\n0,5,,1\n1,,9,0\n",
        ",true,0,1,review\n0,0,0,5,1\n1,1,9,0,0\n",
        "0,1,review,true\n0,5,1,0\n9,0,0,1\n",
        "decision,0,1\nreview,1,0\n0,0,9\n1,5,0\n",
        "true,pred,cost\n0,1,5\n1,0,9\n0,Review,1\n1,review,0\n",
    ],
)
def test_a_declared_action_has_its_column_wherever_it_stands(write, text):
    costs = read_costs(write(text), actions=["review"])
    assert costs.to_dict("split") == {
        "index": [0, 1],
        "columns": [0, 1, "review"],
        "data": [[0, 5, 1], [9, 0, 0]],
    }


def test_actions_can_stand_in_place_of_the_classes_but_must_be_declared(write):
    path = write(",allow,review,block\n0,0,3,5\n1,20,3,0\n")
    costs = read_costs(path, ["block", "allow", "review"])
    assert costs.to_dict("list") == {"block": [5, 0], "allow": [0, 20], "review": [3, 3]}
    with pytest.raises(InputError, match="'review', which is not an action"):
        read_costs(path, ["block", "allow", "reveiw"])


def test_symmetric_costs_are_the_same_under_any_corner(read):
    assert read("response,a,b\na,0,2\nb,2,0\n").to_numpy().tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize("text", [',a,b\na,0,"1,655.5"\nb,2,0\n', ";a;b\na;0;1.655,5\nb;2;0\n"])
def test_costs_with_thousands_marks(read, text):
    assert read(text).to_numpy().tolist() == [[0, 1655.5], [2, 0]]
