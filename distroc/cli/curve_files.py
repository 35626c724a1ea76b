"""The files that `distroc curve` writes: a table of thresholds, and a figure."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO

import pandas as pd

import distroc as dr
from distroc.curves.curve import Curve
from distroc.errors import Arg, InputError, check_choice
from distroc.io.write_table import writer_for
from distroc.storage.location import Location
from distroc.storage.outputs import OutputKind
from distroc.storage.receipts import has_receipt, write_receipt

OUTPUT = OutputKind("unchanged output of `distroc curve`", partial(has_receipt, command="curve"))
_MODEL = "score_column"
_PANELS = ("roc", "pr", "det", "decision")


@dataclass(frozen=True)
class TableFile:
    """Each model's `Curve.table`, one below the other."""

    location: Location
    formulas: str

    def __post_init__(self) -> None:
        writer_for(self.location, 0, self.formulas, "")  # refuses a wrong suffix before the work

    def write(self, curves: Mapping[str, Curve], file: IO[bytes]) -> None:
        tables = pd.concat({name: curve.table() for name, curve in curves.items()}, names=[_MODEL])
        if pd.Index([*tables.index.names, *tables.columns]).has_duplicates:
            raise InputError(Arg("by"), " names a column that the table has itself. Rename it.")
        write = writer_for(self.location, len(tables), self.formulas, "thresholds")
        write(iter([tables.reset_index()]), file)


@dataclass(frozen=True)
class FigureFile:
    """Some kinds of curve, side by side."""

    location: Location
    panels: Sequence[str]

    def __post_init__(self) -> None:
        if self.format not in ("png", "svg", "pdf"):
            raise InputError(f"--plot {self.location} must end in .png, .svg or .pdf.")
        for panel in self.panels or [""]:
            check_choice("panels", panel, _PANELS)

    @property
    def format(self) -> str:
        return str(self.location).rpartition(".")[2].lower()

    def write(self, curves: Mapping[str, Curve], file: IO[bytes]) -> None:
        from matplotlib.figure import Figure  # which is slow to import

        from distroc.plot.binary_curves import size_for
        from distroc.plot.traces import count_traces

        panels = list(dict.fromkeys(self.panels))
        width, height = size_for(count_traces(curves.values()))
        figure = Figure(figsize=(width * len(panels), height), layout="constrained")
        has_band = all(curve.n_resamples for curve in curves.values())
        for position, panel in enumerate(panels, 1):
            draw = getattr(dr.plot, f"{panel}_curve")
            draw(curves, band=has_band, ax=figure.add_subplot(1, len(panels), position))
        figure.savefig(file, format=self.format, dpi=200)


def write_all(files: Sequence[TableFile | FigureFile], curves: Mapping[str, Curve]) -> None:
    """Write the files. If one is refused, none is replaced."""
    with ExitStack() as stack:
        for file in files:
            file.write(curves, stack.enter_context(file.location.replacing()))
    for file in files:
        write_receipt(file.location, "curve")
