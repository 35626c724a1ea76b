"""Prints how well models rank and decide: AUCs, volumes and comparisons."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from distroc.cli.output.text import say, say_json, say_table, strict
from distroc.data.scores import Scores, rows_of
from distroc.display import CLASSES_PRINTED, number
from distroc.estimate import Estimate, in_words
from distroc.kernels.arrays import Floats
from distroc.ranking import pairwise
from distroc.ranking.vus import chance_volume, vus

PAIRS_SHOWN = 5
_AVERAGES = {
    "ovo_macro": "one against one (Hand and Till)",
    "ovo_weighted": "one against one, weighted",
    "ovr_macro": "one against the rest",
    "ovr_weighted": "one against the rest, weighted",
}


def estimate_json(estimate: Estimate) -> Any:
    return strict({key: value for key, value in asdict(estimate).items() if value is not None})


def show_auc(scores: Scores, confidence: float, as_json: bool) -> None:
    """Print the AUC of two classes; or those of all pairs, their averages and the volume."""
    rows = rows_of(scores)
    volume = vus(scores, confidence=confidence)
    labels = scores.labels
    sizes = rows.class_sizes()
    if len(labels) == 2:
        matrix = np.where(np.eye(2), np.nan, volume.value)
    else:
        matrix = pairwise.pairwise_matrix(rows)
    averages = pairwise.averages(matrix, sizes, against_rest=rows.kind.has_columns)
    pairs = [
        (labels[i], labels[j], auc) for i, j, auc in pairwise.most_confused(matrix, PAIRS_SHOWN)
    ]
    if as_json:
        document = {
            "labels": labels,
            "support": sizes.tolist(),
            "pairwise": matrix.tolist(),
            "averages": averages,
            "most_confused": [{"classes": [a, b], "auc": auc} for a, b, auc in pairs],
            "vus": estimate_json(volume),
            "chance": chance_volume(len(labels)),
        }
        if len(labels) == 2:
            document["auc"] = document["vus"]
        say_json(strict(document))
    elif len(labels) == 2:
        say(f"AUC of {labels[1]!r} against {labels[0]!r}: {in_words(volume)}.")
        totals = f"{number(sizes[1])} and {number(sizes[0])}"
        source = (
            f"rows whose weights sum to {totals}" if rows.has_sampling_weights else f"{totals} rows"
        )
        say(f"From {source}. Chance is 0.5.")
    else:
        _show_matrix(labels, matrix)
        say("Averages:")
        say_table([_AVERAGES[name], _decimals(value)] for name, value in averages.items())
        say()
        say("Most confused pairs:")
        say_table([f"{a} and {b}", _decimals(auc)] for a, b, auc in pairs)
        say()
        say(f"Volume under the surface: {in_words(volume)}.")
        chance = chance_volume(len(labels))
        say(f"Chance is 1/{len(labels)}!" + (f" = {chance:.3g}." if chance else ""))


def show_comparison(
    table: pd.DataFrame, confidence: float, has_limits: bool, as_json: bool
) -> None:
    if as_json:
        say_json(strict({**table.attrs, "models": table.reset_index().to_dict("records")}))
        return
    best = table.index[0]
    level = f"{100 * confidence:g}% interval"
    goal = f"held-out {table.attrs['goal']}"
    rows = [["model", goal, "less the best", level, "AUC", "constraints"]]
    for name, result in table.iterrows():
        difference = "" if name == best else number(result.difference)
        span = "" if math.isnan(result.low) else f"{number(result.low)} to {number(result.high)}"
        status = "met" if result.constraints_met else "missed"
        rows.append([name, number(result.value), difference, span, _decimals(result.auc), status])
    say_table(row if has_limits else row[:-1] for row in rows)
    say()
    if math.isnan(table.value.iloc[0]):
        say("No model has a rule that meets the constraints.")
        return
    rivals = table[1:].dropna(subset="value")
    close = rivals.index[~(rivals.pvalue < 1 - confidence)].tolist()
    if close:
        say(f"{best} is ahead, but these rows do not tell it from {', '.join(close)}.")
    else:
        say(f"{best} is clearly the best.")
    if has_limits and not table.constraints_met.iloc[0]:
        say("That leaves the constraints aside, and its rule misses them on the held-out rows.")


def _decimals(auc: float) -> str:
    return "-" if math.isnan(auc) else f"{auc:.4f}"


def _show_matrix(labels: list[Any], matrix: Floats) -> None:
    if len(labels) > CLASSES_PRINTED:
        say(f"The matrix of {len(labels):,} classes is too wide to show; --json has it.")
    else:
        say("AUC of each class against each other one:")
        rows = ([label, *map(_decimals, row)] for label, row in zip(labels, matrix, strict=True))
        say_table([["true \\ other", *labels], *rows])
    say()
