"""What the fork server loads once, so that a client or a worker starts in no time."""

import dask
import distributed  # noqa: F401

import distroc as dr
import distroc.cli.app
import distroc.study.kinds.classifiers
import distroc.study.run
from tests import oracles

with dask.config.set(scheduler="sync", num_workers=1):  # threads do not survive a fork
    scores = dr.Scores(*oracles.noisy_scores(300, 3))
    dr.roc_grid(scores, resolution=21).best()
    dr.roc_skeleton(scores, n_points=30)
