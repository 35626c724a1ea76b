"""`study_table`: a study's results, to paste into a paper."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from distroc.display import printable
from distroc.errors import InputError, check_choice
from distroc.study.describe import Summary, decimals

if TYPE_CHECKING:
    import xarray as xr

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # which would belong to the line break before
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def study_table(
    cube: xr.Dataset,
    variable: str | None = None,
    format: str = "markdown",
    *,
    over: str | None = None,
    lower_is_better: bool | None = None,
    digits: int = 3,
) -> str:
    """Tabulate each data set's mean and standard deviation over the splits, and the mean ranks.

    The best of each row is bold. Goals and numbers of points get rows of their own, and each fold
    has the other settings that are best on the other folds. The caption says so.

    Parameters
    ----------
    cube : Dataset
        What `run_study` or `open_study` gave.
    variable, over, lower_is_better
        As in `mean_ranks`, but the default variable is always a held-out one.
    format : {"markdown", "latex"}
        LaTeX needs the package `booktabs`.
    digits : int
        After the decimal point.

    Returns
    -------
    str
        The table, as Markdown or LaTeX.

    See Also
    --------
    mean_ranks : The ranks as a frame.
    paired_test : Whether two differ.

    Examples
    --------
    >>> import xarray as xr
    >>> import distroc as dr
    >>> coords = {"dataset": ["pima"], "criterion": ["lse", "auc"], "fold": [0, 1]}
    >>> cube = xr.DataArray([[[0.8, 0.82], [0.83, 0.83]]], coords).to_dataset(name="auc")
    >>> print(dr.study_table(cube, "auc", digits=2))
    | data set | lse | auc |
    |:--|--:|--:|
    | pima | 0.81 ± 0.01 | **0.83** ± 0.00 |
    | mean rank | 2.00 | 1.00 |
    <BLANKLINE>
    Mean auc of each criterion, with its standard deviation over the splits. Higher is better.
    """
    check_choice("format", format, ("markdown", "latex"))
    if not isinstance(digits, int) or not 0 <= digits <= 17:
        raise InputError(f"digits={digits!r} must be a whole number from 0 to 17.")
    summary = Summary.of(cube, variable, over, lower_is_better=lower_is_better)
    is_latex = format == "latex"
    escape = _escape_latex if is_latex else _escape_markdown
    values = summary.values
    means = summary.means
    is_best = summary.is_best.to_numpy()
    splits = values.transpose("dataset", summary.over, ...).values.reshape(*means.shape, -1)
    has_spread = splits.shape[2] > 1

    def cell(row: int, column: int) -> str:
        mean = means.iat[row, column]
        if math.isnan(mean):
            return "-"
        shown = decimals(mean, digits).replace("-", "$-$" if is_latex else "-")
        if is_best[row, column]:
            shown = rf"\textbf{{{shown}}}" if is_latex else f"**{shown}**"
        if not has_spread:
            return shown
        sign = r"$\pm$" if is_latex else "±"
        return f"{shown} {sign} {decimals(splits[row, column].std(ddof=1), digits)}"

    corner = ", ".join(["data set", *values.attrs["apart"]])
    rows = [[escape(corner), *map(escape, means.columns)]]
    for row, name in enumerate(means.index):
        cells = [cell(row, column) for column in range(len(means.columns))]
        rows.append([escape(name), *cells])
    rows.append(summary.rank_row())

    opening = f"Mean {summary.variable} of each {summary.over}"
    if has_spread:
        opening += ", with its standard deviation over the splits"
    side = "Lower" if values.attrs["lower_is_better"] else "Higher"
    caption = escape(" ".join([f"{opening}. {side} is better.", *summary.notes]))
    return _latex_table(rows, caption) if is_latex else _markdown_table(rows, caption)


def _markdown_table(rows: list[list[str]], caption: str) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    alignment = "|:--|" + "--:|" * (len(rows[0]) - 1)
    return "\n".join([header, alignment, *body, "", caption])


def _latex_table(rows: list[list[str]], caption: str) -> str:
    header, *body, footer = (" & ".join(row) + r" \\" for row in rows)
    alignment = "l" + "r" * (len(rows[0]) - 1)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\midrule",
        footer,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _escape_latex(value: object) -> str:
    return printable(value).translate(str.maketrans(_LATEX))


def _escape_markdown(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(value))
