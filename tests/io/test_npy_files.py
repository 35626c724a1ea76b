import pickle

import numpy as np
import pytest

from distroc import InputError, read_scores
from distroc.data import shards
from distroc.data.scores import rows_of
from distroc.io.read_scores import read_labelled
from tests.io.samples import assert_holds


@pytest.mark.parametrize("cells", [100, 10_000])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_npy(tmp_path, frame, no_compute, monkeypatch, cells, layout):
    monkeypatch.setattr(shards, "SHARD_CELLS", cells)
    np.save(tmp_path / "s.npy", layout(frame[["p_b", "p_a", "p_c"]], dtype=">f8"))
    np.save(tmp_path / "y.npy", frame.y.to_numpy(str))
    np.save(tmp_path / "w.npy", frame[["w"]])
    files = {"target": tmp_path / "y.npy", "sample_weight": tmp_path / "w.npy"}
    with no_compute():
        scores = read_scores(tmp_path / "s.npy", labels=["b", "a", "c"], **files)
    assert (rows_of(scores).memory is None) == (cells == 100)
    assert_holds(scores, frame, weighted=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.array(["a", "b"], object), "type object.*astype"),
        (np.array([0, 1, 1]), "each of the 2 rows"),
        (np.ones((2, 2)), r"y.npy, row 0 .* one-hot truth \[1.0, 1.0\]"),
        (np.array([0, 7]), r"y.npy, row 1 .* has the label 7"),
    ],
)
def test_npy_faults(tmp_path, monkeypatch, y, message):
    np.save(tmp_path / "s.npy", np.eye(2))
    np.save(tmp_path / "y.npy", y)
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled a file"))
    with pytest.raises(InputError, match=message):
        read_scores(tmp_path / "s.npy", target=tmp_path / "y.npy", labels=[0, 1])


@pytest.mark.usefixtures("small_shards")
def test_arrays_beside_a_lazy_marker_are_columns_of_its_table(tmp_path, frame):
    arrays = {
        "source": frame.p_a,
        "target": frame.y.to_numpy(str),
        "amount": frame.p_b,
        "segment": frame.w,
        "group": frame.index // 2 + 2**60,
    }
    paths = {name: tmp_path / f"{name}.npy" for name in arrays}
    for name, array in arrays.items():
        np.save(paths[name], array)
    scores, groups = read_labelled(**paths, kind="marker", labels=list("bca"))
    assert rows_of(scores).memory is None
    rows, _ = rows_of(scores).shards.gather()
    assert rows.values.tolist() == frame.p_a.tolist()
    assert rows.columns["amount"].tolist() == frame.p_b.tolist()
    assert np.take(rows_of(scores).segments, rows.segments).tolist() == frame.w.tolist()
    assert groups.tolist() == arrays["group"].tolist()
