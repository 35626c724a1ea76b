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
    "points",
    "skeleton",
    "release",
    "tuning",
    "held_out",
    "production",
    "fitting",
    "study",
    "scale",
    "workers",
    "waiting",
]
RESULTS = ROOT / "benchmarks" / "results.md"
PAGE = ROOT / "docs" / "performance.md"
INTRODUCTION = """# Performance

Each figure is measured in the same run as its baseline. A time is a median, unless the work takes
many seconds. The notes below each table give its method. This command measures all of them again,
in about 90 minutes, and rewrites this page:

```sh
.venv/bin/pip install -e ".[bench]" && .venv/bin/python -m benchmarks --write
```
"""
_MACHINE = re.compile(r"\nMeasured on (.*)\.\n")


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


def manual_page(sections: dict[str, str]) -> str:
    """The results without their targets, and with each machine named once."""
    machines: dict[str, list[str]] = {}
    for title, text in sections.items():
        machines.setdefault(_MACHINE.search(text)[1], []).append(f'"{title}"')
    usual, *others = sorted(machines, key=lambda machine: -len(machines[machine]))
    notes = [f"The figures were measured on {usual}."]
    notes += [f"Those of {', '.join(machines[own])} were measured on {own}." for own in others]
    page = "\n## ".join([INTRODUCTION + "\n" + "\n".join(notes) + "\n", *sections.values()])
    page = re.sub(r"(?m)^(\|.*\|)[^|]*\|$", r"\1", _MACHINE.sub("", page))
    return page.replace("](../docs/", "](")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"some of {', '.join(SUITES)}; default: all")
    parser.add_argument("--write", action="store_true", help="update results.md and the manual")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    heading, *parts = RESULTS.read_text(encoding="utf-8").split("\n## ")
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
        sections[title] = "\n".join([*lines, "", _machine(), method])
        if arguments.write:
            RESULTS.write_text("\n## ".join([heading, *sections.values()]), encoding="utf-8")
            PAGE.write_text(manual_page(sections), encoding="utf-8")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
