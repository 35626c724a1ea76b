"""Prints the dimensions of a result, and the AUC of each slice."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from distroc.cli.output.text import say, say_json, say_table, strict
from distroc.data.dimensions import Dimensions
from distroc.data.scored_rows import ScoredRows
from distroc.data.scores import Scores, rows_of
from distroc.data.segments import segment_name
from distroc.data.summary import count_by_slice, report_size
from distroc.kernels.arrays import Floats, Ints
from distroc.ranking.pairwise import pairwise_auc

SLICES_SHOWN = 40
EXTREMES_SHOWN = 10  # at each end, of more slices than that


def _plain_values(index: Any) -> list[Any]:
    """Return coordinates as values that JSON holds. Dates become ISO text, and text is kept."""
    return [value if isinstance(value, str) else segment_name(value) for value in index.tolist()]


def coordinates_json(dimensions: Dimensions) -> dict[str, list[Any]]:
    return {name: strict(_plain_values(index)) for name, index in dimensions.coordinates.items()}


def dimensions_in_words(dimensions: Dimensions) -> str:
    """Describe each dimension by its size and its ends, as in "fold (10: 1 to 10)"."""
    parts = []
    for name, index in dimensions.coordinates.items():
        first, last = _plain_values(index[[0, -1]])
        span = first if len(index) == 1 else f"{first} to {last}"
        parts.append(f"{name} ({len(index):,}: {span})")
    return " × ".join(parts)


@dataclass(frozen=True)
class _SliceAucs:
    """The results of S slices with C classes."""

    dimensions: Dimensions
    n_rows: Ints  # (S,)
    pairwise: Floats  # (S, C, C)
    auc: Floats  # (S,): that of two classes, or else the mean over the pairs that a slice has

    @classmethod
    def of(cls, scores: Scores) -> "_SliceAucs":
        rows = rows_of(scores)
        n_classes = len(rows.labels)
        pairwise = pairwise_auc(scores).values.reshape(-1, n_classes, n_classes)
        if n_classes == 2:
            auc = pairwise[:, 1, 0]
        else:
            auc = np.ma.masked_invalid(pairwise).mean(axis=(1, 2)).filled(np.nan)
        return cls(rows.dimensions, _rows_per_slice(rows), pairwise, auc)

    @property
    def n_classes(self) -> Ints:
        """The number of classes that each slice's AUC compares."""
        return np.asarray(np.isfinite(self.pairwise).any(axis=2).sum(axis=1))


def _rows_per_slice(rows: ScoredRows) -> Ints:
    result = rows.shards.aggregate("slice-sizes", count_by_slice, sum, rows.dimensions.n_slices)
    n_rows: Ints = result.unwrap()
    if rows.memory is None:  # lazy rows tell only now how many were dropped
        report_size(result.n_read, result.n_kept, result.n_kept)
    return n_rows


def show_auc_by_slice(scores: Scores, as_json: bool) -> None:
    """Print each slice's AUC and a summary of them. Of many slices, the text has the extremes."""
    aucs = _SliceAucs.of(scores)
    labels = scores.labels
    if as_json:
        say_json(strict({"labels": labels, **_as_json(aucs)}))
        return

    if len(labels) == 2:
        say(f"AUC of {labels[1]!r} against {labels[0]!r}, by {aucs.dimensions.describe()}:")
    else:
        say(f"Mean AUC of all pairs of classes (Hand and Till), by {aucs.dimensions.describe()}:")
    shown = np.flatnonzero(aucs.n_rows)
    is_cut_short = len(shown) > SLICES_SHOWN
    if is_cut_short:
        judged = np.flatnonzero(np.isfinite(aucs.auc))
        shown = judged[np.argsort(aucs.auc[judged], kind="stable")]
    _show_table(aucs, shown)
    say()
    _show_summary(aucs)
    if is_cut_short:
        say("The table has the lowest and the highest AUCs. --json has every slice.")


def _as_json(aucs: _SliceAucs) -> dict[str, Any]:
    coordinates = coordinates_json(aucs.dimensions)
    slices = []
    for number, values in enumerate(product(*coordinates.values())):
        slices.append(
            {
                "by": dict(zip(coordinates, values, strict=True)),
                "n_rows": int(aucs.n_rows[number]),
                "auc": float(aucs.auc[number]),
                "pairwise": aucs.pairwise[number].tolist(),
            }
        )
    return {"dimensions": coordinates, "summary": _summarise(aucs.auc), "slices": slices}


def _summarise(auc: Floats) -> dict[str, Any]:
    known = auc[np.isfinite(auc)]
    summary: dict[str, Any] = {"n_slices": len(auc), "n_undefined": len(auc) - len(known)}
    statistics: dict[str, Any] = {
        "mean": np.mean,
        "median": np.median,
        "min": np.min,
        "max": np.max,
    }
    for name, statistic in statistics.items():
        summary[name] = float(statistic(known)) if len(known) else np.nan
    return summary


def _show_table(aucs: _SliceAucs, shown: Ints) -> None:
    """Print a line for each of the slices `shown`, or if they are many for the first and last."""
    header = [*aucs.dimensions.names, "rows", "AUC"]
    if len(shown) <= SLICES_SHOWN:
        say_table([header, *_lines(aucs, shown)])
        return
    first = _lines(aucs, shown[:EXTREMES_SHOWN])
    last = _lines(aucs, shown[-EXTREMES_SHOWN:])
    say_table([header, *first, ["…"], *last])


def _lines(aucs: _SliceAucs, numbers: Ints) -> list[tuple[Any, ...]]:
    positions = np.unravel_index(numbers, aucs.dimensions.shape)
    indexes = aucs.dimensions.coordinates.values()
    keys = [_plain_values(index[taken]) for index, taken in zip(indexes, positions, strict=True)]
    sizes = [f"{n_rows:,}" for n_rows in aucs.n_rows[numbers]]
    values = ["-" if np.isnan(auc) else f"{auc:.4f}" for auc in aucs.auc[numbers]]
    return list(zip(*keys, sizes, values, strict=True))


def _show_summary(aucs: _SliceAucs) -> None:
    summary = _summarise(aucs.auc)
    n_judged = summary["n_slices"] - summary["n_undefined"]
    if n_judged:
        say(
            f"Over {n_judged:,} slice(s), each counted once: mean {summary['mean']:.4f}, median "
            f"{summary['median']:.4f}, from {summary['min']:.4f} to {summary['max']:.4f}."
        )
    if summary["n_undefined"]:
        n_empty = np.count_nonzero(aucs.n_rows == 0)
        say(
            f"{summary['n_undefined']:,} of {summary['n_slices']:,} slices have no AUC: "
            f"{summary['n_undefined'] - n_empty:,} with fewer than two classes, and {n_empty:,} "
            "with no rows."
        )
    n_partial = np.count_nonzero(np.isfinite(aucs.auc) & (aucs.n_classes < aucs.pairwise.shape[1]))
    if n_partial:
        say(f"{n_partial:,} slice(s) lack a class, so their mean leaves out its pairs.")
