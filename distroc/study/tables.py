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
    """A table of each data set's mean and standard deviation over the splits, and the mean ranks.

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
    is_latex, values, means = format == "latex", summary.values, summary.means
    text = _latex if is_latex else _markdown
    splits = values.transpose("dataset", summary.over, ...).values.reshape(*means.shape, -1)
    has_spread = splits.shape[2] > 1

    def cell(row: int, column: int) -> str:
        if math.isnan(mean := means.iat[row, column]):
            return "-"
        shown = decimals(mean, digits).replace("-", "$-$" if is_latex else "-")
        if is_best[row, column]:
            shown = rf"\textbf{{{shown}}}" if is_latex else f"**{shown}**"
        if not has_spread:
            return shown
        sign = r"$\pm$" if is_latex else "±"
        return f"{shown} {sign} {decimals(splits[row, column].std(ddof=1), digits)}"

    is_best, n = summary.is_best.to_numpy(), means.shape[1]
    header = [text(", ".join(["data set", *values.attrs["apart"]])), *map(text, means.columns)]
    body = [[text(name), *(cell(i, j) for j in range(n))] for i, name in enumerate(means.index)]
    ranks = ["mean rank", *(decimals(x, 2) for x in summary.ranks["mean_rank"][means.columns])]
    spread = ", with its standard deviation over the splits" * has_spread
    side = "Lower" if values.attrs["lower_is_better"] else "Higher"
    opening = f"Mean {summary.variable} of each {summary.over}{spread}. {side} is better."
    caption = text(" ".join([opening, *summary.notes]))
    if not is_latex:
        lines = [f"| {' | '.join(row)} |" for row in (header, *body, ranks)]
        return "\n".join([lines[0], "|:--|" + "--:|" * n, *lines[1:], "", caption])
    first, *lines, last = (" & ".join(row) + r" \\" for row in (header, *body, ranks))
    start = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    rows = [r"\toprule", first, r"\midrule", *lines, r"\midrule", last, r"\bottomrule"]
    tabular = [rf"\begin{{tabular}}{{l{'r' * n}}}", *rows, r"\end{tabular}"]
    return "\n".join([*start, *tabular, r"\end{table}"])


def _latex(value: object) -> str:
    return printable(value).translate(str.maketrans(_LATEX))


def _markdown(value: object) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(value))
