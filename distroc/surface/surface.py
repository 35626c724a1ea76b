"""`Surface`: operating points and their confusion matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from distroc.decision.goal import Goal
from distroc.decision.point import OperatingPoint
from distroc.engine.location import Location, PathOrUrl, StorageOptions
from distroc.errors import InputError, listing
from distroc.inputs.labels import Label
from distroc.kernels.arrays import Array
from distroc.surface import arrays, stored
from distroc.surface.best import best_point, operating_point
from distroc.surface.source import PersistedSource, Source

if TYPE_CHECKING:
    import xarray as xr


class Surface:
    """Operating points, with the confusion matrix that each gives on some scores.

    Get one from `roc_grid` or `open_surface`; the constructor is private. Its arrays are lazy.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
    >>> surface = dr.roc_grid(scores, resolution=61)
    >>> surface.counts.sel(weight_1=1.0).values
    array([[1, 1],
           [1, 1]])
    >>> surface.best(costs=[[0, 1], [5, 0]])
    <OperatingPoint: cost 0.25; weights 'a': 1, 'b': 1.585>
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def labels(self) -> list[Label]:
        """The classes, in order."""
        return list(self._source.labels)

    @property
    def kind(self) -> str:
        """The kind of the scores."""
        return self._source.points.kind

    @property
    def n_points(self) -> int:
        """The number of operating points."""
        return math.prod(self._source.tiling.shape)

    @cached_property
    def counts(self) -> xr.DataArray:
        """Confusion matrices over `true`, `pred` and the points: int64, or weighted float64."""
        return arrays.counts(self._source)

    @cached_property
    def rates(self) -> xr.DataArray:
        """`counts` divided by the size of the true class; NaN for a class with no rows."""
        return arrays.rates(self._source)

    @cached_property
    def weights(self) -> xr.DataArray:
        """Each class's weight, over `label` and the points."""
        return arrays.parameters(self._source, "weights")

    @cached_property
    def offsets(self) -> xr.DataArray:
        """The log of `weights`."""
        return arrays.parameters(self._source, "offsets")

    def metric(self, name: str | Callable[[Array], Any], *, priors: Any = None) -> xr.DataArray:
        """A measure at every point, lazily. It is NaN where it is undefined.

        Parameters
        ----------
        name : str or callable
            Such as `"mcc"` or `"recall[a]"`, or a function of (M, C, C) counts.
        priors : list or mapping, optional
            The classes' shares in deployment. By default, those observed.
        """
        goal = Goal.parse(self._source.labels, {"metric": name, "priors": priors})
        return arrays.metric(self._source, goal)

    def best(self, **goal: Any) -> OperatingPoint:
        """The best point; among equals, the one whose centred offsets are shortest.

        A stored surface is read only where its summaries leave room for the answer.

        Parameters
        ----------
        costs : array-like of shape (C, C), optional
            A row per true class and a column per predicted class. A frame is matched by label.
        priors : list or mapping, optional
            The classes' shares in deployment. By default, those observed.
        scenarios : list of dict, optional
            Several `{"costs": …, "priors": …}`. The value is the worst one's cost.
        metric : str or callable, optional
            What to maximise instead of costs; by default, `"balanced_accuracy"`.
        constraints : list of str, optional
            Such as `"recall[a] >= 0.95"`.

        Raises
        ------
        InfeasibleError
            If no point meets the constraints.
        """
        return best_point(self._source, Goal.parse(self._source.labels, goal))

    def point(self, index: int | Sequence[int] | Mapping[str, Any], **goal: Any) -> OperatingPoint:
        """One point, with the value of `goal` there.

        `index` is a position for each point dimension, as a tuple or by name (which is what
        xarray's `argmax(...)` gives), or one number that counts through all points in C order.
        """
        parsed = Goal.parse(self._source.labels, goal)
        position = self._position(index)
        self._source.facts()  # so that lazy rows are checked, and reported on, once
        counts = self._source.read(tuple(slice(at, at + 1) for at in position))
        return operating_point(self._source, parsed, position, counts.reshape(counts.shape[:2]))

    def _position(self, index: Any) -> tuple[int, ...]:
        shape, dims = self._source.tiling.shape, self._source.points.dims
        if isinstance(index, Mapping) and set(index) == set(dims):
            index = [np.asarray(index[dim])[()] for dim in dims]
        places = np.ravel(np.asarray(index)).tolist()
        sizes = shape if np.ndim(index) else (self.n_points,)
        if len(places) != len(sizes) or not all(
            type(at) is int and -size <= at < size for at, size in zip(places, sizes, strict=False)
        ):
            raise InputError(
                f"index={index!r} is no point of this surface. Give a whole number below "
                f"{self.n_points:,}, or a position within {dict(zip(dims, shape, strict=True))}."
            )
        flat = np.ravel_multi_index(places, sizes, mode="wrap")
        return tuple(int(at) for at in np.unravel_index(flat, shape))

    def to_xarray(self) -> xr.Dataset:
        """`counts`, `rates`, `weights` and `offsets` as one lazy Dataset."""
        dataset = self.counts.to_dataset().assign_attrs(kind=self.kind)
        return dataset.assign(rates=self.rates, weights=self.weights, offsets=self.offsets)

    def persist(self) -> Surface:
        """The same surface, computed and kept in memory: the workers', if there are any."""
        return Surface(PersistedSource(self._source))

    def save(
        self,
        store: PathOrUrl,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> Surface:
        """Compute the surface into a Zarr store, and return the stored surface.

        The same call finishes an interrupted run, and mends damaged chunks.

        Parameters
        ----------
        store : path or fsspec URL
            Where to write. Every worker must see the same place there.
        overwrite : bool
            Replace a distroc store of other inputs. Nothing else is ever replaced.
        storage_options : dict, optional
            For fsspec. They are not stored.
        """
        location = Location.of(store, storage_options)
        return Surface(stored.save(self._source, location, overwrite=overwrite))

    def __repr__(self) -> str:
        source = self._source
        return (
            f"<Surface: a grid of {' × '.join(map(str, source.tiling.shape))} points, "
            f"{source.state}; kind {self.kind!r}; classes {listing(source.labels)}>"
        )


def open_surface(store: PathOrUrl, *, storage_options: StorageOptions = None) -> Surface:
    """A surface that `Surface.save` stored. Its counts are read when they are needed.

    Examples
    --------
    >>> import tempfile
    >>> import distroc as dr
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = dr.roc_grid(dr.Scores([0, 1], [0.2, 0.7]), resolution=5).save(folder)
    ...     print(open_surface(folder).n_points)
    5
    """
    return Surface(stored.StoredSource(Location.of(store, storage_options)))


def source_of(surface: Surface) -> Source:
    return surface._source
