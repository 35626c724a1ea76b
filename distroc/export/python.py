"""Write a rule as a Python module that needs only NumPy."""

import re
from collections.abc import Sequence
from pprint import pformat
from typing import Any

import numpy as np

from distroc.data.kinds import ScoreKind
from distroc.data.labels import Labels, spelling_key
from distroc.export import SIGNATURE, names
from distroc.export import python_parts as parts
from distroc.kernels.arrays import Floats
from distroc.limits import MAX_AMOUNT
from distroc.rules.rule import Rule


class _Module:
    """Collects the constants, the statements of `decide`, and the functions that they call."""

    def __init__(self) -> None:
        self.constants: list[str] = []
        self.steps: list[str] = []
        self.functions: list[str] = []

    def define(self, name: str, value: Any) -> None:
        text = pformat(value, width=100, compact=True, sort_dicts=False)
        # Escapes keep the file readable in any encoding.
        self.constants.append(f"{name} = {text.encode('ascii', 'backslashreplace').decode()}")

    def include(self, function: str) -> None:
        if function not in self.functions:
            self.functions.append(function)

    def _step(self, expression: str) -> str:
        name = f"x{len(self.steps) + 1}"
        self.steps.append(f"        {name} = {expression}")
        return name

    def _constant(self, numbers: Floats | float) -> str:
        if np.ndim(numbers) == 0:
            return repr(float(numbers))
        name = f"_K{len(self.constants) + 1}"
        text = pformat(np.asarray(numbers).tolist(), width=100, compact=True)
        self.constants.append(f"{name} = np.array(\n{text}\n)")
        return name

    def plus(self, values: str, numbers: Floats | float) -> str:
        return self._step(f"{values} + {self._constant(numbers)}")

    def times(self, values: str, numbers: Floats | float) -> str:
        return self._step(f"{values} * {self._constant(numbers)}")

    def add(self, values: str, others: str) -> str:
        return self._step(f"{values} + {others}")

    def times_amount(self, values: str) -> str:
        return self._step(f"{values} * amount")

    def product(self, values: str, matrix: Floats) -> str:
        self.include(parts.PRODUCT)
        if matrix.ndim == 2:
            return self._step(f"_product({values}, {self._constant(matrix[None])})")
        return self._step(f"_product({values}, {self._constant(matrix)}, segment)")

    def log(self, values: str) -> str:
        return self._step(f"np.log({values})")

    def centred(self, values: str) -> str:
        self.include(parts.CENTRED)
        return self._step(f"_centred({values})")

    def softmax(self, values: str) -> str:
        self.include(parts.SOFTMAX)
        return self._step(f"_softmax({values})")

    def argmax(self, values: str) -> str:
        return self._step(f"{values}.argmax(axis=1)  # the first action wins a tie")

    def bucketize(self, values: str, thresholds: Floats) -> str:
        return self._step(f"({values} > {self._constant(thresholds)}).sum(axis=1)")


def write_module(
    rule: Rule,
    tuned: Sequence[str],
    columns: Sequence[str] | None = None,
    *,
    checks_probabilities: bool,
    checks_one_column: bool,
) -> str:
    """Return the module's text. It reads a frame by `columns`, or else by the `tuned` columns."""
    if columns is not None:
        columns = names.arrange(rule, tuned, columns)
    else:
        columns = names.default_columns(rule, tuned) if tuned else []
    module = _Module()
    module.define("LABELS", list(rule.space.classes))
    module.define("ACTIONS", list(rule.space.actions))
    module.define("COLUMNS", columns)
    _include_score_reader(module, rule, tuned, columns)

    inputs = ""
    if checks_probabilities and rule.kind.has_columns and not rule.kind.multiplies:
        module.define("_CHECKS_ONE_COLUMN", checks_one_column)
        module.include(parts.REFUSE_PROBABILITIES.format(kind=rule.kind))
        inputs += "    if kind is None:\n        _refuse_probabilities(x[~missing])\n"
    if "segment" in rule.needs:
        codes = names.SegmentCodes.of(rule.space.segments)
        module.define("SEGMENTS", list(rule.space.segments))
        module.define("_SEGMENT_BY_TEXT", codes.trimmed)
        module.define("_SEGMENT_BY_NUMBER", codes.numbers)
        module.define("_TEXT_MAY_BE_NUMBER", codes.reads_text_as_number)
        module.include(parts.SEGMENTS)
        inputs += "    segment = _segments(segment, len(x))\n"
    if "amount" in rule.needs:
        module.include(parts.AMOUNTS.format(limit=MAX_AMOUNT))
        inputs += "    amount = _amounts(amount, len(x))\n"

    result = rule.export(module, "x")
    return parts.MODULE.format(
        kind=rule.kind,
        signature=SIGNATURE,
        constants="\n".join(module.constants),
        inputs=inputs,
        steps="\n".join(module.steps),
        result=result,
        functions="\n\n".join(module.functions),
    )


def write_label_module(
    labels: Labels, thresholds: Floats, kind: ScoreKind, columns: list[str]
) -> str:
    """Return the text of a module that compares each label's score with its threshold."""
    cuts = [cut if np.isfinite(cut) else None for cut in thresholds.tolist()]
    module = _Module()
    module.define("LABELS", list(labels))
    module.define("THRESHOLDS", cuts)
    module.define("COLUMNS", columns)
    module.define("_PATTERNS", names.accepted_label_patterns(labels))
    module.define("_SINGLE_COLUMNS", {})
    module.define("_CLASS_WORDS", _class_words(labels))
    return parts.LABEL_MODULE.format(
        kind=kind,
        signature=SIGNATURE,
        constants="\n".join(module.constants),
        check=parts.CHECK_LABEL_PROBABILITIES if kind.multiplies else "",
        functions="\n\n".join([parts.SELECT_COLUMNS, parts.COLUMN_NAMES]),
    )


def _class_words(labels: Labels) -> list[list[str]]:
    """Return, for each label, the letters by which a column's name might refer to it."""
    words = []
    for label in labels:
        spellings = (str(label).casefold(), spelling_key(label))
        words.append(sorted({re.sub(r"[\W_]", "", text) for text in spellings}))
    return words


def _include_score_reader(
    module: _Module, rule: Rule, tuned: Sequence[str], columns: list[str]
) -> None:
    """Add `_scores`, and the names of columns that it accepts."""
    if not rule.kind.has_columns:
        module.include(parts.MARKER_SCORES)
        module.include(parts.COLUMN_NAMES)
        return
    single_columns = {}
    widen = ""
    if names.takes_one_column(rule):
        single_columns = names.accepted_single_columns(rule)
        if len(columns) == 1:
            single_columns[columns[0]] = names.class_of_column(rule, tuned, columns[0])
        widen = parts.WIDEN.format(other="1 - x" if rule.kind.multiplies else "np.zeros_like(x)")
    module.define("_PATTERNS", names.accepted_patterns(rule))
    module.define("_SINGLE_COLUMNS", single_columns)
    module.define("_CLASS_WORDS", _class_words(rule.space.classes))
    check = parts.CHECK_PROBABILITIES if rule.kind.multiplies else ""
    module.include(parts.CLASS_SCORES.format(widen=widen, check=check))
    module.include(parts.SELECT_COLUMNS)
    module.define("_ARE_PROBABILITIES", rule.kind.multiplies)
    module.define("_MAY_BE_LOGS", not rule.kind.multiplies and not rule.kind.negated)
    module.include(parts.FURTHER_CLASS)
    module.include(parts.COLUMN_NAMES)
