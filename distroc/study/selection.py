"""Which values of a cube a comparison uses, and what becomes of the other settings."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from distroc.errors import Arg, InputError, check_choice, listing
from distroc.study.spec import FIXED_RULES, KINDS

if TYPE_CHECKING:
    import xarray as xr

SPLITS = ("repeat", "fold")
APART = ("goal", "n_points")  # different questions, of which none is the best
RULED_OUT = "ruled_out"  # a coordinate, true where an untuned rule missed the constraints
_CASES = ("classifier",)  # of a study of surfaces: like data sets, they are neither
FUNCTION = "function_fingerprint"  # an attribute, which marks the variable of a user's measure
# Comparisons know a cube's kind and its parts by these names, so no measure may have them.
RESERVED_NAMES = (
    *("loss", "constraints_met", "volume", "held_out_volume", "held_out_cost_regret", "member"),
    *("criterion", "method", "rule", "n_hidden", "ridge", "source", RULED_OUT, *APART),
)


def own_measures_of(cube: xr.Dataset) -> list[str]:
    """Name the variables that the user's measures gave, without any that were derived from them."""
    return [
        str(name)
        for name, values in cube.items()
        if FUNCTION in values.attrs and values.attrs.get("long_name") == name
    ]


def is_of_decisions(cube: xr.Dataset) -> bool:
    return "loss" in cube or "rule" in cube.coords


def defaults_of(cube: xr.Dataset) -> tuple[str, str]:
    """Return the variable and the dimension that a study of this kind is mainly about."""
    if is_of_decisions(cube):
        has_models = cube.sizes.get("model", 0) > 1 or "rule" not in cube.dims
        return "loss", "model" if has_models else "rule"
    if "volume" in cube or "method" in cube.dims:
        return "volume", "method"
    return "auc", "criterion"


def select(
    cube: xr.Dataset,
    variable: str | None,
    over: str | None,
    choose: bool | None = None,
    lower_is_better: bool | None = None,
    *,
    along: str | None = None,
    needs_direction: bool = True,
) -> tuple[xr.DataArray, str]:
    """Reduce a variable to the data sets, `over`, `along` and the splits. Return it and `over`.

    Every other dimension is a setting, which is averaged over. With `choose`, a setting is instead
    chosen on the other folds, or kept apart: each data set then comes once for each of its values.
    The result's attributes are `lower_is_better`, `notes` for the reader, and `apart`.
    """
    if not hasattr(cube, "data_vars"):
        raise InputError("cube must be the Dataset that run_study or open_study gives.")
    default_variable, default_over = defaults_of(cube)
    variable = variable or default_variable
    over = over or default_over
    values = _checked_values(cube, variable, over, along)
    if choose is None:
        choose = is_of_decisions(cube)

    settings = _dims_except(values, "dataset", over, along, *SPLITS)
    varied = [dim for dim in settings if values.sizes[dim] > 1]
    apart = [dim for dim in varied if choose and dim in APART]
    chosen = [dim for dim in varied if choose and dim not in (*APART, *_CASES)]
    averaged = [dim for dim in varied if dim not in (*apart, *chosen)]
    sign = direction(values, lower_is_better) if needs_direction or chosen else 1
    missed = _missed_constraints(cube, values)

    notes = []
    if chosen:
        values = _best_on_other_folds(values.compute(), chosen, sign, missed)
        notes.append(f"Each fold has the {' and '.join(chosen)} that did best on the others.")
    if averaged:
        notes.append(f"It is averaged over {' and '.join(averaged)}.")
    remaining = [dim for dim in settings if dim not in (*apart, *chosen)]
    values = values.mean(remaining, skipna=False).compute()

    if over == "rule" and missed is not None and missed.any():
        by_rule = missed.any(_dims_except(missed, over)).to_series()
        notes.append(f"{' and '.join(by_rule.index[by_rule])} ignored and missed constraints.")
        if variable == "loss":
            is_ruled_out = missed.any(_dims_except(missed, "dataset", over, *apart))
            values = values.assign_coords({RULED_OUT: is_ruled_out.variable})
    if is_of_decisions(cube):
        is_empty = values.isnull().all(_dims_except(values, over)).to_series()
        if is_empty.any() and not is_empty.all():
            notes.append(f"There are no results for {listing(is_empty.index[is_empty])}.")
            values = values.isel({over: ~is_empty.to_numpy()})
    if apart:
        values = _as_data_sets(values, apart)
    values.attrs = {"lower_is_better": sign < 0, "notes": notes, "apart": apart}
    return values.rename(variable), over


def _dims_except(values: xr.DataArray, *excluded: str | None) -> list[str]:
    return [str(dim) for dim in values.dims if dim not in excluded]


def _checked_values(cube: xr.Dataset, variable: str, over: str, along: str | None) -> xr.DataArray:
    """Return the variable, with a dimension `dataset`. Refuse names that the cube lacks."""
    check_choice("variable", variable, [str(name) for name in cube if name != "error"])
    values = cube[variable]
    if "dataset" not in cube.dims:
        values = values.expand_dims("dataset")
    check_choice("over", over, _dims_except(values, "dataset", *SPLITS))
    if along is not None:
        check_choice("along", along, _dims_except(values, over))
    for dim in ("dataset", over):
        index = values.get_index(dim)
        if index.has_duplicates:
            raise InputError(
                f"the cube's {dim} repeats {listing(index[index.duplicated()].unique())}. Rename "
                "them, or join the cubes along another dimension."
            )
    return values


def direction(values: xr.DataArray, lower_is_better: bool | None = None) -> int:
    """Return 1 if higher values are better, and -1 if lower ones are."""
    if lower_is_better is None:
        lower_is_better = values.attrs.get("lower_is_better")
        # xarray copies a study's own attributes to `1 - cube.auc`. Those are numbers.
        is_copied = values.attrs.get("long_name", values.name) != values.name
        if lower_is_better is None or (is_copied and not isinstance(lower_is_better, bool)):
            known = {
                name: lower for spec in KINDS.values() for name, lower in spec.measures.items()
            }
            # A user's measure may share its name with one of another kind of study.
            lower_is_better = None if FUNCTION in values.attrs else known.get(str(values.name))
    if lower_is_better is None:
        raise InputError(
            f"nothing says which way {values.name!r} is better. Give ",
            Arg("lower_is_better", True),
            " or False, or set the variable's attribute of that name.",
        )
    if lower_is_better not in (True, False):
        raise InputError(Arg("lower_is_better", lower_is_better), " must be True or False.")
    return -1 if lower_is_better else 1


def _missed_constraints(cube: xr.Dataset, values: xr.DataArray) -> xr.DataArray | None:
    """Mark where an untuned rule missed the constraints. It could win by that alone."""
    if "constraints_met" not in cube or "rule" not in values.dims:
        return None
    missed = (cube["constraints_met"] == 0) & cube["rule"].isin(FIXED_RULES)
    return missed.compute().broadcast_like(values)


def _best_on_other_folds(
    values: xr.DataArray, settings: list[str], sign: int, missed: xr.DataArray | None
) -> xr.DataArray:
    """Return each fold's value at the settings whose mean on its repeat's other folds is best."""
    splits = [dim for dim in SPLITS if values.sizes.get(dim, 1) > 1]
    if not splits:
        raise InputError(
            f"there are no other folds on which to choose {' and '.join(settings)}. Select a "
            "value with .sel, or give the cube with its folds."
        )
    template = values.isel(dict.fromkeys(settings, 0), drop=True).transpose(..., splits[-1])

    def as_table(array: xr.DataArray) -> np.ndarray:
        """Reshape to (..., fold, combination of the settings)."""
        return array.transpose(*template.dims, *settings).values.reshape(*template.shape, -1)

    def sum_of_other_folds(table: np.ndarray) -> np.ndarray:
        return np.asarray(table.sum(axis=-2, keepdims=True) - table)

    table = as_table(values)
    # Rounded, so that equal settings stay equal whatever the fold's own value.
    utilities = sum_of_other_folds(sign * np.nan_to_num(table)).astype(np.float32)
    has_failed = sum_of_other_folds(np.isnan(table).astype(int)) > 0
    utilities[has_failed] = -np.inf
    if missed is not None and "rule" in settings:
        has_missed = sum_of_other_folds(as_table(missed).astype(int)) > 0
        feasible = np.where(has_missed, -np.inf, utilities)
        has_feasible = np.isfinite(feasible).any(axis=-1, keepdims=True)
        utilities = np.where(has_feasible, feasible, utilities)
    best = utilities.argmax(axis=-1, keepdims=True)
    best_values = np.take_along_axis(table, best, axis=-1)[..., 0]
    has_choice = np.isfinite(utilities).any(axis=-1)
    return template.copy(data=np.where(has_choice, best_values, np.nan))


def _as_data_sets(values: xr.DataArray, apart: list[str]) -> xr.DataArray:
    """Make each pair of a data set and such a setting a data set, named like "iris, screening"."""
    stacked = values.rename(dataset="source").stack(dataset=["source", *apart])
    names = [", ".join(map(str, parts)) for parts in stacked.get_index("dataset")]
    return stacked.drop_vars(["dataset", "source", *apart]).assign_coords(dataset=names)
