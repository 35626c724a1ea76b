import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import distroc


def imported_at_once(path):
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{name.name}" for name in node.names))


def test_any_module_can_be_the_first_that_a_worker_imports():
    """In a circle, one cannot. A worker that fails to unpickle a task leaves its client waiting."""
    root = Path(distroc.__file__).parent
    needs = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts): set(imported_at_once(path))
        for path in root.rglob("*.py")
    }
    order = list(TopologicalSorter(needs).static_order())
    assert order.index("distroc.data.streams") < order.index("distroc.data.shards")


def test_a_process_that_only_predicts_loads_no_heavy_library(tmp_path):
    scores = distroc.Scores(["a", "b"] * 50, [0.2, 0.7, 0.6, 0.9] * 25)
    distroc.optimize(scores, costs=[[0, 1], [3, 0]], rule="calibrated").save(tmp_path / "p.json")
    code = (
        "import sys, distroc; print(*distroc.OperatingPoint.load(sys.argv[1]).predict([[0, 1]]));"
        "print(*{'dask', 'fsspec', 'numba', 'pandas', 'pyarrow', 'scipy'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "p.json"], text=True)
    assert printed.split() == ["b"]
