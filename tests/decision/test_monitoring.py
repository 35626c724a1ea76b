import json

import dask.array as da
import numpy as np
import pytest
from scipy.special import softmax

import distroc as dr

LIKE = np.array([[2.5, 1.3, 0, 0], [1.3, 2.5, 0, 0], [0, 0, 2.5, 0.6], [0, 0, 0.6, 2.5]])


def drawn(n_rows, random, shares=(0.25,) * 4):
    truth = random.choice(4, n_rows, p=shares)
    return truth, random.normal(LIKE[truth])


def tuned(random, n_rows=3000, kind="logit", **options):
    truth, logits = drawn(n_rows, random)
    scores = dr.Scores(truth, logits if kind == "logit" else softmax(logits, axis=1), kind=kind)
    goal = {"costs": 1 - np.eye(4), "abstain": "ask", "constraints": "share[ask] <= 0.1"}
    return dr.optimize(scores, calibration="temperature", **goal, **options)


@pytest.mark.parametrize("n_known", [300, 5000])
@pytest.mark.slow
def test_like_batches_raise_few_alarms(n_known):
    random, alarms = np.random.default_rng(0), []
    for _ in range(40):
        point = tuned(random, n_known)
        alarms.append([point.monitor(drawn(n, random)[1]).drifted for n in (200, 20_000)])
    assert np.mean(alarms, axis=0).max() <= 0.05


def test_a_trivial_difference_in_a_large_batch_is_no_alarm():
    random = np.random.default_rng(0)
    point, (_, logits) = tuned(random, 50_000), drawn(400_000, random, [0.26, 0.24, 0.25, 0.25])
    result = point.monitor(da.from_array(1.02 * logits, 150_000))
    assert not result.drifted
    assert result.actions.loc["ask", "expected"] == pytest.approx(0.1, abs=1e-3)
    assert result.actions.loc["ask", "observed"] == pytest.approx(
        (point.predict(1.02 * logits) == "ask").mean()
    )


@pytest.mark.parametrize(
    ("kind", "change", "cause", "words"),
    [
        ("logit", lambda x: softmax(x, axis=1), "kind", "100% of the rows lie between"),
        ("probability", lambda x: x, "kind", "another kind"),
        ("logit", lambda x: x[:, [0, 2, 1, 3]], "columns", "swapped"),
        ("logit", lambda x: 1.6 * x, "scale", "sharper"),
        ("probability", lambda x: softmax(x / 2, axis=1), "scale", "flatter"),
    ],
)
def test_a_fault_is_named(kind, change, cause, words):
    random = np.random.default_rng(0)
    findings = tuned(random, kind=kind).monitor(change(drawn(2000, random)[1])).findings
    assert set(findings) - {"actions"} == {cause}
    assert words in findings[cause]


def test_new_class_shares_are_named_unless_the_goal_expects_them():
    random, shares = np.random.default_rng(0), [0.6, 0.1, 0.15, 0.15]
    _, logits = drawn(3000, random, shares)
    assert set(tuned(random).monitor(logits).findings) - {"actions"} == {"shares"}
    assert not tuned(random, priors=shares).monitor(logits).drifted


def test_a_marker_and_the_rows_segments_and_amounts_are_watched():
    random = np.random.default_rng(0)
    truth, sites, amounts = (
        np.arange(3000) % 2,
        random.choice(["x", "y"], 3000),
        random.random(3000),
    )
    values = random.normal(2.0 * truth)
    point = dr.optimize(dr.Scores(truth, values, kind="marker"), effort=0.01)
    assert (point.monitor(values[:500]).drifted, point.monitor(values + 2).drifted) == (False, True)
    scores = dr.Scores(truth, values, kind="logit", segment=sites, amount=amounts)
    point = dr.optimize(scores, amount_costs=1 - np.eye(2), use_segment=True)
    assert not point.monitor(values, segment=sites, amount=amounts).drifted
    findings = point.monitor(values, segment=["new", *sites[1:]], amount=2 * amounts).findings
    assert set(findings) == {"segments", "amounts"}


def test_the_file_keeps_a_small_summary_and_an_older_point_says_that_it_lacks_it(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "point.json"
    tuned(random, 20_000).save(path)
    document = json.loads(path.read_text())
    assert dr.OperatingPoint.load(path).monitor(3 * drawn(500, random)[1]).drifted
    assert len(json.dumps(document.pop("profile"))) < 3000
    path.write_text(json.dumps(document))
    with pytest.raises(dr.InputError, match="lacks the summary"):
        dr.OperatingPoint.load(path).monitor(np.eye(4))
