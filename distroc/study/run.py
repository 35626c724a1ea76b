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
from distroc.study.extension import Known, differences, earlier_cubes, make_room, tidy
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
    identity = identity_of(parsed)
    if stored and identity_of(stored.spec) == identity:
        identity = stored.store.fingerprint  # a release with other keys may have computed it
    datasets = DataSets(parsed, storage_options)
    facts = datasets.facts
    attributes = {
        "content": "study",
        "kind": parsed.kind,
        "spec": parsed.settings(),
        "data": facts,
        "versions": [],
        "members": Cube.members(parsed),
    }
    if (
        stored
        and extend
        and (stored.store.fingerprint != identity or _conflicting_data(stored, facts))
    ):
        cube = Cube.of(make_room(stored, identity, attributes), parsed)
    else:
        if stored:  # before the claim, which stops a run that is under way
            _refuse_other_data(stored, facts)
        cube = Cube.of(Store.claim(location, identity, attributes, overwrite=overwrite), parsed)
    if not overwrite:
        with cube.store.released_if_refused():
            _refuse_other_data(cube, facts)
    elif _conflicting_data(cube, facts):
        cube.store.reset(attributes)
        cube = Cube.of(cube.store, parsed)
    cube.lay_out()
    if outdated := _blocks_of_other_data(cube, facts):
        cube.store.update(complete=False)
        cube.writer.forget(outdated)
    failures, now, earlier = _failures(cube), Known(cube, facts), earlier_cubes(cube.store)
    if blocks := [block for block in cube.tiling.blocks() if failures.get(corner_of(block), 1)]:
        versions = cube.store.attributes()["versions"]
        versions += [] if _versions() in versions else [_versions()]
        cube.store.update(complete=False, data=facts, versions=versions)
        _fill(now, blocks, datasets, packed, list(filter(None, earlier.values())))
    failures |= _count_failures(cube, blocks)
    tidy(now, earlier)
    finished = replace(cube, store=cube.store.finish(n_failed=sum(failures.values())))
    results = open_cube(finished.store)
    for name, found in facts.items():
        finished.check_data(name, found["fingerprint"])
    return results


def load_study(
    source: PathOrUrl | Mapping[str, Any],
    models: Mapping[str, Any] | None,
    data: PathOrUrl | None,
    storage_options: StorageOptions = None,
) -> tuple[Spec, dict[str, bytes]]:
    """The spec, and its estimators as the workers get them."""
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
    """Refuse a place that the study may not write to. Returns its cube, if that is to stay."""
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
    """The number of failed cells in each block that is written and whole."""
    unfinished = set(map(corner_of, cube.writer.unfinished()))
    return _count_failures(
        cube, [b for b in cube.tiling.blocks() if corner_of(b) not in unfinished]
    )


def _blocks_of_other_data(cube: Cube, facts: Mapping[str, Any]) -> list[Region]:
    earlier = cube.store.attributes()["data"]
    changed = {name for name in facts if earlier[name]["fingerprint"] != facts[name]["fingerprint"]}
    return [block for block in cube.tiling.blocks() if cube.data_set(block) in changed]


def _conflicting_data(cube: Cube, facts: Mapping[str, Any]) -> list[str]:
    """The data sets that differ from those of stored results. One that gave none may be mended."""
    blocks = _blocks_of_other_data(cube, facts)
    failures = _failures(cube) if blocks else {}
    n_cells = cube.spec.n_cells // cube.tiling.n_blocks
    used = (block for block in blocks if failures.get(corner_of(block), n_cells) < n_cells)
    return sorted(set(map(cube.data_set, used)))


def _refuse_other_data(cube: Cube, facts: Mapping[str, Any]) -> None:
    if names := _conflicting_data(cube, facts):
        raise _refusal(f"{cube.store.location} holds results of other data for {listing(names)}.")


def _fill(
    now: Known,
    blocks: list[Region],
    datasets: DataSets,
    packed: Mapping[str, bytes],
    earlier: list[Known],
) -> None:
    # Where blocks are fewer than this process's threads, each may use those left over.
    n_threads = 1 if active_client() else max(n_local_threads() // len(blocks), 1)
    given = lazy.given("cubes", [now, *earlier])
    names = now.cube.spec.axes().get("model")
    models = {name: lazy.given("model", own) for name, own in packed.items()}

    def cells(block: Region) -> Lazy:
        data, model = datasets.contents[block[0].start], names and models.get(names[block[1].start])
        return lazy.call("study", _run_block, given, block, data, model, n_threads)

    with blas_on_one_thread():
        now.cube.writer.fill(blocks, cells, "Running")


def _run_block(
    cubes: list[Known], block: Region, data: StudyData, model: bytes | None, n_threads: int
) -> Cells:
    now, *earlier = cubes
    cells, name = now.cube.earlier_cells(block), now.cube.data_set(block)
    for own in earlier:
        now.take_over(own, block, cells)
    if not cells.is_done():
        # Warnings about single splits would come by the thousand.
        with inline(n_threads), collecting(), cells.attempt():
            _compute(now.cube.spec, data, list(corner_of(block)[1:]), model, cells)
    now.cube.check_data(name, now.facts[name]["fingerprint"])
    return cells


def _compute(
    spec: Spec, data: StudyData, place: list[int], model: bytes | None, cells: Cells
) -> None:
    if obstacle := spec.obstacle(data.table.labels, data.table.sizes.tolist()):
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
