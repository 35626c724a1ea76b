"""The `distroc` program."""

from typing import Annotated

import typer
from typer import Option

import distroc as dr
from distroc.cli.commands import analyses, curves, points, surfaces
from distroc.cli.options import with_groups
from distroc.cli.output.text import say

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        say(f"distroc {dr.__version__}")
        raise typer.Exit


@app.callback()
def distroc(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Exact multiclass ROC analysis: find the decision rule to ship."""


for command in (
    analyses.demo,
    points.tune,
    points.evaluate,
    points.apply,
    points.export,
    points.monitor,
    surfaces.grid,
    surfaces.skeleton,
    surfaces.info,
    points.best,
    analyses.auc,
    curves.curve,
    analyses.compare,
    analyses.run,
    analyses.report,
    analyses.compile,
):
    app.command()(with_groups(command))
