"""`run_study`: checks a spec and its data, and fills whatever its cube still lacks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from distroc.errors import Arg, InputError, StoreError, collecting, listing
from distroc.io.read_features import FeatureTable
from distroc.parallel import lazy
from distroc.parallel.cluster import active_client
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import blas_on_one_thread, inline, n_local_threads
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.storage.store import Store, check_claim, fingerprint
from distroc.storage.tiling import Region, corner_of
from distroc.study.cube import Cells, Cube, open_cube
from distroc.study.datasets import DataSets
from distroc.study.spec import ClassifiersSpec, Spec, SurfacesSpec, load_spec

if TYPE_CHECKING:
    import xarray as xr

_LIBRARIES = ("distroc", "numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


def run_study(
    spec: PathOrUrl | Mapping[str, Any],
    store: PathOrUrl,
    *,
    data: PathOrUrl | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Run a study into a Zarr store, and return its cube as a lazy Dataset.

    The same call finishes an interrupted run, and retries the cells that failed.

    Parameters
    ----------
    spec : path or dict
        A TOML file, or what it would hold.
    store : path or fsspec URL
    data : path or fsspec URL, optional
        The folder that the data sets' paths start from. By default, the spec's own.
    overwrite : bool
        Replace a distroc store of another spec, or of other data.
    storage_options : dict, optional
        For fsspec, wherever a URL is given. They are not stored.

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
    parsed, location = load_spec(spec, data, storage_options), Location.of(store, storage_options)
    identity = identity_of(parsed)
    is_resumed = check_claim(location, identity, overwrite=overwrite)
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
    if is_resumed and not overwrite:  # before the claim, which stops a run that is under way
        _refuse_other_data(Cube(Store(location, identity), parsed), facts)
    cube = Cube(Store.claim(location, identity, attributes, overwrite=overwrite), parsed)
    if not overwrite:
        with cube.store.released_if_refused():
            _refuse_other_data(cube, facts)
    elif _conflicting_data(cube, facts):
        cube.store.reset(attributes)
    cube.lay_out()
    if outdated := _blocks_of_other_data(cube, facts):
        cube.store.update(complete=False)
        cube.writer.forget(outdated)
    failures = _failures(cube)
    if blocks := [block for block in cube.tiling.blocks() if failures.get(corner_of(block), 1)]:
        versions = cube.store.attributes()["versions"]
        versions += [] if _versions() in versions else [_versions()]
        cube.store.update(complete=False, data=facts, versions=versions)
        _fill(cube, blocks, datasets)
    failures |= _count_failures(cube, blocks)
    finished = Cube(cube.store.finish(n_failed=sum(failures.values())), parsed)
    results = open_cube(finished.store)
    for name, found in facts.items():
        finished.check_data(name, found["fingerprint"])
    return results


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
        raise StoreError(
            f"{cube.store.location} holds results of other data for {listing(names)}. Choose "
            "another path, or replace it with ",
            Arg("overwrite", True),
            ".",
        )


def _fill(cube: Cube, blocks: list[Region], datasets: DataSets) -> None:
    # Where blocks are fewer than this process's threads, each may use those left over.
    n_threads = 1 if active_client() else max(n_local_threads() // len(blocks), 1)

    def cells(block: Region) -> Lazy:
        table, facts = datasets.tables[block[0].start], datasets.facts[cube.data_set(block)]
        return lazy.call("study", _run_block, cube, block, table, facts["fingerprint"], n_threads)

    with blas_on_one_thread():
        cube.writer.fill(blocks, cells, "Running")


def _run_block(cube: Cube, block: Region, table: FeatureTable, data: str, n_threads: int) -> Cells:
    cells, spec, (_, *place) = cube.earlier_cells(block), cube.spec, corner_of(block)
    # Warnings about single splits would come by the thousand.
    with inline(n_threads), collecting(), cells.attempt():
        if obstacle := spec.obstacle(table.labels, table.sizes.tolist()):
            raise InputError(obstacle)
        if isinstance(spec, ClassifiersSpec):
            from distroc.study.kinds.classifiers import run_repeat

            run_repeat(spec, table, place[0], cells)
        elif isinstance(spec, SurfacesSpec):
            from distroc.study.kinds.surfaces import run_split

            run_split(spec, table, place[0], place[1], cells)
    cube.check_data(cube.data_set(block), data)
    return cells
