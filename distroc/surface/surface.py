"""`Surface`: operating points and their confusion matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Unpack

from distroc.data.labels import Label
from distroc.data.sampling import as_seed
from distroc.data.scores import Scores, rows_of
from distroc.decision.point import OperatingPoint
from distroc.display import as_html
from distroc.errors import Arg, DistrocError, InputError, check_choice, listing
from distroc.estimate import Estimate, check_confidence
from distroc.goals.constraints import is_cost
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.storage.tiling import region_at
from distroc.surface import views
from distroc.surface.analysis.across import best_across
from distroc.surface.analysis.best import find_qualifying, operating_point
from distroc.surface.analysis.best_each import best_of_each
from distroc.surface.analysis.pareto import SPACES, pareto_front
from distroc.surface.analysis.volume import surface_volume
from distroc.surface.describe import describe_surface
from distroc.surface.keywords import SurfaceGoal, takes_surface_goal
from distroc.surface.sources.base import PersistedSource, Source
from distroc.surface.sources.counted import CountedSource
from distroc.surface.sources.regrouped import selected, summed
from distroc.surface.sources.stored import open_source
from distroc.surface.sources.subset import PointMask, SubsetSource
from distroc.surface.store import save

if TYPE_CHECKING:
    import xarray as xr

    from distroc.surface.explorer import Explorer


@dataclass
class _Results:
    """What was computed of one surface, by the arguments. A surface's counts never change.

    It refers to no source, so that a surface's memory is freed as soon as the surface is dropped.
    """

    fronts: dict[str, tuple[Sequence[PointMask], _Results]] = field(default_factory=dict)
    volumes: dict[tuple[bool, int], Estimate] = field(default_factory=dict)


class Surface:
    """Operating points, with the confusion matrix that each gives on some scores.

    Get one from `roc_grid`, `roc_skeleton`, `roc_points` or `open_surface`; the constructor is
    private. Its arrays are lazy.

    Scores with `by` or `dim` give a surface with those dimensions. All slices share its points,
    and its counts, rates and metrics are those of each slice. `where`, `pareto`, `volume` and
    `point` judge the pooled counts, and so does `best` unless it is given `across`.

    See Also
    --------
    roc_grid : Count a grid of weights.
    roc_skeleton : Sample the points that matter.
    open_surface : Open a stored one.

    Examples
    --------
    >>> import distroc as dr
    >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
    >>> surface = dr.roc_grid(scores, resolution=61)
    >>> surface.counts.sel(weight_1=1.0).values
    array([[1, 1],
           [1, 1]])
    >>> surface.best(costs=[[0, 1], [5, 0]])
    <OperatingPoint: cost 0.25; predict 'b' where its probability is above 0.3869>
    """

    def __init__(self, source: Source, results: _Results | None = None) -> None:
        self._source = source
        self._results = results or _Results()

    @property
    def labels(self) -> list[Label]:
        """The classes, in order."""
        return list(self._source.labels)

    @property
    def kind(self) -> str:
        """The kind of the scores."""
        return self._source.points.kind.name

    @property
    def n_points(self) -> int:
        """The number of operating points."""
        return self._source.tiling.n_points

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each dimension that `by` or `dim` gave the scores."""
        dimensions = self._source.dimensions
        return dict(zip(dimensions.names, dimensions.shape, strict=True))

    @cached_property
    def counts(self) -> xr.DataArray:
        """Confusion matrices over any slices, `true`, `pred` and the points: int64 or float64."""
        return views.counts(self._source)

    @cached_property
    def rates(self) -> xr.DataArray:
        """`counts` divided by the size of the true class; NaN for a class with no rows."""
        return views.rates(self._source)

    @cached_property
    def weights(self) -> xr.DataArray:
        """Each class's weight, over `label` and the points."""
        return views.parameters(self._source, "weights")

    @cached_property
    def offsets(self) -> xr.DataArray:
        """The log of `weights`."""
        return views.parameters(self._source, "offsets")

    @cached_property
    def thresholds(self) -> xr.DataArray:
        """A marker's thresholds, or that of two classes, over `boundary` and the points.

        A boundary is labelled by the class above it. See `OperatingPoint.thresholds`.
        """
        return views.parameters(self._source, "thresholds")

    def sel(
        self,
        indexers: Mapping[str, Any] | None = None,
        *,
        method: str | None = None,
        tolerance: Any = None,
        **named_indexers: Any,
    ) -> Surface:
        """Select slices by their coordinates, lazily. A store is then read only for those.

        Parameters
        ----------
        indexers : mapping, optional
            For each dimension a value, a list or a slice, as in xarray. A lone value removes its
            dimension, and a slice includes both of its ends.
        method, tolerance : optional
            For inexact matches, as in xarray.
        **named_indexers
            The same as `indexers`, as keywords.

        Returns
        -------
        Surface
            The same points, in those slices.

        See Also
        --------
        sum : Pool slices.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores([0, 1] * 3, [0.2, 0.7] * 3, by={"day": [1, 1, 2, 2, 3, 3]})
        >>> dr.roc_grid(scores, resolution=5).sel(day=slice(2, 3)).sizes
        {'day': 2}
        """
        indexers = {**(indexers or {}), **named_indexers}
        return Surface(selected(self._source, indexers, method=method, tolerance=tolerance))

    def sum(self, dim: str | Iterable[str] | None = None) -> Surface:
        """Pool the slices along some dimensions, lazily.

        Parameters
        ----------
        dim : str or list of str, optional
            The dimensions to remove. By default, all that `by` or `dim` gave the scores.

        Returns
        -------
        Surface
            The same points, with the counts of those slices added up.

        See Also
        --------
        sel : Select slices.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores([0, 1] * 3, [0.2, 0.7] * 3, by={"day": [1, 1, 2, 2, 3, 3]})
        >>> dr.roc_grid(scores, resolution=5).sum("day").counts.sel(weight_1=1.0).values
        array([[3, 0],
               [0, 3]])
        """
        return Surface(summed(self._source, dim))

    def intervals(self, confidence: float = 0.95) -> xr.Dataset:
        """Compute Clopper-Pearson intervals for every rate at every point, lazily.

        Each holds for one point that these rows did not choose, and not for all points at once.
        Sample weights must have `weight_type="frequency"`. With sampling weights, use
        `point.intervals(scores=scores)` for one point.

        Parameters
        ----------
        confidence : float
            The level of the intervals.

        Returns
        -------
        xarray.Dataset
            The variables `low` and `high`, with the dimensions of `rates`.

        See Also
        --------
        OperatingPoint.intervals : Those of one point, for any measure.

        References
        ----------
        Clopper and Pearson, "The use of confidence or fiducial limits illustrated in the case of
        the binomial", Biometrika 26, 1934.

        Examples
        --------
        >>> import distroc as dr
        >>> surface = dr.roc_grid(dr.Scores(["a", "b"] * 10, [0.1, 0.9] * 10), axes=[[1]])
        >>> surface.intervals().low.sel(true="a", pred="a").values.round(2)
        array([0.69])
        """
        check_confidence(confidence)
        return views.intervals(self._source, confidence)

    def metric(
        self, name: str | Callable[[Array], Any], *, costs: Any = None, priors: Any = None
    ) -> xr.DataArray:
        """Compute a measure at every point, lazily. It is NaN where it is undefined.

        An average over the classes takes those that a slice has, and is NaN if it has only one. A
        slice is also NaN if it lacks a class to which `priors` gives a share.

        Parameters
        ----------
        name : str or callable
            Such as `"mcc"`, `"recall[a]"` or `"cost"`, or a function of (M, C, C) counts.
        costs : array-like of shape (C, C), optional
            For `"cost"`: a row per true class and a column per predicted one.
        priors : list or mapping, optional
            The classes' shares in deployment. By default, those observed.

        Returns
        -------
        xarray.DataArray
            A value for each point, in each slice.

        See Also
        --------
        best : The point with the best value.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
        >>> dr.roc_grid(scores, axes=[[0.5, 1, 2]]).metric("accuracy").values
        array([0.75, 0.5 , 0.75])
        """
        if costs is not None and not is_cost(name):
            raise InputError(Arg("costs"), f" goes with the measure 'cost', and not {name!r}.")
        keywords = {"metric": name} if costs is None else {"costs": costs}
        goal = self._goal(keywords | {"priors": priors})
        return views.metric(self._source, goal)

    @takes_surface_goal
    def best(self, *, across: str = "pooled", **goal: Unpack[SurfaceGoal]) -> OperatingPoint:
        """Find the best point. Among equals, take the one whose centred offsets are shortest.

        A stored surface is read only where its summaries leave room for the answer.

        Parameters
        ----------
        across : {"pooled", "worst", "regret"}
            How slices and scenarios combine. `"pooled"` sums the slices, and takes the worst
            scenario. `"worst"` takes the worst slice too. `"regret"` takes the worst excess over
            each slice's and scenario's own best point, and that excess is the point's `value`.
            With the last two, the constraints hold in each slice.
        **goal

        Returns
        -------
        OperatingPoint
            The best point that meets the constraints.

        Raises
        ------
        InfeasibleError
            If no point meets the constraints.

        See Also
        --------
        optimize : Search with no surface, and among more kinds of rule.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
        >>> dr.roc_grid(scores, resolution=61).best(constraints=["recall[b] >= 0.9"])
        <OperatingPoint: balanced_accuracy 0.75; predict 'b' where its probability is above 0.3869>
        """
        return best_across(self._source, self._goal(goal), across)

    @takes_surface_goal
    def best_each(self, **goal: Unpack[SurfaceGoal]) -> xr.Dataset:
        """Find the best point of each slice, in each scenario.

        Parameters
        ----------
        **goal

        Returns
        -------
        xarray.Dataset
            Over the slices, and `scenario` if the goal has scenarios: the best point's `value`,
            its `weights` or `thresholds`, and its `counts`. They are NaN where a slice cannot be
            judged, or where no point meets the constraints.

        See Also
        --------
        best : One point for all of them.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores([0, 1] * 2, [0.2, 0.7, 0.6, 0.4], by={"day": [1, 1, 2, 2]})
        >>> dr.roc_grid(scores).best_each(metric="accuracy")["value"].values
        array([1. , 0.5])
        """
        return best_of_each(self._source, self._goal(goal))

    def explore(
        self, *, costs: Any = None, priors: Any = None, constraints: Any = None
    ) -> Explorer:
        """Show a notebook widget in which the best point follows costs, priors and recall floors.

        It needs the extra `notebooks`. A lazy surface is first computed into memory, up to 1 GiB.
        The limit is 30 classes.

        Parameters
        ----------
        costs, priors, constraints : optional
            Where the controls start, as in `best`. By default every error costs 1.

        Returns
        -------
        ipywidgets.VBox
            The widget. Its `.point` is the point on show.

        See Also
        --------
        best : The same search, for one goal.
        """
        if not find_spec("ipywidgets"):
            raise DistrocError("explore needs ipywidgets. Install distroc's extra `notebooks`.")
        from distroc.surface.explorer import explore

        goal = {"costs": costs, "priors": priors, "constraints": constraints}
        return explore(self._source, self._goal(goal))

    @takes_surface_goal
    def point(
        self, index: int | Sequence[int] | Mapping[str, Any], **goal: Unpack[SurfaceGoal]
    ) -> OperatingPoint:
        """Return one point, with the value of a goal there.

        Parameters
        ----------
        index : int, tuple or mapping
            A position for each point dimension, in order or by name, as xarray's `argmax(...)`
            gives. Or one number that counts through all points in C order.
        **goal

        Returns
        -------
        OperatingPoint
            That point.

        See Also
        --------
        best : Find the best one.
        """
        parsed = self._goal(goal)
        position = self._source.points.locate(index)
        self._source.metadata()  # so that lazy rows are checked, and reported on, once
        counts = self._source.read(region_at(position))
        counts = counts.reshape(counts.shape[:2])
        return operating_point(self._source, parsed, position, counts, chosen=False)

    def where(
        self, constraints: str | Iterable[str], *, costs: Any = None, priors: Any = None
    ) -> Surface:
        """Select the points that meet the constraints, as a surface over `point`. It may be empty.

        The constraints are judged on the pooled slices, and the result keeps the dimensions.
        The points of a large grid are ordered block by block, as in `pareto`.

        Parameters
        ----------
        constraints : str or list of str
            Such as `"recall[a] >= 0.95"` or `"cost <= 0.6"`.
        costs : array-like of shape (C, C), optional
            For a limit on `cost`: a row per true class and a column per predicted one.
        priors : list or mapping, optional
            The classes' shares in deployment. By default, those observed.

        Returns
        -------
        Surface
            The points that qualify.

        See Also
        --------
        best : The best of them.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
        >>> surface = dr.roc_grid(scores, axes=[[0.5, 1, 2]])
        >>> surface.where("recall[b] >= 0.9").weights.sel(label="b").values
        array([2.])
        """
        keywords = {"constraints": constraints, "costs": costs, "priors": priors}
        goal = self._goal(keywords)
        return Surface(find_qualifying(self._source, goal))

    def pareto(self, space: str = "recall") -> Surface:
        """Select the distinct points that no other dominates, as a surface over `point`.

        Of equal points, the one whose centred offsets are shortest stays. Points are compared on
        the pooled slices, and the result keeps the dimensions. The surface remembers its front.

        Parameters
        ----------
        space : {"recall", "errors"}
            Compare points by their C recalls, or by all C(C−1) error rates.

        Returns
        -------
        Surface
            The Pareto front.

        See Also
        --------
        volume : The volume under it.

        Examples
        --------
        >>> import distroc as dr
        >>> scores = dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9])
        >>> dr.roc_grid(scores).pareto().metric("recall[b]").values
        array([0.5, 1. ])
        """
        check_choice("space", space, SPACES)
        fronts = self._results.fronts
        if space not in fronts:
            fronts[space] = (pareto_front(self._source, space).masks, _Results())
        masks, results = fronts[space]
        # Each caller gets a surface of their own, since its arrays can be changed in place.
        return Surface(SubsetSource(self._source, masks), results)

    def volume(self, *, hull: bool = False, random_state: Any = 0) -> Estimate:
        """Measure the volume of the recalls that some point matches or beats. Perfect is 1.

        It is exact where that is affordable. Otherwise it is sampled, and `numerical_error` tells
        the error of that. `vus` gives the volume that a complete surface would have. Slices are
        pooled; for one slice's volume, select it with `sel`. The surface remembers the result.

        Parameters
        ----------
        hull : bool
            Allow random mixtures of points, and of rules that always predict one class. Then
            chance is 1/C!, and two classes give the area under the ROC curve's convex hull.
        random_state : int
            Fixes the sample.

        Returns
        -------
        Estimate
            The volume, with a `numerical_error` if it was sampled.

        See Also
        --------
        vus : The volume of the complete surface.

        Examples
        --------
        >>> import distroc as dr
        >>> surface = dr.roc_grid(dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9]))
        >>> surface.volume(), surface.volume(hull=True)
        (<Estimate: 0.75>, <Estimate: 0.875>)
        """
        seed = as_seed(random_state)
        volumes = self._results.volumes
        key = (bool(hull), seed)
        if key not in volumes or math.isnan(volumes[key].value):  # NaN comes with its warning
            volumes[key] = surface_volume(self._source, mixtures=hull, seed=seed)
        return volumes[key]

    def evaluate(self, other_scores: Scores) -> Surface:
        """Count the same points on other scores, lazily.

        Parameters
        ----------
        other_scores : Scores
            Other rows, of the same classes and kind.

        Returns
        -------
        Surface
            The same rules, with their counts on those rows.

        See Also
        --------
        OperatingPoint.evaluate : The same for one point.
        """
        rows = rows_of(other_scores).matched(self._source.labels, self._source.points.kind)
        rows.has_stated_order |= self._source.has_stated_order
        return Surface(CountedSource(rows, self._source.points))

    def to_xarray(self) -> xr.Dataset:
        """Gather the surface's arrays in a dataset, lazily.

        Returns
        -------
        xarray.Dataset
            `counts` and `rates`, with `weights` and `offsets` or with a marker's `thresholds`.

        See Also
        --------
        to_dataframe : A row for each point.
        """
        dataset = self.counts.to_dataset().assign_attrs(kind=self.kind).assign(rates=self.rates)
        if not self._source.points.kind.has_columns:
            return dataset.assign(thresholds=self.thresholds)
        return dataset.assign(weights=self.weights, offsets=self.offsets)

    def to_dataframe(self, *, lazy: bool = False) -> Any:
        """Build a table with a row per point, indexed as `point` takes it.

        With dimensions there is a row for each point in each slice. The coordinates are further
        levels of the index, or in a Dask frame its first columns.

        Parameters
        ----------
        lazy : bool
            Give a Dask frame, which may be larger than memory.

        Returns
        -------
        pandas.DataFrame or dask.dataframe.DataFrame
            Its columns are what the rule uses (`weight[a]`, `offset[a]` or `threshold[a]`), then
            `recall[a]`, then `count[a, b]` for true a and predicted b.

        See Also
        --------
        to_xarray : The same as labelled arrays.
        """
        return views.to_dataframe(self._source, in_memory=not lazy)

    def persist(self) -> Surface:
        """Compute the surface and keep it in memory, on the workers if there are any.

        Returns
        -------
        Surface
            A surface whose questions need no more counting.

        See Also
        --------
        save : Keep it on disk.
        """
        return Surface(PersistedSource(self._source))

    def save(
        self,
        store: PathOrUrl,
        *,
        append_dim: str | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> Surface:
        """Compute the surface into a Zarr store, and return the stored surface.

        The same call finishes an interrupted run, and mends damaged chunks.

        Parameters
        ----------
        store : path or fsspec URL
            Where to write. Every worker must see the same place there.
        append_dim : str, optional
            Add the slices along this dimension to a store with the same points, or begin one. A
            slice that is there already changes nothing if it is equal, and is refused if not.
        overwrite : bool
            Replace a distroc store of other inputs. Nothing else is ever replaced.
        storage_options : dict, optional
            For fsspec. They are not stored.

        Returns
        -------
        Surface
            The stored surface.

        See Also
        --------
        open_surface : Open it again.
        """
        location = Location.of(store, storage_options)
        return Surface(save(self._source, location, overwrite=overwrite, append_dim=append_dim))

    def _goal(self, keywords: Mapping[str, Any]) -> Goal:
        goal = Goal.parse(self._source.labels, keywords)
        goal.check_order(is_stated=self._source.has_stated_order)
        return goal

    def __repr__(self) -> str:
        source = self._source
        slices = f" by {source.dimensions.describe()}" if source.dimensions else ""
        return (
            f"<Surface: {source.points.describe()}{slices}, "
            f"{source.state}; kind {self.kind!r}; classes {listing(source.labels)}>"
        )

    def _repr_html_(self) -> str:
        return str(as_html(describe_surface(self._source), "Surface"))


def open_surface(store: PathOrUrl, *, storage_options: StorageOptions = None) -> Surface:
    """Open a surface that `Surface.save` stored. Its counts are read when they are needed.

    Parameters
    ----------
    store : path or fsspec URL
        The Zarr store.
    storage_options : dict, optional
        For fsspec.

    Returns
    -------
    Surface
        The stored surface.

    See Also
    --------
    Surface.save : Store one.

    Examples
    --------
    >>> import tempfile
    >>> import distroc as dr
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = dr.roc_grid(dr.Scores([0, 1], [0.2, 0.7]), resolution=5).save(folder)
    ...     print(dr.open_surface(folder).n_points)
    5
    """
    return Surface(open_source(Location.of(store, storage_options)))


def source_of(surface: Surface) -> Source:
    """Give the other packages a surface's source, which is private to users."""
    return surface._source
