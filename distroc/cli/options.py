"""The arguments and flags that commands share, and how their text is read."""

import csv
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass, replace
from functools import partial, wraps
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Option

import distroc as dr
from distroc.cli.output.text import note_column
from distroc.errors import InputError, Term

if TYPE_CHECKING:
    import pandas as pd

    from distroc.io.paths import Dialect
    from distroc.io.read_unlabelled import ScoreTable

    RuleOrSurface: TypeAlias = dr.OperatingPoint | dr.Surface | None


def flag(panel: str, name: str, metavar: str, help: str, **more: Any) -> Any:
    more |= {"rich_help_panel": panel, "show_default": False}
    return Option(name, metavar=metavar, help=help, **more)


ScoresFile = Annotated[
    str,
    Argument(
        metavar="SCORES",
        help="CSV, JSON Lines, xlsx, Parquet, Feather, .npy or .npz; a path or URL.",
    ),
]
StorePath = Annotated[str, Argument(metavar="STORE", help="A stored surface.")]
PointFile = Annotated[str, Argument(metavar="POINT", help="An operating point's JSON file.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
StoreOut = Annotated[
    str | None, Option(metavar="STORE", help="The Zarr store to write, or to finish.")
]
PointOut = Annotated[str | None, Option(metavar="POINT", help="Save the point as JSON.")]
Level = Annotated[float, Option(metavar="P", help="The level of the intervals.")]
OverwriteStore = Annotated[
    bool, Option("--overwrite", help="Replace a distroc store of other inputs.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that is not earlier output. Never an input.")
]
Formulas = Annotated[
    str,
    Option(
        metavar="raise|escape|keep",
        help="For text in a .csv or .tsv file that a spreadsheet would run.",
    ),
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same result.")]

Target = Annotated[
    str, flag("Scores", "--target", "COL", "The column, or .npy file, of true classes.")
]
Kind = Annotated[
    str | None,
    flag(
        "Scores",
        "--kind",
        "KIND",
        "probability, logit, distance or marker. Default: probability, or the point's own.",
    ),
]
Columns = Annotated[
    list[str] | None,
    flag("Scores", "--columns", "A,B,…", "The score columns. Default: those named as classes."),
]
Labels = Annotated[
    list[str] | None,
    flag("Scores", "--labels", "A,B,…", "The classes, in order; also those with no rows."),
]
SampleWeight = Annotated[
    str | None, flag("Scores", "--sample-weight", "COL", "The weight of each row.")
]
WeightType = Annotated[
    str,
    flag(
        "Scores",
        "--weight-type",
        "TYPE",
        "sampling: a row is one draw, whatever its weight. frequency: a weight counts copies of "
        "the row. Default: sampling.",
    ),
]
Missing = Annotated[
    str, flag("Scores", "--missing", "raise|drop", "For rows that lack a value. Default: raise.")
]
Segment = Annotated[
    str | None, flag("Scores", "--segment", "COL", "Each row's segment, such as its site.")
]
By = Annotated[
    list[str] | None,
    flag("Scores", "--by", "A,B,…", "Columns whose values become dimensions, such as the day."),
]
Group = Annotated[
    str | None, Option(metavar="COL", help="Rows with one value here depend on each other.")
]
TruthFile = Annotated[
    str | None, flag("Scores", "--truth", "FILE", "A second file, which holds the true classes.")
]
On = Annotated[
    str | None, flag("Scores", "--on", "COL", "The ids that join --truth to the scores.")
]
Encoding = Annotated[
    str, flag("Files", "--encoding", "NAME", "Of text, such as cp1252 or utf-16. Default: utf-8.")
]
Sep = Annotated[str | None, flag("Files", "--sep", "CHAR", "The scores' delimiter, or `tab`.")]
Decimal = Annotated[str | None, flag("Files", "--decimal", ".|,", "The scores' decimal mark.")]
Sheet = Annotated[str | None, flag("Files", "--sheet", "NAME", "The scores' worksheet.")]
CostsEncoding = Annotated[
    str | None, flag("Files", "--costs-encoding", "NAME", "For costs. Default: as --encoding.")
]
CostsSep = Annotated[str | None, flag("Files", "--costs-sep", "CHAR", "For costs.")]
CostsDecimal = Annotated[str | None, flag("Files", "--costs-decimal", ".|,", "For costs.")]
CostsSheet = Annotated[str | None, flag("Files", "--costs-sheet", "NAME", "For costs.")]
Calibration = Annotated[str, Option(metavar="C", help="auto, matrix or temperature.")]
Amount = Annotated[str | None, flag("Scores", "--amount", "COL", "What is at stake in each row.")]

Costs = Annotated[
    list[str] | None,
    flag("Goal", "--costs", "FILE", "Costs, with a row per true class. Repeat for scenarios."),
]
Priors = Annotated[
    list[str] | None,
    flag("Goal", "--priors", "A=P,B=P,…", "Class shares in deployment. Repeat for scenarios."),
]
Metric = Annotated[
    str | None,
    flag("Goal", "--metric", "NAME", "What to maximise instead. Default: balanced_accuracy."),
]
Require = Annotated[
    list[str] | None,
    flag("Goal", "--require", "EXPR", "A constraint, like 'recall[a] >= 0.95'. Repeatable."),
]


Abstain = Annotated[
    str | None, flag("Goal", "--abstain", "NAME", "One more action, such as a person's review.")
]
Actions = Annotated[
    list[str] | None, flag("Goal", "--actions", "A,B,…", "All the actions. Default: the classes.")
]
AmountCosts = Annotated[
    str | None, flag("Goal", "--amount-costs", "FILE", "Costs for each unit of a row's amount.")
]


def split(texts: list[str] | None) -> list[str] | None:
    """Split repeatable, comma-separated flags into items. Quotes protect a comma, as in CSV."""
    if not texts:
        return None
    return [item.strip() for row in csv.reader(texts, skipinitialspace=True) for item in row]


def parse_labels(texts: list[str] | None) -> Any:
    from distroc.io.formats.text import typed_labels

    items = split(texts)
    return typed_labels(items) if items else None


def _dialect(encoding: str, sep: str | None, decimal: str | None, sheet: str | None) -> "Dialect":
    from distroc.io.paths import Dialect

    return Dialect(encoding, "\t" if sep in ("tab", r"\t") else sep, decimal, sheet)


@dataclass(frozen=True)
class FileFlags:
    kind: Kind = None
    columns: Columns = None
    labels: Labels = None
    encoding: Encoding = "utf-8"
    sep: Sep = None
    decimal: Decimal = None
    sheet: Sheet = None

    @property
    def dialect(self) -> "Dialect":
        return _dialect(self.encoding, self.sep, self.decimal, self.sheet)

    def score_columns(self, like: object) -> list[str] | None:
        """Return the columns that were named, or else those that tuned `like` if present."""
        from distroc.io.find_columns import IfPresent

        if self.columns or self.labels:
            return split(self.columns)
        return [IfPresent(name) for name in _tuned_on(like)[0]] or None


@dataclass(frozen=True)
class ScoreFlags(FileFlags):
    sample_weight: SampleWeight = None
    weight_type: WeightType = "sampling"
    missing: Missing = "raise"
    truth: TruthFile = None
    on: On = None

    def _extra_columns(self, like: object) -> dict[str, Any]:
        return {}

    def files(self, *columns: str | None) -> list[str | None]:
        """List the files that these flags, and those that name further `columns`, refer to."""
        return [self.truth, *array_files(self.sample_weight, *columns)]

    def keywords(self, target: str, like: "RuleOrSurface" = None) -> dict[str, Any]:
        """Give the arguments of `read_scores`. `like` has the kind, where the flags give none."""
        targets = split([target]) if self.truth else target
        return {
            "target": targets if target else None,
            "kind": self.kind or (like.kind if like else "probability"),
            "columns": self.score_columns(like),
            "labels": parse_labels(self.labels),
            "sample_weight": self.sample_weight,
            "weight_type": self.weight_type,
            "missing": self.missing,
            "truth": self.truth,
            "on": self.on,
            **vars(self.dialect),
            **self._extra_columns(like),
        }

    def read_with_groups(
        self, scores: str, target: str, group: str | None, like: "RuleOrSurface" = None
    ) -> "tuple[dr.Scores, pd.Series | None]":
        """Read labelled scores, and the column `group` if one is named."""
        from distroc.data.scores import rows_of
        from distroc.io.read_scores import read_labelled

        rows, groups = read_labelled(
            scores,
            group=group or None,
            rule_labels=like.labels if like else None,
            **self.keywords(target, like),
        )
        note_column(rows_of(rows).chosen_column)
        return rows, groups

    def read(self, scores: str, target: str, like: "RuleOrSurface" = None) -> "dr.Scores":
        """Read labelled scores, for the classes of `like` if it is given."""
        return self.read_with_groups(scores, target, None, like)[0]


@dataclass(frozen=True)
class SliceFlags(ScoreFlags):
    by: By = None

    def _extra_columns(self, like: object) -> dict[str, Any]:
        return {"by": split(self.by)}

    def files(self, *columns: str | None) -> list[str | None]:
        return super().files(*(split(self.by) or ()), *columns)


@dataclass(frozen=True)
class DecisionFlags(ScoreFlags):
    segment: Segment = None
    amount: Amount = None

    def _extra_columns(self, like: object) -> dict[str, Any]:
        return further_columns(like, self.segment, self.amount)

    def files(self, *columns: str | None) -> list[str | None]:
        return super().files(self.segment, self.amount, *columns)


def array_files(*columns: str | None) -> list[str]:
    """Pick the `.npy` files, which stand for columns beside scores in that format."""
    return [name for name in columns if name and name.lower().endswith(".npy")]


def _tuned_on(like: object) -> tuple[tuple[str, ...], Mapping[str, str]]:
    """Return the names of the columns that tuned a rule: its scores, and the further ones."""
    from distroc.data.scores import rows_of
    from distroc.decision.point import record_of

    if isinstance(like, dr.OperatingPoint):
        return record_of(like).score_columns, record_of(like).columns
    if isinstance(like, dr.Scores):
        return rows_of(like).score_columns, rows_of(like).further
    return (), {}


def further_columns(like: object, segment: str | None, amount: str | None) -> dict[str, str]:
    """Return the columns of segments and amounts: as named, or else those that tuned `like`."""
    from distroc.io.find_columns import IfPresent

    _, tuned_on = _tuned_on(like)
    columns: dict[str, str] = {key: IfPresent(name) for key, name in tuned_on.items()}
    if segment:
        columns["segment"] = segment
    if amount:
        columns["amount"] = amount
    return columns


@dataclass(frozen=True)
class UnlabelledFlags(FileFlags):
    segment: Segment = None
    amount: Amount = None

    def open(
        self,
        scores: str,
        like: "dr.OperatingPoint | dr.Scores",
        keep: Sequence[str] = (),
        *,
        keep_empty_rows: bool = False,
    ) -> "ScoreTable":
        """Open scores for the classes of `like`, and the columns to `keep` beside them."""
        from distroc.data.kinds import as_kind
        from distroc.data.labels import as_labels
        from distroc.data.scored_rows import class_order
        from distroc.io.read_unlabelled import in_order, read_score_table

        classes = as_labels(parse_labels(self.labels) or like.labels)
        kind = as_kind(self.kind or like.kind)
        order = class_order(tuple(like.labels), as_kind(like.kind), classes, kind)
        extra_columns = further_columns(like, self.segment, self.amount)
        names = self.score_columns(like)
        table = read_score_table(
            scores,
            classes,
            kind,
            names,
            list(keep),
            self.dialect,
            keep_empty_rows=keep_empty_rows,
            **extra_columns,
        )
        note_column(table.chosen_column)
        return replace(table, arrange=partial(in_order, order=order, kind=kind))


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


@dataclass(frozen=True)
class GoalFlags:
    costs: Costs = None
    priors: Priors = None
    metric: Metric = None
    require: Require = None
    abstain: Abstain = None
    actions: Actions = None
    amount_costs: AmountCosts = None
    costs_encoding: CostsEncoding = None
    costs_sep: CostsSep = None
    costs_decimal: CostsDecimal = None
    costs_sheet: CostsSheet = None

    @property
    def files(self) -> list[str]:
        return list(filter(None, [*(self.costs or []), self.amount_costs]))

    def costs_dialect(self, encoding: str) -> "Dialect":
        """Describe the cost files. `encoding` is that of the scores."""
        encoding = self.costs_encoding or encoding
        return _dialect(encoding, self.costs_sep, self.costs_decimal, self.costs_sheet)

    def _read_costs(self, path: str, encoding: str) -> Any:
        declared = [*(split(self.actions) or []), *filter(None, [self.abstain])]
        with naming_cost_flags():
            return dr.read_costs(path, declared, **vars(self.costs_dialect(encoding)))

    def keywords(self, encoding: str) -> dict[str, Any]:
        """Return the goal's keywords. Repeated costs or priors are scenarios, paired in order."""
        given: dict[str, list[Any]] = {
            "costs": [self._read_costs(path, encoding) for path in self.costs or []],
            "priors": [parse_priors(text) for text in self.priors or []],
        }
        goal = {name: values[0] for name, values in given.items() if len(values) == 1}
        varied = {name: values for name, values in given.items() if len(values) > 1}
        if varied:
            if not self.costs or len(set(map(len, varied.values()))) > 1:
                raise InputError(
                    "scenarios need --costs, and --costs and --priors each once or equally often."
                )
            rows = zip(*varied.values(), strict=True)
            goal["scenarios"] = [dict(zip(varied, row, strict=True)) for row in rows]
        if self.amount_costs:
            goal["amount_costs"] = self._read_costs(self.amount_costs, encoding)
        goal |= {"abstain": self.abstain, "actions": split(self.actions)}
        return goal | {"metric": self.metric, "constraints": self.require}


@contextmanager
def naming_cost_flags() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(*map(_for_costs, error.parts)) from None


def _for_costs(part: str | Term) -> str | Term:
    """Name the flag for cost files, such as `--costs-sep`, in a message about such a file."""
    if isinstance(part, Term) and part.argument in ("encoding", "sep", "decimal", "sheet"):
        return part._replace(command_line="--costs" + part.command_line[1:])
    return part


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of a command's dataclass parameters as flags of their own."""
    flat: list[Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat += signature(groups[name]).parameters.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def spread(**flags: Any) -> None:
        for name, group in groups.items():
            flags[name] = group(**{flag: flags.pop(flag) for flag in signature(group).parameters})
        command(**flags)

    flat = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in flat]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    spread.__signature__ = signature(command).replace(parameters=flat)  # type: ignore[attr-defined]
    return spread
