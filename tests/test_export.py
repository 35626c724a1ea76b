"""Every kind of rule, run for real in every language, against `predict`."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pytest
import sqlglot
from scipy.special import softmax

import distroc as dr
from tests import oracles, servers

LABELS = ["it's", 'a "b"; --', 'é\\n"""%s']
SITES = ["x", "O'Neill \\", "z"]
COSTS = np.array([[0, 1, 2], [6, 0, 1], [1, 9, 0]])
ASK = {"abstain": "ask", "costs": COSTS, "constraints": "share[ask] <= 0.2 in each segment"}
RULES = {
    "weights": ("probability", {"costs": COSTS, "rule": "weights"}),
    "offsets": ("logit", {"costs": COSTS, "rule": "weights"}),
    "distances": ("distance", {"costs": COSTS, "rule": "weights"}),
    "thresholds": ("marker", {}),
    "risk": ("probability", {"costs": COSTS, "rule": "risk", "calibration": "temperature"}),
    "matrix": ("probability", ASK | {"calibration": "matrix"}),
    "diagonal": ("distance", ASK | {"calibration": "matrix"}),
    "segments": ("logit", ASK | {"use_segment": True, "calibration": "temperature"}),
    "amounts": (
        "logit",
        ASK | {"amount_costs": COSTS.T, "use_segment": True, "calibration": "matrix"},
    ),
}
AWKWARD = {
    "probability": [
        [0, 0, 0],
        [1, 0, 0],
        [0, 0.5, 0.5],
        [5e-324, 1e-300, 1],
        [0.2, 0.2, 0.2],
        [30, 60, 10],
    ],
    "logit": [
        [-np.inf, 0, 1],
        [np.inf, 0, np.inf],
        [-1e30, 2, 1],
        [900, -900, 0],
        [1, 1, 1],
        [-np.inf] * 3,
    ],
    "distance": [
        [np.inf, 0, 1],
        [0, 0, 0],
        [1e9, 2e9, 3],
        [0, 800, 1600],
        [2, 1, 1],
        [1e-320, 1, 1],
    ],
    "marker": [np.inf, -np.inf, 0, 1e300, -1e-320, 1],
}
each_rule = pytest.mark.parametrize("name", RULES)


@cache
def case(name):
    """A point, some rows of which the last lacks a score, and their decisions."""
    (kind, goal), random = RULES[name], np.random.default_rng(0)
    truth, chances = oracles.noisy_scores(600, 3)
    logits = np.log(chances) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]
    values = {
        "probability": softmax(logits, axis=1),
        "logit": logits,
        "distance": -logits,
        "marker": chances @ [0, 1, 2],
    }[kind]
    beside = {"segment": random.choice(SITES, 600), "amount": random.exponential(size=600)}
    scores = dr.Scores(np.take(LABELS, truth), values, labels=LABELS, kind=kind, **beside)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distroc.tuning.matrix_scaling.MOST_COUPLED", 2 if name == "diagonal" else 3)
        point = dr.optimize(scores, effort=0.01, **goal)
    values[-7:-1] = AWKWARD[kind]
    values[:2] = point.thresholds if kind == "marker" else values[:2]
    expected = [*point.predict(values, **beside)[:-1], None]
    values.reshape(600, -1)[-1, 0] = np.nan
    assert len(set(expected)) == len(point.actions) + 1
    return point, values, beside, expected


@each_rule
def test_the_module_runs_without_distroc(name, tmp_path):
    point, values, beside, expected = case(name)
    (tmp_path / "rule.py").write_text(point.export("python"), encoding="utf-8")
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / package.name).symlink_to(package)
    code = (
        "import importlib.util, pickle, sys; sys.path.insert(0, '.'); import rule\n"
        "assert not importlib.util.find_spec('distroc')\n"
        "pickle.dump(rule.decide(*pickle.load(sys.stdin.buffer)).tolist(), sys.stdout.buffer)"
    )
    given = pickle.dumps((values, *beside.values()))
    printed = subprocess.check_output(
        [sys.executable, "-ISWerror", "-c", code], input=given, cwd=tmp_path
    )
    assert pickle.loads(printed) == expected


def test_the_module_matches_columns_by_name_and_refuses_bad_rows():
    point, values, beside, expected = case("amounts")
    exec(point.export("python"), module := {})
    decide, frame = module["decide"], pd.DataFrame(values, columns=LABELS).add_prefix("p_")
    assert decide(frame.iloc[:, ::-1].assign(id=1), **beside).tolist() == expected
    for wrong, message in [
        ({"segment": ["new"] * 600}, "not seen the segment 'new'"),
        ({"amount": None}, "needs each row's amount"),
        ({"y_score": frame.iloc[:, 1:]}, "one column named after each"),
    ]:
        with pytest.raises(ValueError, match=message):
            decide(**{"y_score": values, **beside, **wrong})


@each_rule
def test_the_model_runs_in_onnxruntime(name):
    point, values, beside, expected = case(name)
    onnx.checker.check_model(model := point.export("onnx"), full_check=True)
    session = onnxruntime.InferenceSession(model)
    given = {
        "y_score": values,
        "segment": beside["segment"].astype(object),
        "amount": beside["amount"],
    }
    decisions, indices = session.run(
        None, {own.name: given[own.name] for own in session.get_inputs()}
    )
    assert decisions.tolist() == [own or "" for own in expected]
    assert [[*point.actions, None][at] for at in indices] == expected


@pytest.fixture(scope="module")
def postgres():
    programs = Path(servers.program("initdb")).parent
    owner = {"user": "nobody"} if os.getuid() == 0 else {}  # it refuses to run as root
    with TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, "nobody")
        options = {"cwd": folder, **owner}
        initialise = [programs / "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8"]
        subprocess.run(initialise, check=True, capture_output=True, **options)
        port = servers.free_port()
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with servers.running(command, log := Path(folder, "log"), **options):
            servers.wait_until(lambda: "ready to accept" in log.read_text(), "PostgreSQL")
            yield {"host": "127.0.0.1", "port": port, "user": "test", "dbname": "postgres"}


@pytest.fixture(params=["sqlite", "duckdb", pytest.param("postgres", marks=pytest.mark.cluster)])
def query(request):
    """Runs a point's query on a frame."""
    dialect = request.param
    if dialect == "postgres":
        connection = psycopg.connect(
            **request.getfixturevalue("postgres"), cursor_factory=psycopg.RawCursor
        )
    else:
        connection = {"sqlite": sqlite3, "duckdb": duckdb}[dialect].connect(":memory:")

    def query(point, frame, **options):
        types = ["DOUBLE PRECISION" if own.kind == "f" else "TEXT" for own in frame.dtypes]
        names = ['"' + name.replace('"', '""') + '"' for name in frame]
        columns = ", ".join(map(" ".join, zip(names, types, strict=True)))
        connection.execute(f'CREATE TABLE "new; rows" ({columns})')
        marks = (f"${at + 1}" if dialect == "postgres" else "?" for at in range(len(names)))
        rows = frame.astype(object).to_numpy().tolist()
        connection.cursor().executemany(
            f'INSERT INTO "new; rows" VALUES ({", ".join(marks)})', rows
        )
        result = connection.execute(
            point.export("sql", dialect=dialect, table="new; rows", **options)
        )
        assert [column[0] for column in result.description] == [*frame, "decision"]
        return [row[-1] for row in result.fetchall()]

    with closing(connection):
        yield query


@each_rule
def test_the_query_runs(name, query):
    point, values, beside, expected = case(name)
    frame = pd.DataFrame(values, columns=["score"] if values.ndim == 1 else LABELS).assign(**beside)
    assert query(point, frame) == expected


def test_a_query_takes_one_column_for_two_classes_and_decides_no_bad_row(query):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"p": random.random(200), "site": ["x", "y"] * 100, "bill": random.random(200)}
    )
    scores = dr.Scores(
        (random.random(200) < frame.p) * 1, frame.p, segment=frame.site, amount=frame.bill
    )
    point = dr.optimize(
        scores, costs=[[0, 1], [0, 0]], amount_costs=[[0, 0], [4, 0]], use_segment=True
    )
    expected = point.predict(frame.p, segment=frame.site, amount=frame.bill).tolist()
    frame.loc[0, "p"], frame.loc[1, "site"], frame.loc[2, "bill"] = 1.5, "new", -1
    found = query(point, frame, columns=["p"], segment="site", amount="bill")
    assert found == [None] * 3 + expected[3:]


@pytest.mark.parametrize("dialect", [None, "bigquery", "snowflake", "databricks", "mysql", "trino"])
def test_other_dialects_can_be_parsed(dialect):
    text = case("amounts")[0].export("sql", dialect=dialect, table="shop.orders")
    (tree,) = sqlglot.parse(text, dialect)
    assert tree.named_selects[-1] == "decision"
    assert set(LABELS) <= {own.this for own in tree.find_all(sqlglot.exp.Literal)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "pmml"}, "not known"),
        ({"format": "sql", "dialect": "postgress"}, "not known to sqlglot"),
        ({"format": "sql", "columns": ["a"]}, "a column for each"),
        ({"format": "onnx", "table": "t"}, "SQL only"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(dr.InputError, match=message):
        case("weights")[0].export(**arguments)


def test_text_in_sqlite_is_a_missing_score():
    with closing(sqlite3.connect(":memory:")) as database:
        pd.DataFrame({"score": ["", "n/a", "9"]}).to_sql("scores", database)
        decided = database.execute(case("thresholds")[0].export("sql", dialect="sqlite"))
        assert [row[-1] for row in decided] == [None, None, LABELS[-1]]


def test_the_module_takes_a_frame_and_segments_as_predict_does():
    truth, values = oracles.noisy_scores(200, 3)
    sites = np.array(["N ", "S "] * 100)
    scores = dr.Scores(2 - truth, values, labels=[2, 1, 0], segment=sites)
    goal = {"costs": COSTS, "constraints": "share[0] <= 0.2 in each segment", "use_segment": True}
    exec((point := dr.optimize(scores, **goal)).export("python"), module := {})
    for frame in (pd.DataFrame(values), pd.DataFrame(values, columns=[0, 1, 2])):
        assert list(module["decide"](frame, sites)) == list(point.predict(frame, segment=sites))
