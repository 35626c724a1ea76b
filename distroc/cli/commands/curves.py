"""The command that judges two-class scores by their curves."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from distroc.cli import options as opt
from distroc.cli import session
from distroc.cli.cluster import Cluster
from distroc.errors import InputError


@dataclass(frozen=True)
class CurveFlags(opt.SliceFlags):
    """The flags for reading, of which three mean a little else here."""

    kind: Annotated[
        str | None,
        opt.flag("Scores", "--kind", "KIND", "probability, logit or marker, which rank alike."),
    ] = None
    columns: Annotated[
        list[str] | None,
        opt.flag("Scores", "--columns", "A,B,…", "A column for each model. Higher means positive."),
    ] = None
    labels: Annotated[
        list[str] | None,
        opt.flag("Scores", "--labels", "A,B,…", "The classes. Of two, the second is positive."),
    ] = None


def curve(
    scores: opt.ScoresFile,
    target: opt.Target = "",
    pos_label: Annotated[
        str | None,
        Option(metavar="CLASS", help="The class of the high scores. Default: the greater of two."),
    ] = None,
    group: Annotated[
        list[str] | None,
        Option(
            metavar="COL|A,B",
            help="Rows with one value here depend on each other. Two columns name the subjects "
            "that each row compares.",
        ),
    ] = None,
    max_fpr: Annotated[
        float | None, Option(metavar="P", help="Add the AUC up to this false positive rate.")
    ] = None,
    confidence: opt.Level = 0.95,
    n_resamples: Annotated[int, Option(metavar="N", min=0, help="0 gives no intervals.")] = 2000,
    seed: opt.Seed = 0,
    out: Annotated[
        str | None,
        Option(metavar="FILE", help="Write each threshold's row: .csv, .tsv, .xlsx or .parquet."),
    ] = None,
    formulas: opt.Formulas = "raise",
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw the curves: .png, .svg or .pdf.")
    ] = None,
    panels: Annotated[
        str, Option(metavar="A,B,…", help="What --plot draws, of roc, pr, det and decision.")
    ] = "roc,pr",
    overwrite: opt.Overwrite = False,
    as_json: opt.Json = False,
    *,
    reading: CurveFlags,
    cluster: Cluster,
) -> None:
    """Show each model's AUC, average precision and EER, with intervals and paired differences."""
    with session.command(), cluster.joined():
        from distroc.cli import curve_files, curve_models
        from distroc.cli.destinations import destination
        from distroc.cli.output.curves import Results, show_results
        from distroc.io.read_curves import read_score_columns

        groups = opt.split(group) or []
        if len(groups) > 2 or len(set(groups)) < len(groups):
            raise InputError("--group takes one column, or two different ones for pairs.")
        if reading.kind not in (None, "probability", "logit", "marker"):
            raise InputError(
                f"--kind {reading.kind} does not suit a curve, whose scores rise with the positive "
                "class. Leave it out, and name the class of the high scores in --pos-label."
            )
        inputs = [scores, *reading.files(target, *groups)]
        files: list[curve_files.TableFile | curve_files.FigureFile] = []
        if out:
            place = destination(out, curve_files.OUTPUT, tables=inputs, overwrite=overwrite)
            files.append(curve_files.TableFile(place, formulas))
        if plot:
            place = destination(plot, curve_files.OUTPUT, tables=inputs, overwrite=overwrite)
            files.append(curve_files.FigureFile(place, opt.split([panels]) or []))

        columns = read_score_columns(scores, groups=groups, **reading.keywords(target))
        with cluster.local():
            models = curve_models.build(
                columns,
                pos_label,
                has_order=bool(reading.labels),
                weight_type=reading.weight_type,
                missing=reading.missing,
                confidence=confidence,
                n_resamples=n_resamples,
                random_state=seed,
            )
            results = Results.of(models, max_fpr)
            curve_files.write_all(files, models.curves)
        show_results(results, groups, [str(file.location) for file in files], as_json)
