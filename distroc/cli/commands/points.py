"""Commands that choose, judge and apply operating points."""

import time
from functools import partial
from typing import Annotated, Any

from typer import Context, Option

import distroc as dr
from distroc.cli import multilabel as per_label
from distroc.cli import options as opt
from distroc.cli import session
from distroc.cli.cluster import Cluster
from distroc.cli.output.text import say, say_json, say_table
from distroc.display import CLASSES_PRINTED
from distroc.errors import InputError, check_choice


def best(
    store: opt.StorePath,
    goal: opt.GoalFlags,
    across: Annotated[
        str,
        Option(
            metavar="pooled|worst|regret",
            help="Sum the slices, take the worst one, or the worst excess over each one's best.",
        ),
    ] = "pooled",
    out: opt.PointOut = None,
    overwrite: opt.Overwrite = False,
    as_json: opt.Json = False,
    encoding: opt.Encoding = "utf-8",
    *,
    cluster: Cluster,
) -> None:
    """Find a stored surface's best operating point for your costs and constraints."""
    with session.command():
        from distroc.cli.destinations import destination
        from distroc.cli.output.points import show_point
        from distroc.decision.point import record_of
        from distroc.storage.outputs import POINT

        if out:
            destination(out, POINT, tables=goal.files, others=[store], overwrite=overwrite)
        surface = dr.open_surface(store)
        keywords = goal.keywords(encoding)
        with cluster.joined(), cluster.local():
            point = surface.best(across=across, **keywords)
        if out:
            point.save(out, overwrite=overwrite)
        if as_json:
            say_json(record_of(point).to_json())
        else:
            show_point(point)
            say()
            say("These rows chose the point, so check it on others with `distroc evaluate`.")
            _say_written(out)


def tune(
    context: Context,
    scores: opt.ScoresFile,
    goal: opt.GoalFlags,
    target: opt.Target = "",
    multilabel: Annotated[
        bool,
        Option(
            "--multilabel",
            help="A row may have several labels: tune a threshold for each. --target lists their "
            "columns of 0 and 1, and --costs is FALSE_ALARM,MISS or a file.",
        ),
    ] = False,
    rule: Annotated[str, Option(metavar="R", help="auto, weights, risk or calibrated.")] = "auto",
    confidence: Annotated[
        float | None, Option(metavar="P", help="Guarantee constraints on proportions, on new data.")
    ] = None,
    calibration: opt.Calibration = "auto",
    use_segment: Annotated[
        bool, Option("--use-segment", help="Let the rule see the segment.")
    ] = False,
    priors_from: Annotated[
        str | None, Option(metavar="UNLABELLED", help="Estimate the priors from these scores.")
    ] = None,
    cv: Annotated[
        int | None,
        Option(metavar="K", help="Folds of the held-out results; 0 for none. Default: 5."),
    ] = None,
    group: opt.Group = None,
    effort: Annotated[float, Option(metavar="X", help="Scales the work of the search.")] = 1.0,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="For the whole command.")
    ] = None,
    seed: opt.Seed = 0,
    out: opt.PointOut = None,
    overwrite: opt.Overwrite = False,
    as_json: opt.Json = False,
    *,
    reading: opt.DecisionFlags,
    cluster: Cluster,
) -> None:
    """Find the best operating point, and see what it gives on rows that did not tune it."""
    if multilabel:
        with session.command():
            per_label.refuse_other_flags(context, per_label.TUNE_FLAGS)
            per_label.tune(
                scores,
                target,
                reading,
                goal,
                confidence,
                out=out,
                overwrite=overwrite,
                as_json=as_json,
            )
        return
    start = time.monotonic()
    with session.command(), cluster.joined():
        from distroc.cli.destinations import destination
        from distroc.cli.output import points
        from distroc.storage.outputs import POINT

        if out:
            tables = [scores, priors_from, *goal.files, *reading.files(target, group)]
            destination(out, POINT, tables=tables, overwrite=overwrite)
        if priors_from and goal.priors:
            raise InputError("give --priors or --priors-from, not both.")
        keywords = goal.keywords(reading.encoding)
        with per_label.suggesting_flag(scores, target, reading):
            rows, groups = reading.read_with_groups(scores, target, group)
        with cluster.local():
            priors = None
            if priors_from:
                alike = opt.UnlabelledFlags(
                    encoding=reading.encoding, sep=reading.sep, decimal=reading.decimal
                )
                new = alike.open(priors_from, rows)
                with new.placing_errors():
                    y_score = new.load()["y_score"]
                    priors = dr.estimate_priors(rows, y_score, missing=reading.missing)
                keywords["priors"] = priors["value"]
            if time_limit is not None and time_limit > 0:
                time_limit = max(time_limit - (time.monotonic() - start), 1e-3)
            point = dr.optimize(
                rows,
                rule=rule,
                confidence=confidence,
                effort=effort,
                time_limit=time_limit,
                random_state=seed,
                groups=groups,
                cv="auto" if cv is None else cv or None,
                calibration=calibration,
                use_segment=use_segment,
                **keywords,
            )
        if out:
            point.save(out, overwrite=overwrite)
        points.show_tuned(point, priors, as_json)
        if not as_json:
            _say_written(out)


def _say_written(out: str | None) -> None:
    from distroc.storage.location import Location

    if out:
        say(f"Wrote {Location.of(out)}")


def evaluate(
    context: Context,
    point: opt.PointFile,
    scores: opt.ScoresFile,
    target: opt.Target = "",
    confidence: opt.Level = 0.95,
    priors: Annotated[
        str | None,
        Option(metavar="observed|A=P,…", help="Judge at these class shares. Default: the point's."),
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 4 if a measure is beyond its limit.")
    ] = False,
    group: opt.Group = None,
    as_json: opt.Json = False,
    *,
    reading: opt.DecisionFlags,
    cluster: Cluster,
) -> None:
    """See how an operating point does on other labelled scores, and what it gains."""
    with session.command():
        if per_label.holds_thresholds(point):
            per_label.refuse_other_flags(context, per_label.EVALUATE_FLAGS)
            constraints_met = per_label.evaluate(point, scores, target, reading, as_json)
            if check and not constraints_met:
                session.fail_check("a label misses a constraint.")
            return
    with session.command(), cluster.joined():
        rule = dr.OperatingPoint.load(point)
        rows, groups = reading.read_with_groups(scores, target, group, like=rule)
        with cluster.local():
            from distroc.cli.output.points import show_evaluation

            shares = priors if priors in (None, "observed") else opt.parse_priors(priors)
            judged = show_evaluation(rule, rows, shares, groups, confidence, as_json)
        if check and not judged.constraints_met:
            session.fail_check("the point misses a constraint, or these rows do not show one.")


def apply(
    context: Context,
    point: opt.PointFile,
    scores: opt.ScoresFile,
    out: Annotated[str, Option(metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file.")],
    keep: Annotated[
        list[str] | None, Option(metavar="A,B,…", help="Columns to copy, such as an id.")
    ] = None,
    formulas: opt.Formulas = "raise",
    overwrite: opt.Overwrite = False,
    as_json: opt.Json = False,
    missing: opt.Missing = "raise",
    *,
    reading: opt.UnlabelledFlags,
) -> None:
    """Write an operating point's decision for each row of a scores file."""
    with session.command():
        from distroc.cli.destinations import destination
        from distroc.decision.point import record_of
        from distroc.io.write_decisions import DECISIONS, write_decisions

        check_choice("missing", missing, ("raise", "drop"))
        tables = [scores, *opt.array_files(reading.segment, reading.amount)]
        location = destination(out, DECISIONS, tables=tables, others=[point], overwrite=overwrite)
        if per_label.holds_thresholds(point):
            per_label.refuse_other_flags(context, per_label.APPLY_FLAGS)
            per_label.apply(
                point,
                scores,
                location,
                reading,
                keep=opt.split(keep) or [],
                allow_missing=missing == "drop",
                formulas=formulas,
                as_json=as_json,
            )
            return
        rule = dr.OperatingPoint.load(point)
        table = reading.open(scores, rule, opt.split(keep) or [], keep_empty_rows=True)
        totals = write_decisions(
            partial(rule.predict, kind=reading.kind),
            tuple(rule.actions),
            table,
            location,
            needs=record_of(rule).rule.needs,
            allow_missing=missing == "drop",
            formulas=formulas,
        )
        chosen = [totals[action] for action in rule.actions]
        if as_json:
            summary: dict[str, Any] = {"out": str(location), "n_rows": totals.total()}
            say_json(
                summary | {"labels": rule.labels, "actions": rule.actions, "decisions": chosen}
            )
            return
        say(f"Wrote {totals.total():,} rows to {location}:")
        shown = rule.actions
        if len(shown) > CLASSES_PRINTED:
            say(f"The commonest of {len(shown):,} actions:")
            shown = sorted(shown, key=lambda action: -totals[action])[: CLASSES_PRINTED // 2]
        say_table([["decision", *shown], ["rows", *(f"{totals[action]:,}" for action in shown)]])


def monitor(
    point: opt.PointFile,
    scores: opt.ScoresFile,
    as_json: opt.Json = False,
    missing: opt.Missing = "raise",
    *,
    reading: opt.UnlabelledFlags,
    cluster: Cluster,
) -> None:
    """See whether unlabelled scores resemble those that tuned a point. Drift exits with 4."""
    with session.command(), cluster.joined():
        from distroc.cli.output.points import show_monitoring

        rule = dr.OperatingPoint.load(point)
        table = reading.open(scores, rule)
        with cluster.local(), table.placing_errors():
            result = rule.monitor(**table.load(), missing=missing)
            show_monitoring(result, as_json)  # which reads the rows again
        if result.drifted:
            session.fail_check("the scores have drifted.")


def export(
    context: Context,
    point: opt.PointFile,
    out: Annotated[str, Option(metavar="FILE", help="A .py, .sql or .onnx file.")],
    dialect: Annotated[
        str | None, Option(metavar="D", help="Needed for SQL: postgres, duckdb, sqlite, …")
    ] = None,
    table: Annotated[
        str | None, Option(metavar="T", help="The query's table. Default: scores.")
    ] = None,
    output_column: Annotated[
        str | None, Option(metavar="COL", help="The query's new column. Default: decision.")
    ] = None,
    columns: opt.Columns = None,
    segment: opt.Segment = None,
    amount: opt.Amount = None,
    overwrite: opt.Overwrite = False,
    as_json: opt.Json = False,
) -> None:
    """Write an operating point's rule as a Python module, a SQL query or an ONNX model."""
    with session.command():
        from distroc.cli.destinations import EXPORT, destination
        from distroc.decision.point import record_of
        from distroc.export import FORMATS

        language = next((name for name, end in FORMATS.items() if out.lower().endswith(end)), None)
        if language is None:
            raise InputError(f"--out {out} must end in .py, .sql or .onnx.")
        location = destination(out, EXPORT, others=[point], overwrite=overwrite)
        options: dict[str, Any] = {
            "dialect": dialect,
            "table": table,
            "output": output_column,
            "columns": opt.split(columns),
        }
        if per_label.holds_thresholds(point):
            per_label.refuse_other_flags(context, per_label.EXPORT_FLAGS)
            thresholds = dr.LabelThresholds.load(point)
            content = thresholds.export(language, **options)
            knows_columns = bool(thresholds.score_columns)
        else:
            rule = dr.OperatingPoint.load(point)
            content = rule.export(language, segment=segment, amount=amount, **options)
            knows_columns = bool(record_of(rule).score_columns)
        encoded = content.encode() if isinstance(content, str) else content
        EXPORT.write(location, encoded, overwrite=overwrite)
        if as_json:
            say_json({"out": str(location), "format": language})
            return
        _say_written(out)
        if language == "sql" and not columns and not knows_columns:
            say("It reads a column named after each class, or `score`. Name others with --columns.")
