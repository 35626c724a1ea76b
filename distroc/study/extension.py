"""Grows a store to a changed spec.

The store's arrays are first copied into a folder within it. Only then is it laid out anew, and each
block takes from such copies the cells whose inputs are the same. So a kill loses nothing.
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
from distroc.study.cube import Cells, Cube
from distroc.study.spec import Spec

_FILES_PER_TASK = 200


def make_room(stored: Cube, identity: str, attributes: Mapping[str, Any]) -> Store:
    """Claim the store, copy its arrays aside, and empty it of all but such copies."""
    old = stored.store
    store = Store.claim(old.location, old.fingerprint, old.attributes(), overwrite=False)
    store.hold()
    if recorded_blocks(store):
        _copy_aside(store)
    store = replace(store, fingerprint=identity)
    store.reset(attributes, keep_earlier=True)
    return store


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
            _copy_done_cells(earlier.cube.earlier_cells(old_block), cells, within_block)

    def covers(self, earlier: "CubeWithData") -> bool:
        """Tell whether this cube has a place for every cell of the earlier one."""
        for old_dataset, key in enumerate(earlier.data_keys):
            old_inputs = earlier.inputs(old_dataset)
            candidates = (self.inputs(dataset) for dataset in self.datasets_with(key))
            if not any(_includes(inputs, old_inputs) for inputs in candidates):
                return False
        return True


def _positions(wanted: list[str], available: list[str]) -> Ints:
    """Return the position of each wanted key among the available ones, or -1."""
    positions = {key: position for position, key in enumerate(available)}
    return np.array([positions.get(key, -1) for key in wanted])


def _includes(inputs: Mapping[str, list[str]], others: Mapping[str, list[str]]) -> bool:
    return all(set(axis) <= set(inputs[dim]) for dim, axis in others.items())


def _copy_done_cells(old: Cells, new: Cells, old_positions: list[Ints]) -> None:
    """Copy finished cells. `old_positions` maps each axis of `new` to `old`, with -1 for none."""
    in_old = np.ix_(*(positions[positions >= 0] for positions in old_positions))
    in_new = np.ix_(*(positions >= 0 for positions in old_positions))
    is_done = old.errors[in_old] == ""
    is_copied = np.zeros(new.errors.shape, bool)
    is_copied[in_new] = is_done
    values = {name: array[in_old][is_done] for name, array in old.values.items()}
    new.put(is_copied, dict.fromkeys(new.values, np.nan) | values)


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
        word = "model" if key == "estimators" else key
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
