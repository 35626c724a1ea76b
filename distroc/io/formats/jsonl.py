"""JSON Lines: an object for each row, or a bare list of that row's scores."""

import re
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from distroc.errors import InputError
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.csv import check_line_lengths
from distroc.io.paths import Format, InputFile
from distroc.limits import MAX_LINE_BYTES, MAX_TEXT_BYTES

_BARE_LIST = re.compile(rb"(?m)^[ \t]*(\[.*\])[ \t]*\r?$")
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*")|NaN')


def read_lines(file: InputFile, *_: object) -> ArrowTable:
    (content,) = file.contents(MAX_TEXT_BYTES)
    content = file.to_utf8(content)
    is_one_array = ".json." in f"{file.name}." and re.match(rb"\s*\[", content)
    if is_one_array or not content.strip():
        raise _not_lines_error(file)
    check_line_lengths(file.name, content)

    # Arrow reads only objects, and refuses the NaN that Python writes for missing text.
    content = _BARE_LIST.sub(rb'{"scores":\1}', content)
    if b"NaN" in content:
        content = _STRING_OR_NAN.sub(lambda match: match[1] or b"null", content)
    with file.reading():
        cells = _parse(content, text_names=[])
        # Arrow turns text that looks like a date into a time.
        dates = [column.name for column in cells.schema if pa.types.is_timestamp(column.type)]
        if dates:
            cells = _parse(content, text_names=dates).select(cells.column_names)
    if len(cells) == 1 and all(map(pa.types.is_struct, cells.schema.types)):
        raise _not_lines_error(file)  # as pandas' `to_json` writes by default

    table = ArrowTable.of(file.name, cells, partial(_place_of, content))
    find_empty_rows = partial(_find_empty_rows, content)
    return replace(table, untyped_names=frozenset(dates), find_empty_rows=find_empty_rows)


def _parse(content: bytes, text_names: list[str]) -> Any:
    schema = pa.schema(dict.fromkeys(text_names, pa.string()))
    return pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(block_size=4 * MAX_LINE_BYTES),
        pyarrow.json.ParseOptions(explicit_schema=schema),
    )


def _place_of(content: bytes, row: int) -> str:
    filled = (number for number, line in enumerate(content.splitlines(), 1) if line.strip())
    return f"line {next(islice(filled, row, None))}"


def _find_empty_rows(content: bytes) -> list[int]:
    is_filled = np.array([bool(line.strip()) for line in content.lstrip().splitlines()])
    return list(is_filled.cumsum()[~is_filled])


def _not_lines_error(file: InputFile) -> InputError:
    return InputError(
        f"{file.name} is not JSON Lines. Write each row on a line of its own, in a .jsonl file."
    )


FORMAT = Format("jsonl", (".jsonl", ".ndjson", ".json"), read_lines, is_text=True)
