"""What surrounds a command: its cluster, its progress bar, its warnings and its exit status."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID

from distroc.display import printable
from distroc.errors import DistrocError, DistrocWarning, InfeasibleError, InputError, Message


def _tell(heading: str, message: object) -> None:
    text = message.for_command_line() if isinstance(message, Message) else str(message)
    lines = map(printable, text.split("\n"))
    print(f"{heading}:", "\n".join(lines), file=sys.stderr)


@contextmanager
def command() -> Iterator[None]:
    """Turn warnings and errors into messages, and errors into exit statuses."""
    from distroc.parallel.cluster import explained

    with warnings.catch_warnings():
        warnings.simplefilter("default", DistrocWarning)
        # The rows of a text file travel with the graph, and the user has no say in that.
        warnings.filterwarnings("ignore", "Sending large graph")
        warnings.showwarning = lambda message, *_: _tell("warning", message)
        try:
            with explained():
                yield
        except BrokenPipeError:
            raise
        except (DistrocError, OSError) as error:
            _tell("error", error)
            raise typer.Exit(_exit_status(error)) from None
        except KeyboardInterrupt:
            _tell("error", "interrupted. Run the same command again to finish.")
            raise typer.Exit(1) from None


def _exit_status(error: Exception) -> int:
    if isinstance(error, InputError):
        return 2
    if isinstance(error, InfeasibleError):
        return 3
    return 1


def fail_check(reason: str) -> None:
    _tell("check failed", reason)
    raise typer.Exit(4)


@contextmanager
def progress_bars() -> Iterator[None]:
    from distroc.parallel.threads import listening

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bars: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                bars[stage] = progress.add_task(stage, total=total, completed=done)
            progress.update(bars[stage], completed=done, total=total)

        with listening(show):
            yield
