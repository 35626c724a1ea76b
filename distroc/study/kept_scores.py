"""The models' scores that a store keeps, so that a later goal, rule or measure needs no fit.

Each block has one file of plain arrays, named by a hash of all that its fits depend on. So a file
is never out of date, and stays valid however the cube is extended or reordered.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from zipfile import BadZipFile

import numpy as np

from distroc.errors import Arg, LimitError
from distroc.kernels.arrays import Array
from distroc.limits import MAX_DATA_SET_CELLS
from distroc.storage.store import KEPT_SCORES, ROOT, Store, fingerprint
from distroc.storage.tiling import Region, corner_of
from distroc.study.spec import Spec


@dataclass
class KeptScores:
    """The arrays of one block, by name."""

    is_wanted: bool  # whether this run adds what is missing
    arrays: dict[str, Array] = field(default_factory=dict)
    _has_grown: bool = False

    @classmethod
    def read(cls, store: Store, key: str | None, is_wanted: bool) -> "KeptScores":
        """Read a block's file. A missing or damaged one holds nothing, so its models are fitted."""
        content = store.folder.read(key) if key else None
        if content is None:
            return cls(is_wanted and key is not None)
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as file:
                return cls(is_wanted, dict(file))
        except (BadZipFile, ValueError, EOFError, NotImplementedError, RuntimeError):
            return cls(is_wanted)

    def add(self, arrays: Mapping[str, Any]) -> None:
        """Keep some arrays, if that is wanted. Those that are kept already stay as they are."""
        for name, array in arrays.items():
            if self.is_wanted and name not in self.arrays:
                self.arrays[name] = np.array(array)
                self._has_grown = True

    def write(self, store: Store, key: str | None) -> None:
        if key and self._has_grown:
            file = io.BytesIO()
            np.savez(file, **self.arrays)  # type: ignore[arg-type]
            store.hold().write(store.folder, key, file.getbuffer())


def key_of(spec: Spec, facts: Mapping[str, Any], block: Region) -> str | None:
    """Return the path of a block's file within the store, or `None` if the block fits nothing."""
    dataset, *place = corner_of(block)
    inputs = spec.fit_inputs(facts[spec.dataset[dataset].name], place)
    if inputs is None:
        return None
    return f"{KEPT_SCORES}/{fingerprint({spec.kind: inputs})}.npz"


def require_folder(store: Store) -> None:
    """Mark the folder as a Zarr group, which xarray passes over without a warning."""
    key = f"{KEPT_SCORES}/{ROOT}"
    if store.folder.read(key) is None:
        group = {"attributes": {}, "zarr_format": 3, "node_type": "group"}
        store.hold().write(store.folder, key, json.dumps(group).encode())


def check_size(spec: Spec, facts: Mapping[str, Any]) -> None:
    """Refuse a study in which one task would hold too many scores."""
    for name, data in facts.items():
        n_scores = spec.n_kept_scores(sum(data["support"]), len(data["labels"]))
        if n_scores > MAX_DATA_SET_CELLS:
            raise LimitError(
                f"one task would keep {n_scores:,} scores of {name!r}, and the limit is "
                f"{MAX_DATA_SET_CELLS:,}. Use fewer settings, or leave out ",
                Arg("keep_scores", True),
                ".",
            )
