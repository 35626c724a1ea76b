import pytest


@pytest.fixture
def small_ranges(monkeypatch):
    """Several shards and ranges, even for small input."""
    monkeypatch.setattr("distroc.inputs.shards.SHARD_CELLS", 70)
    monkeypatch.setattr("distroc.ranking.ranges.RANGE_ROWS", 30)
