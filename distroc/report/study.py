"""The report on a study: which criterion, method or model did best, and how surely."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from distroc import plot
from distroc.display import Block, Table, number
from distroc.errors import InputError, listing
from distroc.plot.studies import ranks_size, study_size
from distroc.report.page import Page, Picture, Section
from distroc.study import describe
from distroc.study.netcdf import attribute
from distroc.study.selection import defaults_of, direction
from distroc.study.spec import SCALINGS
from distroc.study.statistics import failures_of, paired_test

_LEVEL = 0.05
_SELECTION = (
    "These results picked the winner, so its mean is optimistic. The p-values allow for that."
)
_ERRORS_SHOWN = 50
_ALSO_OF_SURFACES = ("held_out_cost_regret", "volume", "cost_regret")
_KINDS = {"criterion": "classifiers", "method": "surfaces"}


def study_page(cube: xr.Dataset) -> Page:
    variable, over = defaults_of(cube)
    if not {"dataset", over, variable, "error"} <= {*cube.dims, *cube}:
        raise InputError(
            "a report needs a study's cube, with its variables, and the dimensions "
            f"'dataset' and {over!r}. Give what run_study or open_study gives, or a .sel of its "
            "settings."
        )
    main, *further = describe.summaries(cube)
    variable, over, means, ranks = main.variable, main.over, main.means, main.ranks
    chosen = main.values.to_dataset().assign_attrs(cube.attrs)
    ranked = ranks["mean_rank"].dropna()
    winners = ranked.index[ranked == ranked.min()].tolist()
    whole = means.dropna().index
    n_splits = cube.sizes.get("repeat", 1) * cube.sizes.get("fold", 1)
    rivals = ranked.index[1:] if n_splits > 1 else []
    tests = {rival: paired_test(chosen, winners[0], rival, variable, over=over) for rival in rivals}
    # These results picked the winner, so its tests must hold for every pair that could have won.
    n_pairs = math.comb(len(ranked), 2)
    for test in tests.values():
        test["adjusted"] = (n_pairs * test["holm"]).clip(upper=1)

    sign = direction(main.values)
    lead: list[Block] = [_tally(winners[0], rival, test, sign) for rival, test in tests.items()]
    if not winners:
        headline = "No data set gave every result, so there is no winner."
    elif len(ranked) == 1:
        mean = number(ranks["mean"].iloc[0])
        headline = f"The only {over}, {winners[0]}, has a mean {variable} of {mean}{main.scope}."
    else:
        who = " and ".join(map(str, winners))
        who = f"{who} tie for first" if winners[1:] else f"The {over} {who} ranks first"
        where = f"{len(whole)} data set{'s' * (len(whole) > 1)}"
        headline = f"{who} of {len(ranked)} by {variable}, on {where}{main.scope}."
        if not tests:
            lead.append("With one split of each data set, no difference can be tested.")
        elif not any((test["adjusted"] < _LEVEL).any() for test in tests.values()):
            headline += " No data set shows a clear difference."
    if (pvalue := ranks.attrs.get("friedman_pvalue")) is not None:
        verdict = "finds" if pvalue < _LEVEL else "does not show"
        lead.append(f"Friedman's test {verdict} that the ranks differ (p = {pvalue:.2g}).")
    rows = [[name, number(mean), number(rank)] for name, (mean, rank) in ranks.iterrows()]
    lead.append(Table([[over, f"mean {variable}", "mean rank"], *rows]))
    caveat = " ".join([*main.notes, _SELECTION])

    size = study_size(len(means), len(means.columns))
    draw = partial(plot.study, chosen, variable, over=over)
    pictures = [Picture.of(draw, f"The mean {variable} on each data set.", size)]
    if len(whole) > 1 and len(ranked) > 1:
        diagram = partial(plot.critical_difference, chosen.sel(dataset=whole), variable, over=over)
        pictures.append(Picture.of(diagram, "The critical differences.", ranks_size(len(ranked))))
    failures = failures_of(cube)
    by_setting = _by_setting(cube.sel(dataset=whole), variable) if winners else []
    sections = [
        Section("By data set", main.blocks(), pictures),
        _tests(draw, winners, tests),
        Section("Other comparisons", [block for own in further for block in own.blocks()]),
        Section("By setting", pictures=by_setting),
        Section(
            "Failures", describe.describe_failures(failures, _ERRORS_SHOWN) or ["No cell failed."]
        ),
        Section("What was run", _design(cube)),
    ]
    return Page(f"Study of {_KINDS.get(over, 'decisions')}", headline, lead, caveat, sections)


def _tally(winner: object, rival: object, test: pd.DataFrame, sign: int) -> str:
    clear = sign * test["difference"][test["adjusted"] < _LEVEL]
    tested = test["holm"].notna().sum()
    if clear.empty:
        return f"No data set tells {winner} clearly from {rival}."
    return (
        f"Against {rival}, {winner} is clearly better on {(clear > 0).sum()} of {tested} data "
        f"set(s), and clearly worse on {(clear < 0).sum()}."
    )


def _tests(
    draw: Callable[..., object], winners: list[Any], tests: dict[Any, pd.DataFrame]
) -> Section:
    if not tests:
        return Section("Paired tests")
    blocks: list[Block] = [
        "Nadeau and Bengio's corrected t-test, with 95% intervals. The p-values are adjusted for "
        "the number of data sets by Holm's method, and for the number of pairs that could be "
        f"compared by Bonferroni's. A difference is clear if p is below {_LEVEL}."
    ]
    for rival, test in tests.items():
        rows = [
            [name, *(describe.decimals(x, 4) for x in row)]
            for name, row in test[["difference", "low", "high", "adjusted"]].iterrows()
        ]
        header = ["data set", "difference", "low", "high", "p"]
        blocks.append(Table([header, *rows], f"{winners[0]} less {rival}"))
    caption = "The paired differences. Unlike the p-values, their intervals are not adjusted."
    size = study_size(len(test), len(tests))
    picture = Picture.of(partial(draw, compare=winners[0]), caption, size)
    return Section("Paired tests", blocks, [picture])


def _by_setting(cube: xr.Dataset, variable: str) -> list[Picture]:
    settings = ("n_hidden", "ridge", "n_points", "classifier")
    wanted = [(variable, dim) for dim in settings if cube.sizes.get(dim, 1) > 1]
    if "n_points" in cube.dims:
        wanted += [(name, "n_points") for name in _ALSO_OF_SURFACES if name in cube]
    return [
        Picture.of(
            partial(plot.study, cube, name, along=dim, choose=True),
            f"The mean {name} of the ranked data sets.",
        )
        for name, dim in wanted
    ]


def _design(cube: xr.Dataset) -> list[Block]:
    """Paths are left out: they mean nothing to the reader, and may be private."""
    facts = {
        str(dim): str(coordinate.size)
        if dim in ("repeat", "fold")
        else listing(coordinate.values.ravel().tolist())
        for dim, coordinate in cube.coords.items()
        if dim not in ("dataset", *SCALINGS)
    }
    known, names = attribute(cube, "data"), cube["dataset"].values.tolist()
    blocks: list[Block] = [facts]
    if unknown := [name for name in names if name not in known]:  # as after xr.concat
        blocks.append(f"The cube's attributes do not describe the data of {listing(unknown)}.")
    elif "spec" in cube.attrs:
        facts.setdefault("seed", str(attribute(cube, "spec")["seed"]))
    if data := {name: known[name] for name in names if name in known}:
        blocks.append(describe.describe_data(data))
    return blocks
