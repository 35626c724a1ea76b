"""`roc_skeleton`: a surface of points that follow the rows' own ties."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from distroc.data.sampling import Sample, as_seed, stratified_sample
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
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
from distroc.surface.sources.counted import CountedSource
from distroc.surface.store import Plan, check_not_read, check_place, save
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
    """Sample the points of a surface, for many classes and for scores on any scale.

    Equal weights are the first point. With two classes or a marker and enough points, every
    method gives every distinct point. So does `adaptive` for more classes and few rows.

    Parameters
    ----------
    scores : Scores
        The true classes and the scores. With `by` or `dim`, the points are chosen on the pooled
        rows, and counted in each slice.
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
    rows = rows_of(scores)
    seed = as_seed(random_state)
    check_choice("method", method, METHODS)
    location = None if store is None else Location.of(store, storage_options)
    check_skeleton(rows, n_points, location, held=method == "adaptive")
    n_points = int(n_points)

    origin = _check_start(start, method, location)
    origin_fingerprint = None
    if origin is not None:
        rows = rows.matched(origin.labels, origin.points.kind)
        origin_fingerprint = origin.metadata().fingerprint
    settings: dict[str, object] = {
        "method": method,
        "n_points": n_points,
        "seed": seed,
        "start": origin_fingerprint,
    }
    source = CountedSource(rows, _blank_points(rows, n_points))
    metadata = source.metadata_for(settings)
    # The slices of a surface are stored with all their points at once, and not round by round.
    if location is not None and not rows.dimensions:
        check_claim(location, metadata.fingerprint, overwrite=overwrite)

    points = _points_without_rounds(rows, metadata.n_rows, method, n_points, seed)

    def remaining_rounds(done: list[Floats]) -> Iterable[Floats]:
        if points is not None:
            return [] if done else [points]
        sampler = Sampler(rows.kind, _sample(rows, seed), metadata.support)
        return sampler.grow(done, n_points, origin, seed)

    if location is None or rows.dimensions:
        source = source.with_points(Listed(rows.kind, np.concatenate(list(remaining_rounds([])))))
        if location is not None:
            return Surface(save(source, location, overwrite=overwrite))
        return Surface(PersistedSource(source) if points is None else source)

    stored = StoredRounds(rows, n_points, location, metadata, overwrite)
    for round_points in remaining_rounds(stored.done()):
        stored.append(round_points)
    return Surface(stored.finish())


def check_skeleton(
    rows: ScoredRows, n_points: int, location: Location | None, *, held: bool = False
) -> None:
    """Refuse a skeleton that is too large, or its place. This makes no pass over the rows.

    `held` tells that the counts are kept in memory unless there is a store.
    """
    n_classes = len(rows.labels)
    if not isinstance(n_points, Integral) or isinstance(n_points, bool) or n_points < 1:
        raise InputError(Arg("n_points", n_points), " must be a whole number, 1 or more.")
    if n_classes > MAX_SKELETON_CLASSES:
        raise LimitError(
            f"a skeleton is limited to {MAX_SKELETON_CLASSES:,} classes, not {n_classes:,}."
        )
    most = min(MAX_SKELETON_POINTS, MAX_SKELETON_PARAMETERS // n_classes)
    if n_points > most:
        raise LimitError(
            Arg("n_points", int(n_points)),
            f" is past the limit of {most:,} for {n_classes:,} classes. Ask for fewer.",
        )
    source = CountedSource(rows, _blank_points(rows, n_points))
    if location is not None:
        check_place(source, location)
        return
    size = Plan.of(source).raw_bytes
    if held and not active_client() and size > MAX_SKELETON_BYTES:
        slices = f" by {rows.dimensions.describe()}" if rows.dimensions else ""
        raise LimitError(
            f"{n_points:,} points of {n_classes:,} classes{slices} would take "
            f"{format_bytes(size)} of memory. Give ",
            Arg("store", flag="--out"),
            " to write them to disk, or ask for fewer.",
        )


def _blank_points(rows: ScoredRows, n_points: int) -> Listed:
    """Stand in for points that are not chosen yet."""
    return Listed(rows.kind, np.empty((n_points, 0)))


def _check_start(start: Surface | None, method: str, location: Location | None) -> Source | None:
    """Validate the argument `start`, and return its source."""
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


def _points_without_rounds(
    rows: ScoredRows, n_rows: int, method: str, n_points: int, seed: int
) -> Floats | None:
    """List or draw all the points at once. Return `None` if they need adaptive rounds."""
    points = complete_points(rows, n_points)
    if points is not None:
        return points
    if method != "adaptive":
        return _draw(rows, method, n_points, seed)
    if rows.kind.has_columns and cells_fit(n_rows, len(rows.labels), n_points):
        return cell_points(rows.kind, _sample(rows, seed).rows.values)
    return None


def _draw(rows: ScoredRows, method: str, n_points: int, seed: int) -> Floats:
    """Draw up to `n_points` distinct points by the method "base" or "tree"."""
    space = space_of(rows.kind, _sample(rows, seed))
    draw = space.base if method == "base" else space.tree
    points = np.concatenate([space.first, draw(n_points, np.random.default_rng(seed))])
    is_repeat = pd.DataFrame(points).duplicated()
    return np.asarray(points[~is_repeat][:n_points])
