import zipfile

import pandas as pd
import pytest

from distroc import DistrocWarning, InputError, read_scores
from distroc.data.scores import rows_of
from tests.io.samples import assert_clean, assert_holds

SCORES = "id,y,cat,dog\n7,dog,0.75,0.25\n8,cat,0.5,0.5\n9,cat,0.125,0.875\n"  # y is predicted
TRUTH = "id,y\n9,dog\n7,cat\n8,dog\n"


@pytest.fixture
def join(write):
    def join(truth, scores=SCORES, **options):
        return read_scores(write(scores), truth=write(truth, "truth.csv"), on="id", **options)

    return join


@pytest.mark.parametrize(
    ("truth", "target"),
    [
        (TRUTH, "y"),
        (TRUTH, None),
        ("id,y\n9.0,dog\n7.0,cat\n8.0,dog\n", "y"),
        ("ID;age;y\n 9;1;dog\n7;2;cat\n8;3;dog\n", "y"),
        ("id,dog,cat\n9,1.0,0.0\n7,0.0,1.0\n8,1.0,0.0\n", None),
        ("id,is_dog,is_cat,age\n9,1,0,5\n7,0,1,5\n8,1,0,5\n", ["is_dog", "is_cat"]),
    ],
)
def test_rows_are_paired_by_id(join, truth, target):
    assert_clean(join(truth, target=target))


@pytest.mark.parametrize(
    ("truth", "scores", "message"),
    [
        (TRUTH.replace("8", "08"), SCORES, r"lacks 1 of the 3 ids .* '8' \(.*scores.csv, line 3"),
        (TRUTH + "7,dog\n", SCORES, "truth.csv, line 5 repeats the id '7' of .*line 3"),
        (TRUTH, SCORES + "9,a,1,0\n", "scores.csv, line 5 repeats the id '9'"),
        (TRUTH + ",dog\n", SCORES, "truth.csv, line 5 has no id"),
        (TRUTH.replace("7,cat", "7,"), SCORES, r"line 2 \(with .*truth.csv, line 3\).* no label"),
        ("id,cat,dog\n9,1,1\n7,1,0\n8,0,1\n", SCORES, "truth.csv, line 2 has the one-hot truth"),
        (TRUTH.replace("id", "key"), SCORES, "truth.csv has no column 'id'"),
    ],
)
def test_faults_are_named(join, truth, scores, message):
    with pytest.raises(InputError, match=message):
        join(truth, scores, labels=["cat", "dog"])


def test_no_row_is_left_out_in_silence(join):
    with pytest.warns(DistrocWarning, match="1 of the 4 ids .* have no scores .* '10'"):
        assert_clean(join(TRUTH + "10,cat\n"))
    with pytest.warns(DistrocWarning, match="dropped 1 of 4 rows"):
        assert_clean(join(TRUTH, SCORES + "10,a,1,0\n", missing="drop"))


@pytest.mark.parametrize("name", ["truth.parquet", "truth.csv"])
def test_parquet_scores_stay_lazy(tmp_path, frame, small_shards, name):
    frame["id"] = frame.index + 2**60
    frame.drop(columns=["y", "w"]).to_parquet(tmp_path / "s.parquet", row_group_size=50)
    write = pd.DataFrame.to_parquet if name.endswith("parquet") else pd.DataFrame.to_csv
    write(frame[["id", "y", "w"]].sample(frac=1, random_state=0), tmp_path / name)
    scores = read_scores(tmp_path / "s.parquet", truth=tmp_path / name, on="id", sample_weight="w")
    assert rows_of(scores).memory is None
    assert_holds(scores, frame, weighted=True)
    pd.concat([frame, frame[:1].assign(id=0)]).drop(columns=["y", "w"]).to_csv(tmp_path / "s.csv")
    options = {"truth": tmp_path / name, "on": "id", "sample_weight": "w", "missing": "drop"}
    with pytest.warns(DistrocWarning, match="dropped 1 of 121"):
        assert_holds(read_scores(tmp_path / "s.csv", **options), frame, weighted=True)


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("name", ["s.csv", "s.parquet"])
def test_a_worker_reads_and_keeps_the_rows_behind_urls(tmp_path, frame, name):
    frame["id"] = frame.index
    scores = frame.drop(columns="y")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("s.csv", scores.to_csv())
        archive.writestr("s.parquet", scores.to_parquet())
        archive.writestr("truth.csv", frame[["id", "y"]][::-1].to_csv())
    urls = [f"zip://{member}::file://{tmp_path}/a.zip" for member in (name, "truth.csv")]
    read = read_scores(urls[0], truth=urls[1], on="id")
    assert rows_of(read).memory is None
    assert_holds(read, frame)
