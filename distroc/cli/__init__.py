"""The command line: argument parsing and printing, and no statistics."""

import io
import sys


def main() -> None:
    from distroc.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="distroc")
