"""`run_study`: checks a spec and its data, and fills whatever its cube still lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from itertools import compress
from typing import TYPE_CHECKING, Any

from distroc.errors import Arg, InputError, StoreError, collecting, listing
from distroc.parallel import lazy
from distroc.parallel.cluster import active_client
from distroc.parallel.lazy import Lazy
from distroc.parallel.threads import blas_on_one_thread, inline, n_local_threads
from distroc.storage.location import Location, PathOrUrl, StorageOptions
from distroc.storage.store import KEPT_SCORES, Store, check_claim, fingerprint, read_attributes
from distroc.storage.tiling import Region, corner_of
from distroc.study import kept_scores
from distroc.study.cells import Cells
from distroc.study.cube import Cube, open_cube
from distroc.study.datasets import DataSets, StudyData
from distroc.study.extension import (
    CubeWithData,
    delete_spare_copies,
    differences,
    earlier_cubes,
    make_room,
    only_mends_measures,
)
from distroc.study.kept_scores import KeptScores
from distroc.study.measures import Measure, OwnMeasures, with_measures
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
    measures: Mapping[str, Measure] | None = None,
    lower_is_better: Mapping[str, bool] | None = None,
    keep_scores: bool = False,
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
    measures : mapping of names to functions, optional
        Each function takes `(y_true, decisions, scores)` of one held-out fold, returns a number,
        and becomes a variable of the cube. `y_true` and `decisions` have the shape (N,), and hold
        your own labels. `scores` has the shape (N, C), with the classes in the order of the data
        set's `labels`, or (N,) for a marker. Where a function fails, only its own value is NaN.
    lower_is_better : mapping of names to bool, optional
        The direction of each of `measures`. One without a direction is not ranked until a
        comparison is given one.
    keep_scores : bool
        Keep the models' scores in the store, so that a later goal, rule or measure fits no model.
        These are data on single rows, so guard the store as you guard the data. They are never
        part of the cube.
    extend : bool
        Grow the store to a changed spec, measure or data set, and keep every value whose inputs
        are the same.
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

    A measure of your own:

    >>> def missed(y_true, decisions, scores):
    ...     return ((y_true == 2) & (decisions != 2)).sum()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     load_iris(as_frame=True).frame.to_csv(f"{folder}/iris.csv")
    ...     own = {"measures": {"missed": missed}, "lower_is_better": {"missed": True}}
    ...     cube = dr.run_study(spec, f"{folder}/results.zarr", data=folder, **own)
    ...     print(dr.mean_ranks(cube, "missed").shape)
    (4, 2)
    """
    if not isinstance(keep_scores, bool):
        raise InputError(Arg("keep_scores", keep_scores), " must be True or False.")
    parsed, packed_models = load_study(spec, models, data, storage_options)
    parsed, packed_measures = with_measures(parsed, measures, lower_is_better)
    location = Location.of(store, storage_options)
    stored = check_store(parsed, location, extend=extend, overwrite=overwrite)
    parsed = _with_defaults_of_store(parsed, location, overwrite=overwrite)
    datasets = DataSets(parsed, storage_options, _known_facts(stored) if extend else None)
    facts = datasets.facts
    if keep_scores:
        kept_scores.check_size(parsed, facts)
    cube, finished = _claim_cube(
        parsed, facts, location, stored, extend=extend, overwrite=overwrite
    )
    if overwrite and not keep_scores and cube.store.folder.files(KEPT_SCORES):
        cube.store.delete([KEPT_SCORES])

    n_failed = _failures(cube, finished)
    current = CubeWithData(cube, facts)
    earlier = earlier_cubes(cube.store)
    pending = _pending_blocks(current, n_failed, keep_scores)
    if pending:
        _begin_writing(cube.store, datasets, keep_scores)
        copies = [copy for copy in earlier.values() if copy is not None]
        plan = _Plan(current, copies, packed_measures, keep_scores)
        _fill(plan, pending, datasets, packed_models)
        n_failed |= _count_failures(cube, pending)
        failed = (block for block in pending if n_failed[corner_of(block)])
        first_failure = next(map(cube.first_failure, failed), None)
        cube.store.update(first_failure=first_failure, has_all_scores=keep_scores)
    delete_spare_copies(current, earlier)

    cube = replace(cube, store=cube.store.finish(n_failed=sum(n_failed.values())))
    results = open_cube(cube)
    for name in facts:
        cube.check_data(name, facts[name]["fingerprint"])
    return results


def _known_facts(stored: Cube | None) -> dict[str, Any]:
    """Return the facts of the stored data sets, by the hash of their source."""
    attributes = stored.store.attributes() if stored else {}
    sources = attributes.get("sources", {})
    return {
        sources[name]["source"]: facts
        for name, facts in attributes.get("data", {}).items()
        if name in sources and sources[name]["fingerprint"] == facts["fingerprint"]
    }


def _pending_blocks(
    current: CubeWithData, n_failed: Mapping[tuple[int, ...], int], keep_scores: bool
) -> list[Region]:
    """List the blocks that are unwritten, have failed cells, or may lack scores that are wanted."""
    cube = current.cube
    files = set()
    if keep_scores and cube.store.attributes().get("has_all_scores"):
        files = set(cube.store.folder.files(KEPT_SCORES))

    def lacks_scores(block: Region) -> bool:
        key = kept_scores.key_of(cube.spec, current.facts, block)
        return key is not None and key not in files

    return [
        block
        for block in cube.tiling.blocks()
        if n_failed.get(corner_of(block)) != 0 or (keep_scores and lacks_scores(block))
    ]


def _begin_writing(store: Store, datasets: DataSets, keep_scores: bool) -> None:
    """Mark the store unfinished, and record what the new blocks are made from."""
    attributes = store.attributes()
    versions = attributes["versions"]
    if _versions() not in versions:
        versions.append(_versions())
    sources = {
        name: {"source": source, "fingerprint": datasets.facts[name]["fingerprint"]}
        for name, source in datasets.sources.items()
    }
    store.update(
        complete=False,
        data=datasets.facts,
        sources=sources,
        versions=versions,
        has_all_scores=keep_scores and attributes.get("has_all_scores", False),
    )
    if keep_scores:
        kept_scores.require_folder(store)


def _claim_cube(
    spec: Spec,
    facts: Mapping[str, Any],
    location: Location,
    stored: Cube | None,
    *,
    extend: bool,
    overwrite: bool,
) -> tuple[Cube, list[Region]]:
    """Take the store for this run, and lay out its arrays. Results that still hold stay in it.

    Return the cube, and those of its blocks that need no check.
    """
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
    finished: list[Region] = []
    if stored and not extend:  # before the claim, which stops a run that is under way
        _refuse_other_data(stored, facts)
    if stored and (stored.store.fingerprint != identity or _conflicting_data(stored, facts)):
        store, finished = make_room(stored, spec, identity, attributes)
    else:
        store = Store.claim(location, identity, attributes, overwrite=overwrite)

    cube = Cube.of(store, spec)
    if not overwrite:
        with store.released_if_refused():
            _refuse_other_data(cube, facts)
    elif _conflicting_data(cube, facts):
        store.reset(attributes)
        cube = Cube.of(store, spec)
    if not finished:  # an extension in place has done so
        cube.lay_out()
    if spec.own_measures:  # their directions may be new
        store.update(spec=attributes["spec"])
    outdated = _blocks_of_other_data(cube, facts)
    if outdated:
        store.update(complete=False)
        cube.writer.forget(outdated)
    return cube, finished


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
    is_same = identity_of(stored.spec) == identity_of(spec)
    if not (is_same or extend or only_mends_measures(stored, spec)):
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


def _failures(cube: Cube, finished: Sequence[Region] = ()) -> dict[tuple[int, ...], int]:
    """Count the failed cells in each block that is written whole, by the block's corner.

    The blocks in `finished` are known to have none, and are not read.
    """
    known = dict.fromkeys(map(corner_of, finished), 0)
    blocks = [block for block in cube.tiling.blocks() if corner_of(block) not in known]
    unfinished = set(map(corner_of, cube.writer.unfinished(blocks if finished else None)))
    written = [block for block in blocks if corner_of(block) not in unfinished]
    return known | _count_failures(cube, written)


def _blocks_of_other_data(cube: Cube, facts: Mapping[str, Any]) -> list[Region]:
    earlier = cube.store.attributes()["data"]
    changed = {name for name in facts if earlier[name]["fingerprint"] != facts[name]["fingerprint"]}
    return [block for block in cube.tiling.blocks() if cube.data_set(block) in changed]


def _conflicting_data(cube: Cube, facts: Mapping[str, Any]) -> list[str]:
    """Name the changed data sets that have stored results. One that gave none may be mended."""
    blocks = _blocks_of_other_data(cube, facts)
    have_results = lazy.compute(lazy.call("results", _has_results, cube, b) for b in blocks)
    return sorted(set(map(cube.data_set, compress(blocks, have_results))))


def _has_results(cube: Cube, block: Region) -> bool:
    return bool((cube.earlier_cells(block).errors == "").any())


def _refuse_other_data(cube: Cube, facts: Mapping[str, Any]) -> None:
    names = _conflicting_data(cube, facts)
    if names:
        raise _refusal(f"{cube.store.location} holds results of other data for {listing(names)}.")


@dataclass(frozen=True)
class _Plan:
    """What all tasks of a run share."""

    current: CubeWithData
    earlier: list[CubeWithData]
    measures: Mapping[str, bytes]  # pickled
    keep_scores: bool


def _fill(
    plan: _Plan, blocks: list[Region], datasets: DataSets, packed_models: Mapping[str, bytes]
) -> None:
    """Compute and write some blocks, with one task for each."""
    # Where blocks are fewer than this process's threads, each may use those left over.
    n_threads = 1 if active_client() else max(n_local_threads() // len(blocks), 1)
    cube = plan.current.cube
    shared = lazy.given("plan", plan)
    model_names = cube.spec.axes().get("model")
    models = {name: lazy.given("model", pickled) for name, pickled in packed_models.items()}

    def cells(block: Region) -> Lazy:
        data = datasets.contents[block[0].start]
        model = models.get(model_names[block[1].start]) if model_names else None
        return lazy.call("study", _run_block, shared, block, data, model, n_threads)

    with blas_on_one_thread():
        cube.writer.fill(blocks, cells, "Running")


def _run_block(
    plan: _Plan, block: Region, data: StudyData, model: bytes | None, n_threads: int
) -> Cells:
    """Return a block's cells: those that are stored or in an earlier copy, and the rest anew."""
    current = plan.current
    cube = current.cube
    cells = cube.earlier_cells(block)
    for copy in plan.earlier:
        current.take_over(copy, block, cells)
    if plan.keep_scores or not cells.is_done():
        key = kept_scores.key_of(cube.spec, current.facts, block)
        kept = KeptScores.read(cube.store, key, plan.keep_scores)
        measures = OwnMeasures(plan.measures)
        # Warnings about single splits would come by the thousand.
        with inline(n_threads), collecting(), cells.attempt():
            _compute(cube.spec, data, list(corner_of(block)[1:]), model, measures, kept, cells)
        kept.write(cube.store, key)
    name = cube.data_set(block)
    cube.check_data(name, current.facts[name]["fingerprint"])
    return cells


def _compute(
    spec: Spec,
    data: StudyData,
    place: list[int],
    model: bytes | None,
    measures: OwnMeasures,
    kept: KeptScores,
    cells: Cells,
) -> None:
    obstacle = spec.obstacle(data.table.labels, data.table.sizes.tolist())
    if obstacle:
        raise InputError(obstacle)
    if isinstance(spec, ClassifiersSpec):
        from distroc.study.kinds.classifiers import run_repeat

        run_repeat(spec, data.table, place[0], measures, kept, cells)
    elif isinstance(spec, SurfacesSpec):
        from distroc.study.kinds.surfaces import run_split

        run_split(spec, data, place, measures, kept, cells)
    elif isinstance(spec, DecisionsSpec):
        from distroc.study.kinds.decisions import run_fold

        run_fold(spec, data, place, model, measures, kept, cells)
