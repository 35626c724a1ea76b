"""The arguments and flags that commands share, and how their text is read."""

import csv
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import distroc as dr
from distroc.errors import InputError


def _flag(panel: str, name: str, metavar: str, help: str) -> Any:
    return Option(name, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


ScoresFile = Annotated[
    str, Argument(metavar="SCORES", help="CSV, TSV, xlsx, Parquet or .npy; a path or a URL.")
]
StorePath = Annotated[str, Argument(metavar="STORE", help="A stored surface.")]
PointFile = Annotated[str, Argument(metavar="POINT", help="An operating point's JSON file.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
StoreOut = Annotated[
    str | None, Option(metavar="STORE", help="The Zarr store to write, or to finish.")
]
PointOut = Annotated[str | None, Option(metavar="POINT", help="Save the point as JSON.")]
Level = Annotated[float, Option(metavar="P", help="The level of the intervals.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a distroc store of other inputs.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same result.")]

Target = Annotated[
    str, _flag("Scores", "--target", "COL", "The column, or .npy file, of true classes.")
]
Kind = Annotated[
    str | None,
    _flag(
        "Scores",
        "--kind",
        "KIND",
        "probability, logit, distance or marker. Default: probability, or the point's own.",
    ),
]
Columns = Annotated[
    list[str] | None,
    _flag("Scores", "--columns", "A,B,…", "The score columns. Default: those named as classes."),
]
Labels = Annotated[
    list[str] | None,
    _flag("Scores", "--labels", "A,B,…", "The classes, in order; also those with no rows."),
]
SampleWeight = Annotated[
    str | None, _flag("Scores", "--sample-weight", "COL", "How many times each row counts.")
]
Missing = Annotated[
    str, _flag("Scores", "--missing", "raise|drop", "For rows that lack a value. Default: raise.")
]

Costs = Annotated[
    list[str] | None,
    _flag("Goal", "--costs", "FILE", "Costs, with a row per true class. Repeat for scenarios."),
]
Priors = Annotated[
    list[str] | None,
    _flag("Goal", "--priors", "A=P,B=P,…", "Class shares in deployment. Repeat for scenarios."),
]
Metric = Annotated[
    str | None,
    _flag("Goal", "--metric", "NAME", "What to maximise instead. Default: balanced_accuracy."),
]
Require = Annotated[
    list[str] | None,
    _flag("Goal", "--require", "EXPR", "A constraint, like 'recall[a] >= 0.95'. Repeatable."),
]

Scheduler = Annotated[
    str | None,
    Option(
        "--scheduler",
        metavar="ADDRESS",
        envvar="DASK_SCHEDULER_ADDRESS",
        help="Join this Dask scheduler: its address, or its scheduler file.",
        rich_help_panel="Execution",
    ),
]
Workers = Annotated[
    int | None,
    Option(
        "--workers",
        metavar="N",
        min=0,
        help="Start this many local worker processes. 0 uses threads.",
        rich_help_panel="Execution",
    ),
]


def split(texts: list[str] | None) -> list[str] | None:
    """The items of comma-separated, repeatable flags. Quotes protect a comma, as in CSV."""
    if not texts:
        return None
    return [item.strip() for row in csv.reader(texts, skipinitialspace=True) for item in row]


def parse_labels(texts: list[str] | None) -> Any:
    from distroc.inputs.cells import typed_labels

    return (items := split(texts)) and typed_labels(items)


def read(
    scores: str,
    target: str,
    kind: Kind,
    columns: Columns,
    labels: Labels,
    sample_weight: SampleWeight,
    missing: Missing,
    default_labels: Any = None,
) -> "dr.Scores":
    return dr.read_scores(
        scores,
        target=target,
        kind=kind or "probability",
        columns=split(columns),
        labels=parse_labels(labels) or default_labels,
        sample_weight=sample_weight,
        missing=missing,
    )


def parse_priors(text: str) -> list[float] | dict[str, float]:
    pairs = [item.rpartition("=") for item in split([text]) or []]
    names = [name.strip() for name, equals, _ in pairs if equals]
    try:
        shares = [float(share) for *_, share in pairs]
    except ValueError:
        shares = []
    if not shares or (names and len(set(names)) != len(shares)):
        raise InputError(
            f"--priors {text!r} cannot be read. Give each class once, like a=0.9,b=0.1, or "
            "only the shares in the order of the classes, like 0.9,0.1."
        )
    return dict(zip(names, shares, strict=True)) if names else shares


def parse_goal(costs: Costs, priors: Priors, metric: Metric, require: Require) -> dict[str, Any]:
    """The keywords of a goal. Repeated costs or priors are scenarios, paired in order."""
    from distroc.inputs.cost_files import read_costs

    given: dict[str, list[Any]] = {
        "costs": [read_costs(path) for path in costs or []],
        "priors": [parse_priors(text) for text in priors or []],
    }
    goal = {name: values[0] for name, values in given.items() if len(values) == 1}
    if varied := {name: values for name, values in given.items() if len(values) > 1}:
        if not costs or len(set(map(len, varied.values()))) > 1:
            raise InputError(
                "scenarios need --costs, and --costs and --priors each once or equally often."
            )
        rows = zip(*varied.values(), strict=True)
        goal["scenarios"] = [dict(zip(varied, row, strict=True)) for row in rows]
    return goal | {"metric": metric, "constraints": require}


def check_point_output(out: str | None) -> None:
    """Refuse to write a point over anything but an earlier point."""
    from distroc.engine.location import Location

    if not out:
        return
    location = Location.of(out)
    filesystem, path = location.filesystem()
    head = filesystem.cat_file(path, 0, 4096) if filesystem.isfile(path) else b""
    if head and b'"operating_point"' not in head:
        raise InputError(
            f"--out {location} exists and is not an operating point. Choose another path."
        )


def check_output(out: str | None, *inputs: str) -> None:
    """Refuse to write over one of the command's own inputs, or into one."""
    for given in inputs:
        if out and Path(out).expanduser().resolve().is_relative_to(
            Path(given).expanduser().resolve()
        ):
            raise InputError(
                "--out would write over an input of this command. Choose another path."
            )
