"""What every format with named columns gives its readers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from distroc.data.labels import Label, Labels, folded
from distroc.data.vectors import Vector
from distroc.errors import InputError, collecting, listing
from distroc.io.paths import InputFile, formats
from distroc.kernels.arrays import Floats

Cells: TypeAlias = list[str]
HeaderTest: TypeAlias = Callable[[Cells, Sequence[Cells]], bool]  # a row, and the rows below it


@dataclass(frozen=True)
class ColumnSelection:
    target: str | None
    scores: list[str]
    labels: Labels
    beside: Mapping[str, str]  # the columns of "sample_weight", "segment" and "amount", if any
    header: Sequence[Label] | None = None  # the names that tell the scores' classes, if any do

    @property
    def labelled(self) -> dict[str, tuple[str, Labels | None]]:
        """By argument of `Scores`: each column of names, and the spellings that it may hold."""
        columns = {
            "y_true": (self.target, self.labels),
            "segment": (self.beside.get("segment"), None),
        }
        return {name: (column, labels) for name, (column, labels) in columns.items() if column}

    @property
    def measured(self) -> dict[str, str]:
        """Likewise each column of numbers beside the scores."""
        return {name: column for name, column in self.beside.items() if name != "segment"}

    @property
    def numeric(self) -> list[str]:
        return [*self.scores, *self.measured.values()]


class FileTable(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def index_names(self) -> list[str]: ...
    @property
    def vectors(self) -> Mapping[str, Vector]: ...
    @property
    def n_rows(self) -> int: ...
    def where(self, row: int) -> str: ...
    def is_text_label(self, name: str) -> bool: ...
    def may_hold_numbers(self, name: str) -> bool: ...
    def classes(self, target: str) -> Labels: ...
    def sample(self, names: Sequence[str]) -> Floats: ...
    def first_cells(self, name: str) -> list[Any]: ...
    def load(self, chosen: ColumnSelection) -> dict[str, Any]: ...
    def batches(
        self, scores: Sequence[str], keep: Sequence[str]
    ) -> Iterator[tuple[Floats, Any]]: ...


Table = TypeVar("Table", bound=FileTable)
TableTest: TypeAlias = Callable[[Any], bool]


def header_with(names: Iterable[str]) -> HeaderTest:
    wanted = set(map(folded, names))
    return lambda cells, _: wanted <= set(map(folded, cells))


def fitting_table(
    file: InputFile, tables: Mapping[str, Table], fits: TableTest, *remedy: object
) -> Table:
    """Of a file's tables, the one that fits. If none does, the largest will tell what it lacks."""
    fitting = [name for name in tables if len(tables) > 1 and fits(tables[name])]
    if len(fitting) > 1:
        raise InputError(f"{file.name} has such a table in each of {listing(fitting)}. ", *remedy)
    return tables[max(fitting or tables, key=lambda name: tables[name].n_rows)]


def open_table(
    file: InputFile | FileTable, is_header: HeaderTest, select: Callable[[FileTable], object]
) -> FileTable:
    """Of several worksheets, the one in which `select` finds its columns."""

    def fits(sheet: FileTable) -> bool:
        try:
            with collecting():
                select(sheet)
        except InputError:
            return False
        return True

    table: Any = file
    if isinstance(file, InputFile):
        table = formats()[file.format].open(file, is_header, fits)
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows of data. It needs a row for each sample.")
    return table  # type: ignore[no-any-return]
