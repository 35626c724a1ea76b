import ast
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
