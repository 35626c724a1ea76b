"""What `evaluate`, `report` and `compare` say of a rule or a model is true."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distroc as dr
from distroc.report.page import Picture

TUNE = "tune old.csv --target y --cv 0 --out p.json"
EVALUATE = "evaluate p.json new.csv --target y"
REPORT = "report p.json --held-out new.csv --target y --out r.html"


@pytest.fixture(autouse=True)
def new(run, monkeypatch):
    """Writes two classes' scores to old.csv and new.csv, and returns the latter's."""
    monkeypatch.setattr(Picture, "of", lambda draw, caption, *_: Picture("", caption, 1))
    random = np.random.default_rng(0)
    proba = random.beta(1, 2, 800)
    truth = np.where(random.random(800) < proba, "ill", "well")
    frame = pd.DataFrame({"y": truth, "ill": proba, "well": 1 - proba, "id": range(800)})
    frame["site"] = random.choice(["north", "south"], 800)
    frame[:400].to_csv("old.csv", index=False)
    frame[400:].to_csv("new.csv", index=False)
    return frame[400:]


def printed(run, line):
    return json.loads(run(f"{line} --json").stdout)


def test_copies_within_a_group_do_not_narrow_a_segments_intervals(run, new):
    run(f"{TUNE} --segment site --metric accuracy")
    once = pd.DataFrame(printed(run, EVALUATE)["by_segment"])
    new.loc[new.index.repeat(20)].to_csv("new.csv", index=False)
    copied = pd.DataFrame(printed(run, f"{EVALUATE} --group id")["by_segment"])
    ends = ["accuracy low", "accuracy high"]
    np.testing.assert_allclose(copied[ends], once[ends], atol=0.01)
    run(f"{REPORT} --group id")
    low, high = copied.loc[0, ends]
    assert f"({low:.4g} to {high:.4g})" in Path("r.html").read_text("utf-8")


def test_the_rows_that_chose_a_point_get_no_intervals(run):
    run(f"{TUNE} --segment site")
    again = "evaluate p.json old.csv --target y"
    text = run(again).stdout
    assert "optimistic" in text
    assert "north" in text
    assert "95%" not in text
    assert printed(run, again)["optimistic"]
    assert not printed(run, EVALUATE)["optimistic"]
    run("report p.json --out r.html")
    assert "95%" not in Path("r.html").read_text("utf-8")


def test_a_report_on_an_evaluated_point_does_not_say_that_its_rows_chose_it(run):
    run(TUNE)
    scores = dr.read_scores("new.csv", target="y")
    evaluated = dr.OperatingPoint.load("p.json").evaluate(scores)
    dr.write_report(evaluated, "r.html")
    assert "400 rows on which it was last counted" in Path("r.html").read_text("utf-8")
    dr.write_report(evaluated, "r.html", held_out=scores)
    assert "400 held-out rows" in Path("r.html").read_text("utf-8")
    with pytest.raises(dr.InputError, match="over an input"):
        dr.write_report(evaluated, "new.csv", held_out=scores, overwrite=True)


def test_other_actions_are_compared_with_the_bayes_rule(run, new):
    costs = pd.DataFrame([[9, 2, 0], [0, 1, 3]], ["ill", "well"], ["send", "watch", "treat"])
    costs.to_csv("actions.csv", index_label="true")
    run(f"{TUNE} --costs actions.csv --actions send,watch,treat")
    bayes = (new[["ill", "well"]] @ costs).idxmin(axis=1)
    bayes_cost = np.mean([costs.loc[cell] for cell in zip(new.y, bayes, strict=True)])
    result = printed(run, EVALUATE)
    assert result["baseline"] == "bayes"
    assert result["gain"]["value"] == pytest.approx(bayes_cost - result["value"])
    run(REPORT)
    assert "Gain over the Bayes rule" in Path("r.html").read_text("utf-8")


def test_only_frequency_weights_count_as_more_rows(run, new):
    run(TUNE)
    new.assign(w=100).to_csv("new.csv", index=False)
    new.loc[new.index.repeat(100)].to_csv("copies.csv", index=False)

    def recall(line):
        return printed(run, line)["intervals"]["recall[ill]"]

    weighted = f"{EVALUATE} --sample-weight w"
    assert recall(weighted) == pytest.approx(recall(EVALUATE), abs=0.005)
    copies = recall("evaluate p.json copies.csv --target y")
    assert recall(f"{weighted} --weight-type frequency") == pytest.approx(copies)
    assert "on 400 weighted held-out rows" in run(f"{REPORT} --sample-weight w").stdout


def test_models_in_one_file_compare_as_in_a_file_each(run, new):
    sharp = new[["y", "id"]].assign(p=1 - new.ill)
    blunt = sharp.assign(p=(sharp.p > 0.6) * 0.5 + 0.25)
    sharp.to_csv("sharp.csv", index=False)
    blunt.to_csv("blunt.csv", index=False)
    wide = new[["y"]].assign(sharp=sharp.p, blunt=blunt.p)
    wide.to_csv("wide.csv", index=False)
    long = pd.concat([sharp.assign(model="sharp"), blunt.assign(model="blunt")[::-1]])
    long.to_csv("long.csv", index=False)

    def table(flags):
        models = printed(run, f"compare {flags} --target y --cv 2")["models"]
        return [model | {"model": model["model"].removesuffix(".csv")} for model in models]

    expected = table("sharp.csv blunt.csv")
    assert table("wide.csv --model sharp --model blunt=blunt") == expected
    assert table("long.csv --model-column model --on id") == expected
    assert "--model-column" in run("compare wide.csv --target y", 2).stderr

    sharp.sort_values(["y", "id"]).to_csv("sharp.csv", index=False)
    blunt.sort_values(["y", "p"]).to_csv("blunt.csv", index=False)
    assert "Sort them by id" in run("compare sharp.csv blunt.csv --target y", 2).stderr


def test_rows_that_lack_a_value_keep_their_place_or_are_dropped(run, new):
    floor = "--require 'recall[ill] >= 0.7 in each segment'"
    run(f"{TUNE} --segment site --use-segment {floor}")
    Path("gaps.csv").write_text("ill,well,site\n.99,.01,north\n,,\n.99,.01,\n.01,.99,south\n")
    assert "--missing drop" in run("apply p.json gaps.csv --out d.csv", 2).stderr
    run("apply p.json gaps.csv --out d.csv --missing drop")
    assert pd.read_csv("d.csv").decision.fillna("").tolist() == ["ill", "", "", "well"]

    run(f"{TUNE} --segment site")  # a rule that does not read the segment
    run("apply p.json gaps.csv --out d.csv --missing drop")
    assert pd.read_csv("d.csv").decision.fillna("").tolist() == ["ill", "", "ill", "well"]

    new.assign(ill=new.ill.mask(new.id == 500)).to_csv("new.csv", index=False)
    for line in ("monitor p.json new.csv", f"{TUNE} --priors-from new.csv"):
        assert "line 102" in run(line, 2).stderr
        run(f"{line} --missing drop")


@pytest.mark.parametrize("has_held_out", [False, True])
def test_a_report_names_no_small_segment(new, has_held_out):
    def scores(frame, person):
        sites = np.where(np.arange(len(frame)) == 0, person, frame["site"])
        return dr.Scores(frame["y"], frame[["ill", "well"]], segment=sites)

    point = dr.optimize(scores(pd.read_csv("old.csv"), "MrSmith"), costs=[[0, 3], [1, 0]])
    dr.write_report(point, "r.html", held_out=scores(new, "MsJones") if has_held_out else None)
    page = Path("r.html").read_text("utf-8")
    assert "north" in page
    assert "MrSmith" not in page
    assert "MsJones" not in page
    assert "1 segment(s) of fewer than" in page


def test_folds_too_small_for_a_guarantee_are_explained(run):
    # This guarantee takes 38 rows of the class, and a fold has 25.
    proba = np.concatenate([np.linspace(0.6, 0.9, 50), np.linspace(0.1, 0.4, 50)])
    frame = pd.DataFrame({"y": ["ill"] * 50 + ["well"] * 50, "ill": proba, "well": 1 - proba})
    frame.to_csv("few.csv", index=False)
    text = run(
        "tune few.csv --target y --cv 2 --require 'recall[ill] >= 0.92' --confidence 0.9"
    ).stdout
    assert "a fold's rows could not guarantee the constraints" in text
    assert "does not clearly help" not in text
