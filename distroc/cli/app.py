"""The commands. Each imports the numerical libraries itself, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import distroc as dr
from distroc.cli import options as opt
from distroc.cli import session
from distroc.cli.text import say, say_json, say_table
from distroc.errors import InputError, check_choice

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"distroc {dr.__version__}")
        raise typer.Exit


@app.callback()
def distroc(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Exact multiclass ROC analysis: find the class weights to ship."""


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the files here.")] = None,
    as_json: opt.Json = False,
    workers: opt.Workers = 0,
) -> None:
    """See what distroc does, on real data, in seconds."""
    with session.command(), session.local_cluster(workers):
        from distroc.cli.demo import run

        run(out, as_json)


@app.command()
def grid(
    scores: opt.ScoresFile,
    target: opt.Target,
    out: opt.StoreOut = None,
    resolution: Annotated[
        int | None, Option(metavar="R", help="Weights per class. Default: about a million points.")
    ] = None,
    log10_range: Annotated[
        tuple[float, float], Option(metavar="LOW HIGH", help="The log10 of the extreme weights.")
    ] = (-3, 3),
    overwrite: opt.Overwrite = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show the points, tasks, memory and disk.")
    ] = False,
    as_json: opt.Json = False,
    kind: opt.Kind = None,
    columns: opt.Columns = None,
    labels: opt.Labels = None,
    sample_weight: opt.SampleWeight = None,
    missing: opt.Missing = "raise",
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = None,
) -> None:
    """Count and store the confusion matrices on a grid of class weights."""
    with session.command(), session.joined(scheduler):
        from distroc.engine.location import Location

        if out is None and not dry_run:
            raise InputError("--out is missing. Name the store to write, like --out surface.zarr.")
        location = Location.of(out or ".")
        rows = opt.read(scores, target, kind, columns, labels, sample_weight, missing)
        surface = dr.roc_grid(rows, resolution=resolution, log10_range=log10_range)

        from distroc.cli import surfaces
        from distroc.engine.store import check_claim
        from distroc.surface.stored import check_place
        from distroc.surface.surface import source_of

        if dry_run:
            if out:
                check_claim(location, None, overwrite=overwrite)
            surfaces.show_plan(surface, location, as_json)
            return
        check_place(source_of(surface), location)
        with session.local_cluster(workers, scheduler), session.progress_bars():
            surface = surface.save(location.url, overwrite=overwrite)
        surfaces.show_store(surface, location, as_json)


@app.command()
def skeleton(
    scores: opt.ScoresFile,
    target: opt.Target,
    out: Annotated[str, Option(metavar="STORE", help="The Zarr store to write, or to finish.")],
    points: Annotated[int, Option(metavar="N", help="The most points to keep.")] = 10_000,
    method: Annotated[str, Option(metavar="NAME", help="adaptive, tree or base.")] = "adaptive",
    start: Annotated[str | None, Option(metavar="STORE", help="A surface to refine.")] = None,
    seed: opt.Seed = 0,
    overwrite: opt.Overwrite = False,
    as_json: opt.Json = False,
    kind: opt.Kind = None,
    columns: opt.Columns = None,
    labels: opt.Labels = None,
    sample_weight: opt.SampleWeight = None,
    missing: opt.Missing = "raise",
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = None,
) -> None:
    """Sample and store the points that matter: for many classes, odd scales and markers."""
    with session.command(), session.joined(scheduler):
        from distroc.cli.surfaces import show_store
        from distroc.engine.location import Location
        from distroc.inputs.scores import rows_of
        from distroc.surface.skeleton.sampling import METHODS, check_skeleton

        check_choice("method", method, METHODS)
        location, origin = Location.of(out), dr.open_surface(start) if start else None
        kind, classes = (kind or origin.kind, origin.labels) if origin else (kind, None)
        rows = opt.read(scores, target, kind, columns, labels, sample_weight, missing, classes)
        check_skeleton(rows_of(rows), points, location)
        with session.local_cluster(workers, scheduler), session.progress_bars():
            surface = dr.roc_skeleton(
                rows,
                n_points=points,
                method=method,
                start=origin,
                store=location.url,
                random_state=seed,
                overwrite=overwrite,
            )
        show_store(surface, location, as_json)


@app.command()
def info(
    store: opt.StorePath,
    volume: Annotated[bool, Option("--volume", help="Show the volume under it.")] = False,
    scores: Annotated[
        str | None,
        Option(metavar="FILE", help="Its scores, to show its volume beside the complete one's."),
    ] = None,
    target: opt.Target = "",
    as_json: opt.Json = False,
    kind: opt.Kind = None,
    columns: opt.Columns = None,
    labels: opt.Labels = None,
    sample_weight: opt.SampleWeight = None,
    missing: opt.Missing = "raise",
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = 0,
) -> None:
    """Describe a stored surface, and tell whether it is fine enough."""
    with session.command(), session.joined(scheduler):
        from distroc.cli import volumes
        from distroc.cli.surfaces import show_store
        from distroc.engine.location import Location

        if bool(scores) != bool(target):
            raise InputError("--scores and --target go together. Give both, or neither.")
        surface, rows = dr.open_surface(store), None
        if scores:
            flags = (kind or surface.kind, columns, labels, sample_weight, missing)
            rows = opt.read(scores, target, *flags, surface.labels)
        with session.local_cluster(workers, scheduler):
            found = volumes.measure(surface, rows) if volume or scores else {}
        show_store(surface, Location.of(store), as_json, volumes.as_json(found))
        if found and not as_json:
            volumes.show(surface, found)


@app.command()
def best(
    store: opt.StorePath,
    costs: opt.Costs = None,
    priors: opt.Priors = None,
    metric: opt.Metric = None,
    require: opt.Require = None,
    out: opt.PointOut = None,
    as_json: opt.Json = False,
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = 0,
) -> None:
    """Find a stored surface's best operating point for your costs and constraints."""
    with session.command():
        opt.check_output(out, store, *(costs or []))
        opt.check_point_output(out)
        surface, goal = dr.open_surface(store), opt.parse_goal(costs, priors, metric, require)
        with session.joined(scheduler), session.local_cluster(workers, scheduler):
            point = surface.best(**goal)
        if out:
            point.save(out)
        _show_point(point, as_json)
        if not as_json:
            say()
            say("These rows chose the point, so check it on others with `distroc evaluate`.")


@app.command()
def tune(
    scores: opt.ScoresFile,
    target: opt.Target,
    costs: opt.Costs = None,
    priors: opt.Priors = None,
    metric: opt.Metric = None,
    require: opt.Require = None,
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
    kind: opt.Kind = None,
    columns: opt.Columns = None,
    labels: opt.Labels = None,
    sample_weight: opt.SampleWeight = None,
    missing: opt.Missing = "raise",
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = 0,
) -> None:
    """Find the best operating point, and see what it gives on rows that did not tune it."""
    with session.command(), session.joined(scheduler):
        from distroc.cli import tuning
        from distroc.inputs.score_files import read_column

        opt.check_output(out, scores, *(costs or []))
        opt.check_point_output(out)
        goal = opt.parse_goal(costs, priors, metric, require)
        rows = opt.read(scores, target, kind, columns, labels, sample_weight, missing)
        groups = read_column(scores, group, "group") if group else None
        with session.local_cluster(workers, scheduler):
            search = {"confidence": confidence, "effort": effort, "time_limit": time_limit}
            point, evidence = tuning.tune(rows, goal, rule, cv, groups, seed, search)
        if out:
            point.save(out)
        tuning.show(point, evidence, as_json)


@app.command()
def evaluate(
    point: opt.PointFile,
    scores: opt.ScoresFile,
    target: opt.Target,
    confidence: opt.Level = 0.95,
    as_json: opt.Json = False,
    kind: opt.Kind = None,
    columns: opt.Columns = None,
    labels: opt.Labels = None,
    sample_weight: opt.SampleWeight = None,
    missing: opt.Missing = "raise",
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = 0,
) -> None:
    """See how an operating point does on other labelled scores, and what it gains over argmax."""
    with session.command(), session.joined(scheduler):
        rule = dr.OperatingPoint.load(point)
        rows = opt.read(
            scores, target, kind or rule.kind, columns, labels, sample_weight, missing, rule.labels
        )
        with session.local_cluster(workers, scheduler):
            from distroc.cli.points import show_evaluation

            show_evaluation(rule, rows, confidence, as_json)


@app.command()
def apply(
    point: opt.PointFile,
    scores: opt.ScoresFile,
    out: Annotated[str, Option(metavar="FILE", help="A .csv, .tsv or .parquet file to write.")],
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
        from distroc.cli.decisions import write_decisions
        from distroc.decision.rule import class_order
        from distroc.engine.location import Location
        from distroc.inputs.score_files import read_score_table

        check_choice("missing", missing, ("raise", "drop"))
        opt.check_output(out, point, scores)
        rule = dr.OperatingPoint.load(point)
        classes = opt.parse_labels(labels) or rule.labels
        order = class_order(tuple(rule.labels), rule.kind, classes, kind or rule.kind)
        table = read_score_table(
            scores,
            labels=classes,
            kind=rule.kind,
            columns=opt.split(columns),
            keep=opt.split(keep) or (),
        )
        location = Location.of(out)
        totals = write_decisions(rule, table, order, location, blank=missing == "drop")
        chosen = [totals[label] for label in rule.labels]
        if as_json:
            summary: dict[str, Any] = {"out": str(location), "n_rows": totals.total()}
            say_json(summary | {"labels": rule.labels, "decisions": chosen})
            return
        say(f"Wrote {totals.total():,} rows to {location}:")
        say_table([["decision", *rule.labels], ["rows", *(f"{n:,}" for n in chosen)]])


@app.command()
def auc(
    scores: opt.ScoresFile,
    target: opt.Target,
    confidence: opt.Level = 0.95,
    as_json: opt.Json = False,
    kind: opt.Kind = None,
    columns: opt.Columns = None,
    labels: opt.Labels = None,
    sample_weight: opt.SampleWeight = None,
    missing: opt.Missing = "raise",
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = 0,
) -> None:
    """Show the exact AUC of every pair of classes, and the volume under the surface."""
    with session.command(), session.joined(scheduler):
        from distroc.cli.ranking import show_auc

        rows = opt.read(scores, target, kind, columns, labels, sample_weight, missing)
        with session.local_cluster(workers, scheduler):
            show_auc(rows, confidence, as_json)


@app.command()
def run(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="A study's TOML file.")],
    out: opt.StoreOut = None,
    data: Annotated[
        str | None,
        Option(metavar="DIR", help="Where the data sets' paths start. Default: by SPEC."),
    ] = None,
    overwrite: opt.Overwrite = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check the spec and its data, and show the size.")
    ] = False,
    as_json: opt.Json = False,
    scheduler: opt.Scheduler = None,
    workers: opt.Workers = None,
) -> None:
    """Run a study into a labelled cube. Run it again to finish it, or to retry what failed."""
    with session.command(), session.joined(scheduler):
        from distroc.cli import studies
        from distroc.engine.location import Location
        from distroc.engine.store import check_claim
        from distroc.study.running import identity_of
        from distroc.study.spec import load_spec

        parsed = load_spec(spec, data, None)
        if out:
            check_claim(Location.of(out), identity_of(parsed), overwrite=overwrite)
        if dry_run:
            studies.show_plan(parsed, as_json)
            return
        if not out:
            raise InputError("--out is missing. Name the store to write, like --out results.zarr.")
        with session.local_cluster(workers, scheduler), session.progress_bars():
            cube = dr.run_study(spec, out, data=data, overwrite=overwrite)
        studies.show_summary(cube, as_json)
    if cube.attrs["n_failed"]:
        raise typer.Exit(1)


def _show_point(point: "dr.OperatingPoint", as_json: bool) -> None:
    from distroc.cli.points import show_point
    from distroc.decision.point import to_json

    if as_json:
        say_json(to_json(point))
    else:
        show_point(point)
