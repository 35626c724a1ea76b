"""The errors and warnings that distroc raises."""

import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

_FLAGS = {
    "constraints": "--require",
    "groups": "--group",
    "n_points": "--points",
    "random_state": "--seed",
}


class Term(NamedTuple):
    """Words of a message that Python and the command line spell differently."""

    python: str
    command_line: str
    argument: str | None = None  # the name, if the words stand for an argument


def Arg(name: str, *value: object, flag: str | None = None) -> Term:
    """Name an argument, with its value if one is given: `kind='logit'`, or `--kind logit`."""
    flag = flag or _FLAGS.get(name) or "--" + name.replace("_", "-")
    if not value:
        return Term(f"{name}=", flag, name)
    given = value[0]
    if given is not True:  # a switch takes no value in the shell
        items = given if isinstance(given, list | tuple) else value
        flag += " " + shell_word(",".join(map(str, items)))
    return Term(f"{name}={given!r}", flag, name)


def shell_word(text: str) -> str:
    """Quote text to be pasted into a command."""
    quoted = shlex.quote(text)
    is_special_in_double_quotes = re.search(r'["$`!]|\\(\\|$)', text)
    if quoted == text or is_special_in_double_quotes:
        return quoted
    return f'"{text}"'  # Windows' cmd.exe knows only double quotes


class Message(BaseException):
    """The text of an error or a warning, kept in parts: text, terms, and other messages."""

    def __init__(self, *parts: object) -> None:
        self.parts: list[str | Term] = []
        for part in parts:
            if isinstance(part, Message):
                self.parts += part.parts
            elif isinstance(part, Term):
                self.parts.append(part)
            else:
                self.parts.append(str(part))
        words = [part.python if isinstance(part, Term) else part for part in self.parts]
        super().__init__("".join(words))

    def for_command_line(self) -> str:
        """Return the text with each term as the command line spells it."""
        words = [part.command_line if isinstance(part, Term) else part for part in self.parts]
        return "".join(words)


class DistrocError(Message, Exception):
    """Base of every error that distroc raises.

    See Also
    --------
    InputError : A wrong argument or file.
    StorageError : A failed disk or object store.
    """

    # Dask would send along the error that was being handled. That one may quote keys, and if it
    # cannot be unpickled, this one arrives as a bare `Exception`.
    __context__ = None


class InputError(DistrocError, ValueError):
    """An argument or a file is wrong. The message names it and the remedy.

    See Also
    --------
    LimitError : A job that is too large.
    StoreError : A path that cannot be used.
    """


class RowError(InputError):
    """One row of the input is wrong. `row` counts from 0, and `argument` holds the fault."""

    def __init__(self, row: int, *problem: object, argument: str = "y_score") -> None:
        self.row = row
        self.problem = Message(*problem)
        self.argument = argument
        super().__init__(f"row {row} (counting from 0) ", self.problem)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(RowError, argument=self.argument), (self.row, self.problem)

    def after(self, n_rows: int) -> "RowError":
        """Return the same error, if so many rows came before those that were checked."""
        return RowError(n_rows + self.row, self.problem, argument=self.argument)


class LimitError(InputError):
    """The job is past a stated limit of size, or past the free disk.

    See Also
    --------
    InputError : Its base class.
    """


class StoreError(InputError):
    """A path holds no store that can be used as asked.

    See Also
    --------
    StorageError : The storage itself failed.
    """


class StorageError(DistrocError, OSError):
    """A disk or an object store failed: it is full, down, or refuses access.

    See Also
    --------
    StoreError : The storage works, but holds something else.
    """


class InfeasibleError(DistrocError):
    """No operating point meets the constraints. The message shows the nearest miss.

    See Also
    --------
    tradeoff_curve : Shows which limits can be met.
    """


class DistrocWarning(Message, UserWarning):
    """The result stands, but may not be what was meant.

    See Also
    --------
    InputError : Raised where no result can stand.
    """


_collected: ContextVar[list[DistrocWarning] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting() -> Iterator[list[DistrocWarning]]:
    """Gather this thread's warnings instead of issuing them. A worker's would reach nobody."""
    messages: list[DistrocWarning] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(*parts: object, category: type[DistrocWarning] = DistrocWarning) -> None:
    """Issue a warning that points at the user's line, however deep the call."""
    messages = _collected.get()
    if messages is not None:
        messages.append(category(*parts))
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("distroc."):
        frame = frame.f_back
        level += 1
    warnings.warn(category(*parts), stacklevel=level)


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote values for a message, cut short when they are many."""
    quoted = [repr(value) for value in values]
    if len(quoted) > most:
        return f"{', '.join(quoted[:most])} and {len(quoted) - most:,} more"
    return ", ".join(quoted)


def suggestion(wrong: object, choices: Collection[object]) -> str:
    """Name the nearest choice, if one is near, and then all of them."""
    near = get_close_matches(str(wrong), [str(choice) for choice in choices], n=1)
    guess = f"Did you mean {near[0]!r}? " if near else ""
    return f"{guess}Choose from {listing(choices, 20)}."


def check_choice(argument: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(Arg(argument, value), f" is not known. {suggestion(value, choices)}")
