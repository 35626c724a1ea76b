"""Commands that ship no rule: the demo, AUCs, comparisons, studies and reports."""

import math
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import distroc as dr
from distroc.cli import options as opt
from distroc.cli import session
from distroc.cli.cluster import Cluster, Workers
from distroc.cli.output.text import say, say_json
from distroc.errors import InputError, collecting

_FEW_TASKS = 8  # of a study, which do not repay the start of processes


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the files here.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files in DIR that have the demo's names.")
    ] = False,
    as_json: opt.Json = False,
    workers: Workers = None,
) -> None:
    """See what distroc does, on real data, in seconds."""
    with session.command(), Cluster(workers=workers).local():
        from distroc.cli.demo import run

        run(out, as_json, overwrite=overwrite)


def compile() -> None:
    """Compile the kernels now, so that no later run waits for that. It suits an image's build."""
    with session.command():
        from distroc.cli.precompile import compile_kernels

        compile_kernels()


def auc(
    scores: opt.ScoresFile,
    target: opt.Target = "",
    confidence: Annotated[
        float | None, Option(metavar="P", help="The level of the interval. Default: 0.95.")
    ] = None,
    as_json: opt.Json = False,
    *,
    reading: opt.SliceFlags,
    cluster: Cluster,
) -> None:
    """Show the exact AUC of every pair of classes, and the volume under the surface."""
    with session.command(), cluster.joined():
        from distroc.cli.output.ranking import show_auc
        from distroc.cli.output.slices import show_auc_by_slice

        if reading.by and confidence is not None:
            raise InputError(
                "--confidence cannot go with --by, since slices get no intervals. Leave one out."
            )
        rows = reading.read(scores, target)
        with cluster.local():
            if reading.by:
                show_auc_by_slice(rows, as_json)
            else:
                show_auc(rows, 0.95 if confidence is None else confidence, as_json)


def compare(
    scores: Annotated[
        list[str],
        typer.Argument(metavar="SCORES…", help="A file for each model, or one file for all."),
    ],
    goal: opt.GoalFlags,
    target: opt.Target = "",
    model: Annotated[
        list[str] | None,
        Option(metavar="COL|NAME=A,B,…", help="In one file: a model's score columns. Repeat it."),
    ] = None,
    model_column: Annotated[
        str | None, Option(metavar="COL", help="In one file: it names each row's model.")
    ] = None,
    cv: Annotated[int, Option(metavar="K", help="The number of folds.")] = 5,
    group: opt.Group = None,
    confidence: opt.Level = 0.95,
    calibration: opt.Calibration = "auto",
    seed: opt.Seed = 0,
    as_json: opt.Json = False,
    *,
    reading: opt.DecisionFlags,
    cluster: Cluster,
) -> None:
    """Tune a rule for each model, and see whose decisions are best on held-out rows."""
    with session.command(), cluster.joined():
        from distroc.cli.models import read_files, read_one_file
        from distroc.cli.output.ranking import show_comparison

        keywords = goal.keywords(reading.encoding)
        if len(scores) == 1:
            models, groups = read_one_file(scores[0], reading, target, group, model, model_column)
        elif model or model_column:
            raise InputError("--model and --model-column are for one file that holds all models.")
        else:
            models, groups = read_files(scores, reading, target, group)
        with cluster.local():
            table = dr.compare_models(
                models,
                cv=cv,
                groups=groups,
                confidence=confidence,
                random_state=seed,
                calibration=calibration,
                **keywords,
            )
        show_comparison(table, confidence, bool(goal.require), as_json)


def run(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="A study's TOML file.")],
    out: opt.StoreOut = None,
    data: Annotated[
        str | None,
        Option(metavar="DIR", help="Where the data sets' paths start. Default: by SPEC."),
    ] = None,
    models: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="Your own estimators: a dict in a Python module."),
    ] = None,
    measures: Annotated[
        str | None,
        Option(metavar="MODULE:NAME", help="Your own measures: a dict of functions in a module."),
    ] = None,
    higher_is_better: Annotated[
        list[str] | None, Option(metavar="MEASURE", help="Rank by this measure, highest first.")
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, Option(metavar="MEASURE", help="Rank by this measure, lowest first.")
    ] = None,
    keep_scores: Annotated[
        bool,
        Option(
            "--keep-scores",
            help="Store each row's scores, so that a later goal, rule or measure fits no model.",
        ),
    ] = False,
    extend: Annotated[
        bool, Option("--extend", help="Grow the store to a changed spec, and keep what holds.")
    ] = False,
    overwrite: opt.OverwriteStore = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check the spec and its data, and show the size.")
    ] = False,
    as_json: opt.Json = False,
    *,
    cluster: Cluster,
) -> None:
    """Run a study into a labelled cube. Run it again to finish it, or to retry what failed."""
    with session.command(), cluster.joined():
        from distroc.cli.output import studies
        from distroc.storage.location import Location
        from distroc.study.measures import with_measures
        from distroc.study.run import check_store, load_study

        given = _imported("models", models)
        functions = _imported("measures", measures)
        directions = _directions(higher_is_better or [], lower_is_better or [])
        parsed, _ = load_study(spec, given, data)
        parsed, _ = with_measures(parsed, functions, directions)
        if out:
            check_store(parsed, Location.of(out), extend=extend, overwrite=overwrite)
        if dry_run:
            studies.show_plan(parsed, as_json)
            return
        if not out:
            raise InputError("--out is missing. Name the store to write, like --out results.zarr.")
        with (
            cluster.local(by_default=math.prod(parsed.block_shape) > _FEW_TASKS),
            session.progress_bars(),
        ):
            cube = dr.run_study(
                spec,
                out,
                data=data,
                models=given,
                measures=functions,
                lower_is_better=directions,
                keep_scores=keep_scores,
                extend=extend,
                overwrite=overwrite,
            )
        studies.show_summary(cube, as_json)
    if cube.attrs["n_failed"]:
        raise typer.Exit(1)


def _directions(higher: list[str], lower: list[str]) -> dict[str, bool]:
    for name in higher:
        if name in lower:
            raise InputError(f"{name!r} has --higher-is-better and --lower-is-better. Give one.")
    return dict.fromkeys(higher, False) | dict.fromkeys(lower, True)


def _imported(flag: str, name: str | None) -> Any:
    if not name:
        return None
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` would
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"--{flag} {name} cannot be loaded: {error}. For {flag.upper()} in mine.py, give "
            f"mine:{flag.upper()}."
        ) from None


def report(
    store: Annotated[
        str, typer.Argument(metavar="STORE", help="A stored surface or study, or a point's file.")
    ],
    out: Annotated[str, Option(metavar="FILE", help="The HTML file to write.")],
    goal: opt.GoalFlags,
    held_out: Annotated[
        str | None, Option(metavar="SCORES", help="Rows that did not choose the point.")
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="POINT|ACTION|argmax|bayes",
            help="The rule in use today, to compare with. Default: argmax, or the Bayes rule.",
        ),
    ] = None,
    baseline_scores: Annotated[
        str | None,
        Option(metavar="SCORES", help="The held-out rows, as the baseline's model scores them."),
    ] = None,
    target: opt.Target = "",
    group: opt.Group = None,
    confidence: opt.Level = 0.95,
    title: Annotated[str | None, Option(metavar="TEXT", help="The page's title.")] = None,
    overwrite: opt.Overwrite = False,
    as_json: opt.Json = False,
    *,
    reading: opt.DecisionFlags,
    cluster: Cluster,
) -> None:
    """Write one HTML file on a surface, a point or a study, for the person who decides."""
    with session.command(), cluster.joined():
        from distroc.cli.destinations import destination
        from distroc.report.write import REPORT, write
        from distroc.storage.location import Location
        from distroc.storage.store import read_attributes

        if bool(held_out) != bool(target or reading.truth):
            raise InputError("--held-out and --target go together. Give both, or neither.")
        if group and not held_out:
            raise InputError("--group names a column of the held-out scores. Give --held-out.")
        if baseline_scores and not held_out:
            raise InputError("--baseline-scores belongs to held-out rows. Give --held-out.")
        tables = [held_out, baseline_scores, *goal.files, *reading.files(target, group)]
        location = destination(out, REPORT, tables=tables, others=[store], overwrite=overwrite)
        origin = Location.of(store)
        with collecting() as warned:
            like: dr.OperatingPoint | dr.Surface | None = None
            if origin.read_bytes(1) is not None:
                like = dr.OperatingPoint.load(store)
            elif read_attributes(origin) is None:
                raise InputError(f"there is no distroc surface, study or point at {origin}.")
            elif (read_attributes(origin) or {}).get("content") != "study":
                like = dr.open_surface(store)
            result = like or dr.open_study(store)
            keywords = goal.keywords(reading.encoding)
            rows = groups = None
            if held_out:
                rows, groups = reading.read_with_groups(held_out, target, group, like=like)
            baseline_rows = None
            if baseline_scores:
                is_file = baseline and Location.of(baseline).read_bytes(1) is not None
                other = dr.OperatingPoint.load(baseline) if baseline and is_file else like
                baseline_rows, _ = reading.read_with_groups(
                    baseline_scores, target, None, like=other
                )
        with cluster.local():
            page = write(
                result,
                location,
                keywords,
                held_out=rows,
                baseline=baseline,
                baseline_scores=baseline_rows,
                groups=groups,
                confidence=confidence,
                title=title,
                overwrite=overwrite,
                warned=warned,
            )
        if as_json:
            say_json({"out": str(location), "headline": page.headline})
        else:
            say(page.headline)
            if isinstance(like, dr.Surface) and like.sizes:
                say(f"That pools the slices of {' and '.join(like.sizes)}.")
            say(f"Wrote {location}")
