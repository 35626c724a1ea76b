"""JSON Lines: an object for each row, or a bare list of that row's scores."""

import re
from itertools import islice

import pyarrow as pa
import pyarrow.json

from distroc.data.vectors import is_list
from distroc.errors import InputError
from distroc.io.formats.arrow import ArrowTable
from distroc.io.formats.csv import MAX_LINE_BYTES, MAX_TEXT_BYTES, check_lines
from distroc.io.paths import Format, InputFile


def read_lines(file: InputFile, *_: object) -> ArrowTable:
    content = file.to_utf8(*file.contents(MAX_TEXT_BYTES))
    if not content.strip() or (".json." in f"{file.name}." and re.match(rb"\s*\[", content)):
        raise InputError(
            f"{file.name} is not JSON Lines. Write each row on a line of its own, in a .jsonl file."
        )
    check_lines(file.name, content)
    content = re.sub(rb"(?m)^[ \t]*(\[.*\])[ \t]*\r?$", rb'{"scores":\1}', content)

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

    with file.reading():
        cells = read([])
        # Arrow turns text that looks like a date into a time.
        if dates := [own.name for own in cells.schema if pa.types.is_timestamp(own.type)]:
            cells = read(dates).select(cells.column_names)
    pair = ["labels", "scores"]  # of a zero-shot pipeline, in another order in each row
    if all(name in cells.column_names and is_list(cells[name].type) for name in pair):
        cells = cells.drop_columns(pair).append_column(
            "scores", cells.select(pair).to_struct_array()
        )
    return ArrowTable.of(file.name, cells, place_of)


FORMAT = Format("jsonl", (".jsonl", ".ndjson", ".json"), read_lines, is_text=True)
