"""Grows a store to a changed spec.

If the spec only appends blocks, the arrays are enlarged, and the old chunks stay where they are.
Otherwise the arrays are first copied into a folder within the store. Only then is it laid out anew,
and each block takes from such copies the cells whose inputs are the same. So a kill loses nothing.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from distroc.errors import listing
from distroc.kernels.arrays import Ints
from distroc.parallel import lazy
from distroc.parallel.threads import stage
from distroc.storage.block_writer import recorded_blocks
from distroc.storage.store import EARLIER, ROOT, Store, read_attributes
from distroc.storage.tiling import Region, corner_of
from distroc.study.cells import Cells
from distroc.study.cube import Cube
from distroc.study.spec import Spec

_FILES_PER_TASK = 200
_OF_OLD_BLOCKS = ("versions", "has_all_scores")  # attributes that hold as long as those blocks stay


def make_room(
    stored: Cube, spec: Spec, identity: str, attributes: Mapping[str, Any]
) -> tuple[Store, list[Region]]:
    """Claim the store for a new spec. Return it, and the blocks that are known to be finished."""
    old = stored.store
    store = Store.claim(old.location, old.fingerprint, old.attributes(), overwrite=False)
    store.hold()
    found = store.attributes()
    before = CubeWithData(stored, found["data"])
    after = CubeWithData(Cube(store, spec, tuple(spec.variables)), attributes["data"])
    successor = replace(store, fingerprint=identity)

    if not after.appends_to(before):
        if recorded_blocks(store):
            _copy_aside(store)
        successor.reset(attributes, keep_earlier=True)
        return successor, []

    # The arrays grow first, so that they are never too small for the spec that the store names.
    store.update(complete=False)
    after.cube.lay_out()
    successor.describe(
        {**attributes, **{key: found[key] for key in _OF_OLD_BLOCKS if key in found}}
    )
    is_flawless = found["complete"] and not found["n_failed"]
    return successor, stored.tiling.blocks() if is_flawless else []


def _copy_aside(store: Store) -> None:
    taken = store.earlier_names()
    names = (f"{EARLIER}{number}" for number in count(1))
    name = next(name for name in names if name not in taken)
    keys = [key for member in store.attributes()["members"] for key in store.folder.files(member)]
    starts = range(0, len(keys), _FILES_PER_TASK)
    parts = [keys[start : start + _FILES_PER_TASK] for start in starts]
    copies = (lazy.call("copy", _copy, store, name, part) for part in parts)
    lazy.compute(copies, stage("Keeping", len(parts)), keep=False)
    _copy(store, name, [ROOT])  # last, since it makes the folder a store


def _copy(store: Store, name: str, keys: list[str]) -> None:
    folder = store.folder
    for key in keys:
        content = folder.read(key)
        if content is not None:
            store.hold().write(folder, f"{name}/{key}", content)


@dataclass(frozen=True)
class CubeWithData:
    """A cube, with the facts of its data sets. Together they tell what each cell depends on."""

    cube: Cube
    facts: Mapping[str, Any]

    @cached_property
    def data_keys(self) -> list[str]:
        spec = self.cube.spec
        return [spec.data_key(self.facts[data.name]) for data in spec.dataset]

    def inputs(self, dataset: int) -> dict[str, list[str]]:
        """Return the inputs of one data set's cells, by dimension and position along it."""
        spec = self.cube.spec
        inputs = spec.axis_inputs(self.facts[spec.dataset[dataset].name], self.cube.variables)
        return {dim: list(map(json.dumps, axis)) for dim, axis in inputs.items()}

    def datasets_with(self, data_key: str) -> list[int]:
        return [dataset for dataset, key in enumerate(self.data_keys) if key == data_key]

    def take_over(self, earlier: "CubeWithData", block: Region, cells: Cells) -> None:
        """Fill in those of a block's cells that the earlier cube has done."""
        dataset, *corner = corner_of(block)
        block_dims = self.cube.spec.block_dims[1:]
        inputs = self.inputs(dataset)
        for old_dataset in earlier.datasets_with(self.data_keys[dataset]):
            old_inputs = earlier.inputs(old_dataset)
            old_positions = {dim: _positions(inputs[dim], old_inputs[dim]) for dim in inputs}
            old_corner = [old_dataset]
            for dim, position in zip(block_dims, corner, strict=True):
                old_corner.append(old_positions[dim][position])
            if min(old_corner) < 0 or cells.is_done():
                continue
            old_block = tuple(slice(start, start + 1) for start in old_corner)
            within_block = [old_positions[dim] for dim in inputs if dim not in block_dims]
            measures = _functions(self.cube.spec) & _functions(earlier.cube.spec)
            old_cells = earlier.cube.earlier_cells(old_block)
            _copy_done_cells(old_cells, cells, within_block, [name for name, _ in measures])

    def appends_to(self, earlier: "CubeWithData") -> bool:
        """Tell whether each block of the earlier cube is a block of this one, at the same place."""
        spec = self.cube.spec
        if (
            set(self.cube.variables) != set(earlier.cube.variables)
            or _functions(spec) != _functions(earlier.cube.spec)
            or self.data_keys[: len(earlier.data_keys)] != earlier.data_keys
        ):
            return False
        for dataset in range(len(earlier.data_keys)):
            inputs = self.inputs(dataset)
            for dim, old_axis in earlier.inputs(dataset).items():
                axis = inputs[dim][: len(old_axis)] if dim in spec.block_dims else inputs[dim]
                if axis != old_axis:
                    return False
        return True

    def covers(self, earlier: "CubeWithData") -> bool:
        """Tell whether this cube has a place for every cell of the earlier one."""
        if not _functions(earlier.cube.spec) <= _functions(self.cube.spec):
            return False
        for old_dataset, key in enumerate(earlier.data_keys):
            old_inputs = earlier.inputs(old_dataset)
            candidates = (self.inputs(dataset) for dataset in self.datasets_with(key))
            if not any(_includes(inputs, old_inputs) for inputs in candidates):
                return False
        return True


def _functions(spec: Spec) -> set[tuple[str, str]]:
    return {(measure.name, measure.fingerprint) for measure in spec.own_measures}


def _positions(wanted: list[str], available: list[str]) -> Ints:
    """Return the position of each wanted key among the available ones, or -1."""
    positions = {key: position for position, key in enumerate(available)}
    return np.array([positions.get(key, -1) for key in wanted])


def _includes(inputs: Mapping[str, list[str]], others: Mapping[str, list[str]]) -> bool:
    return all(set(axis) <= set(inputs[dim]) for dim, axis in others.items())


def _copy_done_cells(
    old: Cells, new: Cells, old_positions: list[Ints], measures: list[str]
) -> None:
    """Copy finished cells, with those of the user's `measures` that they have.

    `old_positions` maps each axis of `new` to `old`, with -1 for none.
    """
    in_old = np.ix_(*(positions[positions >= 0] for positions in old_positions))
    in_new = np.ix_(*(positions >= 0 for positions in old_positions))
    built_in = [name for name in new.values if name not in new.measure_errors]
    groups = [(old.errors, built_in)]
    groups += [(old.measure_errors[name], [*built_in, name]) for name in measures]
    for errors, names in groups:
        is_done = errors[in_old] == ""
        is_copied = np.zeros(new.errors.shape, bool)
        is_copied[in_new] = is_done
        values = {name: old.values[name][in_old][is_done] for name in names if name in old.values}
        new.put(is_copied, dict.fromkeys(names, np.nan) | values)


def earlier_cubes(store: Store) -> dict[str, CubeWithData | None]:
    """Return the copies within a store, by folder. One that a kill left half done is `None`."""
    found: dict[str, CubeWithData | None] = {}
    for name in store.earlier_names():
        location = replace(store.location, url=store.location.join(name))
        found[name] = None
        attributes = read_attributes(location)
        if attributes:
            cube = Cube.of(Store(location, attributes["fingerprint"]))
            found[name] = CubeWithData(cube, attributes["data"])
    return found


def delete_spare_copies(current: CubeWithData, earlier: Mapping[str, CubeWithData | None]) -> None:
    """Delete the copies, once all is written. One stays if the spec dropped some of its cells."""
    spare = [name for name, copy in earlier.items() if copy is None or current.covers(copy)]
    if spare:
        current.cube.store.delete([key for name in spare for key in (f"{name}/{ROOT}", name)])


def only_mends_measures(stored: Cube, spec: Spec) -> bool:
    """Tell whether the spec differs only in the functions of measures that failed in the store."""
    names = [measure.name for measure in spec.own_measures]
    old_measures = stored.spec.own_measures
    with_old_measures = spec.model_copy(update={"own_measures": old_measures})
    if with_old_measures.identity() != stored.spec.identity():
        return False
    if set(names) != {measure.name for measure in old_measures}:
        return False
    changed = {name for name, _ in _functions(spec) - _functions(stored.spec)}
    failures = (lazy.call("failures", _failed_measures, stored, b) for b in stored.tiling.blocks())
    return changed <= set().union(*lazy.compute(failures))


def _failed_measures(cube: Cube, block: Region) -> set[str]:
    cells = cube.earlier_cells(block)
    has_others = cells.errors == ""
    return {name for name, errors in cells.measure_errors.items() if any(errors[has_others] != "")}


def differences(stored: Spec, spec: Spec) -> str:
    """Say in words how a spec differs from the stored one of the same kind."""
    old = stored.identity()
    new = spec.identity()
    found = []
    for key in new:
        if old[key] == new[key]:
            continue
        before = old[key]
        after = new[key]
        word = {"estimators": "model", "own_measures": "measures"}.get(key, key)
        if not isinstance(before, list) or not isinstance(after, list) or key == "log10_range":
            found.append(f"{word} was {before!r}, and is {after!r}")
            continue
        before = _by_name(before)
        after = _by_name(after)
        changes = {
            "gains": [name for name in after if name not in before],
            "loses": [name for name in before if name not in after],
            "has changed": [
                name for name in after if name in before and before[name] != after[name]
            ],
        }
        told = [f"{verb} {listing(names, 4)}" for verb, names in changes.items() if names]
        found.append(f"{word} {' and '.join(told) or 'has another order'}")
    return "; ".join(found)


def _by_name(items: list[Any]) -> dict[str, Any]:
    return {item["name"] if isinstance(item, dict) else str(item): item for item in items}
