"""What a saved or pickled point holds of its rows, and what it does not."""

import json
import pickle
import pkgutil

import numpy as np
import pandas as pd
import pytest

import distroc as dr
import distroc.decision
from distroc.decision import release_pickles

RANDOM = np.random.default_rng(0)
PROBA = RANDOM.beta(0.6, 2, 800)
TRUTH = (RANDOM.random(800) < PROBA) * 1
AMOUNTS = np.r_[7654.321, RANDOM.lognormal(3, 1, 799)]
SITES = np.array(["Jane Doe", *RANDOM.choice(["east", "west"], 799)])
SCORES = dr.Scores(TRUTH, PROBA, segment=SITES, amount=AMOUNTS)
COSTS = [[0, 1], [4, 0]]
AMOUNT_GOAL = {"costs": [[0, 5], [0, 0]], "amount_costs": [[0, 0], [1, 0]]}


def reloaded(point, folder):
    point.save(folder / "point.json")
    return dr.OperatingPoint.load(folder / "point.json")


def numbers_in(document):
    if isinstance(document, dict):
        return numbers_in(list(document.values()))
    if isinstance(document, list):
        return [number for part in document for number in numbers_in(part)]
    return [document] if isinstance(document, int | float) else []


def test_a_segment_of_one_row_leaves_neither_its_name_nor_its_amount(tmp_path):
    point = dr.optimize(SCORES, **AMOUNT_GOAL)
    loaded = reloaded(point, tmp_path)
    text = (tmp_path / "point.json").read_text()
    assert "Jane" not in text
    assert b"Jane" not in pickle.dumps(point)
    numbers = np.array(numbers_in(json.loads(text)), float)
    assert not np.isclose(numbers[:, None], AMOUNTS[0] ** np.array([1, 2, 4])).any()

    assert loaded.value == point.value
    assert loaded.counts.dtype == point.counts.dtype
    np.testing.assert_array_equal(loaded.counts, point.counts)
    for method in (loaded.intervals, loaded.by_segment):
        with pytest.raises(dr.InputError, match="scores="):
            method()
    pd.testing.assert_frame_equal(loaded.intervals(scores=SCORES), point.intervals())
    assert sorted(loaded.by_segment(scores=SCORES).index) == ["Jane Doe", "east", "west"]
    assert pickle.dumps(reloaded(loaded, tmp_path)) == pickle.dumps(loaded)


@pytest.mark.parametrize("segments", [SITES, np.unique(SITES, return_inverse=True)[1]])
def test_the_other_segments_keep_their_names_and_results(segments, tmp_path):
    point = dr.optimize(dr.Scores(TRUTH, PROBA, segment=segments), costs=COSTS)
    table = reloaded(point, tmp_path).by_segment()
    assert list(table.index) == ["(small segment 0)", *point.by_segment().index[1:]]
    np.testing.assert_array_equal(table, point.by_segment())


@pytest.mark.parametrize("where", ["", " in west"])
def test_a_limit_on_a_cost_with_amounts_is_still_judged(where, tmp_path):
    point = dr.optimize(SCORES, constraints=f"cost <= 5{where}", **AMOUNT_GOAL)
    assert reloaded(point, tmp_path).constraints_met
    worse = point.evaluate(dr.Scores(TRUTH, PROBA / 1e6, segment=SITES, amount=AMOUNTS * 3))
    assert not worse.constraints_met
    assert not reloaded(worse, tmp_path).constraints_met
    assert "(missed)" in reloaded(worse, tmp_path)._repr_html_()


def test_results_on_the_rows_that_chose_a_point_say_that_they_are_optimistic(tmp_path):
    point = dr.optimize(SCORES, costs=COSTS)
    others = dr.Scores(TRUTH[:500], PROBA[:500], segment=SITES[:500])
    reversed_rows = dr.Scores(TRUTH[::-1], PROBA[::-1], segment=SITES[::-1])
    evaluated = reloaded(point.evaluate(others), tmp_path)
    for result in (
        point.intervals(),
        point.by_segment(),
        point.compare(SCORES),
        reloaded(point, tmp_path).intervals(),
        evaluated.intervals(scores=reversed_rows),
    ):
        assert "optimistic" in repr(result)
    for result in (evaluated.intervals(), point.by_segment(scores=others), point.compare(others)):
        assert "optimistic" not in repr(result)
    assert point.optimistic
    assert not evaluated.optimistic


def test_a_point_replaces_only_a_point(tmp_path):
    point = dr.optimize(SCORES, costs=COSTS)
    path = tmp_path / "scores.csv"
    path.write_text("y,p\n0,0.1\n")
    with pytest.raises(dr.InputError, match="overwrite"):
        point.save(path)
    assert path.read_text() == "y,p\n0,0.1\n"
    point.save(path, overwrite=True)
    point.save(path)
    assert dr.OperatingPoint.load(path).value == point.value


def test_no_stand_in_for_old_pickles_hides_a_real_module():
    real = {module.name for module in pkgutil.iter_modules(distroc.decision.__path__)}
    assert real.isdisjoint(release_pickles._CLASSES)
