"""Commands that choose, judge and apply operating points."""

from typing import Annotated, Any

from typer import Option

import distroc as dr
from distroc.cli import options as opt
from distroc.cli import session
from distroc.cli.cluster import Cluster
from distroc.cli.output.text import note_column, say, say_json, say_table
from distroc.errors import check_choice


def best(
    store: opt.StorePath,
    goal: opt.GoalFlags,
    out: opt.PointOut = None,
    as_json: opt.Json = False,
    *,
    cluster: Cluster,
) -> None:
    """Find a stored surface's best operating point for your costs and constraints."""
    with session.command():
        from distroc.cli.output.points import show_point
        from distroc.decision.point import record_of

        opt.check_output(out, store, *(goal.costs or []))
        opt.check_point_output(out)
        surface, keywords = dr.open_surface(store), goal.keywords()
        with cluster.joined(), cluster.local():
            point = surface.best(**keywords)
        if out:
            point.save(out)
        if as_json:
            say_json(record_of(point).to_json())
        else:
            show_point(point)
            say()
            say("These rows chose the point, so check it on others with `distroc evaluate`.")
            _say_written(out)


def tune(
    scores: opt.ScoresFile,
    target: opt.Target,
    goal: opt.GoalFlags,
    rule: Annotated[str, Option(metavar="R", help="auto, weights, risk or calibrated.")] = "auto",
    confidence: Annotated[
        float | None, Option(metavar="P", help="Guarantee recall and rate constraints on new data.")
    ] = None,
    cv: Annotated[
        int | None,
        Option(metavar="K", help="Folds of the held-out results; 0 for none. Default: 5."),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Rows with one value here stay in one fold.")
    ] = None,
    effort: Annotated[float, Option(metavar="X", help="Scales the work of the search.")] = 1.0,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="End the search.")] = None,
    seed: opt.Seed = 0,
    out: opt.PointOut = None,
    as_json: opt.Json = False,
    *,
    reading: opt.ScoreFlags,
    cluster: Cluster,
) -> None:
    """Find the best operating point, and see what it gives on rows that did not tune it."""
    with session.command(), cluster.joined():
        from distroc.cli.output import points
        from distroc.io.read_scores import read_column

        opt.check_output(out, scores, *(goal.costs or []))
        opt.check_point_output(out)
        keywords, rows = goal.keywords(), reading.read(scores, target)
        groups = read_column(scores, group, "group") if group else None
        with cluster.local():
            point = dr.optimize(
                rows,
                rule=rule,
                confidence=confidence,
                effort=effort,
                time_limit=time_limit,
                random_state=seed,
                groups=groups,
                cv="auto" if cv is None else cv or None,
                **keywords,
            )
        if out:
            point.save(out)
        points.show_tuned(point, as_json)
        if not as_json:
            _say_written(out)


def _say_written(out: str | None) -> None:
    from distroc.storage.location import Location

    if out:
        say(f"Wrote {Location.of(out)}")


def evaluate(
    point: opt.PointFile,
    scores: opt.ScoresFile,
    target: opt.Target,
    confidence: opt.Level = 0.95,
    priors: Annotated[
        str | None,
        Option(metavar="observed|A=P,…", help="Judge at these class shares. Default: the point's."),
    ] = None,
    as_json: opt.Json = False,
    *,
    reading: opt.ScoreFlags,
    cluster: Cluster,
) -> None:
    """See how an operating point does on other labelled scores, and what it gains over argmax."""
    with session.command(), cluster.joined():
        rule = dr.OperatingPoint.load(point)
        rows = reading.read(scores, target, like=rule)
        with cluster.local():
            from distroc.cli.output.points import show_evaluation

            shares = priors if priors in (None, "observed") else opt.parse_priors(priors)
            show_evaluation(rule, rows, shares, confidence, as_json)


def apply(
    point: opt.PointFile,
    scores: opt.ScoresFile,
    out: Annotated[str, Option(metavar="FILE", help="A .csv, .tsv, .xlsx or .parquet file.")],
    keep: Annotated[
        list[str] | None, Option(metavar="A,B,…", help="Columns to copy, such as an id.")
    ] = None,
    as_json: opt.Json = False,
    kind: opt.Kind = None,
    columns: opt.Columns = None,
    labels: opt.Labels = None,
    missing: opt.Missing = "raise",
) -> None:
    """Write an operating point's decision for each row of a scores file."""
    with session.command():
        from distroc.data.kinds import as_kind
        from distroc.data.labels import as_labels
        from distroc.data.scores import class_order
        from distroc.io.read_scores import in_order, read_score_table
        from distroc.io.write_decisions import write_decisions
        from distroc.storage.location import Location

        check_choice("missing", missing, ("raise", "drop"))
        opt.check_output(out, point, scores)
        rule = dr.OperatingPoint.load(point)
        classes = opt.parse_labels(labels) or rule.labels
        score_kind = as_kind(kind or rule.kind)
        order = class_order(tuple(rule.labels), as_kind(rule.kind), classes, score_kind)
        names, kept = opt.split(columns), opt.split(keep) or []
        table = read_score_table(scores, as_labels(classes), score_kind, names, kept)
        note_column(table.chosen_column)
        location = Location.of(out)

        def predict(values: Any) -> Any:
            return rule.predict(in_order(values, order, score_kind))

        totals = write_decisions(predict, tuple(rule.labels), table, location, missing == "drop")
        chosen = [totals[label] for label in rule.labels]
        if as_json:
            summary: dict[str, Any] = {"out": str(location), "n_rows": totals.total()}
            say_json(summary | {"labels": rule.labels, "decisions": chosen})
            return
        say(f"Wrote {totals.total():,} rows to {location}:")
        say_table([["decision", *rule.labels], ["rows", *(f"{n:,}" for n in chosen)]])
