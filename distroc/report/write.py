"""`write_report`: a result as one HTML file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import xarray as xr

from distroc.data.labels import Label
from distroc.data.scores import Scores, rows_of
from distroc.decision.point import OperatingPoint, record_of
from distroc.errors import Arg, DistrocWarning, InputError, collecting, warn
from distroc.estimate import check_confidence
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.report.baselines import as_baseline
from distroc.report.decision import decision_page
from distroc.report.page import Page
from distroc.report.study import study_page
from distroc.storage.location import Location, PathOrUrl, StorageOptions, without_credentials
from distroc.storage.outputs import OutputKind, check_not_input
from distroc.surface.surface import Surface, source_of

REPORT = OutputKind.starting_with(
    "a distroc report", rb'<!DOCTYPE html>[\s\S]*<meta name="generator" content="distroc'
)


@takes_goal
def write_report(
    result: Surface | OperatingPoint | xr.Dataset,
    path: PathOrUrl,
    *,
    held_out: Scores | None = None,
    baseline: OperatingPoint | PathOrUrl | Label | None = None,
    baseline_scores: Scores | None = None,
    groups: Any = None,
    confidence: float = 0.95,
    title: str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    **goal: Unpack[GoalKeywords],
) -> None:
    """Write one HTML file for the person who decides. It needs no network and no script.

    Parameters
    ----------
    result : Surface, OperatingPoint, or a study's cube
        Of a surface, the report recommends the best point for `goal`.
    path : path or fsspec URL
        The file to write. An earlier report is replaced.
    held_out : Scores, optional
        Rows that did not choose the point. The report then leads with the results on these, with
        intervals and the paired gain over the baseline.
    baseline : OperatingPoint, path, "argmax", "bayes" or an action, optional
        The rule in use today: a point or its file, an untuned rule, or one action that is always
        taken. By default it is argmax; or the Bayes rule, for costs with further actions; or the
        best single action, where there is neither, as for a marker.
    baseline_scores : Scores, optional
        The scores of the held-out rows on which the baseline decides, as in
        `OperatingPoint.compare`. A point that other scores tuned needs them. If its model is the
        same, give `held_out` again.
    groups : array-like of shape (N,), optional
        The group of each held-out row, such as its patient. The intervals allow for them.
    confidence : float
        The level of those intervals.
    title : str, optional
        The page's heading.
    overwrite : bool
        Whether to replace a file that is not a report.
    storage_options : dict, optional
        For fsspec, for the report and for a baseline's file.
    **goal
        For a surface, as in `Surface.best`.

    See Also
    --------
    OperatingPoint.evaluate : The same results as numbers.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import distroc as dr
    >>> surface = dr.roc_grid(dr.Scores(["a", "a", "b", "b"], [0.1, 0.6, 0.4, 0.9]), resolution=61)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "report.html")
    ...     dr.write_report(surface, path, costs=[[0, 1], [5, 0]])
    ...     print("from 1.5 to 0.25" in path.read_text(encoding="utf-8"))
    True
    """
    write(
        result,
        Location.of(path, storage_options),
        dict(goal),
        held_out=held_out,
        baseline=baseline,
        baseline_scores=baseline_scores,
        baseline_options=storage_options,
        groups=groups,
        confidence=confidence,
        title=title,
        overwrite=overwrite,
    )


def write(
    result: object,
    location: Location,
    goal: dict[str, Any],
    *,
    held_out: Scores | None,
    baseline: Any,
    baseline_scores: Scores | None,
    groups: Any,
    confidence: float,
    title: str | None,
    overwrite: bool,
    baseline_options: StorageOptions = None,
    warned: Sequence[DistrocWarning] = (),
) -> Page:
    """Write the report. Its own warnings, and those in `warned`, are shown in it and issued."""
    check_not_input(location, _inputs(result, held_out, baseline_scores))
    REPORT.check(location, overwrite=overwrite)
    check_confidence(confidence)
    for name, value in {"groups": groups, "baseline_scores": baseline_scores}.items():
        if value is not None and held_out is None:
            raise InputError(Arg(name), " belongs to held-out rows. Give ", Arg("held_out"), ".")
    raised: list[DistrocWarning] = []
    try:
        with collecting() as raised:
            point = _point_of(result, goal)
            if point is None:
                page = _study_page(result, held_out, baseline)
            else:
                surface = result if isinstance(result, Surface) else None
                named = as_baseline(baseline, baseline_scores, record_of(point), baseline_options)
                if named is not None and named.file is not None:
                    check_not_input(location, [named.file])
                page = decision_page(point, surface, held_out, named, groups, confidence)
    finally:
        messages = {str(warning): warning for warning in [*warned, *raised]}
        for warning in messages.values():
            warn(warning)
    page = replace(page, title=title or page.title)
    html = page.html([without_credentials(message, message) for message in messages])
    REPORT.write(location, html.encode(), overwrite=overwrite)
    return page


def _inputs(result: object, *all_scores: Scores | None) -> list[Location]:
    inputs: list[Location] = []
    for scores in all_scores:
        if scores is not None:
            inputs += rows_of(scores).source_files
    if isinstance(result, Surface):
        inputs += map(Location.of, source_of(result).stores)
    return inputs


def _point_of(result: object, goal: dict[str, Any]) -> OperatingPoint | None:
    """Return the point that the report recommends, or `None` for a study."""
    if isinstance(result, Surface):
        return result.best(**goal)
    if not isinstance(result, OperatingPoint | xr.Dataset):
        raise InputError(
            f"a report is on a Surface, OperatingPoint or study, not a {type(result).__name__}."
        )
    given = [name for name, value in goal.items() if value is not None]
    if given:
        raise InputError(f"only a report on a surface takes a goal. Leave out the {given[0]}.")
    return result if isinstance(result, OperatingPoint) else None


def _study_page(cube: Any, held_out: Scores | None, baseline: Any) -> Page:
    if baseline is not None:
        raise InputError("a study compares its own rules. Leave out ", Arg("baseline"), ".")
    if held_out is not None:
        raise InputError("a study has its own held-out rows. Leave out the held-out scores.")
    return study_page(cube)
