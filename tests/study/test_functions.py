"""A measure's fingerprint changes with what it does, and with nothing else."""

import importlib
import os
import subprocess
import sys
from types import ModuleType

import pytest

from distroc.study.functions import fingerprint_and_pickle, unpickle

PRELUDE = """
import dataclasses, enum, functools, re
import numpy as np
import pandas as pd
from sklearn import metrics
"""
# Each holds one @, in whose place 1 and 2 give different measures.
SOURCES = [
    "f = lambda y, d, s: @",
    "def f(y, d, s): return round(s, ndigits=@)",
    "def f(y, d, s): return dict(a@=0)",
    "def f(y, d, s): return [x + @ for x in y]",
    "def f(y, d, s): return y in {'a', 'b', 'c', 'd@'}",
    "def f(y, d, s, k=@): return k",
    "def f(y, d, s, *, k=@): return k",
    "f = (lambda k: lambda y, d, s: k)(@)",
    "f = functools.partial(metrics.fbeta_score, beta=@)",
    "g = metrics.fbeta_score\nf = functools.update_wrapper(functools.partial(g, beta=@), g)",
    "m = type(re)('settings')\nm.k = @\nf = functools.partial(lambda m, y, d, s: m.k, m)",
    "m = type(re)('settings')\nm.k = @\ndef g(given): return given.k\nf = lambda y, d, s: g(m)",
    "f = functools.partial(lambda k, y, d, s: k, @)",
    "g = [0, metrics.f1_score, metrics.recall_score][@]\nf = lambda y, d, s: g(y, d)",
    "K = {'a': [@], 'b': {'x', 'y', 'z'}}\nf = lambda y, d, s: [K for _ in y]",
    "K = np.zeros(5000)\nK[2500] = @\nf = lambda y, d, s: K",
    "K = pd.DataFrame({'a': [1.0], 'b': ['x']}, ['r@'])\nf = lambda y, d, s: K",
    "K = re.compile('a{@}')\nf = lambda y, d, s: K",
    "def g(n): return h(n - 1)\ndef h(n): return g(n) if n else @\nf = lambda y, d, s: g(3)",
    "g = functools.cache(lambda: @)\nf = lambda y, d, s: g()",
    "g = np.vectorize(lambda x: @)\nf = lambda y, d, s: g(y)",
    "def f(y, d, s): return f.k\nf.k = @",
    "class F:\n def __call__(self, y, d, s): return @\nf = F()",
    "class F:\n k = property(lambda self: @)\n def m(self, y, d, s): return self.k\nf = F().m",
    "F = dataclasses.make_dataclass('F', ['k'])\nK = F(@)\nf = lambda y, d, s: K.k",
    "class E(enum.Enum):\n A = @\nf = lambda y, d, s: E.A.value",
]


def defined(*cells):
    """Run each text as a notebook runs a cell, and return the function `f`."""
    names = {"__name__": "__main__"}
    for number, cell in enumerate(cells):
        exec(compile(cell, f"<cell {number} of {len(cells)}>", "exec"), names)
    return names["f"]


def mark(*cells):
    return fingerprint_and_pickle(defined(*cells))[0]


def marks():
    return [mark(PRELUDE, source.replace("@", "1")) for source in SOURCES]


@pytest.mark.parametrize("source", SOURCES)
def test_a_change_is_noticed_and_a_move_is_not(source):
    first = mark(PRELUDE, source.replace("@", "1"))
    assert mark(PRELUDE, source.replace("@", "2")) != first
    assert mark(PRELUDE + "\n\nunused = 3\n" + source.replace("@", "1")) == first


def test_comments_line_breaks_and_the_place_of_an_import_change_nothing():
    plain = "def f(y, d, s):\n for x in y:\n  if x: return np.mean(y == d)\n return 0"
    spread = '''import numpy as np
def other(y, d, s):
    """Tell the accuracy."""
    for x in y:  # a comment
        if x:
            pass
            return np.mean(
                y == d
            )
    return 0
f = other'''
    assert mark("import numpy as np", plain) == mark(spread)
    assert mark("import numpy as np", plain.replace("==", "!=")) != mark(spread)


def test_using_a_function_does_not_change_it():
    f = defined(PRELUDE, "g = functools.cache(lambda x: x)\nf = lambda y, d, s: g(y)", "")
    before = fingerprint_and_pickle(f)[0]
    f(1, 2, 3)
    assert fingerprint_and_pickle(f)[0] == before


@pytest.mark.slow
def test_a_new_process_gives_the_same_fingerprints():
    code = "from tests.study.test_functions import marks; print(*marks())"
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.split() == marks()


@pytest.mark.parametrize(
    "source",
    [
        "import my_prices\nf = lambda y, d, s: my_prices.price()",
        "from my_prices import price\nf = lambda y, d, s: price()",
        "def f(y, d, s):\n from my_prices import price\n return price()",
    ],
)
def test_the_users_modules_count_by_what_is_used_of_them(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for used, unused in [(1, 1), (1, 22), (333, 1)]:
        text = f"K = {used}\nOTHER = {unused}\ndef price(): return K"
        (tmp_path / "my_prices.py").write_text(text)
        importlib.invalidate_caches()
        found.append(mark(source))
        del sys.modules["my_prices"]
    assert found[0] == found[1] != found[2]


def test_a_worker_with_another_version_of_a_module_runs_the_callers(monkeypatch):
    module = ModuleType("my_measures")
    monkeypatch.setitem(sys.modules, "my_measures", module)
    exec("K = 1\ndef f(): return K", vars(module))
    _, pickled = fingerprint_and_pickle(module.f)
    exec("K = 2\ndef f(): return -K", vars(module))
    assert unpickle(pickled)() == 1


def test_a_cached_helper_of_a_notebook_travels_even_if_it_calls_itself():
    helper = "@functools.cache\ndef g(n): return n * g(n - 1) if n else 1"
    f = defined(PRELUDE, helper, "f = lambda: g(4)")
    assert unpickle(fingerprint_and_pickle(f)[1])() == 24


def test_the_users_class_is_left_as_it_was():
    f = defined("K = 1\nclass F:\n def __call__(self): return K\nf = F()")
    method = type(f).__call__
    assert unpickle(fingerprint_and_pickle(f)[1])() == 1
    assert type(f).__call__ is method
