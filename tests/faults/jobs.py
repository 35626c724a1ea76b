"""The three kinds of job, and what their stores hold, as read without distroc."""

import json
from dataclasses import dataclass, replace

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from tests import oracles

COMMANDS = {
    "grid": "grid {data}/scores.csv --target y --resolution 41",
    "skeleton": "skeleton {data}/scores.csv --target y --points 120",
    "study": "run {data}/study.toml",
}
STUDY = """kind = "classifiers"
criterion = ["lse"]
n_hidden = [5]
repeats = 10
folds = 2
[[dataset]]
name = "scores"
path = "scores.csv"
target = "y"
"""
every_job = pytest.mark.parametrize("reference", list(COMMANDS), indirect=True)


def write_inputs(folder, power=1):
    """Another `power` gives another job, whose arrays have the same shapes and types."""
    truth, scores = oracles.noisy_scores(300, 3)
    scores = scores**power / (scores**power).sum(axis=1, keepdims=True)
    pd.DataFrame(scores).add_prefix("p_").assign(y=truth).to_csv(folder / "scores.csv", index=False)
    (folder / "study.toml").write_text(STUDY)
    return folder


@dataclass(frozen=True)
class Job:
    kind: str
    data: object
    store: object
    storage_options: dict | None = None

    def at(self, store, storage_options=None):
        return replace(self, store=store, storage_options=storage_options)

    @property
    def arguments(self):
        words = COMMANDS[self.kind].split()
        return [*(word.format(data=self.data) for word in words), "--out", self.store]

    def result(self):
        options = {"consolidated": False, "storage_options": self.storage_options}
        stored = xr.open_zarr(str(self.store), **options).load()
        assert stored.attrs["complete"]
        if self.kind != "study":
            stored["bounds"] = xr.open_zarr(str(self.store), group="boxes", **options).bounds.load()
        return stored

    def assert_gives(self, expected):
        found = self.result()
        assert found.attrs["fingerprint"] == expected.attrs["fingerprint"]
        if self.kind == "study":  # sums of floats depend on the number of BLAS threads
            assert (found.error == "").all()
            xr.testing.assert_allclose(found.drop_vars("error"), expected.drop_vars("error"))
        else:
            xr.testing.assert_equal(found, expected)

    def attributes(self):
        filesystem, path = self._filesystem()
        if not filesystem.exists(f"{path}/zarr.json"):
            return {}
        return json.loads(filesystem.cat_file(f"{path}/zarr.json"))["attributes"]

    def stamps(self):
        """For each file, what changes if it is written again."""
        filesystem, path = self._filesystem()
        return {
            name.removeprefix(f"{path}/"): [info.get(k) for k in ("ino", "mtime", "LastModified")]
            for name, info in filesystem.find(path, detail=True).items()
        }

    def finished_files(self):
        """The stamps of the finished blocks' records and results."""
        tiling = self.attributes().get("tiling")
        done = {_index(name) for name in self.stamps() if name.startswith("records/points/c/")}
        if self.kind == "skeleton" and done:  # a later round extends a block that is not full
            path, options = f"{self.store}/records/points", self.storage_options
            sizes = zarr.open_array(path, mode="r", storage_options=options)[:]
            done = {(at,) for at in np.flatnonzero(sizes == tiling["block"][0]).tolist()}
        stamps = self.stamps()  # only now, since a worker may still be writing

        def block_of(name):
            if name.startswith("records/points/c/"):
                return _index(name)
            if name.startswith("auc/c/"):
                return _index(name)[0], _index(name)[4]
            if name.startswith("counts/c/"):
                return tuple(np.multiply(_index(name)[2:], tiling["chunk"]) // tiling["block"])
            return None

        return {name: stamp for name, stamp in stamps.items() if block_of(name) in done}

    def _filesystem(self):
        options = {"use_listings_cache": False, **(self.storage_options or {})}
        return fsspec.url_to_fs(str(self.store), **options)


def _index(name):
    return tuple(map(int, name.partition("/c/")[2].split("/")))
