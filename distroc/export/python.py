"""A rule as a Python module that needs only NumPy."""

from pprint import pformat

import numpy as np

from distroc.data.rows import MAX_AMOUNT
from distroc.export import SIGNATURE
from distroc.kernels.arrays import Floats
from distroc.rules.rule import Rule

_MODULE = '''\
"""A decision rule for scores of the kind {kind!r}, {signature}."""

import numpy as np

{constants}


def decide(y_score, segment=None, amount=None):
    """Each row's action, or None where a score is missing.

    Columns follow LABELS, unless they have names.
    """
    x = _scores(y_score)
    missing = np.isnan(x).any(axis=1)
    x[missing] = 0
{inputs}    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
{steps}
    return np.where(missing, None, np.array(ACTIONS, dtype=object)[{result}])


def _scores(y_score):
{scores}
    return x
{helpers}'''

_MARKER = """\
    x = np.array(y_score, dtype=np.float64)
    if x.shape[1:] not in ((), (1,)):
        raise ValueError("y_score must have one value for each row.")
    x = x.reshape(-1, 1)"""

_COLUMNS = """\
    columns = getattr(y_score, "columns", ())
    names, numbers = list(map(str, columns)), list(map(str, range(len(columns))))
    is_numbering = names == numbers and set(names) != set(map(str, LABELS))
    if names[1:] and not is_numbering and type(columns).__name__ != "RangeIndex":
        first = str(LABELS[0])
        prefixes = [name[: len(name) - len(first)] for name in names if name.endswith(first)]
        found = [[prefix + str(label) for label in LABELS] for prefix in prefixes]
        found = [wanted for wanted in found if set(wanted) <= set(names)]
        if len(found) != 1:
            raise ValueError(f"y_score must have one column named after each of {{LABELS}}.")
        y_score = y_score[[columns[names.index(name)] for name in found[0]]]
    x = np.array(y_score, dtype=np.float64){lone}
    if x.shape[1:] != (len(LABELS),):
        raise ValueError(f"y_score must have a column for each of {{LABELS}}.")"""

_LONE = """
    if x.shape[1:] in ((), (1,)):  # it scores the second class
        x = np.column_stack([{other}, x])"""

_PROBABILITIES = """
    if ((x < 0) | (x == np.inf)).any():
        raise ValueError("y_score holds a value that is not a probability.")"""

_HELPERS = {
    "_centred": """
    x = np.where(np.isinf(x), x, x.clip(-1e290, 1e290))
    highest = x.max(axis=1, keepdims=True)
    return np.where(x == highest, 0.0, x - highest)""",
    "_softmax": """
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)""",
    "_product": """
    # A matrix product would round a row differently depending on its neighbours.
    return sum(x[:, [at]] * matrices[segment, at] for at in range(x.shape[1]))""",
    "_segment": """
    places = {str(name).strip(): at for at, name in enumerate(SEGMENTS)}
    places.update({name: at for at, name in enumerate(SEGMENTS)})
    if x is None or len(x) != n_rows:
        raise ValueError("the rule needs each row's segment.")
    x = list(x)
    codes = [places.get(name, places.get(str(name).strip())) for name in x]
    if None in codes:
        raise ValueError(f"the rule has not seen the segment {x[codes.index(None)]!r}.")
    return np.array(codes, dtype=int)""",
    "_amount": f"""
    x = np.array(x, dtype=np.float64).reshape(-1, 1)
    if len(x) != n_rows or not ((x >= 0) & (x <= {MAX_AMOUNT})).all():
        raise ValueError("the rule needs each row's amount, finite and not negative.")
    return x""",
}
_ARGUMENTS = {"_product": "x, matrices, segment=0", "_segment": "x, n_rows", "_amount": "x, n_rows"}


class _Python:
    def __init__(self) -> None:
        self.constants: list[str] = []
        self.steps: list[str] = []

    def _step(self, expression: str) -> str:
        self.steps.append(f"        x{len(self.steps) + 1} = {expression}")
        return f"x{len(self.steps)}"

    def _constant(self, numbers: Floats | float) -> str:
        if np.ndim(numbers) == 0:
            return repr(float(numbers))
        name, listed = f"_K{len(self.constants) + 1}", np.asarray(numbers).tolist()
        self.constants.append(f"{name} = np.array(\n{pformat(listed, 1, 100, compact=True)}\n)")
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
        if matrix.ndim == 2:
            return self._step(f"_product({values}, {self._constant(matrix[None])})")
        return self._step(f"_product({values}, {self._constant(matrix)}, segment)")

    def log(self, values: str) -> str:
        return self._step(f"np.log({values})")

    def centred(self, values: str) -> str:
        return self._step(f"_centred({values})")

    def softmax(self, values: str) -> str:
        return self._step(f"_softmax({values})")

    def argmax(self, values: str) -> str:
        return self._step(f"{values}.argmax(axis=1)  # the first action wins a tie")

    def bucketize(self, values: str, thresholds: Floats) -> str:
        return self._step(f"({values} > {self._constant(thresholds)}).sum(axis=1)")


def write(rule: Rule) -> str:
    space, kind, code = rule.space, rule.kind, _Python()
    result = rule.export(code, "x")
    names = {"LABELS": space.classes, "ACTIONS": space.actions}
    names |= {"SEGMENTS": space.segments} if "segment" in rule.needs else {}
    scores = _MARKER
    if kind.has_columns:
        lone = _LONE.format(other="1 - x" if kind.multiplies else "np.zeros_like(x)")
        scores = _COLUMNS.format(
            lone=lone * (len(space.classes) == 2 and not kind.negated),
        )
    inputs = "".join(f"    {name} = _{name}({name}, len(x))\n" for name in rule.needs)
    steps = "\n".join(code.steps)
    return _MODULE.format(
        kind=kind,
        signature=SIGNATURE,
        constants="\n".join(
            [*(f"{n} = {list(own)!a}" for n, own in names.items()), *code.constants]
        ),
        inputs=inputs,
        steps=steps,
        result=result,
        scores=scores + _PROBABILITIES * kind.multiplies,
        helpers="".join(
            f"\n\ndef {name}({_ARGUMENTS.get(name, 'x')}):{body}\n"
            for name, body in _HELPERS.items()
            if f"{name}(" in inputs + steps
        ),
    )
