import ast
import re
import sys
from pathlib import Path

import dask.threaded
import pytest
from distributed import KilledWorker

import distroc as dr
from distroc.parallel import _compat
from distroc.parallel.cluster import explained

# What the libraries' API references and guides describe. Anything else belongs in _compat.
DOCUMENTED = re.compile(
    r"(dask|distributed|zarr)(\.[A-Z]\w*)?"
    r"|dask\.(array|config|dataframe|threaded|task_spec\.\w+|optimization\.cull|"
    r"callbacks\.Callback|sizeof\.sizeof)"
    r"|dask\.(delayed\.Delayed|highlevelgraph\.HighLevelGraph|utils\.(format_bytes|parse_\w+))"
    r"|distributed\.as_completed|zarr\.(abc\.\w+|codecs|storage)\.[A-Z]\w*"
)


@pytest.mark.parametrize("name", _compat.HOMES)
def test_each_private_name_resolves(name):
    assert getattr(_compat, name) is not None


def test_dask_keeps_its_thread_pools_where_a_fork_forgets_them():
    assert {"default_pool", "pools", "pools_lock"} <= vars(dask.threaded).keys()


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_no_other_module_imports_private_names():
    private = [
        f"{path}: {name}"
        for path in Path(dr.__file__).parent.rglob("*.py")
        for name in imports(path)
        if name.split(".")[0] in ("dask", "distributed", "zarr") and not DOCUMENTED.fullmatch(name)
    ]
    assert not private


def test_errors_survive_a_module_that_dask_moved(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed.shuffle._exceptions", None)
    monkeypatch.delattr("distributed.core.RPCClosed")
    with pytest.raises(dr.InputError, match="own"), explained():
        raise dr.InputError("own")
    with pytest.raises(dr.DistrocError, match="workers died"), explained():
        raise KilledWorker("task", None, 3)
