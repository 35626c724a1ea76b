"""Delimited text, in one file or in parts.

`csv.Sniffer` finds the delimiter, and `pyarrow.csv` parses the rows. Arrow knows no line numbers,
no spaces between cells and no trailing delimiters, so `csv.reader` supplies those.
"""

import csv
import io
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distroc.data.labels import tidy
from distroc.errors import InputError, LimitError, listing
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.text import HEAD_ROWS, Cells, HeaderTest, find_header
from distroc.io.numbers import NumberFormat
from distroc.io.paths import Format, InputFile
from distroc.io.table import check_width
from distroc.limits import MAX_LINE_BYTES, MAX_TEXT_BYTES

_HEAD_LINES = 10_000  # in which the header is looked for, with the empty ones
_SNIFFED_CHARACTERS = 2**16
_DELIMITERS = "\t;,| "  # of two that fit equally well, the first is the rarer inside a cell
_SEP_LINE = re.compile(rb'(?i)"?sep=([\t;,| :])"?[\t;, ]*[\r\n]')  # Excel's
_SAVETXT_HEADER = re.compile(rb"# [^\n]*\n[-+.\d][-+.,;\t \denaif]*\r?\n")  # above numbers only
_FRACTION = re.compile(r"-?0?[.,]\d+|-\d+[.,]\d+|\d+[.,]\d{3,}")  # R names a repeated row `7.1`


def read_text(source: InputFile, is_header: HeaderTest, *_: object) -> ArrowTable:
    files = source.split()
    contents = source.contents(MAX_TEXT_BYTES)
    is_one_plain_file = len(files) == 1 and not source.partition_keys(())
    if is_one_plain_file or not any(contents):
        return _read_file(files[0], contents[0], is_header)
    parts = [
        _with_partition_keys(_read_file(file, content, is_header), file)
        for file, content in zip(files, contents, strict=True)
        if content
    ]
    return _concatenate(parts, source)


def check_line_lengths(name: str, content: bytes) -> None:
    for start in range(0, len(content) - MAX_LINE_BYTES, MAX_LINE_BYTES):
        stop = start + MAX_LINE_BYTES + 1
        if content.find(b"\n", start, stop) < 0 and content.find(b"\r", start, stop) < 0:
            raise LimitError(
                f"{name} has a line of more than {MAX_LINE_BYTES / 2**20:.0f} MiB, the limit for "
                "text files. Check that it is a table, with a line for each row."
            )


class _Record(NamedTuple):
    """One row of the text."""

    first_line: int
    last_line: int  # a quoted cell may hold line breaks
    cells: Cells

    @property
    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()


@dataclass(frozen=True)
class _Text:
    """A file's text from some line on, as the `csv` module sees it."""

    name: str
    content: bytes = field(repr=False)
    delimiter: str
    n_skipped: int = 0  # lines

    def records(self, *, strict: bool = False) -> Iterator[_Record]:
        lines = islice(_lines(self.content), self.n_skipped, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        first_line = self.n_skipped + 1
        try:
            for cells in reader:
                last_line = self.n_skipped + reader.line_num
                yield _Record(first_line, last_line, cells)
                first_line = last_line + 1
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {first_line} has a quotation mark that is not closed at the "
                f"end of its cell ({error}). Close it there, or remove it."
            ) from None

    def head(self) -> list[_Record]:
        """Return the first records that are not empty."""
        head: list[_Record] = []
        with suppress(InputError):  # parsing the rows reports it, if this is their delimiter
            for record in islice(self.records(), _HEAD_LINES):
                if not record.is_empty:
                    head.append(record)
                if len(head) == HEAD_ROWS:
                    break
        check_width(max((len(record.cells) for record in head), default=0), self.name)
        return head

    def place_of(self, row: int) -> str:
        filled = (record for record in self.records() if not record.is_empty)
        return f"line {next(islice(filled, row, None)).first_line}"

    def find_empty_rows(self, width: int) -> list[int]:
        """Count the filled rows above each empty one. A blank line is a row of one cell only."""
        gaps = []
        n_filled = 0
        for record in self.records():
            has_delimiters = len(record.cells) > 1 and self.delimiter != " "
            if not record.is_empty:
                n_filled += 1
            elif has_delimiters or width == 1:
                gaps.append(n_filled)
        return gaps


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _read_file(file: InputFile, content: bytes, is_header: HeaderTest) -> ArrowTable:
    content = file.to_utf8(content)
    if _SAVETXT_HEADER.match(content):
        content = content.removeprefix(b"# ")
    check_line_lengths(file.name, content)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # no reader has its own

    text = _choose_delimiter(file, content, is_header)
    head = text.head()
    if not head:
        raise InputError(f"{file.name} is empty. It needs a header and rows below it.")
    position, is_wanted = find_header([record.cells for record in head], is_header)
    header = head[position]
    body = replace(text, n_skipped=header.last_line)
    names = [tidy(cell) for cell in header.cells]
    if _has_row_names(body, names, head[position + 1 :]):
        names.insert(0, "")

    cells = _parse_if_regular(body, len(names))
    if cells is None:
        cells = _parse(_rewrite_regularly(body, names, header.first_line), ",", len(names))
    filled = _without_empty_rows(cells)
    has_empty_rows = len(filled) < len(cells)
    return ArrowTable.of_text(
        file.name,
        filled.rename_columns(names),
        body.place_of,
        NumberFormat(file.dialect.decimal, expects_commas=text.delimiter == ";"),
        find_empty_rows=partial(body.find_empty_rows, len(names)) if has_empty_rows else list,
        has_wanted_header=is_wanted,
        above_header=head[position - 1].cells if position else [],
    )


def _choose_delimiter(file: InputFile, content: bytes, is_header: HeaderTest) -> _Text:
    """Take the delimiter that is stated, or else the likeliest one that shows the wanted header."""
    sep_line = _SEP_LINE.match(content)
    if sep_line:
        return _Text(file.name, content, file.dialect.sep or sep_line[1].decode(), n_skipped=1)
    delimiters = [file.dialect.sep] if file.dialect.sep else _sniff_delimiters(content)
    texts = [_Text(file.name, content, delimiter) for delimiter in delimiters]
    if len(texts) > 1:
        for text in texts:
            rows = [record.cells for record in text.head()]
            if rows and find_header(rows, is_header)[1]:
                return text
    return texts[0]


def _sniff_delimiters(content: bytes) -> list[str]:
    """List the delimiters that the first lines may have, with the sniffer's choice first."""
    sample = ""
    for line in islice(filter(str.strip, _lines(content)), HEAD_ROWS):
        sample += line.rstrip("\r\n") + "\n"
        if len(sample) > _SNIFFED_CHARACTERS and sample.count("\n") > 2:
            break
    # The sniffer would take whatever stands next to a quotation mark or an apostrophe.
    sample = re.sub(r"\"[^\"]*\"|['\"]", "x", sample)
    lines = sample.split("\n")[:-1] or [""]
    n_lines = {mark: sum(mark in line for line in lines) for mark in _DELIMITERS}
    present = [mark for mark in _DELIMITERS if mark in lines[-1] or n_lines[mark] > len(lines) / 2]
    present.sort(key=lambda mark: (mark == " ", -n_lines[mark]))  # any text has spaces
    if len(present) > 1:
        sniffer = csv.Sniffer()
        sniffer.preferred = list(_DELIMITERS)
        with suppress(csv.Error):  # titles or ragged lines, in a short file
            sniffed = sniffer.sniff(sample, "".join(present)).delimiter
            present.sort(key=lambda mark: mark != sniffed)
    return present or ["\t"]  # there is one column, whose name may hold spaces


def _has_row_names(body: _Text, names: Cells, below: list[_Record]) -> bool:
    """Tell whether the header lacks a first cell because R's `write.table` wrote it."""
    longer = [record.cells for record in below if len(record.cells) == len(names) + 1]
    if len(longer) <= len(below) / 2 or not any(cells[-1].strip() for cells in longer):
        return False
    # A row that ends in one cell too many starts with a measurement, and not with a unique name.
    row_names = {tidy(cells[0]) for cells in longer}
    if len(row_names) < len(longer) or any(map(_FRACTION.fullmatch, row_names - set(names))):
        return False
    if body.delimiter != ",":
        return True
    # An unquoted decimal comma also adds a cell to every row, so look for more evidence.
    is_matrix = len(row_names & set(names)) > 1
    has_decimal_points = any("." in "".join(cells) for cells in longer)
    first_line = next(islice(_lines(body.content), below[0].first_line - 1, None))
    return is_matrix or has_decimal_points or first_line.startswith('"')


def _parse(content: Any, delimiter: str, width: int) -> Any:
    """Parse rows as an Arrow table of text, whose columns are numbered."""
    names = [str(column) for column in range(width)]
    if not len(content):
        return pa.table({name: pa.array([], pa.string()) for name in names})
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), check_utf8=False
        ),
    )


def _parse_if_regular(body: _Text, width: int) -> Any:
    """Parse the rows if each line has exactly `width` cells. Else return `None`."""
    content = body.content
    offset = sum(len(line.encode()) for line in islice(_lines(content), body.n_skipped))
    has_quotes = content.find(b'"', offset) >= 0
    if body.delimiter == " " or (has_quotes and f'{body.delimiter} "'.encode() in content):
        return None  # Arrow takes spaces between cells for content
    try:
        cells = _parse(pa.py_buffer(content)[offset:], body.delimiter, width)
    except pa.ArrowInvalid:
        return None
    if has_quotes:  # Arrow lets a quotation mark that is never closed swallow the lines after it
        n_lines = content.count(b"\n", offset, -1) + 1
        if len(cells) != n_lines:
            return None
    return cells


def _rewrite_regularly(body: _Text, names: Cells, header_line: int) -> bytes:
    """Write the rows as plain CSV, each as wide as the header. Only empty cells come or go."""
    plain = io.StringIO()
    writer = csv.writer(plain)
    width = len(names)
    min_width = max(number for number, name in enumerate(names, start=1) if name)
    for record in body.records(strict=True):
        cells = record.cells
        has_wrong_width = len(cells) < min_width or "".join(cells[width:]).strip()
        if has_wrong_width and not record.is_empty:
            raise InputError(
                f"{body.name}, line {record.first_line} has {len(cells)} cell(s), but the header "
                f"on line {header_line} calls for {width}: {body.delimiter.join(cells)[:80]!r}. "
                f"Complete or remove the line, and quote cells that hold {body.delimiter!r}."
            )
        writer.writerow(cells[:width] + [""] * (width - len(cells)))
    return plain.getvalue().encode()


def _without_empty_rows(cells: Any) -> Any:
    empty_cells = []
    for column in cells.columns:
        is_empty = pc.equal(pc.utf8_trim_whitespace(column), "")
        if not pc.any(is_empty).as_py():
            return cells
        empty_cells.append(is_empty)
    return cells.filter(pc.invert(reduce(pc.and_, empty_cells)))


def _with_partition_keys(table: ArrowTable, file: InputFile) -> ArrowTable:
    keys = file.partition_keys(table.names)
    cells = table.cells
    for name, value in keys.items():
        cells = cells.append_column(name, pa.repeat(value or "", table.n_rows))
    blocks = [replace(table.blocks[0], cells=cells)]
    return replace(table, names=cells.column_names, blocks=blocks, index_names=list(keys))


def _concatenate(parts: list[ArrowTable], source: InputFile) -> ArrowTable:
    """Join the parts as one block, since the numbers of all must show one decimal mark."""
    first = parts[0]
    for part in parts:
        if part.names != first.names:
            raise InputError(
                f"{part.name} starts with {listing(part.names)}, and {first.name} with "
                f"{listing(first.names)}. Give all parts one header; in Spark, with header=True."
            )
    starts = [0, *accumulate(part.n_rows for part in parts[:-1])]

    def place_of(row: int) -> str:
        index = bisect_right(starts, row) - 1
        part = parts[index]
        return part.place_of(row - starts[index]) + part.name.removeprefix(source.name)

    def find_empty_rows() -> list[int]:
        gaps = []
        for start, part in zip(starts, parts, strict=True):
            gaps += [start + n_above for n_above in part.find_empty_rows()]
        return gaps

    expects_commas = any(part.number_format and part.number_format.expects_commas for part in parts)
    return ArrowTable.of_text(
        source.name,
        pa.concat_tables(part.cells for part in parts),
        place_of,
        NumberFormat(source.dialect.decimal, expects_commas),
        find_empty_rows=find_empty_rows,
        has_wanted_header=first.has_wanted_header,
        above_header=first.above_header,
        index_names=first.index_names,
    )


FORMAT = Format("text", (".csv", ".tsv", ".tab", ".txt"), read_text, is_text=True)
