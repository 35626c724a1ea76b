"""Prints what a surface holds or will take, and its volume."""

from dataclasses import asdict
from typing import Any

from dask.utils import format_bytes

from distroc.cli.output.ranking import estimate_json
from distroc.cli.output.slices import coordinates_json, dimensions_in_words
from distroc.cli.output.text import say, say_facts, say_json, say_paragraphs, say_table, strict
from distroc.data.scores import Scores, rows_of
from distroc.display import CLASSES_PRINTED, Table, cut_short, number
from distroc.errors import InputError
from distroc.estimate import Estimate
from distroc.ranking.vus import vus
from distroc.storage.location import Location
from distroc.storage.store import read_attributes
from distroc.storage.tiling import Tiling
from distroc.surface.describe import describe_classes, size_in_words
from distroc.surface.points import Grid
from distroc.surface.sources.counted import was_counted_on
from distroc.surface.store import COMPRESSION, Plan
from distroc.surface.surface import Surface, source_of

FINE_ENOUGH = 0.98  # of the complete surface's volume


def _describe(surface: Surface) -> dict[str, Any]:
    points = source_of(surface).points
    return {
        "labels": surface.labels,
        "kind": surface.kind,
        "n_points": surface.n_points,
        "layout": "grid" if isinstance(points, Grid) else "points",
        "shape": points.shape,
        "dimensions": coordinates_json(source_of(surface).dimensions),
    }


def _slice_facts(surface: Surface) -> dict[str, str]:
    dimensions = source_of(surface).dimensions
    return {"slices": dimensions_in_words(dimensions)} if dimensions else {}


def show_plan(surface: Surface, location: Location, as_json: bool) -> None:
    plan = Plan.of(source_of(surface))
    free = location.free_bytes()
    if as_json:
        say_json(_describe(surface) | asdict(plan) | {"free_bytes": free})
        return
    disk = (
        f"about {format_bytes(plan.disk_bytes)}, if the {format_bytes(plan.raw_bytes)} of counts "
        f"compress {COMPRESSION}-fold"
    )
    say_facts(
        {
            "classes": ", ".join(map(str, surface.labels)),
            "points": size_in_words(source_of(surface)),
            **_slice_facts(surface),
            "tasks": f"{plan.n_tasks:,}, writing {plan.n_chunks:,} chunks",
            "memory": f"about {format_bytes(plan.memory_per_thread)} for each worker thread",
            "disk": disk if free is None else f"{disk}; {format_bytes(free)} is free",
        }
    )


def show_store(
    surface: Surface, location: Location, as_json: bool, more: dict[str, Any] | None = None
) -> None:
    source = source_of(surface)
    facts = source.metadata()
    attributes = read_attributes(location) or {}
    version = attributes["distroc_format"]
    n_chunks = Tiling.from_json(attributes["tiling"]).n_chunks
    filesystem, path = location.filesystem()
    with location.reaching():
        size = filesystem.du(path)
    if as_json:
        say_json(
            _describe(surface)
            | {
                "store": str(location),
                "distroc_format": version,
                "fingerprint": facts.fingerprint,
                "n_rows": facts.n_rows,
                "weight_type": facts.weight_type,
                "support": facts.support.tolist(),
                "n_chunks": n_chunks,
                "disk_bytes": size,
            }
            | (_ranges(source.points) if isinstance(source.points, Grid) else {})
            | (more or {})
        )
        return
    say_facts(
        {
            "store": f"{location} (format {version})",
            "scores": f"{facts.n_rows:,} rows of kind {surface.kind}",
            "points": size_in_words(source),
            **_slice_facts(surface),
            "disk": f"{format_bytes(size)} in {n_chunks:,} chunk(s)",
        }
    )
    say()
    left_out = cut_short(len(source.labels), CLASSES_PRINTED)
    classes = describe_classes(source, CLASSES_PRINTED)
    if source.dimensions:
        classes = Table(classes.rows, "All slices pooled")
    say_paragraphs([classes, *left_out])


def _ranges(grid: Grid) -> dict[str, Any]:
    return {
        "weight_ranges": strict([[axis[0], axis[-1]] for axis in grid.weights]),
        "offset_ranges": strict([[axis[0], axis[-1]] for axis in grid.offsets]),
    }


def measure(surface: Surface, scores: Scores | None) -> dict[str, Estimate]:
    if scores is None:
        return {"volume": surface.volume()}
    if not was_counted_on(source_of(surface), rows_of(scores)):
        raise InputError("--scores holds other rows than the surface was counted on. Give those.")
    return {"volume": surface.volume(), "vus": vus(scores)}


def as_json(volumes: dict[str, Estimate]) -> dict[str, Any]:
    return {name: estimate_json(estimate) for name, estimate in volumes.items()}


def _with_error(estimate: Estimate) -> str:
    error = f" ± {estimate.numerical_error:.1g}" if estimate.numerical_error else ""
    return number(estimate.value) + error


def show(surface: Surface, volumes: dict[str, Estimate]) -> None:
    names = {"volume": "volume under this surface", "vus": "under the complete one (vus)"}
    say()
    if surface.sizes:
        say("All slices pooled:")
    say_table([names[name], _with_error(estimate)] for name, estimate in volumes.items())
    say()
    if "vus" not in volumes:
        say("To see whether the surface is fine enough, add --scores FILE --target COL.")
        return
    if not volumes["vus"].value > 0:
        return
    share = min(volumes["volume"].value / volumes["vus"].value, 1)
    if share >= FINE_ENOUGH:
        say(f"The surface holds {share:.1%} of the complete volume, so it is fine enough.")
        return
    more = "" if isinstance(source_of(surface).points, Grid) else " with more --points"
    say(f"The surface holds {share:.1%} of the complete volume, so better points may be missing.")
    say(f"Refine it by `distroc skeleton --start STORE`{more}. If the volume no longer grows, the")
    say("rest is due to tied scores, which vus shares out and no point can split.")
