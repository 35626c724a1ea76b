"""What an output may replace: earlier output of its own kind, and never an input."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from distroc.errors import Arg, InputError
from distroc.storage.location import Location

_HEAD_BYTES = 4096


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that distroc writes, and the test by which such a file is known."""

    description: str  # completes "the file is not …"
    recognises: Callable[[Location], bool]

    @classmethod
    def starting_with(cls, description: str, pattern: bytes) -> "OutputKind":
        """Describe files whose first bytes match a regular expression."""

        def recognises(location: Location) -> bool:
            return re.match(pattern, location.read_bytes(_HEAD_BYTES) or b"") is not None

        return cls(description, recognises)

    def check(self, location: Location, *, overwrite: bool) -> None:
        """Refuse a place that cannot be written, or that holds a file of another kind."""
        location.check_writable()
        is_vacant = not location.read_bytes(1)  # an empty file, as from mktemp, has nothing to lose
        if overwrite or is_vacant or self.recognises(location):
            return
        raise InputError(
            f"{location} exists and is not {self.description}. Choose another path, or replace "
            "it with ",
            Arg("overwrite", True),
            ".",
        )

    def write(self, location: Location, content: bytes, *, overwrite: bool) -> None:
        """Check the place, and write the file in one step."""
        self.check(location, overwrite=overwrite)
        with location.replacing() as file:
            file.write(content)


def _is_document(content: str, location: Location) -> bool:
    # Look at the start first, to avoid reading a large table. Then parse the whole file, because
    # a log of many points starts like one point.
    if f'"{content}"'.encode() not in (location.read_bytes(_HEAD_BYTES) or b""):
        return False
    try:
        document = json.loads(location.read_bytes() or b"")
    except ValueError:
        return False
    return isinstance(document, dict) and document.get("content") == content


POINT = OutputKind("an operating point", partial(_is_document, "operating_point"))
LABEL_THRESHOLDS = OutputKind(
    "a file of label thresholds", partial(_is_document, "label_thresholds")
)


def check_not_input(output: Location, inputs: Iterable[Location]) -> None:
    """Refuse an output that is one of the given files, or lies in one of the given folders."""
    for source in inputs:
        if _is_within(_outermost_file(output), _outermost_file(source)):
            raise InputError(
                f"writing {output} would write over an input, {source}. Choose another path."
            )


def _outermost_file(location: Location) -> Location:
    """Find what a chained URL reads, such as the archive in `zip://a.csv::data.zip`."""
    if location.is_local or "::" not in location.url:
        return location
    last_link = re.split(r"::(?![^\[]*\])", location.url)[-1]  # an IPv6 host has "::" too
    return Location.of(last_link, location.options)


def _is_within(inner: Location, outer: Location) -> bool:
    if inner.is_local != outer.is_local:
        return False
    if inner.is_local:
        # Inodes see through hard links, second mounts and disks that ignore letter case.
        path = Path(inner.url)
        existing = filter(os.path.exists, [path, *path.parents])
        return Path(outer.url).exists() and any(place.samefile(outer.url) for place in existing)
    inner_system, inner_path = inner.filesystem()
    outer_system, outer_path = outer.filesystem()
    if type(inner_system) is not type(outer_system):
        return False
    normalised = PurePosixPath(posixpath.normpath(inner_path))
    return normalised.is_relative_to(posixpath.normpath(outer_path))
