"""`run_study`: checks a spec and its data, and fills whatever its cube still lacks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from distroc.errors import Arg, InputError, StoreError, collecting, listing
from distroc.parallel import lazy
from distroc.parallel.cluster import active_client
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import blas_on_one_thread, inline, n_local_threads
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.storage.store import Store, check_claim, fingerprint, read_attributes
from distroc.storage.tiling import Region, corner_of
from distroc.study.cube import Cells, Cube, open_cube
from distroc.study.datasets import DataSets, StudyData
from distroc.study.extension import (
    CubeWithData,
    delete_spare_copies,
    differences,
    earlier_cubes,
    make_room,
)
from distroc.study.read_spec import check_size, load_spec, migrated
from distroc.study.spec import ClassifiersSpec, DecisionsSpec, Spec, SurfacesSpec

if TYPE_CHECKING:
    import xarray as xr

_LIBRARIES = ("distroc", "numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


def run_study(
    spec: PathOrUrl | Mapping[str, Any],
    store: PathOrUrl,
    *,
    data: PathOrUrl | None = None,
    models: Mapping[str, Any] | None = None,
    extend: bool = False,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Run a study into a Zarr store, and return its cube as a lazy Dataset.

    The same call finishes an interrupted run, and retries the cells that failed. A store keeps
    the defaults that it began with.

    Parameters
    ----------
    spec : path or dict
        A TOML file, or what it would hold.
    store : path or fsspec URL
        The Zarr store.
    data : path or fsspec URL, optional
        The folder that the data sets' paths start from. By default, the spec's own.
    models : mapping of names to scikit-learn classifiers, optional
        For a study of decisions, beside the spec's own. A `[[model]]` may name one as its
        `estimator`, to vary its parameters.
    extend : bool
        Grow the store to a changed spec or changed data, and keep every cell whose inputs are the
        same.
    overwrite : bool
        Replace a distroc store of another spec, or of other data.
    storage_options : dict, optional
        For fsspec, wherever a URL is given. They are not stored.

    Returns
    -------
    xarray.Dataset
        The cube of results.

    See Also
    --------
    open_study : Open it again.
    study_table : Summarise it.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_iris
    >>> import distroc as dr
    >>> iris = {"name": "iris", "path": "iris.csv", "target": "target"}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     load_iris(as_frame=True).frame.to_csv(f"{folder}/iris.csv")
    ...     spec = {"kind": "classifiers", "n_hidden": [5, 20], "dataset": [iris]}
    ...     cube = dr.run_study(spec, f"{folder}/results.zarr", data=folder)
    ...     print(cube.auc.shape, float(cube.auc.mean()) > 0.9)
    (1, 4, 2, 1, 1, 10) True
    """
    parsed, packed = load_study(spec, models, data, storage_options)
    location = Location.of(store, storage_options)
    stored = check_store(parsed, location, extend=extend, overwrite=overwrite)
    parsed = _with_defaults_of_store(parsed, location, overwrite=overwrite)
    datasets = DataSets(parsed, storage_options)
    facts = datasets.facts
    cube = _claim_cube(parsed, facts, location, stored, extend=extend, overwrite=overwrite)

    n_failed = _failures(cube)
    current = CubeWithData(cube, facts)
    earlier = earlier_cubes(cube.store)
    # A block is pending if it is unwritten, and so has no count, or if some of its cells failed.
    pending = [block for block in cube.tiling.blocks() if n_failed.get(corner_of(block)) != 0]
    if pending:
        versions = cube.store.attributes()["versions"]
        if _versions() not in versions:
            versions.append(_versions())
        cube.store.update(complete=False, data=facts, versions=versions)
        copies = [copy for copy in earlier.values() if copy is not None]
        _fill(current, pending, datasets, packed, copies)
    n_failed |= _count_failures(cube, pending)
    delete_spare_copies(current, earlier)

    finished = replace(cube, store=cube.store.finish(n_failed=sum(n_failed.values())))
    results = open_cube(finished.store)
    for name in facts:
        finished.check_data(name, facts[name]["fingerprint"])
    return results


def _claim_cube(
    spec: Spec,
    facts: Mapping[str, Any],
    location: Location,
    stored: Cube | None,
    *,
    extend: bool,
    overwrite: bool,
) -> Cube:
    """Take the store for this run, and lay out its arrays. Results that still hold stay in it."""
    identity = identity_of(spec)
    if stored and identity_of(stored.spec) == identity:
        identity = stored.store.fingerprint  # a release with other keys may have computed it
    attributes = {
        "content": "study",
        "kind": spec.kind,
        "spec": spec.settings(),
        "data": facts,
        "versions": [],
        "members": Cube.members(spec),
    }
    if (
        stored
        and extend
        and (stored.store.fingerprint != identity or _conflicting_data(stored, facts))
    ):
        store = make_room(stored, identity, attributes)
    else:
        if stored:  # before the claim, which stops a run that is under way
            _refuse_other_data(stored, facts)
        store = Store.claim(location, identity, attributes, overwrite=overwrite)

    cube = Cube.of(store, spec)
    if not overwrite:
        with store.released_if_refused():
            _refuse_other_data(cube, facts)
    elif _conflicting_data(cube, facts):
        store.reset(attributes)
        cube = Cube.of(store, spec)
    cube.lay_out()
    outdated = _blocks_of_other_data(cube, facts)
    if outdated:
        store.update(complete=False)
        cube.writer.forget(outdated)
    return cube


def load_study(
    source: PathOrUrl | Mapping[str, Any],
    models: Mapping[str, Any] | None,
    data: PathOrUrl | None,
    storage_options: StorageOptions = None,
) -> tuple[Spec, dict[str, bytes]]:
    """Return the spec, and its estimators pickled for the workers."""
    spec = load_spec(source, data, storage_options)
    if not isinstance(models, Mapping | None):
        raise InputError(Arg("models"), " must map names to estimators, like {'svm': SVC()}.")
    if not isinstance(spec, DecisionsSpec):
        if models:
            raise InputError(Arg("models"), ' is for a study with kind = "decisions".')
        return spec, {}
    from distroc.study.models import with_models

    spec, packed = with_models(spec, models or {})
    check_size(spec)
    return spec, packed


def check_store(spec: Spec, location: Location, *, extend: bool, overwrite: bool) -> Cube | None:
    """Refuse a place that the study may not write to. Return its cube, if that is to stay."""
    if extend and overwrite:
        raise InputError(
            "give ", Arg("extend", True), " or ", Arg("overwrite", True), ", not both."
        )
    spec = _with_defaults_of_store(spec, location, overwrite=overwrite)
    found = read_attributes(location) or {}
    if overwrite or not found.get("fingerprint") or found.get("kind") != spec.kind:
        check_claim(location, identity_of(spec), overwrite=overwrite)
        return None
    stored = Cube.of(Store(location, found["fingerprint"]))
    if identity_of(stored.spec) != identity_of(spec) and not extend:
        what = differences(stored.spec, spec)
        raise _refusal(f"{location} holds a study of other inputs or settings: {what}.")
    return stored


def _with_defaults_of_store(spec: Spec, location: Location, *, overwrite: bool) -> Spec:
    """Fill in the defaults that the store began with, unless the spec names its own version."""
    found = read_attributes(location) or {}
    if overwrite or "spec" not in found or "defaults_version" in spec.model_fields_set:
        return spec.with_defaults(spec.defaults_version)
    return spec.with_defaults(migrated(found["spec"])["defaults_version"])


def _refusal(reason: str) -> StoreError:
    return StoreError(
        f"{reason} Keep the cells that still hold with ",
        Arg("extend", True),
        ", choose another path, or replace it with ",
        Arg("overwrite", True),
        ".",
    )


def identity_of(spec: Spec) -> str:
    return fingerprint(spec.identity())


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def _count_failures(cube: Cube, blocks: list[Region]) -> dict[tuple[int, ...], int]:
    counts = lazy.compute(lazy.call("failures", cube.n_failed, block) for block in blocks)
    return dict(zip(map(corner_of, blocks), counts, strict=True))


def _failures(cube: Cube) -> dict[tuple[int, ...], int]:
    """Count the failed cells in each block that is written whole, by the block's corner."""
    unfinished = set(map(corner_of, cube.writer.unfinished()))
    written = [block for block in cube.tiling.blocks() if corner_of(block) not in unfinished]
    return _count_failures(cube, written)


def _blocks_of_other_data(cube: Cube, facts: Mapping[str, Any]) -> list[Region]:
    earlier = cube.store.attributes()["data"]
    changed = {name for name in facts if earlier[name]["fingerprint"] != facts[name]["fingerprint"]}
    return [block for block in cube.tiling.blocks() if cube.data_set(block) in changed]


def _conflicting_data(cube: Cube, facts: Mapping[str, Any]) -> list[str]:
    """Name the changed data sets that have stored results. One that gave none may be mended."""
    blocks = _blocks_of_other_data(cube, facts)
    failures = _failures(cube) if blocks else {}
    n_cells = cube.spec.n_cells // cube.tiling.n_blocks
    used = (block for block in blocks if failures.get(corner_of(block), n_cells) < n_cells)
    return sorted(set(map(cube.data_set, used)))


def _refuse_other_data(cube: Cube, facts: Mapping[str, Any]) -> None:
    names = _conflicting_data(cube, facts)
    if names:
        raise _refusal(f"{cube.store.location} holds results of other data for {listing(names)}.")


def _fill(
    current: CubeWithData,
    blocks: list[Region],
    datasets: DataSets,
    packed: Mapping[str, bytes],
    earlier: list[CubeWithData],
) -> None:
    # Where blocks are fewer than this process's threads, each may use those left over.
    """Compute and write some blocks, with one task for each."""
    n_threads = 1 if active_client() else max(n_local_threads() // len(blocks), 1)
    cubes = lazy.given("cubes", [current, *earlier])
    model_names = current.cube.spec.axes().get("model")
    models = {name: lazy.given("model", pickled) for name, pickled in packed.items()}

    def cells(block: Region) -> Lazy:
        data = datasets.contents[block[0].start]
        model = models.get(model_names[block[1].start]) if model_names else None
        return lazy.call("study", _run_block, cubes, block, data, model, n_threads)

    with blas_on_one_thread():
        current.cube.writer.fill(blocks, cells, "Running")


def _run_block(
    cubes: list[CubeWithData], block: Region, data: StudyData, model: bytes | None, n_threads: int
) -> Cells:
    """Return a block's cells: those that are stored or in an earlier copy, and the rest anew."""
    current, *earlier = cubes
    cells = current.cube.earlier_cells(block)
    name = current.cube.data_set(block)
    for copy in earlier:
        current.take_over(copy, block, cells)
    if not cells.is_done():
        # Warnings about single splits would come by the thousand.
        with inline(n_threads), collecting(), cells.attempt():
            _compute(current.cube.spec, data, list(corner_of(block)[1:]), model, cells)
    current.cube.check_data(name, current.facts[name]["fingerprint"])
    return cells


def _compute(
    spec: Spec, data: StudyData, place: list[int], model: bytes | None, cells: Cells
) -> None:
    obstacle = spec.obstacle(data.table.labels, data.table.sizes.tolist())
    if obstacle:
        raise InputError(obstacle)
    if isinstance(spec, ClassifiersSpec):
        from distroc.study.kinds.classifiers import run_repeat

        run_repeat(spec, data.table, place[0], cells)
    elif isinstance(spec, SurfacesSpec):
        from distroc.study.kinds.surfaces import run_split

        run_split(spec, data, place[0], place[1], cells)
    elif isinstance(spec, DecisionsSpec):
        from distroc.study.kinds.decisions import run_fold

        run_fold(spec, data, place, model, cells)
