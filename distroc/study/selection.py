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


def is_of_decisions(cube: xr.Dataset) -> bool:
    return "loss" in cube or "rule" in cube.coords


def defaults_of(cube: xr.Dataset) -> tuple[str, str]:
    """The variable and the dimension that a study of this kind is mainly about."""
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
    """The values over the data sets, `over`, `along` and the splits; and the name of `over`.

    Their attributes are `lower_is_better`, `notes`, and the settings that are `apart`: each data
    set then comes once for each of their values.
    """
    if not hasattr(cube, "data_vars"):
        raise InputError("cube must be the Dataset that run_study or open_study gives.")
    variable, over = variable or defaults_of(cube)[0], over or defaults_of(cube)[1]
    check_choice("variable", variable, [str(name) for name in cube if name != "error"])
    values = cube[variable] if "dataset" in cube.dims else cube[variable].expand_dims("dataset")
    dims = [str(dim) for dim in values.dims]
    check_choice("over", over, [dim for dim in dims if dim not in ("dataset", *SPLITS)])
    if along is not None:
        check_choice("along", along, [dim for dim in dims if dim != over])
    for dim in ("dataset", over):
        if (index := values.get_index(dim)).has_duplicates:
            raise InputError(
                f"the cube's {dim} repeats {listing(index[index.duplicated()].unique())}. Rename "
                "them, or join the cubes along another dimension."
            )
    choose = is_of_decisions(cube) if choose is None else choose
    others = [dim for dim in dims if dim not in ("dataset", over, along, *SPLITS)]
    varied = [dim for dim in others if values.sizes[dim] > 1]
    apart = [dim for dim in varied if choose and dim in APART]
    chosen = [dim for dim in varied if choose and dim not in (*APART, *_CASES)]
    averaged = [dim for dim in varied if dim not in (*apart, *chosen)]
    sign = direction(values, lower_is_better) if needs_direction or chosen else 1

    notes, missed = [], _missed_constraints(cube, values)
    if chosen:
        values = _best_elsewhere(values.compute(), chosen, sign, missed)
        notes.append(f"Each fold has the {' and '.join(chosen)} that did best on the others.")
    if averaged:
        notes.append(f"It is averaged over {' and '.join(averaged)}.")
    values = values.mean([dim for dim in others if dim not in (*apart, *chosen)], skipna=False)
    values = values.compute()
    if over == "rule" and missed is not None:
        missing = missed.any([dim for dim in missed.dims if dim != over]).to_series()
        if missing.any():
            notes.append(f"{' and '.join(missing.index[missing])} ignored and missed constraints.")
        if missing.any() and variable == "loss":
            kept = ("dataset", over, *apart)
            is_ruled_out = missed.any([dim for dim in missed.dims if dim not in kept])
            values = values.assign_coords({RULED_OUT: is_ruled_out.variable})
    if is_of_decisions(cube):
        empty = values.isnull().all([dim for dim in values.dims if dim != over]).to_series()
        if empty.any() and not empty.all():
            notes.append(f"There are no results for {listing(empty.index[empty])}.")
            values = values.isel({over: ~empty.to_numpy()})
    if apart:
        values = _as_data_sets(values, apart)
    values.attrs = {"lower_is_better": sign < 0, "notes": notes, "apart": apart}
    return values.rename(variable), over


def direction(values: xr.DataArray, lower_is_better: bool | None = None) -> int:
    """1 if higher values are better, and -1 if lower ones are."""
    if lower_is_better is None:
        lower_is_better = values.attrs.get("lower_is_better")
        # xarray copies a study's own attributes to `1 - cube.auc`. Those are numbers.
        is_copied = values.attrs.get("long_name", values.name) != values.name
        if lower_is_better is None or (is_copied and not isinstance(lower_is_better, bool)):
            known = {
                name: lower for spec in KINDS.values() for name, lower in spec.measures.items()
            }
            lower_is_better = known.get(str(values.name))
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
    """Where a rule that is not tuned missed them. It would win by that alone."""
    if "constraints_met" not in cube or "rule" not in values.dims:
        return None
    missed = (cube["constraints_met"] == 0) & cube["rule"].isin(FIXED_RULES)
    return missed.compute().broadcast_like(values)


def _best_elsewhere(
    values: xr.DataArray, settings: list[str], sign: int, missed: xr.DataArray | None
) -> xr.DataArray:
    """Each fold's value at the settings whose mean on its repeat's other folds is best."""
    split = next((dim for dim in SPLITS[::-1] if values.sizes.get(dim, 1) > 1), None)
    if split is None:
        raise InputError(
            f"there are no other folds on which to choose {' and '.join(settings)}. Select a "
            "value with .sel, or give the cube with its folds."
        )
    template = values.isel(dict.fromkeys(settings, 0), drop=True).transpose(..., split)

    def flat(own: xr.DataArray) -> np.ndarray:
        return own.transpose(*template.dims, *settings).values.reshape(*template.shape, -1)

    def elsewhere(own: np.ndarray) -> np.ndarray:
        return np.asarray(own.sum(axis=-2, keepdims=True) - own)

    table = flat(values)
    # Rounded, so that equal settings stay equal whatever the fold's own value.
    merits = elsewhere(sign * np.nan_to_num(table)).astype(np.float32)
    merits[elsewhere(np.isnan(table).astype(int)) > 0] = -np.inf
    if missed is not None and "rule" in settings:
        fair = np.where(elsewhere(flat(missed).astype(int)) > 0, -np.inf, merits)
        merits = np.where(np.isfinite(fair).any(axis=-1, keepdims=True), fair, merits)
    best = np.take_along_axis(table, merits.argmax(axis=-1)[..., None], axis=-1)[..., 0]
    return template.copy(data=np.where(np.isfinite(merits).any(axis=-1), best, np.nan))


def _as_data_sets(values: xr.DataArray, apart: list[str]) -> xr.DataArray:
    stacked = values.rename(dataset="source").stack(dataset=["source", *apart])
    names = [", ".join(map(str, own)) for own in stacked.get_index("dataset")]
    return stacked.drop_vars(["dataset", "source", *apart]).assign_coords(dataset=names)
