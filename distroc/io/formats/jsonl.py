"""JSON Lines: an object for each row, or a bare list of that row's scores."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.json

from distroc.errors import InputError
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.csv import MAX_LINE_BYTES, MAX_TEXT_BYTES, check_lines
from distroc.io.paths import Format, InputFile


def read_lines(file: InputFile, *_: object) -> ArrowTable:
    content = file.to_utf8(*file.contents(MAX_TEXT_BYTES))
    if not content.strip() or (".json." in f"{file.name}." and re.match(rb"\s*\[", content)):
        raise _not_lines(file)
    check_lines(file.name, content)
    content = re.sub(rb"(?m)^[ \t]*(\[.*\])[ \t]*\r?$", rb'{"scores":\1}', content)

    if b"NaN" in content:  # Python writes it, but it is no JSON
        content = re.sub(rb'("(?:[^"\\]|\\.)*")|NaN', lambda found: found[1] or b"null", content)

    def read(text: list[str]) -> pa.Table:
        schema = pa.schema(dict.fromkeys(text, pa.string()))
        return pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(block_size=4 * MAX_LINE_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    def place_of(row: int) -> str:
        filled = (number for number, line in enumerate(content.splitlines(), 1) if line.strip())
        return f"line {next(islice(filled, row, None))}"

    def find_empty_rows() -> list[int]:
        is_filled = np.array([bool(line.strip()) for line in content.lstrip().splitlines()])
        return list(is_filled.cumsum()[~is_filled])

    with file.reading():
        cells = read([])
        # Arrow turns text that looks like a date into a time.
        if dates := [own.name for own in cells.schema if pa.types.is_timestamp(own.type)]:
            cells = read(dates).select(cells.column_names)
    if len(cells) == 1 and all(pa.types.is_struct(own.type) for own in cells.schema):
        raise _not_lines(file)  # as pandas' `to_json` writes by default
    return replace(ArrowTable.of(file.name, cells, place_of), find_empty_rows=find_empty_rows)


def _not_lines(file: InputFile) -> InputError:
    return InputError(
        f"{file.name} is not JSON Lines. Write each row on a line of its own, in a .jsonl file."
    )


FORMAT = Format("jsonl", (".jsonl", ".ndjson", ".json"), read_lines, is_text=True)
