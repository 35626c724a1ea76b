"""`roc_skeleton`: a surface of points that follow the rows' own ties."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from distroc.data.sampling import Sample, as_seed, stratified_sample
from distroc.data.scores import ScoredRows, Scores, rows_of
from distroc.errors import Arg, InputError, LimitError, check_choice, warn
from distroc.kernels.arrays import Floats
from distroc.limits import (
    MAX_SKELETON_BYTES,
    MAX_SKELETON_CLASSES,
    MAX_SKELETON_PARAMETERS,
    MAX_SKELETON_POINTS,
)
from distroc.parallel.cluster import active_client
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.storage.store import check_claim
from distroc.surface.points import Listed
from distroc.surface.skeleton.adaptive import Sampler
from distroc.surface.skeleton.exhaustive import cell_points, cells_fit, complete_points
from distroc.surface.skeleton.proposals import space_of
from distroc.surface.skeleton.rounds import StoredRounds
from distroc.surface.sources.base import PersistedSource, Source
from distroc.surface.sources.counted import CountedSource, metadata_of
from distroc.surface.store import Plan, check_not_read, check_place
from distroc.surface.surface import Surface, source_of

METHODS = ("base", "tree", "adaptive")
SAMPLE_CELLS = 2**20
_LEAST_ROWS_PER_CLASS = 16


def roc_skeleton(
    scores: Scores,
    *,
    n_points: int = 10_000,
    method: str = "adaptive",
    start: Surface | None = None,
    store: PathOrUrl | None = None,
    random_state: Any = 0,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> Surface:
    """A surface of sampled points, for many classes and for scores on any scale.

    Equal weights are the first point. With two classes or a marker and enough points, every
    method gives every distinct point. So does `adaptive` for more classes and few rows.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores.
    n_points : int
        The most points to keep.
    method : {"adaptive", "tree", "base"}
        `base` puts a point where all of one row's scores tie. `tree` ties each edge of a random
        spanning tree by another row. `adaptive` starts from `tree`, and improves it in rounds.
    start : Surface, optional
        A surface to refine, which is read a block at a time. Its points count towards `n_points`.
    store : path or fsspec URL, optional
        Where to write it as it grows. The same call finishes an interrupted run.
    random_state : int
        A seed gives the same points for any chunking of the rows.
    overwrite, storage_options
        As in `Surface.save`.

    Returns
    -------
    Surface
        A surface over `point`.

    See Also
    --------
    roc_grid : For few classes.
    vus : The volume that it approaches.

    References
    ----------
    Landgrebe and Paclik, "The ROC skeleton for multiclass ROC estimation", Pattern Recognition
    Letters 31, 2010.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    >>> surface = dr.roc_skeleton(scores)
    >>> surface.n_points, surface.volume().value
    (5, 0.75)
    """
    rows, seed = rows_of(scores), as_seed(random_state)
    check_choice("method", method, METHODS)
    location = None if store is None else Location.of(store, storage_options)
    check_skeleton(rows, n_points, location, held=method == "adaptive")
    n_points, origin = int(n_points), _origin(start, method, location)
    if origin is not None:
        rows = rows.matched(origin.labels, origin.points.kind)

    settings = {"method": method, "n_points": n_points, "seed": seed}
    facts = metadata_of(rows, settings | {"start": origin and origin.metadata().fingerprint})
    if location is not None:
        check_claim(location, facts.fingerprint, overwrite=overwrite)
    points, n_classes = complete_points(rows, n_points), len(rows.labels)
    if points is None and method != "adaptive":
        points = _draw(rows, method, n_points, seed)
    if points is None and rows.kind.has_columns and cells_fit(facts.n_rows, n_classes, n_points):
        points = cell_points(rows.kind, _sample(rows, seed).rows.values)
    if points is not None and location is None:
        return Surface(CountedSource(rows, Listed(rows.kind, points)))

    def rounds_after(done: list[Floats]) -> Iterable[Floats]:
        if points is not None:
            return [] if done else [points]
        sampler = Sampler(rows.kind, _sample(rows, seed), facts.support, seed)
        return sampler.grow(done, n_points, origin)

    if location is None:
        listed = Listed(rows.kind, np.concatenate(list(rounds_after([]))))
        return Surface(PersistedSource(CountedSource(rows, listed)))
    stored = StoredRounds(rows, n_points, location, facts, overwrite)
    for drawn in rounds_after(stored.done()):
        stored.append(drawn)
    return Surface(stored.finish())


def check_skeleton(
    rows: ScoredRows, n_points: int, location: Location | None, *, held: bool = False
) -> None:
    """The refusals that need no pass over the rows."""
    n_classes = len(rows.labels)
    if not isinstance(n_points, Integral) or isinstance(n_points, bool) or n_points < 1:
        raise InputError(Arg("n_points", n_points), " must be a whole number, 1 or more.")
    if n_classes > MAX_SKELETON_CLASSES:
        raise LimitError(
            f"a skeleton is limited to {MAX_SKELETON_CLASSES:,} classes, not {n_classes:,}."
        )
    if n_points > (most := min(MAX_SKELETON_POINTS, MAX_SKELETON_PARAMETERS // n_classes)):
        raise LimitError(
            Arg("n_points", int(n_points)),
            f" is past the limit of {most:,} for {n_classes:,} classes. Ask for fewer.",
        )
    blank = Listed(rows.kind, np.empty((n_points, 0)))
    source = CountedSource(rows, blank)
    if location is not None:
        check_place(source, location)
    elif held and not active_client() and (size := Plan.of(source).raw_bytes) > MAX_SKELETON_BYTES:
        raise LimitError(
            f"{n_points:,} points of {n_classes:,} classes would take {format_bytes(size)} of "
            "memory. Give ",
            Arg("store", flag="--out"),
            " to write them to disk, or ask for fewer.",
        )


def _origin(start: Surface | None, method: str, location: Location | None) -> Source | None:
    if start is None:
        return None
    if not isinstance(start, Surface):
        raise InputError(
            Arg("start"), f" must be a Surface, not {start!r}. For a store, use open_surface."
        )
    if method != "adaptive":
        raise InputError(
            Arg("method", method),
            " refines nothing. With ",
            Arg("start"),
            ", use ",
            Arg("method", "adaptive"),
            ".",
        )
    if not start.n_points:
        raise InputError(Arg("start"), " has no points. Give a surface with some, or leave it out.")
    if location is not None:
        check_not_read(source_of(start), location)
    return source_of(start)


def _sample(rows: ScoredRows, seed: int) -> Sample:
    n_classes = len(rows.labels)
    most_rows = max(SAMPLE_CELLS // n_classes, _LEAST_ROWS_PER_CLASS * n_classes)
    sample = stratified_sample(rows, most_rows, seed)
    if not sample.is_whole:
        warn(
            f"the points are chosen on a sample of {sample.sizes.sum():,} rows, and counted on all "
            f"{sample.full_sizes.sum():,}."
        )
    return sample


def _draw(rows: ScoredRows, method: str, n_points: int, seed: int) -> Floats:
    space, random = space_of(rows.kind, _sample(rows, seed)), np.random.default_rng(seed)
    drawn = (space.base if method == "base" else space.tree)(n_points, random)
    points = np.concatenate([space.first, drawn])
    return np.asarray(points[~pd.DataFrame(points).duplicated()][:n_points])
