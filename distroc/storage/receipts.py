"""Receipts, by which a table that distroc wrote is known again.

A CSV file has no room for a signature, and a workbook keeps its signature when someone edits it.
So the SHA-256 digest of the file is kept outside its content: in an extended attribute, or in a
hidden file beside it where the storage has no such attributes. The digest also covers the name of
the command, so that no command replaces the output of another.
"""

import hashlib
import os
import sys
from contextlib import suppress
from dataclasses import replace

from distroc.errors import StorageError
from distroc.storage.location import Location

_ATTRIBUTE = "user.distroc.sha256"


def write_receipt(location: Location, command: str) -> None:
    """Record that a command wrote the file as it now is."""
    # A job may be allowed to write one file and nothing else. Its next run then asks to overwrite.
    with suppress(StorageError):
        digest = _digest(location, command)
        if sys.platform == "linux" and location.is_local:
            with suppress(OSError):
                os.setxattr(location.url, _ATTRIBUTE, digest)
                return
        with _hidden_file(location).replacing() as file:
            file.write(digest)


def has_receipt(location: Location, command: str) -> bool:
    """Tell whether this command wrote the file, and nobody has changed it since."""
    receipts = [_hidden_file(location).read_bytes()]
    if sys.platform == "linux" and location.is_local:
        with suppress(OSError):
            receipts.append(os.getxattr(location.url, _ATTRIBUTE))
    return any(receipts) and _digest(location, command) in receipts


def _digest(location: Location, command: str) -> bytes:
    filesystem, path = location.filesystem()
    with location.reaching(), filesystem.open(path, "rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(command.encode()))
    return digest.hexdigest().encode()


def _hidden_file(location: Location) -> Location:
    folder, separator, name = location.url.rpartition(os.sep if location.is_local else "/")
    return replace(location, url=f"{folder}{separator}.{name}.distroc")
