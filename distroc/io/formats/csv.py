"""CSV and TSV files, in one piece or in parts."""

import csv
import io
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distroc.data.labels import tidy
from distroc.errors import InputError, LimitError, listing
from distroc.io.formats.tables import Cells, HeaderTest
from distroc.io.formats.text import HEAD_ROWS, TextTable, check_width, find_header
from distroc.io.paths import Format, InputFile

MAX_TEXT_BYTES = 512 * 2**20
MAX_LINE_BYTES = 4 * 2**20
_HEAD_LINES = 10_000  # with the empty ones
_FRACTION = re.compile(r"-?0?[.,]\d+|-\d+[.,]\d+|\d+[.,]\d{3,}")  # R names a repeated row `7.1`
_SAVETXT_HEADER = re.compile(rb"# [^\n]*\n[-+.\d][-+.,;\t \denaif]*\r?\n")  # above numbers only
_DELIMITERS = "\t;,| "  # of two that fit equally well, the first is the rarer inside a cell


def read_text(source: InputFile, is_header: HeaderTest, *_: object) -> TextTable:
    files = list(zip(source.split(), source.contents(MAX_TEXT_BYTES), strict=True))
    if len(files) == 1:
        return parse_csv(source, files[0][1], is_header)
    filled = [(file, content) for file, content in files if content] or files[:1]
    parts = [_with_keys(parse_csv(file, text, is_header), file) for file, text in filled]
    return _joined(parts, source.name)


def _with_keys(table: TextTable, file: InputFile) -> TextTable:
    keys, cells = file.partition_keys(table.names), table.cells
    for value in keys.values():
        cells = cells.append_column(str(cells.num_columns), pa.repeat(value or "", table.n_rows))
    return replace(table, names=[*table.names, *keys], cells=cells, index_names=list(keys))


def _joined(parts: list[TextTable], name: str) -> TextTable:
    first = parts[0]
    for part in parts:
        if part.names != first.names:
            raise InputError(
                f"{part.name} starts with {listing(part.names)}, and {first.name} with "
                f"{listing(first.names)}. Give all parts one header; in Spark, with header=True."
            )
    starts = [0, *accumulate(part.n_rows for part in parts)]

    def place_of(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return parts[at].place_of(row - starts[at]) + parts[at].name.removeprefix(name)

    def find_empty_rows() -> list[int]:
        return [
            start + n_before
            for start, part in zip(starts, parts, strict=False)
            for n_before in part.find_empty_rows()
        ]

    return replace(
        first,
        name=name,
        cells=pa.concat_tables(part.cells for part in parts),
        place_of=place_of,
        find_empty_rows=find_empty_rows,
        expect_commas=any(part.expect_commas for part in parts),
    )


class _Record(NamedTuple):
    first_line: int
    last_line: int  # a quoted cell may hold line breaks
    cells: Cells

    @property
    def is_empty(self) -> bool:
        return not "".join(self.cells).strip()


@dataclass(frozen=True)
class _Text:
    """Arrow parses the rows. The `csv` module, which is slower, knows their lines."""

    name: str
    content: bytes = field(repr=False)
    delimiter: str
    start: int = 0  # lines to pass over

    def lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8", newline="")

    def records(self, *, strict: bool = False) -> Iterator[_Record]:
        lines = islice(self.lines(), self.start, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        line = self.start
        try:
            for cells in reader:
                yield _Record(line + 1, line := self.start + reader.line_num, cells)
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {line + 1} has a quotation mark that is not closed at the end "
                f"of its cell ({error}). Close it there, or remove it."
            ) from None

    def filled_records(self) -> Iterator[_Record]:
        return (record for record in self.records() if not record.is_empty)

    def head(self) -> list[_Record]:
        records: list[_Record] = []
        try:
            first = islice(self.records(), _HEAD_LINES)
            for record in islice((record for record in first if not record.is_empty), HEAD_ROWS):
                check_width(len(record.cells), self.name)
                records.append(record)
        except LimitError:
            raise
        except InputError:
            pass  # with the wrong delimiter, anything can happen
        return records

    def place_of(self, row: int) -> str:
        return f"line {next(islice(self.filled_records(), row, None)).first_line}"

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


def parse_csv(file: InputFile, content: bytes, is_header: HeaderTest) -> TextTable:
    name, content = file.name, file.to_utf8(content)
    content = content[2:] if _SAVETXT_HEADER.match(content) else content
    check_lines(name, content)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # no reader has its own
    text, head, at, recognised = _find_layout(name, content, file.dialect.sep, is_header)
    header, below = head[at], head[at + 1 :]
    body = _Text(text.name, text.content, text.delimiter, header.last_line)
    names = [tidy(cell) for cell in header.cells]
    if _has_row_names(body, names, below):
        names.insert(0, "")
    cells = _parse_regular(body, len(names))
    if cells is None:
        cells = _parse(_regularised(body, names, header.first_line), ",", len(names))
    filled = _without_empty_rows(cells)
    has_empty_rows = len(filled) < len(cells)
    return TextTable(
        name,
        names,
        filled,
        body.place_of,
        find_empty_rows=partial(body.find_empty_rows, len(names)) if has_empty_rows else list,
        recognised=recognised,
        above=head[at - 1].cells if at else [],
        expect_commas=text.delimiter == ";",
        decimal=file.dialect.decimal,
    )


def check_lines(name: str, content: bytes) -> None:
    for start in range(0, len(content) - MAX_LINE_BYTES, MAX_LINE_BYTES):
        if all(content.find(end, start, start + MAX_LINE_BYTES + 1) < 0 for end in b"\n\r"):
            raise LimitError(
                f"{name} has a line of more than {MAX_LINE_BYTES / 2**20:.0f} MiB, the limit for "
                "text files. Check that it is a table, with a line for each row."
            )


def _find_layout(
    name: str, content: bytes, sep: str | None, is_header: HeaderTest
) -> tuple[_Text, list[_Record], int, bool]:
    """The text with its delimiter, its first records, and `find_header`'s answer for them."""
    if declared := re.match(rb'(?i)"?sep=([\t;,| :])"?[\t;, ]*[\r\n]', content):
        texts = [_Text(name, content, sep or declared[1].decode(), start=1)]
    else:
        texts = [_Text(name, content, delimiter) for delimiter in sep or _DELIMITERS]
    heads = [(text, head) for text in texts if (head := text.head())]
    if not heads:
        raise InputError(f"{name} is empty. It needs a header and rows below it.")
    heads.sort(key=lambda pair: -_regularity(pair[1]))
    # If no delimiter splits the rows there is one column, whose name may hold spaces.
    plausible = [pair for pair in heads if _regularity(pair[1])] or heads[:1]
    unrecognised = []
    for text, head in plausible:
        at, recognised = find_header([record.cells for record in head], is_header)
        if recognised:
            return text, head, at, True
        unrecognised.append((text, head, at, False))
    return unrecognised[0]


def _regularity(head: list[_Record]) -> int:
    """How many records have the commonest number of cells, or 0 if most are not split at all."""
    widths = Counter(len(record.cells) for record in head)
    split = max((times for width, times in widths.items() if width > 1), default=0)
    return split if len(head[-1].cells) > 1 or split > widths[1] else 0


def _has_row_names(body: _Text, names: Cells, below: list[_Record]) -> bool:
    """Whether the header lacks a first cell because R's `write.table` wrote it."""
    longer = [record.cells for record in below if len(record.cells) == len(names) + 1]
    if 2 * len(longer) <= len(below) or not any(cells[-1].strip() for cells in longer):
        return False
    row_names = {tidy(cells[0]) for cells in longer}
    # A row that ends in one cell too many starts with a measurement.
    if len(row_names) < len(longer) or any(map(_FRACTION.fullmatch, row_names - set(names))):
        return False
    # An unquoted decimal comma also adds a cell to every row.
    return (
        body.delimiter != ","
        or len(row_names & set(names)) > 1
        or any("." in cell for cells in longer for cell in cells)
        or next(islice(body.lines(), below[0].first_line - 1, None)).startswith('"')
    )


def _parse(content: Any, delimiter: str, width: int) -> Any:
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


def _parse_regular(body: _Text, width: int) -> Any:
    """The cells, if each line is a row of `width` cells; else `None`."""
    content = body.content
    offset = sum(len(line.encode()) for line in islice(body.lines(), body.start))
    quoted = content.find(b'"', offset) >= 0
    if body.delimiter == " " or (quoted and f'{body.delimiter} "'.encode() in content):
        return None  # Arrow takes spaces between cells for content
    try:
        cells = _parse(pa.py_buffer(content)[offset:], body.delimiter, width)
    except pa.ArrowInvalid:
        return None
    # Arrow lets a quotation mark that is never closed swallow the lines after it.
    if quoted and len(cells) != content.count(b"\n", offset) + (not content.endswith(b"\n")):
        return None
    return cells


def _regularised(body: _Text, names: Cells, header_line: int) -> bytes:
    """The rows as plain CSV, each as wide as the header. Only empty cells are added or cut."""
    plain = io.StringIO()
    writer = csv.writer(plain)
    width = len(names)
    n_named = max(at for at, name in enumerate(names, 1) if name)
    for record in body.records(strict=True):
        cells = record.cells
        if not record.is_empty and (len(cells) < n_named or "".join(cells[width:]).strip()):
            raise InputError(
                f"{body.name}, line {record.first_line} has {len(cells)} cell(s), but the header "
                f"on line {header_line} calls for {width}: {body.delimiter.join(cells)[:80]!r}. "
                f"Complete or remove the line, and quote cells that hold {body.delimiter!r}."
            )
        writer.writerow(cells[:width] + [""] * (width - len(cells)))
    return plain.getvalue().encode()


def _without_empty_rows(cells: Any) -> Any:
    def empty_in(column: Any) -> Any:
        return pc.equal(pc.utf8_trim_whitespace(column), "")

    if not all(pc.any(empty_in(column)).as_py() for column in cells.columns):
        return cells
    return cells.filter(pc.invert(reduce(pc.and_, map(empty_in, cells.columns))))


FORMAT = Format("text", (".csv", ".tsv", ".tab", ".txt"), read_text, is_text=True)
