"""Grows a store to a changed spec.

The store's arrays are first copied into a folder within it. Only then is it laid out anew, and each
block takes from such copies the cells whose inputs are the same. So a kill loses nothing.
"""

import json
from collections.abc import Iterator, Mapping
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
    """The same place, under this run's lease, with nothing in it but the copies."""
    location, own = stored.store.location, stored.store.fingerprint
    store = Store.claim(location, own, stored.store.attributes(), overwrite=False)
    store.hold()
    if recorded_blocks(store):
        _copy_aside(store)
    store = replace(store, fingerprint=identity)
    store.reset(attributes, keep_earlier=True)
    return store


def _copy_aside(store: Store) -> None:
    taken = store.earlier_names()
    name = next(name for number in count(1) if (name := f"{EARLIER}{number}") not in taken)
    keys = [key for member in store.attributes()["members"] for key in store.folder.files(member)]
    parts = [keys[at : at + _FILES_PER_TASK] for at in range(0, len(keys), _FILES_PER_TASK)]
    copies = (lazy.call("copy", _copy, store, name, part) for part in parts)
    lazy.compute(copies, stage("Keeping", len(parts)), keep=False)
    _copy(store, name, [ROOT])  # last, since it makes the folder a store


def _copy(store: Store, name: str, keys: list[str]) -> None:
    folder = store.folder
    for key in keys:
        if (content := folder.read(key)) is not None:
            store.hold().write(folder, f"{name}/{key}", content)


@dataclass(frozen=True)
class Known:
    """A cube, with the facts of its data sets."""

    cube: Cube
    facts: Mapping[str, Any]

    def inputs(self, place: int) -> dict[str, list[str]]:
        """Of the cells of one data set: by dimension, and by place along it."""
        spec = self.cube.spec
        found = spec.axis_inputs(self.facts[spec.dataset[place].name], self.cube.variables)
        return {dim: list(map(json.dumps, axis)) for dim, axis in found.items()}

    @cached_property
    def data_keys(self) -> list[str]:
        spec = self.cube.spec
        return [spec.data_key(self.facts[data.name]) for data in spec.dataset]

    def alike(self, key: str) -> Iterator[tuple[int, dict[str, list[str]]]]:
        """The places and the inputs of the data sets with this key."""
        return ((at, self.inputs(at)) for at, own in enumerate(self.data_keys) if own == key)

    def take_over(self, earlier: "Known", block: Region, cells: Cells) -> None:
        """Fill in those of a block's cells that the earlier cube has done."""
        (place, *corner), dims = corner_of(block), self.cube.spec.block_dims[1:]
        wanted = self.inputs(place)
        for at, found in earlier.alike(self.data_keys[place]):
            # For each place along each dimension, the earlier one with the same inputs.
            places = {dim: _places(wanted[dim], found[dim]) for dim in wanted}
            source = [at, *(places.pop(dim)[own] for dim, own in zip(dims, corner, strict=True))]
            if min(source) < 0 or cells.is_done():
                continue
            old = earlier.cube.earlier_cells(tuple(slice(own, own + 1) for own in source))
            index = np.ix_(*(own[own >= 0] for own in places.values()))
            shared = np.ix_(*(own >= 0 for own in places.values()))
            done = np.zeros(cells.errors.shape, bool)
            done[shared] = is_done = old.errors[index] == ""
            values = {name: own[index][is_done] for name, own in old.values.items()}
            cells.put(done, dict.fromkeys(cells.values, np.nan) | values)

    def covers(self, earlier: "Known") -> bool:
        """Whether it has a place for every cell of the earlier cube."""
        return all(
            any(
                all(set(axis) <= set(own[dim]) for dim, axis in earlier.inputs(at).items())
                for _, own in self.alike(key)
            )
            for at, key in enumerate(earlier.data_keys)
        )


def _places(wanted: list[str], found: list[str]) -> Ints:
    places = {key: at for at, key in enumerate(found)}
    return np.array([places.get(key, -1) for key in wanted])


def earlier_cubes(store: Store) -> dict[str, Known | None]:
    """By folder. One that a kill left half copied holds none."""
    found: dict[str, Known | None] = {}
    for name in store.earlier_names():
        location = replace(store.location, url=store.location.join(name))
        found[name] = None
        if attributes := read_attributes(location):
            cube = Cube.of(Store(location, attributes["fingerprint"]))
            found[name] = Known(cube, attributes["data"])
    return found


def tidy(now: Known, earlier: Mapping[str, Known | None]) -> None:
    """Delete the copies, once all is written. One stays if the spec dropped some of its cells."""
    spare = [name for name, own in earlier.items() if own is None or now.covers(own)]
    if spare:
        now.cube.store.delete([key for name in spare for key in (f"{name}/{ROOT}", name)])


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
        was, now = (
            {item["name"] if isinstance(item, dict) else str(item): item for item in items}
            for items in (before, after)
        )
        changes = {
            "gains": [name for name in now if name not in was],
            "loses": [name for name in was if name not in now],
            "has changed": [name for name in now if was.get(name, now[name]) != now[name]],
        }
        told = [f"{verb} {listing(names, 4)}" for verb, names in changes.items() if names]
        found.append(f"{word} {' and '.join(told) or 'has another order'}")
    return "; ".join(found)
