import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distroc as dr

TUNE = (
    "tune orders.{} --target y --segment shop --amount bill --actions allow,review,block --costs "
    "fixed.csv --amount-costs lost.csv --require 'share[review] <= 0.1 in each segment' "
    "--use-segment --calibration temperature --cv 2 --out rule.json"
)


@pytest.fixture
def orders(run):
    random = np.random.default_rng(0)
    chances = random.beta(0.5, 2, 1200)
    frame = pd.DataFrame({"y": np.where(random.random(1200) < chances, "fraud", "fine")})
    frame = frame.assign(p_fine=1 - chances, p_fraud=chances, bill=random.lognormal(3, 1, 1200))
    frame["shop"] = random.choice(["=north", "7"], 1200)
    frame.to_csv("orders.csv", index=False)
    frame.to_parquet("orders.parquet")
    Path("fixed.csv").write_text("true,block,allow,review\nfraud,0,0,1\nfine,2,0,1\n")
    pairs = [
        f"{y},{a},{int((y, a) == ('fraud', 'allow'))}"
        for y in ("fine", "fraud")
        for a in ("allow", "review", "block")
    ]
    Path("lost.csv").write_text("\n".join(["true,pred,cost", *pairs]))
    return frame


@pytest.mark.filterwarnings("ignore:the rule is settled")
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_from_predictions_to_a_monitored_query(run, orders, suffix, small_tiles):
    assert "least expected cost for the row's amount and segment" in run(TUNE.format(suffix)).stdout
    point = dr.OperatingPoint.load("rule.json")
    assert point.goal["costs"] == [[0, 1, 2], [0, 1, 0]]
    expected = point.predict(orders.p_fraud, segment=orders.shop, amount=orders.bill).tolist()
    run(f"apply rule.json orders.{suffix} --out decided.parquet --keep shop")
    assert pd.read_parquet("decided.parquet").to_dict("list") == {
        "shop": list(orders.shop),
        "decision": expected,
    }

    run("export rule.json --out rule.sql --dialect sqlite --table orders --columns p_fraud")
    with closing(sqlite3.connect(":memory:")) as database:
        orders.to_sql("orders", database)
        assert pd.read_sql(Path("rule.sql").read_text(), database).decision.tolist() == expected

    judged = json.loads(run(f"evaluate rule.json orders.{suffix} --target y --check --json").stdout)
    assert (judged["constraints_met"], judged["value"]) == (True, pytest.approx(point.value))
    assert [row["segment"] for row in judged["by_segment"]] == ["7", "=north"]
    assert "resemble" in run(f"monitor rule.json orders.{suffix}").stdout

    orders.assign(bill=9 * orders.bill).to_csv("dearer.csv", index=False)
    assert "amounts" in json.loads(run("monitor rule.json dearer.csv --json", 4).stdout)["findings"]
    assert "(missed)" in run("evaluate rule.json dearer.csv --target y").stdout
    assert (
        "misses a constraint" in run("evaluate rule.json dearer.csv --target y --check", 4).stderr
    )


def test_the_report_shows_prices_segments_and_curves(run, orders):
    run(TUNE.format("csv"))
    orders[::2].to_csv("new.csv", index=False)
    run("report rule.json --held-out new.csv --target y --out report.html")
    page = Path("report.html").read_text("utf-8")
    for words in ("To tighten share[review]", "In each segment", "other limits", "the rule uses"):
        assert words in page


def test_mistakes_are_named(run, orders):
    orders.assign(bill=orders.bill.mask(orders.index == 5, -3)).to_csv(
        "orders.bad.csv", index=False
    )
    assert "line 7, column 'bill' has the amount -3" in run(TUNE.format("bad.csv"), 2).stderr
    assert "among --actions" in run("tune orders.csv --target y --costs fixed.csv", 2).stderr
    run(TUNE.format("csv"))
    assert "line 7 has the amount -3" in run("apply rule.json orders.bad.csv --out d.csv", 2).stderr
    assert "line 7 has the amount -3" in run("monitor rule.json orders.bad.csv", 2).stderr
    Path("mine.py").write_text("print(1)")
    assert "not an exported rule" in run("export rule.json --out mine.py", 2).stderr
    for _ in range(2):
        run("export rule.json --out rule.onnx")


def test_whole_number_labels_and_an_abstention_share_a_column(run):
    pd.read_csv("scores.csv").replace({"y": {"a": "0", "b": "1", "c": "2"}}).set_axis(
        [0, 1, 2, "y", "id"], axis=1
    ).to_csv("n.csv", index=False)
    Path("c.csv").write_text(",0,1,2,ask\n0,,1,1,0.2\n1,1,,1,0.2\n2,1,1,,0.2\n")
    result = run(
        "tune n.csv --target y --abstain ask --costs c.csv --require share[ask]<=0.2 --out p.json"
    )
    assert "missed the constraints in" in result.stderr
    run("apply p.json n.csv --out d.parquet")
    assert set(pd.read_parquet("d.parquet").decision) == {"0", "1", "2", "ask"}


def test_priors_come_from_unlabelled_scores(run):
    frame = pd.read_csv("scores.csv")
    frame[frame.y != "a"].drop(columns="y").to_csv("site.csv", index=False)
    line = "tune scores.csv --target y --costs costs.csv --cv 0 --priors-from site.csv"
    document = json.loads(run(f"{line} --json").stdout)
    assert document["goal"]["priors"] == [row["value"] for row in document["estimated_priors"]]
    assert document["goal"]["priors"][0] < 0.08
    assert "not both" in run(f"{line} --priors 1,1,1", 2).stderr


def test_the_columns_that_tuned_a_point_are_never_taken_for_its_one_score(run, orders):
    orders.drop(columns="p_fine").rename(columns={"p_fraud": "p"}).to_csv("one.csv", index=False)
    line = "tune one.csv --target y --amount bill --segment shop --cv 0 --priors-from one.csv"
    run(f"{line} --out p.json --rule calibrated")
    assert "In each segment" in run("evaluate p.json one.csv --target y").stdout
    pd.read_csv("one.csv").assign(shop="new").to_csv("new.csv", index=False)
    assert "has not seen" in run("monitor p.json new.csv", 4).stdout
    pd.read_csv("one.csv")[["p"]].to_csv("bare.csv", index=False)
    run("monitor p.json bare.csv")
