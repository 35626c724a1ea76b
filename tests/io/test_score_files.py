import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from distroc import read_scores
from distroc.data.scores import rows_of
from distroc.io.read_scores import read_column


def test_public_data(data):
    scores = read_scores(data / "reference" / "hpc_cv.csv", target="obs")
    assert scores.labels == ["VF", "F", "M", "L"]
    assert rows_of(scores).summary().support.tolist() == [1769, 1078, 412, 208]
    folder = data / "scores" / "cifar10"
    scores = read_scores(folder / "scores.npy", target=folder / "labels.npy", kind="logit")
    assert scores.labels == list(range(10))
    assert_array_equal(rows_of(scores).memory.values, np.load(folder / "scores.npy"))


def test_spellings_of_a_group_are_one_group(tmp_path):
    frame = pd.DataFrame({"site": ["Ko\u0308ln", "Oslo", " k\xf6ln", "", "OSLO"], "s": 0.5})
    frame.to_csv(tmp_path / "s.csv")
    frame.astype({"site": "category"}).to_parquet(tmp_path / "s.parquet")
    np.save(tmp_path / "s.npy", frame.s)
    np.save(tmp_path / "g.npy", frame.site.to_numpy(str))
    for name, site in {"s.csv": "Site", "s.parquet": "site", "s.npy": tmp_path / "g.npy"}.items():
        groups = read_column(tmp_path / name, site, "group")
        assert pd.factorize(groups)[0].tolist() == [0, 1, 0, -1, 1]
