"""SHA-256 fingerprints of a job's inputs and settings."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np

from distroc.kernels.arrays import Array


def fingerprint(settings: Mapping[str, object], *arrays: Array) -> str:
    """It tells apart arrays that differ only in shape or type, and labels such as 1 and "1"."""
    layouts = [[array.dtype.str, array.shape] for array in arrays]
    digest = hashlib.sha256(json.dumps([settings, layouts], sort_keys=True).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
