"""`write_report`: a result as one HTML file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import xarray as xr

from distroc.data.scores import Scores
from distroc.decision.point import OperatingPoint
from distroc.errors import DistrocWarning, InputError, collecting, warn
from distroc.estimate import check_confidence
from distroc.goals.keywords import GoalKeywords, takes_goal
from distroc.report.decision import decision_page
from distroc.report.page import SIGNATURE, Page
from distroc.report.study import study_page
from distroc.storage.location import Location, PathOrUrl, StorageOptions, without_credentials
from distroc.surface.surface import Surface


@takes_goal
def write_report(
    result: Surface | OperatingPoint | xr.Dataset,
    path: PathOrUrl,
    *,
    held_out: Scores | None = None,
    confidence: float = 0.95,
    title: str | None = None,
    storage_options: StorageOptions = None,
    **goal: Unpack[GoalKeywords],
) -> None:
    """Write one HTML file for the person who decides. It needs no network and no script.

    Parameters
    ----------
    result : Surface, OperatingPoint, or a study's cube
        Of a surface, the report recommends the best point for `goal`.
    path : path or fsspec URL
        It replaces only an earlier report.
    held_out : Scores, optional
        Rows that did not choose the point. The report then leads with the results on these, with
        intervals and the paired gain over plain argmax.
    confidence : float
        The level of those intervals.
    title : str, optional
        The page's heading.
    storage_options : dict, optional
        For fsspec.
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
    write(result, Location.of(path, storage_options), held_out, confidence, title, dict(goal))


def check_place(location: Location) -> None:
    if (head := location.read_bytes(4096)) and SIGNATURE not in head:
        raise InputError(f"{location} exists and is not a distroc report. Choose another path.")


def write(
    result: object,
    location: Location,
    held_out: Scores | None,
    confidence: float,
    title: str | None,
    goal: dict[str, Any],
    warned: Sequence[DistrocWarning] = (),
) -> Page:
    """`warned` holds earlier warnings that belong in the page. All are issued as well."""
    check_place(location)
    check_confidence(confidence)
    raised: list[DistrocWarning] = []
    try:
        with collecting() as raised:
            page = _page(result, held_out, confidence, goal)
    finally:
        messages = {str(warning): warning for warning in [*warned, *raised]}
        for warning in messages.values():
            warn(warning)
    page = replace(page, title=title or page.title)
    html = page.html([without_credentials(message, message) for message in messages])
    with location.replacing() as file:
        file.write(html.encode())
    return page


def _page(result: object, held_out: Scores | None, confidence: float, goal: dict[str, Any]) -> Page:
    if isinstance(result, Surface):
        return decision_page(result.best(**goal), result, held_out, confidence)
    if not isinstance(result, OperatingPoint | xr.Dataset):
        raise InputError(
            f"a report is on a Surface, OperatingPoint or study, not a {type(result).__name__}."
        )
    if given := [name for name, value in goal.items() if value is not None]:
        raise InputError(f"only a report on a surface takes a goal. Leave out the {given[0]}.")
    if isinstance(result, OperatingPoint):
        return decision_page(result, None, held_out, confidence)
    if held_out is not None:
        raise InputError("a study has its own held-out rows. Leave out the held-out scores.")
    return study_page(result)
