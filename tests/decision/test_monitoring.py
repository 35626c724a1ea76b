import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import distroc as dr
from distroc.data.scores import rows_of
from distroc.decision.point import record_of
from distroc.decision.profile import Profile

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
    random = np.random.default_rng(0)
    alarms = []
    for _ in range(40):
        point = tuned(random, n_known)
        alarms.append([point.monitor(drawn(n, random)[1]).drifted for n in (200, 20_000)])
    assert np.mean(alarms, axis=0).max() <= 0.05


def test_a_trivial_difference_in_a_large_batch_is_no_alarm():
    random = np.random.default_rng(0)
    point = tuned(random, 50_000)
    (_, logits) = drawn(400_000, random, [0.26, 0.24, 0.25, 0.25])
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
    random = np.random.default_rng(0)
    shares = [0.6, 0.1, 0.15, 0.15]
    _, logits = drawn(3000, random, shares)
    assert set(tuned(random).monitor(logits).findings) - {"actions"} == {"shares"}
    assert not tuned(random, priors=shares).monitor(logits).drifted


def test_a_marker_and_the_rows_segments_and_amounts_are_watched():
    random = np.random.default_rng(0)
    truth = np.arange(3000) % 2
    sites = random.choice(["x", "y"], 3000)
    amounts = random.random(3000)
    values = random.normal(2.0 * truth)
    point = dr.optimize(dr.Scores(truth, values, kind="marker"), effort=0.01)
    assert (point.monitor(values[:500]).drifted, point.monitor(values + 2).drifted) == (False, True)
    scores = dr.Scores(truth, values, kind="logit", segment=sites, amount=amounts)
    point = dr.optimize(scores, amount_costs=1 - np.eye(2), use_segment=True)
    assert not point.monitor(values, segment=sites, amount=amounts).drifted
    findings = point.monitor(values, segment=["new", *sites[1:]], amount=2 * amounts).findings
    assert set(findings) == {"segments", "amounts"}


def test_the_file_keeps_a_small_summary_and_an_older_point_says_that_it_lacks_it(tmp_path):
    random = np.random.default_rng(0)
    path = tmp_path / "point.json"
    tuned(random, 20_000).save(path)
    document = json.loads(path.read_text())
    assert dr.OperatingPoint.load(path).monitor(3 * drawn(500, random)[1]).drifted
    assert len(json.dumps(document.pop("profile"))) < 3000
    path.write_text(json.dumps(document))
    with pytest.raises(dr.InputError, match="lacks the summary"):
        dr.OperatingPoint.load(path).monitor(np.eye(4))


def plain_point(scores, **goal):
    costs = 1 - np.eye(len(scores.labels))
    return dr.optimize(scores, costs=costs, calibration="temperature", **goal)


@pytest.mark.parametrize("n_rows", [12, 40, 1000])
@pytest.mark.parametrize("decimals", [0, 2])
def test_edges_are_no_rows_values_and_set_no_row_apart(n_rows, decimals):
    random = np.random.default_rng(0)
    truth = np.arange(n_rows) % 2
    logits = random.normal(6 * truth - 3, 2).round(decimals)
    amounts = random.lognormal(5, 2, n_rows).round(decimals)
    scores = dr.Scores(truth, logits, kind="logit", amount=amounts)
    edges = record_of(plain_point(scores, amount_costs=1 - np.eye(2))).profile.edges
    for name, values in (("amount", amounts), ("lead", np.abs(logits))):
        assert not np.isclose(values[:, None], edges[name], rtol=1e-5, atol=1e-9).any()
    sizes = np.bincount(edges["amount"].searchsorted(amounts))
    assert sizes.min() >= 10
    assert len(sizes) >= min(n_rows // 20, 9)


def test_a_class_of_one_row_shows_nothing_of_its_scores():
    truth = np.append(np.arange(200) % 2, 2)
    logits = np.random.default_rng(0).normal(3 * np.eye(3)[truth] - [0, 0, 9])
    profiles = []
    for lone_row in ([0, 1, 20], [19.9, 0, 20]):
        logits[-1] = lone_row
        profiles.append(record_of(plain_point(dr.Scores(truth, logits, kind="logit"))).profile)
    for profile in profiles:
        assert not any(table[2].any() for table in profile.by_class.values())
        for name in ("lead", "pairs", "medium_pairs", "short_pairs"):
            assert np.flatnonzero(profile.shares[name][2]).tolist() == [0]


def test_the_effective_size_follows_the_weight_type():
    truth, logits = drawn(200, np.random.default_rng(0))
    scores = dr.Scores(truth, logits, kind="logit", sample_weight=np.tile([1, 3], 100))
    record = record_of(plain_point(scores))
    arguments = (record.rule, record.goal, rows_of(scores).memory)
    assert Profile.of(*arguments).n_rows == 400**2 / 1000
    assert Profile.of(*arguments, weights_are_counts=True).n_rows == 400


@pytest.mark.slow
def test_sampling_weights_raise_few_alarms():
    random = np.random.default_rng(0)
    n_alarms = 0
    for _ in range(60):
        truth, logits = drawn(10_000, random)
        weights = np.select([logits[:, 0] > 2.5, logits[:, 0] > 0.5], [1, 5], 25)
        kept = random.random(10_000) < 1 / weights
        scores = dr.Scores(truth[kept], logits[kept], kind="logit", sample_weight=weights[kept])
        n_alarms += plain_point(scores).monitor(drawn(5000, random)[1]).drifted
    assert n_alarms <= 4  # At 2%, more have a chance of 0.7%.


ROUNDINGS = {
    "6 decimals": lambda proba: proba.round(6),
    "4 decimals": lambda proba: proba.round(4),
    "2 decimals": lambda proba: proba.round(2),
    "float32": lambda proba: proba.astype(np.float32),
}


@pytest.mark.parametrize("rounded", ROUNDINGS.values(), ids=ROUNDINGS)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_rounding_is_no_drift_and_hides_none(rounded, n_classes):
    truth, logits = drawn(4000, np.random.default_rng(0))
    if n_classes == 2:
        truth = truth // 2
        logits = logits[:, 2:].sum(axis=1) - logits[:, :2].sum(axis=1)

    def proba(sharpness):
        return expit(sharpness * logits) if n_classes == 2 else softmax(sharpness * logits, axis=1)

    point = plain_point(dr.Scores(truth, proba(8)))
    assert point.monitor(rounded(proba(8))).findings == {}
    assert "scale" in point.monitor(rounded(proba(3))).findings
    assert plain_point(dr.Scores(truth, rounded(proba(8)))).monitor(proba(8)).findings == {}


@pytest.mark.parametrize(("n_classes", "separation"), [(2, 0.6), (3, 1), (10, 4)])
def test_dropping_half_of_a_class_is_a_change_of_shares(n_classes, separation):
    random = np.random.default_rng(0)
    truth = np.arange(10_000) % n_classes
    logits = random.normal(separation * np.eye(n_classes)[truth])
    point = plain_point(dr.Scores(truth, logits, kind="logit"))
    kept = (truth != 1) | (random.random(10_000) < 0.5)
    assert set(point.monitor(logits[kept]).findings) - {"actions"} == {"shares"}


def test_dropping_half_of_the_defaults_is_a_change_of_shares(data):
    table = pd.read_csv(data / "scores/credit.csv.gz")
    proba = table.boosting.to_numpy()
    point = plain_point(dr.Scores(table.outcome == "default", proba))
    kept = (table.outcome != "default") | (np.random.default_rng(0).random(len(table)) < 0.5)
    assert set(point.monitor(proba[kept]).findings) - {"actions"} == {"shares"}


def test_a_saved_point_does_not_take_a_small_segment_for_a_new_one(tmp_path):
    truth, logits = drawn(600, np.random.default_rng(0))
    sites = np.array(["tiny"] + ["large"] * 599)
    plain_point(dr.Scores(truth, logits, kind="logit", segment=sites)).save(tmp_path / "p.json")
    point = dr.OperatingPoint.load(tmp_path / "p.json")
    assert not point.monitor(logits, segment=sites).drifted
    assert set(point.monitor(logits, segment=["tiny"] * 600).findings) == {"segments"}
