"""What `tune`, `evaluate` and `apply` do where a row may have several labels."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import typer

import distroc as dr
from distroc.cli import options as opt
from distroc.cli.output.text import say, say_json, say_paragraphs, say_table, strict
from distroc.display import CLASSES_PRINTED
from distroc.errors import DistrocError, InputError, collecting, listing

if TYPE_CHECKING:
    from distroc.io.read_multilabel import MultilabelRows
    from distroc.multilabel.evaluation import LabelEvaluation
    from distroc.storage.location import Location

# The parameters that each command takes. Any other flag is refused, also one that is added later.
_SCORES = {"scores", "kind", "columns", "labels", "missing", "encoding", "sep", "decimal", "sheet"}
_TRUTH = {"target", "truth", "on"}
_GOAL = {"metric", "require", "confidence", "costs"}
_COST_FILE = {"costs_encoding", "costs_sep", "costs_decimal", "costs_sheet"}
_OUT = {"out", "overwrite", "as_json"}
TUNE_FLAGS = {"multilabel", *_SCORES, *_TRUTH, *_GOAL, *_COST_FILE, *_OUT}
EVALUATE_FLAGS = {"point", "check", "as_json", *_SCORES, *_TRUTH}
APPLY_FLAGS = {"point", "keep", "formulas", *_SCORES, *_OUT}
EXPORT_FLAGS = {"point", "dialect", "table", "output_column", "columns", *_OUT}

_MOST_ROWS_REREAD = 200_000  # only to improve an error's message


def holds_thresholds(path: str) -> bool:
    """Tell whether a rule's file is one of label thresholds."""
    from distroc.storage.location import Location
    from distroc.storage.outputs import LABEL_THRESHOLDS

    return LABEL_THRESHOLDS.recognises(Location.of(path))


def refuse_other_flags(context: typer.Context, allowed: Collection[str]) -> None:
    """Refuse the flags that were typed, and would have no effect on label thresholds."""
    others = []
    for parameter in context.command.params:
        source = context.get_parameter_source(str(parameter.name))
        if parameter.name not in allowed and source and source.name == "COMMANDLINE":
            others.append(parameter.opts[0])
    if others:
        raise InputError(
            f"{', '.join(others)} cannot go with thresholds for several labels. Leave "
            f"{'it' if len(others) == 1 else 'them'} out."
        )


@contextmanager
def suggesting_flag(scores: str, target: str, reading: opt.ScoreFlags) -> Iterator[None]:
    """Point to `--multilabel` where reading fails, and the truth gives some row several labels."""
    try:
        yield
    except InputError:
        has_several = False
        with suppress(DistrocError, OSError), collecting():
            rows = _read(scores, target, reading, max_rows=_MOST_ROWS_REREAD)
            has_several = bool((rows.truth.sum(axis=1) > 1).any())
        if not has_several:
            raise
        raise InputError(
            "the truth gives some rows several labels. Tune a threshold for each label with "
            "--multilabel, or give each row one class."
        ) from None


def tune(
    scores: str,
    target: str,
    reading: opt.ScoreFlags,
    goal: opt.GoalFlags,
    confidence: float | None,
    *,
    out: str | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Tune a threshold for each label, save them, and show them."""
    import pandas as pd

    from distroc.cli.destinations import destination
    from distroc.errors import check_choice
    from distroc.io.table import placing_errors
    from distroc.multilabel.thresholds import KINDS
    from distroc.storage.outputs import LABEL_THRESHOLDS

    if out:
        tables = [scores, *goal.files, *reading.files(target)]
        location = destination(out, LABEL_THRESHOLDS, tables=tables, overwrite=overwrite)
    kind = reading.kind or "probability"
    check_choice("kind", kind, KINDS)
    keywords = _objective(goal, reading.encoding)
    rows = _read(scores, target, reading)
    names = rows.score_columns
    with placing_errors(rows.where):
        rule = dr.optimize_thresholds(
            rows.truth,
            pd.DataFrame(rows.scores, columns=names, copy=False) if names else rows.scores,
            labels=rows.labels,
            kind=kind,
            constraints=goal.require or (),
            confidence=confidence,
            **keywords,
        )
    if out:
        rule.save(out, overwrite=overwrite)
    _show(rule, rule.tuning, as_json)
    if as_json:
        return
    if confidence is not None:
        say(f"On new rows, all constraints hold together with {100 * confidence:g}% confidence.")
    say("These rows chose the thresholds, so check them on others with `distroc evaluate`.")
    if out:
        say(f"Wrote {location}")


def evaluate(path: str, scores: str, target: str, reading: opt.ScoreFlags, as_json: bool) -> bool:
    """Show how saved thresholds do on labelled scores, and tell whether the constraints are met."""
    from distroc.io.table import placing_errors

    rule = _load(path, reading)
    rows = _read(scores, target, reading, rule)
    with placing_errors(rows.where):
        result = rule.evaluate(rows.truth, rows.scores)
    _show(rule, result, as_json)
    return result.constraints_met


def apply(
    path: str,
    scores: str,
    out: "Location",
    reading: opt.FileFlags,
    *,
    keep: list[str],
    allow_missing: bool,
    formulas: str,
    as_json: bool,
) -> None:
    """Write a column of decisions for each label, and say how many rows got each."""
    from distroc.io.read_multilabel import open_label_scores
    from distroc.io.write_decisions import write_label_decisions

    rule = _load(path, reading)
    table = open_label_scores(scores, keep, **_score_keywords(reading, rule))
    totals = write_label_decisions(
        rule.predict, rule.labels, table, out, allow_missing=allow_missing, formulas=formulas
    )
    if as_json:
        summary = {"out": str(out), "n_rows": table.n_rows}
        say_json(summary | {"labels": rule.labels, "decisions": totals})
        return
    say(f"Wrote {table.n_rows:,} rows to {out}:")
    shown = list(zip(rule.labels, totals, strict=True))
    if len(shown) > CLASSES_PRINTED:
        say(f"The commonest of {len(shown):,} labels:")
        shown = sorted(shown, key=lambda pair: -pair[1])[:CLASSES_PRINTED]
    say_table([["label", "rows"], *([label, f"{total:,}"] for label, total in shown)])


def _load(path: str, reading: opt.FileFlags) -> "dr.LabelThresholds":
    rule = dr.LabelThresholds.load(path)
    if reading.kind not in (None, rule.kind):
        raise InputError(
            f"the thresholds are for scores of the kind {rule.kind!r}, and --kind is "
            f"{reading.kind!r}. Convert the scores, or tune on this kind."
        )
    return rule


def _score_keywords(reading: opt.FileFlags, rule: "dr.LabelThresholds | None") -> dict[str, Any]:
    """Return the readers' arguments. A rule's own columns are read if none are named."""
    from distroc.data.kinds import as_kind
    from distroc.data.labels import as_labels
    from distroc.io.find_columns import IfPresent

    columns = opt.split(reading.columns)
    if rule and not columns and not reading.labels:
        columns = [IfPresent(name) for name in rule.score_columns] or None
    return {
        "columns": columns,
        "labels": as_labels(opt.parse_labels(reading.labels)) if reading.labels else None,
        "rule_labels": tuple(rule.labels) if rule else None,
        "kind": as_kind(rule.kind if rule else reading.kind or "probability"),
        "dialect": reading.dialect,
    }


def _read(
    scores: str,
    target: str,
    reading: opt.ScoreFlags,
    rule: "dr.LabelThresholds | None" = None,
    max_rows: int | None = None,
) -> "MultilabelRows":
    from distroc.io.read_multilabel import read_multilabel

    is_file = bool(opt.array_files(target))
    return read_multilabel(
        scores,
        targets=[target] if is_file else opt.split([target]),
        missing=reading.missing,
        truth=reading.truth,
        on=reading.on,
        max_rows=max_rows,
        **_score_keywords(reading, rule),
    )


def _objective(goal: opt.GoalFlags, encoding: str) -> Mapping[str, Any]:
    """Return the metric or the costs. `--costs` is two numbers, or a file with a row a label."""
    from distroc.io.read_label_costs import read_label_costs

    if goal.costs and goal.metric:
        raise InputError("give --metric or --costs, not both.")
    if goal.costs and len(goal.costs) > 1:
        raise InputError("thresholds for several labels take no scenarios. Give --costs once.")
    if goal.costs and not _is_numbers(goal.costs[0]):
        with opt.naming_cost_flags():
            return {"costs": read_label_costs(goal.costs[0], goal.costs_dialect(encoding))}
    if any(getattr(goal, name) for name in _COST_FILE):
        raise InputError("the --costs-… flags describe a file. Give one in --costs, or drop them.")
    if not goal.costs:
        return {"metric": goal.metric} if goal.metric else {}
    pair = [float(text) for text in goal.costs[0].split(",")]
    if len(pair) != 2:
        raise InputError("--costs needs two numbers, like 1,5: for a false alarm, and for a miss.")
    return {"costs": pair}


def _is_numbers(text: str) -> bool:
    try:
        for item in text.split(","):
            float(item)
    except ValueError:
        return False
    return True


def _show(rule: "dr.LabelThresholds", result: "LabelEvaluation", as_json: bool) -> None:
    if as_json:
        document = {
            "labels": rule.labels,
            "kind": rule.kind,
            "goal": rule.goal,
            "switched_off": rule.switched_off,
            "n_rows": result.n_rows,
            "value": result.value,
            "constraints_met": result.constraints_met,
            "averages": result.averages,
            "by_label": result.by_label.to_dict("list"),
        }
        say_json(strict(document))
        return
    notes = []
    if rule.switched_off:
        notes.append(f"Switched off, and never predicted: {listing(rule.switched_off)}.")
    say_paragraphs(result.blocks(), notes)
    say()
