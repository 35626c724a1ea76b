import pytest

from distroc import DistrocWarning, InputError, read_costs
from distroc.data.scores import rows_of
from distroc.goals.goal import Goal
from tests.io.samples import CLEAN, assert_clean, codes


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["NA", "None", "null"], ["NA", "None", "null"]),
        (["01", "1", "é"], ["01", "1", "é"]),
        (["1.0", "2.0", "3.0"], ["1.0", "2.0", "3.0"]),
        (["10", "-1", "2"], [10, -1, 2]),
    ],
)
def test_labels_are_text_unless_all_are_integers(read, texts, labels):
    a, b, c = texts
    scores = read(f"y,{a},{b},{c}\n{c},0,0,1\n{a},1,0,0\n{b},0,1,0\n")
    assert repr(scores.labels) == repr(labels)
    assert codes(scores) == [2, 0, 1]


@pytest.mark.parametrize("labels", [["1", "0"], [1.0, 0.0], [True, False]])
def test_given_labels_keep_their_type_and_order(read, labels):
    scores = read("y,s\n0,0.75\n1,0.25\n", labels=labels)
    assert repr(scores.labels) == repr(labels)
    assert codes(scores) == [1, 0]


def test_numeric_text_sorts_as_numbers(read):
    assert read("y,x\n10.5,3\n2.5,2\n02,1\n", kind="marker").labels == ["02", "2.5", "10.5"]


def test_a_lone_column_named_after_a_class_scores_it(read):
    assert read("y,p_cat\ncat,0.75\ndog,0.25\n").labels == ["dog", "cat"]


@pytest.mark.parametrize("labels", [None, ["cat", "dog"]])
def test_missing_cells_can_be_dropped(read, labels):
    with pytest.warns(DistrocWarning, match="dropped 3 of 6"):
        assert_clean(read(CLEAN + "NA,1,0\n,1,0\ncat,NA,0\n", labels=labels, missing="drop"))


def test_na_is_not_guessed_for_a_marker(read):
    text = "y,x\n0,1\nNA,2\n1,3\n"
    with pytest.raises(InputError, match="'NA', which may be a class or a missing label"):
        read(text, kind="marker", missing="drop")
    assert codes(read(text, kind="marker", labels=["0", "NA", "1"])) == [0, 1, 2]


def test_an_identifier_is_not_taken_for_the_marker(read):
    with pytest.raises(InputError, match="takes one column"):
        read("patient_id,y,grade\n1,a,low\n2,b,high\n", kind="marker")


def test_columns_pair_with_labels_by_position(read):
    assert_clean(read(CLEAN.replace("cat,dog", "u,v"), columns=[" U", "v"], labels=["cat", "dog"]))


def test_named_columns_pair_by_name(read):
    assert_clean(read(CLEAN, columns=["dog", "cat"], labels=["cat", "dog"]))


def test_target_and_weights_are_never_scores(read):
    text = "y,w,x\na,2,0.25\nb,3,0.5\n"
    assert rows_of(read(text, sample_weight="W")).memory.weights.tolist() == [2, 3]
    with pytest.raises(InputError, match="holds the target or the sample weights"):
        read(text, sample_weight="w", columns=["w"])
    with pytest.raises(InputError, match="line 3, column 'w' has the sample_weight -3"):
        read(text.replace("3", "-3"), sample_weight="w")


@pytest.mark.parametrize("header", ["p_a,p_b,p_c", "a,b,c"])
def test_a_class_with_no_rows_is_not_left_out_unasked(read, header):
    text = f"id,y,{header}\n1,a,0.7,0.2,0.1\n2,b,0.1,0.6,0.3\n"
    with pytest.raises(InputError, match=r": '(p_)?c' looks like the score of a class.*labels="):
        read(text)
    assert read(text, labels=["a", "b", "c"]).labels == ["a", "b", "c"]
    assert read(text, labels=["a", "b"]).labels == ["a", "b"]


@pytest.mark.parametrize(
    ("labels", "spellings"),
    [
        (["cat", "dog"], [" CAT", "Dog"]),
        (["tr\xe8s bas", "haut"], ["tre\u0300s\xa0 bas", "haut"]),
        (["01", "02"], ["1", "2"]),
        (["1.0", "2.0"], ["1", "02"]),
        ([1, 2], ["1,0", "2.0"]),
        (["True", "False"], ["TRUE", "0"]),
    ],
)
def test_rows_costs_priors_and_constraints_spell_a_class_alike(read, write, labels, spellings):
    a, b = spellings
    scores = read(f"y;s\n{b};0,75\n{a};0,25\n{b};0,5\n", labels=labels)
    assert (scores.labels, codes(scores)) == (labels, [1, 0, 1])
    for costs in (f"true;{b};{a}\n{b};0;5\n{a};2;0\n", f"true;pred;cost\n{b};{a};5\n{a};{b};2\n"):
        goal = {
            "costs": read_costs(write(costs, "costs.csv")),
            "priors": {b: 0.25, a: 0.75},
            "constraints": [f'recall["{b}"] >= 0.5'],
        }
        assert Goal.parse(tuple(labels), goal).keywords() == {
            "costs": [[0, 2], [5, 0]],
            "priors": [0.75, 0.25],
            "constraints": [f"recall[{labels[1]}] >= 0.5"],
        }


@pytest.mark.parametrize(
    ("labels", "stranger"), [(["1.1", "x"], "1.10"), ([10, 2], "1_0"), (["ab", "AB"], "Ab")]
)
def test_a_label_that_may_be_another_class_is_refused(read, labels, stranger):
    with pytest.raises(InputError, match=f"line 2, column 'y' has the label '{stranger}'"):
        read(f"y,s\n{stranger},0.5\n", labels=labels)


def test_a_missing_value_is_no_spelling_of_a_class(read):
    with pytest.raises(InputError, match="line 4, column 'y' has no label"):
        read("y,K,Na\nK,1,0\nNa,0,1\nNA,0,1\n", labels=["K", "Na"])


def test_the_columns_tell_whether_two_spellings_are_one_class(read):
    assert_clean(read(CLEAN.replace("dog,0.5", "Dog,0.5")))
    assert read("y,a,A\na,1,0\nA,0,1\n").labels == ["a", "A"]
    marker = "y,x\na,1\nA,2\nb,3\n"
    with pytest.raises(InputError, match=r"'A', 'a', which may be one class or several.*labels="):
        read(marker, kind="marker")
    assert codes(read(marker, kind="marker", labels=["a", "A", "b"])) == [0, 1, 2]
    assert codes(read(marker, kind="marker", labels=["a", "b"])) == [0, 0, 1]


@pytest.mark.parametrize(
    ("name", "first", "second"), [("p_not_spam", "spam", "not_spam"), ("model_v2.0", 0, 1)]
)
def test_a_lone_column_is_not_named_after_the_class_it_only_ends_in(read, name, first, second):
    assert read(f"y,{name}\n{first},0.25\n{second},0.75\n").labels == [first, second]


@pytest.mark.parametrize("name", ["risk_index", "id_score", "level_1"])
def test_a_measurement_named_like_an_identifier_is_not_passed_over(read, name):
    with pytest.raises(InputError, match=f"Name one of '{name}', 'age'"):
        read(f"y,{name},age\na,0.5,30\nb,0.7,40\n", kind="marker")


def test_index_levels_are_not_taken_for_the_classes_0_and_1(read):
    text = "level_0,level_1,y,s\n0,0,0,0.25\n0,1,1,0.75\n"
    assert rows_of(read(text)).memory.values.tolist() == [[0.75, 0.25], [0.25, 0.75]]
    with pytest.raises(InputError, match="'level_0', 'level_1' may be an index or the scores"):
        read("level_0,level_1,y\n0,0,0\n0,1,1\n")


def test_row_numbers_are_not_silently_the_marker(read):
    text = "X,y\n" + "".join(f"{row},{row // 6}\n" for row in range(12))
    with pytest.raises(InputError, match="'X' may be the score, but like an identifier"):
        read(text, kind="marker")
    assert read(text, kind="marker", columns=["X"]).labels == [0, 1]


def test_predicted_classes_are_not_silently_the_score(read):
    with pytest.raises(InputError, match=r"'prediction' may be the score, but .* 0 and 1"):
        read("y,prediction\n" + "0,0.0\n1,1.0\n" * 5)


def test_columns_are_found_after_a_spreadsheet_drops_leading_zeros(read):
    assert read("y,p_10,p_01\n1,0,1\n10,1,0\n").labels == [10, 1]
    assert read("y,2,1\n01,0,1\n02,1,0\n").labels == ["02", "01"]
    assert read("y,p_01\n1,0.75\n2,0.25\n").labels == [2, 1]
    assert read("y,p_1\n1,0.75\n01,0.25\n", labels=["01", "1"]).labels == ["01", "1"]


@pytest.mark.parametrize(
    ("text", "options", "doubt"),
    [
        ("y,a,A,b\na,.8,.1,.1\nA,.1,.8,.1\nb,.1,.1,.8", {"labels": ["a", "b"]}, "'a', 'A'"),
        ("y,risk_idx,age\n0,1,.3\n0,1,.4\n1,3,.5", {"kind": "marker"}, "may be in 'risk_idx'"),
        ("y,size\nI,1.5\nII,2.5\nTotal,4", {"kind": "marker"}, "row of totals"),
    ],
)
def test_a_doubtful_reading_is_refused(read, text, options, doubt):
    with pytest.raises(InputError, match=doubt):
        read(text, **options)
