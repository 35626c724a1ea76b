"""Opens a file of any format as a `Table`, and finds the columns that the arguments name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from distroc.errors import Arg, InputError, collecting
from distroc.io.find_columns import IfPresent, find_row_columns
from distroc.io.formats import npy
from distroc.io.formats.arrow import TableTest
from distroc.io.formats.text import HeaderTest, header_with
from distroc.io.paths import InputFile, formats, locate
from distroc.io.row_columns import argument_of
from distroc.io.table import Table
from distroc.storage.location import StorageOptions


@dataclass(frozen=True)
class OpenedTable:
    cells: Table
    columns: Mapping[str, str]  # the name of each column beside the scores, by its argument
    files: Sequence[InputFile]  # all that are read
    unjoined: Table | None = None  # the scores' own table, if it was joined with a file of truth


def open_table(
    file: InputFile,
    wanted: Mapping[str, object],
    *,
    is_header: HeaderTest | None = None,
    check: Callable[[OpenedTable], object] | None = None,
    needs_names: bool = False,
    storage_options: StorageOptions = None,
) -> OpenedTable:
    """Open a table, and find the column that each argument in `wanted` names.

    In text, the header is the row that passes `is_header`: by default, the one with the first
    wanted column. Of several worksheets, the one is read on which `check` raises no error.

    Beside scores in a `.npy` file, each wanted column is the path of another `.npy` file. With
    `needs_names`, such scores are refused.
    """
    if file.format == "npy":
        if needs_names:
            raise InputError(
                f"{file.name} has no named columns and no ids. Name no columns, so that its own "
                "stand for the labels in order; or give a table, such as CSV or Parquet."
            )
        return _open_arrays(file, wanted, storage_options)

    def find_columns(table: Table) -> OpenedTable:
        return OpenedTable(table, find_row_columns(table, wanted), [file])

    def fits(sheet: Table) -> bool:
        if not sheet.n_rows:
            return False
        try:
            with collecting():
                opened = find_columns(sheet)
                if check:
                    check(opened)
        except InputError:
            return False
        return True

    if is_header is None:
        is_header = header_with([str(next(iter(wanted.values())))])
    table = read_table(file, is_header, fits)
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows of data. It needs a row for each sample.")
    return find_columns(table)


def read_table(file: InputFile, is_header: HeaderTest, fits: TableTest) -> Table:
    """Open a file with the reader of its format. Of several tables, take the one that `fits`."""
    table: Table = formats()[file.format].open(file, is_header, fits)
    return table


def _open_arrays(
    scores: InputFile, paths: Mapping[str, object], storage_options: StorageOptions
) -> OpenedTable:
    table = npy.open_scores(scores)
    files = {}
    for key, path in paths.items():
        argument = argument_of(key)
        if isinstance(path, IfPresent):
            continue
        if ".npy" not in str(path).lower():
            raise InputError(
                f"{scores.name} has no named columns. Give a .npy file as ", Arg(argument), "."
            )
        files[key] = locate(str(path), storage_options, argument)
        table = npy.with_array(table, key, files[key])
    columns = {key: key for key in files}
    return OpenedTable(table, columns, [scores, *files.values()])
