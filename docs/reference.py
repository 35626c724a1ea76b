"""Writes api.md from the public names' signatures and docstrings."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import distroc as dr

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

These are all the public names, after `import distroc as dr`. `help()` on one gives its parameters
and an example. Every submodule but `distroc.plot` is private. `**goal` stands for the
[keywords of a goal](operating-points.md#goals)."""
TOPICS = {  # by package
    "data": "Scores",
    "io": "[Files](input-files.md)",
    "surface": "[Surfaces](surfaces.md)",
    "decision": "[Operating points](operating-points.md)",
    "tuning": "[Tuning](tuning.md)",
    "ranking": "[AUC](auc.md)",
    "estimate": "Estimates",
    "classifiers": "[Classifiers](classifiers.md)",
    "study": "[Studies](studies.md)",
    "plot": "[Plots](plots.md)",
    "report": "[Reports](reports.md)",
    "errors": "Errors",
}
MADE_BY_DISTROC = (dr.Surface, dr.OperatingPoint, dr.Estimate, BaseException)


def page() -> str:
    public = {name: getattr(dr, name) for name in dr.__all__ if name != "plot"}
    public |= {f"plot.{name}": getattr(dr.plot, name) for name in dr.plot.__all__}
    sections = {topic: [] for topic in TOPICS}
    for name, value in sorted(public.items()):
        sections[value.__module__.split(".")[1]] += _entries(name, value)
    parts = (f"## {TOPICS[topic]}\n\n" + "\n".join(lines) for topic, lines in sections.items())
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


def _entries(name: str, value: Any) -> Iterator[str]:
    is_class = inspect.isclass(value)
    arguments = "" if is_class and issubclass(value, MADE_BY_DISTROC) else _arguments(value)
    yield f"- **`{name}`**{arguments and f'`{arguments}`'}: {_summary(value)}"
    for own, member in vars(value).items() if is_class else ():
        if own.startswith(("_", "set_")) or not hasattr(member, "__get__") or not member.__doc__:
            continue
        bound = getattr(value, own)
        yield f"  - `.{own}{_arguments(bound) if callable(bound) else ''}`: {_summary(member)}"


def _arguments(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    return str(inspect.Signature(bare))


def _summary(value: Any) -> str:
    return inspect.cleandoc(value.__doc__).partition("\n")[0]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
