"""Run the benchmarks, and print each result beside its target."""

import argparse
import os
import platform
import re
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.harness import GIB, ROOT, Result

SUITES = [
    "grid",
    "auc",
    "sliced_auc",
    "curves",
    "sliced_grid",
    "sliced_store",
    "points",
    "skeleton",
    "tuning",
    "held_out",
    "expectations",
    "calibration",
    "multilabel",
    "production",
    "fitting",
    "study",
    "scale",
    "workers",
    "waiting",
]
PAGE = ROOT / "docs" / "performance.md"


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "dask", "zarr"))
    return (
        f"Measured on {os.cpu_count()} cores ({model[1] if model else platform.machine()}) with "
        f"{psutil.virtual_memory().total / GIB:.0f} GiB; Python {platform.python_version()}, "
        f"{libraries}."
    )


def _row(result: Result) -> str:
    verdict = {True: ": met", False: ": **missed**", None: ""}[result.met]
    return f"| {result.work} | {result.measured} | {result.target}{verdict} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; default: all")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    heading, *parts = PAGE.read_text(encoding="utf-8").split("\n## ")
    sections = {part.partition("\n")[0]: part for part in parts}
    missed = False
    for name in arguments.suites or SUITES:
        suite = import_module(f"benchmarks.{name}")
        title, _, method = suite.__doc__.partition("\n")
        lines = [title, "", "| work | measured | target |", "|---|---|---|"]
        print(*lines, sep="\n")
        for result in suite.run():
            lines.append(_row(result))
            print(lines[-1], flush=True)
            missed |= result.met is False
        sections[title] = "\n".join([*lines, "", _machine(), method.replace("](../docs/", "](")])
        if arguments.write:
            PAGE.write_text("\n## ".join([heading, *sections.values()]), encoding="utf-8")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
