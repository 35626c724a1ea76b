import pytest


@pytest.fixture
def small_ranges(monkeypatch):
    """Several shards and ranges, even for small input."""
    monkeypatch.setattr("distroc.data.shards.SHARD_CELLS", 70)
    monkeypatch.setattr("distroc.ranking.distributed_sort.RANGE_ROWS", 30)
