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
_ERRORS_SHOWN = 50
_ALSO_OF_SURFACES = ("held_out_cost_regret", "volume", "cost_regret")
_KINDS = {"criterion": "classifiers", "method": "surfaces"}


def study_page(cube: xr.Dataset) -> Page:
    """Build the page on a study's cube."""
    variable, over = defaults_of(cube)
    if not {"dataset", over, variable, "error"} <= {*cube.dims, *cube}:
        raise InputError(
            "a report needs a study's cube, with its variables, and the dimensions "
            f"'dataset' and {over!r}. Give what run_study or open_study gives, or a .sel of its "
            "settings."
        )
    main, *further = describe.summaries(cube)
    compared = main.values.to_dataset().assign_attrs(cube.attrs)
    ranks = main.ranks["mean_rank"].dropna()
    winners = ranks.index[ranks == ranks.min()].tolist()
    complete = main.means.dropna().index  # the data sets in which no cell failed
    n_splits = cube.sizes.get("repeat", 1) * cube.sizes.get("fold", 1)
    tests = _test_the_first(compared, main) if n_splits > 1 else {}

    caveats = main.notes
    if len(ranks) > 1:
        caveats.append("These results picked the winner, so its mean is optimistic.")
    if tests:
        caveats.append("The p-values allow for that.")

    size = study_size(*main.means.shape)
    draw = partial(plot.study, compared, main.variable, over=main.over)
    pictures = [Picture.of(draw, f"The mean {main.variable} on each data set.", size)]
    if len(complete) > 1 and len(ranks) > 1:
        ranked = compared.sel(dataset=complete)
        diagram = partial(plot.critical_difference, ranked, main.variable, over=main.over)
        pictures.append(Picture.of(diagram, "The critical differences.", ranks_size(len(ranks))))
    other_comparisons = [block for summary in further for block in summary.blocks()]
    by_setting = _by_setting(cube.sel(dataset=complete), main.variable) if winners else []
    failures = describe.describe_failures(failures_of(cube), _ERRORS_SHOWN)
    sections = [
        Section("By data set", main.blocks(), pictures),
        _tests(draw, winners, tests),
        Section("Other comparisons", other_comparisons),
        Section("By setting", pictures=by_setting),
        Section("Failures", failures or ["No cell failed."]),
        Section("What was run", _design(cube)),
    ]
    title = f"Study of {_KINDS.get(main.over, 'decisions')}"
    headline = _headline(main, winners, tests)
    return Page(title, headline, _lead(main, winners, tests), " ".join(caveats), sections)


def _test_the_first(compared: xr.Dataset, main: describe.Summary) -> dict[Any, pd.DataFrame]:
    """Test the one that ranks first against each other one."""
    ranked = main.ranks["mean_rank"].dropna().index
    # These results picked the winner, so its tests must hold for every pair that could have won.
    n_pairs = math.comb(len(ranked), 2)
    tests = {}
    for rival in ranked[1:]:
        test = paired_test(compared, ranked[0], rival, main.variable, over=main.over)
        tests[rival] = test.assign(adjusted=(n_pairs * test["holm"]).clip(upper=1))
    return tests


def _headline(main: describe.Summary, winners: list[Any], tests: dict[Any, pd.DataFrame]) -> str:
    n_ranked = main.ranks["mean_rank"].count()
    if not winners:
        return "No data set gave every result, so there is no winner."
    if n_ranked == 1:
        mean = number(main.ranks["mean"].iloc[0])
        return (
            f"The only {main.over}, {winners[0]}, has a mean {main.variable} of {mean}{main.scope}."
        )
    if len(winners) > 1:
        who = f"{' and '.join(map(str, winners))} tie for first"
    else:
        who = f"The {main.over} {winners[0]} ranks first"
    n_datasets = len(main.means.dropna())
    where = "1 data set" if n_datasets == 1 else f"{n_datasets} data sets"
    headline = f"{who} of {n_ranked} by {main.variable}, on {where}{main.scope}."
    if tests and not any((test["adjusted"] < _LEVEL).any() for test in tests.values()):
        headline += " No data set shows a clear difference."
    return headline


def _lead(
    main: describe.Summary, winners: list[Any], tests: dict[Any, pd.DataFrame]
) -> list[Block]:
    """Give the verdicts of the tests, and the table of ranks."""
    sign = direction(main.values)
    lead: list[Block] = [_tally(winners[0], rival, test, sign) for rival, test in tests.items()]
    if main.ranks["mean_rank"].count() > 1 and not tests:
        lead.append("With one split of each data set, no difference can be tested.")
    pvalue = main.ranks.attrs.get("friedman_pvalue")
    if pvalue is not None:
        verdict = "finds" if pvalue < _LEVEL else "does not show"
        lead.append(f"Friedman's test {verdict} that the ranks differ (p = {pvalue:.2g}).")
    rows = [[name, number(mean), number(rank)] for name, (mean, rank) in main.ranks.iterrows()]
    lead.append(Table([[main.over, f"mean {main.variable}", "mean rank"], *rows]))
    return lead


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
    """Describe the settings and the data. Paths are left out, since they may be private."""
    facts = {}
    for dim, coordinate in cube.coords.items():
        if dim in ("repeat", "fold"):
            facts[str(dim)] = str(coordinate.size)
        elif dim not in ("dataset", *SCALINGS):
            facts[str(dim)] = listing(coordinate.values.ravel().tolist())
    described = attribute(cube, "data")
    names = cube["dataset"].values.tolist()
    data = {name: described[name] for name in names if name in described}
    unknown = [name for name in names if name not in described]  # as after xr.concat
    if not unknown and "spec" in cube.attrs:
        facts.setdefault("seed", str(attribute(cube, "spec")["seed"]))

    blocks: list[Block] = [facts]
    if unknown:
        blocks.append(f"The cube's attributes do not describe the data of {listing(unknown)}.")
    if data:
        blocks.append(describe.describe_data(data))
    return blocks
