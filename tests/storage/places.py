"""Checks of paths that run on every file system."""

import numpy as np

import distroc as dr
from distroc.storage.location import Location
from tests import oracles

PATTERNS = ["run[1]", "run?", "run*"]  # each matches run1


def save_grid(url, resolution, options=None):
    grid = dr.roc_grid(dr.Scores(*oracles.noisy_scores(60, 3)), resolution=resolution)
    grid.save(url, overwrite=True, storage_options=options)
    np.testing.assert_array_equal(dr.open_surface(url, storage_options=options).counts, grid.counts)


def write_file(url, content, options=None):
    location = Location.of(url, options)
    with location.replacing() as file:
        file.write(content)
    assert location.read_bytes() == content


def check_literal(base, name, options=None):
    filesystem, root = Location.of(base, options).filesystem()

    def files(folder):
        return {path: filesystem.cat_file(path) for path in filesystem.find(f"{root}/{folder}")}

    save_grid(f"{base}/run1/g.zarr", 3, options)
    write_file(f"{base}/run1/point.json", b"other", options)
    before = files("run1")
    for resolution in (5, 4):
        save_grid(f"{base}/{name}/g.zarr", resolution, options)
        write_file(f"{base}/{name}/point.json", b"%d" % resolution, options)
    assert files("run1") == before
    assert len(files(name)) == len(before)  # no draft or lease is left
