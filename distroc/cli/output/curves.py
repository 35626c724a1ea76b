"""Prints the areas under some models' curves, and the differences between them."""

import math
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from distroc.cli.curve_models import Models
from distroc.cli.output.slices import SLICES_SHOWN, coordinates_json
from distroc.cli.output.text import say, say_json, say_table, strict
from distroc.curves.curve import Curve, ranked_of
from distroc.display import number
from distroc.errors import listing

_Record = dict[str, Any]  # one line of a table: whose it is, its slice, and its numbers


@dataclass(frozen=True)
class _Statistic:
    title: str
    method: str  # of `Curve`
    options: dict[str, Any]


@dataclass(frozen=True)
class Results:
    """Each statistic's values and differences, by its key in the JSON."""

    models: Models
    max_fpr: float | None
    values: dict[str, list[_Record]]
    differences: dict[str, list[_Record]]

    @classmethod
    def of(cls, models: Models, max_fpr: float | None) -> "Results":
        curves = models.curves
        values: dict[str, list[_Record]] = {}
        differences: dict[str, list[_Record]] = {}
        for key, statistic in _statistics(max_fpr).items():
            values[key] = []
            differences[key] = []
            for name, curve in curves.items():
                result = getattr(curve, statistic.method)(**statistic.options)
                values[key] += _records({"column": name}, curve, result)
            for first, second in combinations(curves, 2):
                curve = curves[first]
                result = curve.compare(curves[second], statistic.method, **statistic.options)
                differences[key] += _records({"columns": [first, second]}, curve, result, "pvalue")
        return cls(models, max_fpr, values, differences)

    @property
    def first(self) -> Curve:
        """One of the curves, which all have the same rows and settings."""
        return next(iter(self.models.curves.values()))


def _statistics(max_fpr: float | None) -> dict[str, _Statistic]:
    statistics = {"auc": _Statistic("AUC", "auc", {})}
    if max_fpr is not None:
        title = f"Partial AUC up to a false positive rate of {max_fpr:g}, scaled so chance is 0.5"
        statistics["partial_auc"] = _Statistic(title, "auc", {"max_fpr": max_fpr})
    statistics["average_precision"] = _Statistic("Average precision", "average_precision", {})
    statistics["eer"] = _Statistic("Equal error rate", "eer", {})
    return statistics


def _slices_of(curve: Curve) -> list[dict[str, Any]]:
    """Return the coordinates of each slice. Without dimensions there is one, which has none."""
    coordinates = coordinates_json(ranked_of(curve).dimensions)
    return [dict(zip(coordinates, keys, strict=True)) for keys in product(*coordinates.values())]


def _records(owner: _Record, curve: Curve, result: Any, *further: str) -> list[_Record]:
    """Return a record of an `Estimate`, or one for each slice of a Dataset."""
    parts = ("value", "low", "high", *further)
    columns = {part: np.asarray(getattr(result, part), float).ravel() for part in parts}
    records = []
    for index, by in enumerate(_slices_of(curve)):
        numbers = {part: float(column[index]) for part, column in columns.items()}
        records.append({**owner, "by": by, **numbers})
    return records


def show_results(results: Results, groups: list[str], written: list[str], as_json: bool) -> None:
    """Print the results. `groups` names the columns of groups, and `written` the new files."""
    if as_json:
        say_json(strict(_as_json(results, groups, written)))
        return
    _show_classes(results)
    for key, statistic in _statistics(results.max_fpr).items():
        say()
        say(f"{statistic.title}:")
        _show_table(results.first, results.values[key] + results.differences[key])
    say()
    _show_notes(results, groups)
    for path in written:
        say(f"Wrote {path}")


def _as_json(results: Results, groups: list[str], written: list[str]) -> dict[str, Any]:
    ranked = ranked_of(results.first)
    return {
        "pos_label": results.models.positive,
        "labels": [*results.models.negatives, results.models.positive],
        "totals": _totals(results),
        "columns": list(results.models.curves),
        "groups": groups,
        "dimensions": coordinates_json(ranked.dimensions),
        "confidence": results.first.confidence,
        "n_resamples": results.first.n_resamples,
        "max_fpr": results.max_fpr,
        **results.values,
        "differences": results.differences,
        "written": written,
    }


def _totals(results: Results) -> dict[str, float]:
    negative, positive = ranked_of(results.first).sizes.totals.sum(axis=0).tolist()
    return {"positive": positive, "negative": negative}


def _show_classes(results: Results) -> None:
    models = results.models
    totals = _totals(results)
    unit = "by weight" if ranked_of(results.first).rows.design.is_weighted else "rows"
    say(
        f"Positive: {models.positive!r} ({number(totals['positive'])} {unit}). "
        f"Negative: {listing(models.negatives)} ({number(totals['negative'])} {unit}). "
        "A higher score means positive."
    )
    if models.reason:
        say(f"{models.positive!r} is positive because {models.reason}. --pos-label changes that.")


def _show_table(curve: Curve, records: list[_Record]) -> None:
    """Print the lines of the first slices, with the columns that have something to say."""
    header = ["column", *curve.sizes, "value", f"{100 * curve.confidence:g}% interval", "p"]
    n_slices = ranked_of(curve).n_slices
    lines = [
        _line(record) for index, record in enumerate(records) if index % n_slices < SLICES_SHOWN
    ]
    filled = [index for index in range(len(header)) if any(line[index] != "" for line in lines)]
    say_table([line[index] for index in filled] for line in [header, *lines])


def _line(record: _Record) -> list[Any]:
    name = " - ".join(record["columns"]) if "columns" in record else record["column"]
    low = record["low"]
    interval = "" if math.isnan(low) else f"{_digits(low)} to {_digits(record['high'])}"
    pvalue = record.get("pvalue", math.nan)
    test = "" if math.isnan(pvalue) else f"{pvalue:.2g}"
    return [name, *record["by"].values(), _digits(record["value"]), interval, test]


def _digits(value: float) -> str:
    """Give four decimals, or three significant digits for a small rate."""
    if math.isnan(value):
        return "-"
    return f"{value:#.3g}" if 0 < abs(value) < 0.001 else f"{value:.4f}"


def _show_notes(results: Results, groups: list[str]) -> None:
    curve = results.first
    if curve.n_resamples:
        units = [
            "the rows",
            f"the groups in {listing(groups)}",
            f"the subjects in {listing(groups)}",
        ]
        say(f"The intervals come from {curve.n_resamples:,} resamples of {units[len(groups)]}.")
        if results.differences["auc"]:
            say("Differences are paired. Their p-values are not adjusted for the number of tests.")
    n_slices = ranked_of(curve).n_slices
    n_undefined = sum(math.isnan(record["value"]) for record in results.values["auc"][:n_slices])
    if n_undefined:
        say(f"{n_undefined:,} of {n_slices:,} slices lack a class, and so have no values.")
    if n_slices > SLICES_SHOWN:
        say(f"The tables have the first {SLICES_SHOWN} of {n_slices:,} slices. --json has all.")
