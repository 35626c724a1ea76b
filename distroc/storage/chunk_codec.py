"""How a chunk's values become the bytes of its file, and back.

Zarr runs the same codecs on an event loop in another thread. That pays for many chunks at once,
but takes several times as long as the work itself for a single small one, such as a coordinate, a
record or a block of a study.
"""

from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import Blosc, VLenUTF8  # type: ignore[import-untyped]
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, VLenUTF8Codec

from distroc.kernels.arrays import Array

# Blosc's own block size at this level takes twice the time, and packs no better.
_BLOSC: dict[str, Any] = {"cname": "zstd", "clevel": 1, "blocksize": 2**18}
_CHECKSUM_BYTES = 4
_SERIALIZERS = (BytesCodec(endian="little"), BytesCodec(endian=None), VLenUTF8Codec())

# Blosc alone would decode a truncated chunk into wrong numbers or a crash.
COMPRESSORS = (BloscCodec(shuffle="shuffle", **_BLOSC), Crc32cCodec())


def has_own_codecs(array: zarr.Array[Any]) -> bool:
    """Tell whether an array is encoded as distroc does it. Another program's copy may not be."""
    compressors = [type(codec) for codec in array.compressors]
    is_plain = not array.filters and array.serializer in _SERIALIZERS
    return is_plain and compressors == [BloscCodec, Crc32cCodec]


def encode(chunk: Array) -> bytes:
    """Return the content of the file that holds a whole chunk."""
    if chunk.dtype.kind == "T":
        plain = VLenUTF8().encode(chunk.astype(object))
    else:
        plain = np.ascontiguousarray(chunk, chunk.dtype.newbyteorder("<"))
    packed: bytes = Blosc(shuffle=Blosc.SHUFFLE, **_BLOSC).encode(plain)
    return packed + _checksum(packed)


def decode(content: bytes, dtype: np.dtype[Any]) -> Array:
    """Return a chunk's values in one row, or raise `ValueError` if its file is damaged."""
    packed = content[:-_CHECKSUM_BYTES]
    if not packed or _checksum(packed) != content[-_CHECKSUM_BYTES:]:
        raise ValueError("the checksum does not match")
    plain = Blosc().decode(packed)
    if dtype.kind == "T":
        return np.asarray(VLenUTF8().decode(plain))
    return np.frombuffer(plain, dtype.newbyteorder("<"))


def _checksum(packed: bytes) -> bytes:
    return int(google_crc32c.value(packed)).to_bytes(_CHECKSUM_BYTES, "little")
