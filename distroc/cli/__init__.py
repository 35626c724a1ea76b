"""The command line: argument parsing and printing, and no statistics."""


def main() -> None:
    from distroc.cli.app import app

    app(prog_name="distroc")
