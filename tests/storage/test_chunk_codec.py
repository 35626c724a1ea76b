"""A lone chunk bypasses Zarr's pipeline, so Zarr itself is the oracle."""

import numpy as np
import pytest
import zarr

import distroc as dr
from distroc.storage.location import Location
from distroc.storage.store import Store

NUMBERS = np.arange(35).reshape(5, 7)
LAST_CHUNK = (slice(3, 5), slice(4, 7))


@pytest.fixture
def store(tmp_path):
    return Store.claim(Location.of(tmp_path), "job", {"members": []}, overwrite=False)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64, str])
def test_a_lone_chunk_is_written_and_read_as_zarr_does_it(store, tmp_path, dtype):
    values = np.char.add("é", NUMBERS.astype(str)).astype(object) if dtype is str else NUMBERS % 9
    own, zarrs = (store.require(name, "xy", (5, 7), dtype, chunks=(3, 4)) for name in "ab")
    own.write(LAST_CHUNK, values[LAST_CHUNK])
    zarrs.array[:] = values
    assert (tmp_path / "a/c/1/1").read_bytes() == (tmp_path / "b/c/1/1").read_bytes()
    for region in (LAST_CHUNK, (slice(1, 3), slice(5, 6))):
        found = zarrs.read(region)
        assert found.tolist() == zarrs.array[region].tolist()
        assert found.dtype == (object if dtype is str else dtype)
    assert zarrs.try_read((slice(3, 6), slice(4, 7))) is None  # beyond the array, in the padding


def test_a_change_to_any_byte_or_to_the_length_is_noticed(store, tmp_path):
    store.require_values("a", "xy", NUMBERS, chunks=(5, 7))
    stored = store.open("a")
    path = tmp_path / "a/c/0/0"
    content = path.read_bytes()
    for at, byte in enumerate(content):
        for damaged in (content[:at], content[:at] + bytes([byte ^ 1]) + content[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(dr.StoreError, match="a/c/0/0 is missing or damaged"):
                stored.read()


@pytest.mark.parametrize(
    "codecs",
    [
        {"compressors": None},
        {"serializer": zarr.codecs.BytesCodec(endian="big")},
        {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
    ],
    ids=lambda codecs: next(iter(codecs)),
)
def test_an_array_with_other_codecs_is_left_to_zarr(store, tmp_path, codecs):
    options = {"compressors": [zarr.codecs.BloscCodec(), zarr.codecs.Crc32cCodec()]} | codecs
    zarr.create_array(tmp_path / "a", data=NUMBERS, chunks=(5, 7), fill_value=-1, **options)
    np.testing.assert_array_equal(store.open("a").read(), NUMBERS)


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"zarr_format": 3, "node_type": "array"}'])
def test_damaged_metadata_is_named(store, tmp_path, content):
    store.require_values("a", "xy", NUMBERS)
    (tmp_path / "a/zarr.json").write_text(content)
    with pytest.raises(dr.StoreError, match=r"a/zarr\.json is damaged"):
        store.open("a")
