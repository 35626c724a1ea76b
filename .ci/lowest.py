"""Prints each requirement that users can install, pinned to its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
groups = {"": project["dependencies"], **project["optional-dependencies"]}
for group in sorted(groups.keys() - {"test", "dev", "docs", "bench"}):
    for requirement in groups[group]:
        if not (bound := re.fullmatch(r"([\w-]+)(?:\[.+\])?>=([\d.]+)", requirement)):
            sys.exit(f"pyproject.toml: write {requirement!r} as NAME>=VERSION.")
        print(*bound.groups(), sep="==")
