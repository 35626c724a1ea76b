"""Commands that make and describe surfaces."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import distroc as dr
from distroc.cli import options as opt
from distroc.cli import session
from distroc.cli.cluster import Cluster
from distroc.errors import InputError, check_choice

if TYPE_CHECKING:
    from distroc.storage.location import Location

# Processes take seconds to start. They repay that by reading and packing in parallel.
_MANY_SHARDS = 64
_MANY_COUNTS = 2**30


def _is_large(scores: "dr.Scores", n_points: int) -> bool:
    from distroc.data.scores import rows_of

    rows = rows_of(scores)
    n_counts = rows.dimensions.n_slices * n_points * len(rows.labels) ** 2
    return len(rows.shards) > _MANY_SHARDS or n_counts > _MANY_COUNTS


def _finished_surface(location: "Location") -> "dr.Surface | None":
    from distroc.storage.store import read_attributes

    attributes = read_attributes(location) or {}
    if attributes.get("content") != "surface" or not attributes.get("complete"):
        return None
    return dr.open_surface(location.url)


def _resolution_of(surface: "dr.Surface") -> int | None:
    """Return the length of a grid's axes, or `None` unless it is a grid whose axes have one."""
    from distroc.surface.points import Grid
    from distroc.surface.surface import source_of

    points = source_of(surface).points
    is_even_grid = isinstance(points, Grid) and len(set(points.shape)) == 1
    return points.shape[0] if is_even_grid and points.shape[0] > 1 else None


def grid(
    scores: opt.ScoresFile,
    target: opt.Target = "",
    out: opt.StoreOut = None,
    resolution: Annotated[
        int | None, Option(metavar="R", help="Weights per class. Default: about a million points.")
    ] = None,
    log10_range: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="LOW HIGH",
            help="The log10 of the extreme weights. Default: -3 3, or wider if the scores need it.",
        ),
    ] = None,
    append: Annotated[
        bool, Option("--append", help="Add slices along the first --by column, or begin the store.")
    ] = False,
    overwrite: opt.OverwriteStore = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only show the points, tasks, memory and disk.")
    ] = False,
    as_json: opt.Json = False,
    *,
    reading: opt.SliceFlags,
    cluster: Cluster,
) -> None:
    """Count and store the confusion matrices on a grid of class weights."""
    with session.command(), cluster.joined():
        from distroc.cli.destinations import destination
        from distroc.storage.location import Location

        if out is None and not dry_run:
            raise InputError("--out is missing. Name the store to write, like --out surface.zarr.")
        if append and not reading.by:
            raise InputError("--append needs --by, like --by day, to tell the new slices apart.")
        if append and overwrite:
            raise InputError("--append adds to a store, and --overwrite replaces it. Give one.")
        tables = [scores, *reading.files(target)]
        location = destination(out, tables=tables) if out else Location.of(".")
        # The store knows the kind and the classes, of which one day's rows may lack some.
        stored = _finished_surface(location) if append and out else None
        rows = reading.read(scores, target, like=stored)
        if stored and resolution is None:
            resolution = _resolution_of(stored)
        surface = dr.roc_grid(rows, resolution=resolution, log10_range=log10_range)

        from distroc.cli.output import surfaces
        from distroc.storage.store import check_claim
        from distroc.surface.store import check_place
        from distroc.surface.surface import source_of

        if dry_run:
            if out:
                check_claim(location, None, overwrite=overwrite)
            surfaces.show_plan(surface, location, as_json)
            return
        check_place(source_of(surface), location)
        is_large = _is_large(rows, surface.n_points)
        with cluster.local(by_default=is_large), session.progress_bars():
            append_dim = next(iter(surface.sizes)) if append else None
            surface = surface.save(location.url, append_dim=append_dim, overwrite=overwrite)
        surfaces.show_store(surface, location, as_json)


def skeleton(
    scores: opt.ScoresFile,
    out: Annotated[str, Option(metavar="STORE", help="The Zarr store to write, or to finish.")],
    target: opt.Target = "",
    points: Annotated[int, Option(metavar="N", help="The most points to keep.")] = 10_000,
    method: Annotated[str, Option(metavar="NAME", help="adaptive, tree or base.")] = "adaptive",
    start: Annotated[str | None, Option(metavar="STORE", help="A surface to refine.")] = None,
    seed: opt.Seed = 0,
    overwrite: opt.OverwriteStore = False,
    as_json: opt.Json = False,
    *,
    reading: opt.SliceFlags,
    cluster: Cluster,
) -> None:
    """Sample and store the points that matter: for many classes, odd scales and markers."""
    with session.command(), cluster.joined():
        from distroc.cli.destinations import destination
        from distroc.cli.output.surfaces import show_store
        from distroc.data.scores import rows_of
        from distroc.surface.skeleton.api import METHODS, check_skeleton

        check_choice("method", method, METHODS)
        location = destination(out, tables=[scores, *reading.files(target)], others=[start])
        origin = dr.open_surface(start) if start else None
        rows = reading.read(scores, target, like=origin)
        check_skeleton(rows_of(rows), points, location)
        with cluster.local(by_default=_is_large(rows, points)), session.progress_bars():
            surface = dr.roc_skeleton(
                rows,
                n_points=points,
                method=method,
                start=origin,
                store=location.url,
                random_state=seed,
                overwrite=overwrite,
            )
        show_store(surface, location, as_json)


def info(
    store: opt.StorePath,
    volume: Annotated[bool, Option("--volume", help="Show the volume under it.")] = False,
    scores: Annotated[
        str | None,
        Option(metavar="FILE", help="Its scores, to show its volume beside the complete one's."),
    ] = None,
    target: opt.Target = "",
    as_json: opt.Json = False,
    *,
    reading: opt.ScoreFlags,
    cluster: Cluster,
) -> None:
    """Describe a stored surface, and tell whether it is fine enough."""
    with session.command(), cluster.joined():
        from distroc.cli.output import surfaces
        from distroc.storage.location import Location

        if bool(scores) != bool(target or reading.truth):
            raise InputError("--scores and --target go together. Give both, or neither.")
        surface = dr.open_surface(store)
        rows = reading.read(scores, target, like=surface) if scores else None
        with cluster.local():
            found = surfaces.measure(surface, rows) if volume or scores else {}
        surfaces.show_store(surface, Location.of(store), as_json, surfaces.as_json(found))
        if found and not as_json:
            surfaces.show(surface, found)
