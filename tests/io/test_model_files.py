"""One file that holds several models' scores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from distroc import DistrocWarning, InputError
from distroc.data.scores import rows_of
from distroc.io.read_models import read_models

WIDE = pd.DataFrame(
    {
        "case_id": [11, 12, 13, 14],
        "y": [0, 1, 0, 1],
        "ward": list("uuvv"),
        "A": [0.125, 0.75, 0.25, 0.875],
        "B": [0.5, 0.625, 0.375, 0.75],
    }
)
LONG = WIDE.melt(["case_id", "y", "ward"], var_name="model", value_name="score")
SHUFFLED = LONG.iloc[[0, 6, 1, 5, 2, 4, 3, 7]]


@pytest.fixture(params=["csv", "parquet"])
def read(tmp_path, request):
    def read(frame, **options):
        path = tmp_path / f"models.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return read_models(path, target="y", **options)

    return read


def assert_holds_both(models):
    assert list(models) == ["A", "B"]
    for name, scores in models.items():
        assert_array_equal(rows_of(scores).memory.codes, WIDE.y)
        assert_array_equal(rows_of(scores).memory.values[:, 1], WIDE[name])


def test_a_column_for_each_model(read):
    models, groups = read(WIDE, models={"A": ["A"], "B": ["B"]}, group="ward")
    assert_holds_both(models)
    assert groups.tolist() == list("uuvv")


def test_numbered_models_score_the_second_class_like_any_other(read):
    frame = WIDE.rename(columns={"A": "model_0", "B": "model_1"})
    assert_holds_both(read(frame, models={"A": ["model_0"], "B": ["model_1"]})[0])


def test_a_set_of_columns_for_each_model(read):
    frame = WIDE.assign(A_0=1 - WIDE.A, A_1=WIDE.A, B_0=1 - WIDE.B, B_1=WIDE.B)
    models, groups = read(frame, models={"A": ["A_0", "A_1"], "B": ["B_0", "B_1"]})
    assert_holds_both(models)
    assert groups is None


@pytest.mark.parametrize(("frame", "on"), [(LONG, None), (SHUFFLED, "case_id")])
def test_a_column_that_names_the_model(read, frame, on):
    models, groups = read(frame, model_column="model", on=on, group="ward")
    assert_holds_both(models)
    assert groups.tolist() == list("uuvv")


def test_a_long_table_with_its_truth_in_another_file(read, tmp_path):
    WIDE[["case_id", "y"]][::-1].to_csv(tmp_path / "truth.csv", index=False)
    options = {"model_column": "model", "truth": tmp_path / "truth.csv", "on": "case_id"}
    assert_holds_both(read(SHUFFLED.drop(columns="y"), **options)[0])


def test_a_large_long_table_stays_lazy(tmp_path, small_shards):
    frame = pd.concat([LONG.assign(case_id=LONG.case_id + 10 * n) for n in range(20)])
    frame.to_parquet(tmp_path / "s.parquet", index=False, row_group_size=30)
    models, _ = read_models(tmp_path / "s.parquet", target="y", model_column="model", on="case_id")
    assert rows_of(models["B"]).memory is None
    rows, _ = rows_of(models["B"]).shards.gather()
    assert_array_equal(rows.values[:, 1], np.tile(WIDE.B, 20))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (SHUFFLED, {}, "ids in 'case_id' in another order .* on="),
        (LONG[:-1], {}, "4 of 'A', 3 of 'B'"),
        (LONG[:-1], {"on": "case_id"}, "only one of the models .* the ids '14'"),
        (LONG.replace(14, 13), {"on": "case_id"}, "repeats the id '13' for the model 'A'"),
        (LONG[:4], {}, "only the model 'A'"),
        (LONG.replace("B", None), {}, "names no model"),
        (LONG.assign(ward=list("uuvvuuvu")), {"group": "ward"}, "different groups"),
        (LONG.replace(0.625, None), {}, r"(line 7|row 5 .*) has a missing score"),
        (LONG, {"models": {"A": ["score"]}}, "either models= or model_column="),
    ],
)
def test_faults_of_a_long_table_are_named(read, frame, options, message):
    with pytest.raises(InputError, match=message):
        read(frame, model_column="model", **options)


@pytest.mark.parametrize(
    ("frame", "options"),
    [(WIDE, {"models": {"A": ["A"], "B": ["B"]}}), (LONG, {"model_column": "model"})],
)
def test_a_row_that_one_model_lacks_is_dropped_for_all(read, frame, options):
    with pytest.warns(DistrocWarning, match="dropped 1 of 4"):
        models, _ = read(frame.replace(0.625, None), missing="drop", **options)
    for name, scores in models.items():
        assert_array_equal(rows_of(scores).memory.values[:, 1], WIDE[name].drop(1))
