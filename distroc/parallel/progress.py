"""A line that shows the progress of long work, to a person who called distroc from Python."""

import sys
import threading
import time

import dask.config

QUIET_SECONDS = 2.0  # work that ends sooner shows nothing
_REDRAW_SECONDS = 0.2
_BAR_WIDTH = 24


def is_watched() -> bool:
    """Tell whether this is the main thread, and its errors go to a terminal or a notebook."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if not dask.config.get("distroc.progress", True) or sys.stderr is None:
        return False
    # IPython is loaded already wherever it runs, and only a notebook's shell has a kernel.
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return is_terminal or hasattr(shell, "kernel")


class ProgressLine:
    """Listens to one stage. It redraws a line of standard error, and wipes it at the end."""

    def __init__(self) -> None:
        self._next_time = time.monotonic() + QUIET_SECONDS
        self._width = 0  # of the line on show

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done == total and self._width:
            self._draw("")
        elif done < total and time.monotonic() >= self._next_time:
            self._next_time = time.monotonic() + _REDRAW_SECONDS
            bar = "#" * (_BAR_WIDTH * done // total)
            self._draw(f"{stage} [{bar:<{_BAR_WIDTH}}] {done:,}/{total:,}")

    def _draw(self, line: str) -> None:
        print(f"\r{line:<{self._width}}\r", end="", file=sys.stderr, flush=True)
        self._width = len(line)
