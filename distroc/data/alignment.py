"""Lines up the rows of labelled inputs once, before anything pairs them by position.

pandas objects are aligned by their indexes. xarray objects are aligned by their coordinates, and
flattened over the dimensions that the truth and the scores share, unless they are multilabel.
With `dim`, they are flattened over all of the truth's dimensions, and the layout remembers which
of those the result keeps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distroc.data.containers import library_of
from distroc.data.deferred import pd
from distroc.data.dimensions import Dimensions
from distroc.errors import Arg, InputError, listing
from distroc.parallel import is_lazy

CLASS_DIMS = ("label", "labels", "class", "classes")
_PROBED_LABELS = 16


@dataclass(frozen=True)
class RowLayout:
    """How the rows of one input are labelled. Other inputs are brought into this order."""

    name: str = ""  # of that input, for messages
    index: Any = None  # a pandas index
    sizes: dict[Any, int] = field(default_factory=dict)  # of the xarray dimensions that hold rows
    coordinates: dict[Any, Any] = field(default_factory=dict)  # of those that have an index
    row_coords: Mapping[Any, Any] = field(default_factory=dict)  # the truth's, which `by` may name
    kept: Dimensions = field(default_factory=Dimensions)  # those that `dim` left; they come first
    chunks: dict[Any, Any] = field(default_factory=dict)  # if rows follow Dask's blocks in turn

    def arrange(self, values: Any, name: str) -> Any:
        """Return `values` with its rows in this order, along its first dimension."""
        if self.sizes and library_of(values) == "xarray":
            array = _as_data_array(values)
            if len(self.sizes) > 1 or set(array.dims) & set(self.sizes):
                return self._flatten(array, name)
        if self.kept and values is not None:
            raise InputError(
                f"{name} has no names for its dimensions. With ",
                Arg("dim"),
                f", give it as a DataArray over some of {listing(self.sizes)}.",
            )
        if len(self.sizes) > 1 and getattr(values, "shape", None) == tuple(self.sizes.values()):
            return (values if is_lazy(values) else np.asanyarray(values)).reshape(-1)
        order = self.order_of(_index_of(values), name)
        if order is None:
            return values
        return values.iloc[order] if hasattr(values, "iloc") else values[order]

    def order_of(self, index: Any, name: str) -> Any:
        """Return the positions that put `index` in this order, or `None` to leave it as it is.

        Unrelated indexes say nothing about the rows, so those are paired by position.
        """
        if index is None or self.index is None or not _is_reordering(index, self.index):
            return None
        default = pd.RangeIndex(len(index))
        if index.is_unique and not index.equals(default) and not self.index.equals(default):
            return index.get_indexer(self.index)
        # An index 0, 1, 2, … may be labels, or only what pandas gave to a bare array.
        raise InputError(
            f"the indexes of {self.name} and {name} hold the same labels in different orders, so "
            "it is unclear which rows belong together. To pair them by label, call .sort_index() "
            "on both. To pair them by position, call .reset_index(drop=True) on both."
        )

    def _flatten(self, array: Any, name: str) -> Any:
        """Return a DataArray over (row,) or (row, label). Absent dimensions are broadcast."""
        import xarray as xr

        others = [dim for dim in array.dims if dim not in self.sizes]
        if len(others) > 1:
            raise InputError(
                f"{name} has the dimensions {listing(others)} beside those of the rows, "
                f"{listing(self.sizes)}. Only one can hold the classes. Select or stack the others."
            )
        array = self.align_dims(array, name)
        widths = {dim: array.sizes[dim] for dim in others}
        if self.chunks:
            flat = self._flatten_blocks(array.variable, widths)
        else:
            flat = array.variable.set_dims(self.sizes | widths).data.reshape(-1, *widths.values())
        is_named = bool(others) and others[0] in array.coords
        classes = {"label": array[others[0]].values} if is_named else {}
        return xr.DataArray(flat, classes, ("row", "label")[: flat.ndim]).rename(array.name)

    def _flatten_blocks(self, variable: Any, widths: dict[Any, int]) -> Any:
        """Flatten each of Dask's blocks by itself, since C order would move rows between them."""
        import dask.array as da

        from distroc.parallel.lazy_array import flatten_blocks

        chunks = self.chunks | {dim: (width,) for dim, width in widths.items()}
        variable = variable.chunk({dim: chunks[dim] for dim in variable.dims})
        with_all_dims = variable.set_dims({dim: variable.sizes.get(dim, 1) for dim in chunks})
        shape = (*self.sizes.values(), *widths.values())
        blocks = da.broadcast_to(with_all_dims.data, shape, chunks=tuple(chunks.values()))
        return flatten_blocks(blocks, len(self.sizes))

    def align_dims(self, array: Any, name: str) -> Any:
        """Return `array` with its coordinates in this layout's order, along all dimensions."""
        for dim in set(array.dims) & set(self.sizes):
            array = self.align_dim(array, dim, name)
        # Along a dimension without an index, only other coordinates show whether the rows pair up.
        for key, wanted in self.row_coords.items():
            is_indexed = all(
                dim in self.coordinates and dim in array.indexes for dim in wanted.dims
            )
            if (
                key in array.coords
                and not is_indexed
                and _differ(array[key].variable, wanted.variable)
            ):
                raise InputError(
                    f"{self.name} and {name} differ in the coordinate {key!r}. Put both in the "
                    "same order, or make it an index with .swap_dims or .set_index."
                )
        return array

    def align_dim(self, array: Any, dim: Any, name: str) -> Any:
        """Return `array` with its coordinates along `dim` in this layout's order."""
        wanted = self.coordinates.get(dim)
        found = array.indexes.get(dim)
        if array.sizes[dim] == self.sizes[dim]:
            if wanted is None or found is None or found.equals(wanted):
                return array
            if found.is_unique and _is_reordering(found, wanted):
                return array.isel({dim: found.get_indexer(wanted)})
        raise InputError(
            f"{self.name} and {name} differ along the dimension {dim!r}, in its size or its "
            "coordinates. Select the same ones in both, as xarray.align does."
        )


def align(*, dim: Any = None, **inputs: Any) -> tuple[RowLayout, list[Any]]:
    """Return the layout of the first labelled input, and all inputs with their rows in its order.

    The truth and the scores come first. An input that is `None` stays so. `dim` names the xarray
    dimensions along which the rows of one slice lie.
    """
    layout = _layout_of(inputs) if dim is None else _layout_keeping_others(dim, inputs)
    return layout, [layout.arrange(values, name) for name, values in inputs.items()]


def align_multilabel(y_true: Any, y_score: Any, sample_weight: Any) -> list[Any]:
    """Align like `align`, but keep two DataArrays over the same two dimensions as tables.

    As in their `.values`, the truth's first dimension holds the rows, and its second the labels.
    """
    inputs = {"y_true": y_true, "y_score": y_score, "sample_weight": sample_weight}
    if not _are_plain_tables(y_true, y_score):
        return align(**inputs)[1]
    row_dim, label_dim = y_true.dims
    if label_dim in getattr(sample_weight, "dims", ()):
        raise InputError(
            f"sample_weight varies along {label_dim!r}, but y_true has a row for each {row_dim!r} "
            f"and a label for each {label_dim!r}. Give a weight for each row. For one AUC of all "
            f"cells, call .stack(row={list(y_true.dims)}) on the truth, the scores and the weights."
        )
    y_score = _layout_along([label_dim], "y_true", y_true, y_score).align_dim(
        y_score, label_dim, "y_score"
    )
    # The columns now stand in the same order, so their coordinates must not be read as names.
    inputs["y_true"] = y_true.drop_vars(label_dim, errors="ignore")
    inputs["y_score"] = y_score.drop_vars(label_dim, errors="ignore")
    layout = _layout_along([row_dim], "y_true", y_true, y_score)
    return [layout.arrange(values, name) for name, values in inputs.items()]


def _are_plain_tables(truth: Any, scores: Any) -> bool:
    """Tell whether these are numeric 2-D DataArrays whose columns no class names identify."""
    for array in (truth, scores):
        if library_of(array) != "xarray" or getattr(array, "ndim", 0) != 2:
            return False
    if set(truth.dims) != set(scores.dims) or truth.dtype.kind not in "biuf":
        return False
    return truth.dims[0] not in CLASS_DIMS and not _holds_classes(truth, truth.dims[1])


def _layout_of(inputs: dict[str, Any]) -> RowLayout:
    """Return the dimensions that the first two inputs share, or else the first index of any."""
    name = next(iter(inputs))
    pair = list(inputs.values())[:2]
    if len(pair) == 2 and all(library_of(values) == "xarray" for values in pair):
        first, second = map(_as_data_array, pair)
        dims = [dim for dim in first.dims if dim in second.dims and not _holds_classes(first, dim)]
        if dims:
            return _layout_along(dims, name, first, second)
    for name, values in inputs.items():
        index = _index_of(values)
        if index is not None:
            return RowLayout(name, index)
    return RowLayout()


def _layout_keeping_others(dim: Any, inputs: dict[str, Any]) -> RowLayout:
    """Return the layout of xarray input whose result keeps the truth's dimensions beside `dim`."""
    name, score_name = list(inputs)[:2]
    for argument in (name, score_name):
        if library_of(inputs[argument]) != "xarray":
            raise InputError(
                Arg("dim"),
                f" is for xarray input, but {argument} is a {type(inputs[argument]).__name__}. "
                "Give a DataArray, or give each row's slice in ",
                Arg("by"),
                ".",
            )
    truth = _as_data_array(inputs[name])
    scores = _as_data_array(inputs[score_name])
    reduced = [dim] if isinstance(dim, str) or not np.iterable(dim) else list(dict.fromkeys(dim))
    if not reduced or not set(reduced) <= set(truth.dims):
        raise InputError(
            Arg("dim", dim), f" must name some of the dimensions of {name}: {listing(truth.dims)}."
        )
    kept = [other for other in truth.dims if other not in reduced]
    layout = _layout_along([*kept, *reduced], name, truth, scores)
    if not kept:
        return layout

    # The scores may label a dimension that the truth does not.
    unlabelled = [other for other in kept if other not in truth.indexes and other in scores.indexes]
    scores = layout.align_dims(scores, score_name)
    labelled = truth.assign_coords({other: scores[other] for other in unlabelled})
    for key, coordinate in scores.coords.items():
        is_scalar = key in truth.coords and truth[key].ndim == coordinate.ndim == 0
        if is_scalar and _differ(truth[key].variable, coordinate.variable):
            labelled = labelled.drop_vars(key)  # as xarray's arithmetic does
    chunks = {}
    lazy_inputs = [array for array in (scores, truth) if is_lazy(array.data)]
    if lazy_inputs:
        chunk_sizes = lazy_inputs[0].variable.chunksizes
        chunks = {other: chunk_sizes.get(other, (size,)) for other, size in layout.sizes.items()}
    return replace(layout, kept=Dimensions.of_array(labelled, kept), chunks=chunks)


def _layout_along(dims: list[Any], name: str, truth: Any, scores: Any) -> RowLayout:
    """Return the layout of two DataArrays whose rows lie along these dimensions."""
    indexes = {**scores.indexes, **truth.indexes}
    sizes = {dim: truth.sizes[dim] for dim in dims}
    coordinates = {dim: indexes[dim] for dim in dims if dim in indexes}
    index = coordinates.get(dims[0]) if len(dims) == 1 else None
    row_coords = {key: coordinate for key, coordinate in truth.coords.items() if coordinate.ndim}
    return RowLayout(name, index, sizes, coordinates, row_coords)


def _differ(first: Any, second: Any) -> bool:
    """Tell whether two xarray variables along the same dimensions differ by more than rounding."""
    if first.sizes != second.sizes:
        return False
    first = first.transpose(*second.dims)
    if first.dtype.kind == second.dtype.kind == "f":
        return not np.allclose(first.values, second.values, rtol=1e-6, atol=0, equal_nan=True)
    return not first.equals(second)


def _as_data_array(values: Any) -> Any:
    """Make the variables of a Dataset the classes of a DataArray."""
    return values.to_dataarray("label") if hasattr(values, "data_vars") else values


def _holds_classes(truth: Any, dim: Any) -> bool:
    """Tell whether the truth has a 0/1 column for each class along this dimension."""
    if truth.ndim < 2:
        return False
    if dim in CLASS_DIMS:
        return True
    if is_lazy(truth.data) or truth.dtype.kind not in "biuf" or truth.sizes[dim] ** 2 >= truth.size:
        return False
    return bool((truth.sum(dim) == 1).all() and truth.isin([0, 1]).all())


def _index_of(values: Any) -> Any:
    """Return the labels of the rows of a pandas object or a DataArray, or else `None`."""
    if library_of(values) == "pandas" and hasattr(values, "iloc"):
        return values.index
    has_rows_first = getattr(values, "ndim", 0) in (1, 2) and library_of(values) == "xarray"
    if has_rows_first and values.dims[0] not in CLASS_DIMS:
        return values.indexes.get(values.dims[0])
    return None


def _is_reordering(index: Any, other: Any) -> bool:
    """Tell whether two indexes hold the same labels, in different orders."""
    if len(index) != len(other) or index.nlevels != other.nlevels or index.equals(other):
        return False
    # Most unrelated indexes differ in their first few labels, which spares hashing all.
    probe = other[:_PROBED_LABELS].unique()
    if index.isin(probe).sum() < len(probe):
        return False
    return bool(index.isin(other).all() and other.isin(index).all())
