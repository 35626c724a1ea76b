"""Checks a command's `--out` before the work starts."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from distroc.errors import InputError
from distroc.storage.location import Location
from distroc.storage.outputs import OutputKind, check_not_input

# The first line of a module or a query, or the producer's name in an ONNX model.
EXPORT = OutputKind.starting_with(
    "an exported rule",
    rb'("""|-- )A decision rule[^\n]*exported by distroc|\x08[\s\S]\x12\x13exported by distroc',
)


def destination(
    out: str,
    kind: OutputKind | None = None,
    *,
    tables: Iterable[str | None] = (),
    others: Iterable[str | None] = (),
    overwrite: bool = False,
) -> Location:
    """Return the place to write, unless it is an input or holds a file of another `kind`.

    The command reads `tables`, which may be patterns, and `others`, such as points and stores.
    A store has no `kind`, because it checks its own place.
    """
    location = Location.of(out)
    check_not_input(location, map(Location.of, filter(None, others)))
    for table in filter(None, tables):
        check_not_input(location, _places_of(table))
    if kind is not None:
        kind.check(location, overwrite=overwrite)
    return location


def _places_of(table: str) -> Iterator[Location]:
    """Yield the path as it was given, and each file that a folder or a pattern stands for."""
    from distroc.io.paths import locate

    yield Location.of(table)
    with suppress(InputError):  # reading the table will give this error, before anything is written
        found = locate(table, None)
        for path in found.paths:
            is_local = found.location.is_local
            yield Location.of(path if is_local else found.filesystem.unstrip_protocol(path))
