"""Every kind of rule, run for real in every language, against `predict`."""

import os
import pickle
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import duckdb
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import psycopg
import pytest
import sqlglot
from scipy.special import softmax
from sqlglot.optimizer.qualify import qualify

import distroc as dr
from distroc.data.kinds import PROBABILITY
from distroc.data.labels import DecisionSpace
from distroc.data.rows import RowFormat, Rows
from distroc.data.unlabelled import unlabelled
from distroc.export import export
from distroc.limits import MAX_SQL_LABELS
from distroc.rules.cut_points import find_cut_points
from distroc.rules.rule import Rule
from distroc.rules.stages import MatrixScaling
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
        patch.setattr(
            "distroc.tuning.matrix_scaling.MAX_COUPLED_CLASSES", 2 if name == "diagonal" else 3
        )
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
        ({"y_score": frame.iloc[:, 1:]}, "cannot tell"),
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


@pytest.fixture(scope="module")
def mysql():
    pytest.importorskip("pymysql")
    with TemporaryDirectory() as folder:
        command = [servers.program("mysqld"), "--no-defaults", f"--datadir={folder}/data"]
        command += ["--user=root"] if os.getuid() == 0 else []
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        port = servers.free_port()
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--mysqlx=OFF"]
        with servers.running([*command, f"--socket={folder}/socket"], Path(folder, "log")):
            servers.wait_until(lambda: servers.is_listening(port), "MySQL")
            yield {"host": "127.0.0.1", "port": port, "user": "root", "database": "mysql"}


class Database:
    """Runs a point's query on a frame, whose text is in a column that ignores letter case."""

    def __init__(self, dialect, cursor):
        self.dialect = dialect
        self.cursor = cursor

    def quote(self, name):
        return sqlglot.exp.to_identifier(name, quoted=True).sql(self.dialect)

    def load(self, frame):
        text = "TEXT COLLATE NOCASE" if self.dialect in ("sqlite", "duckdb") else "TEXT"
        types = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}
        columns = [
            f"{self.quote(name)} {types.get(frame[name].dtype.kind, text)}" for name in frame
        ]
        table = self.quote("new; rows")
        self.cursor.execute(f"DROP TABLE IF EXISTS {table}")
        self.cursor.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
        if self.dialect == "mysql":  # it has neither infinity nor NaN
            frame = frame.replace([np.inf, -np.inf], [1e250, -1e250])
            frame = frame.astype(object).where(frame.notna(), None)
        mark = {"postgres": "${}", "mysql": "%s"}.get(self.dialect, "?")
        marks = ", ".join(mark.format(k + 1) for k in range(len(columns)))
        rows = frame.astype(object).to_numpy().tolist()
        if self.dialect == "duckdb":  # it takes a millisecond for each statement
            lists = ", ".join(["UNNEST(?)"] * len(columns))
            values = list(map(list, zip(*rows, strict=True)))
            self.cursor.execute(f"INSERT INTO {table} SELECT {lists}", values)
        else:
            self.cursor.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def __call__(self, point, frame, **options):
        self.load(frame.assign(row=range(len(frame))))
        self.cursor.execute(point.export("sql", dialect=self.dialect, table="new; rows", **options))
        names = [column[0] for column in self.cursor.description]
        assert names == [*frame, "row", options.get("output", "decision")]
        return [row[-1] for row in sorted(self.cursor.fetchall(), key=lambda row: row[-2])]


SERVERS = [pytest.param(name, marks=pytest.mark.cluster) for name in ("postgres", "mysql")]


@pytest.fixture(params=["sqlite", "duckdb", *SERVERS])
def query(request):
    dialect = request.param
    if dialect == "postgres":
        address = request.getfixturevalue("postgres")
        connection = psycopg.connect(**address, cursor_factory=psycopg.RawCursor)
    elif dialect == "mysql":
        connection = pytest.importorskip("pymysql").connect(**request.getfixturevalue("mysql"))
    else:
        connection = {"sqlite": sqlite3, "duckdb": duckdb}[dialect].connect(":memory:")
    with closing(connection):
        yield Database(dialect, connection.cursor())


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


TWO_COSTS = np.array([[0, 1], [3, 0]])
TWO_ASK = {"abstain": "ask", "costs": [[0, 1, 0.3], [3, 0, 0.3]]}
CUT_RULES = {
    "weights": {"costs": TWO_COSTS, "rule": "weights"},
    "temperature": {"costs": TWO_COSTS, "rule": "risk", "calibration": "temperature"},
    "matrix": TWO_ASK | {"calibration": "matrix"},
    "segments": TWO_ASK | {"constraints": "share[ask] <= 0.2 in each segment", "use_segment": True},
}


def around_thresholds(text, n_floats):
    """The thresholds of a query, and the floats to each side of them."""
    found = np.array(re.findall(r"<= (\S+e\S+) THEN", text), float)
    assert len(found)
    return np.unique(found + np.arange(-n_floats, n_floats + 1)[:, None] * np.spacing(found))


@cache
def two_class_point(name, kind):
    truth, proba = oracles.noisy_scores(600, 2)
    values = proba[:, 1] if kind == "probability" else np.log(proba[:, 1] / proba[:, 0])
    sites = np.resize([*SITES, "X"], 600)
    labels = [LABELS[1], "ok"]
    scores = dr.Scores(np.take(labels, truth), values, labels=labels, kind=kind, segment=sites)
    return dr.optimize(scores, effort=0.01, **CUT_RULES[name]), values


@pytest.mark.filterwarnings("ignore:.*are taken for different segments")
@pytest.mark.parametrize("name", CUT_RULES)
@pytest.mark.parametrize(
    ("kind", "column"), [("probability", "p"), ("probability", "p_not_ok"), ("logit", "p")]
)
def test_a_rule_on_one_score_is_one_case_and_exact_at_its_thresholds(name, kind, column, query):
    point, values = two_class_point(name, kind)
    text = point.export("sql", dialect=query.dialect, columns=[column])
    assert "EXP(" not in text
    if name != "segments":
        assert text.count("CASE") == 1
        assert len(text.splitlines()) < 22
    ends = [0, 5e-324, 1] if kind == "probability" else [-np.inf, -1e200, 0, 1e200, np.inf]
    frame = pd.DataFrame({column: [*values[:50], *ends, *around_thresholds(text, 4)]})
    sites = [*SITES, "X"] if name == "segments" else ["x"]
    frame = frame.merge(pd.Series(sites, name="segment"), how="cross")
    expected = point.predict(frame[[column]], segment=frame.segment, kind=kind).tolist()
    bad = [np.nan, -0.1, 1.1, np.inf] if kind == "probability" else [np.nan]
    frame = pd.concat([frame, pd.DataFrame({column: bad, "segment": "x"})])
    assert query(point, frame, columns=[column]) == expected + [None] * len(bad)


def test_a_markers_query_is_one_case_and_exact_at_its_thresholds(query):
    point = case("thresholds")[0]
    text = point.export("sql", dialect=query.dialect)
    assert text.count("CASE") == 1
    values = around_thresholds(text, 2)
    assert set(point.thresholds) <= set(values)
    assert query(point, pd.DataFrame({"score": values})) == point.predict(values).tolist()
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        query(point, pd.DataFrame({"score": values, "decision": 1}))


def test_actions_that_only_rounding_tells_apart_have_no_cut_points():
    space = DecisionSpace(("a", "b"), ("a", "b"))
    rule = Rule.least_cost(space, PROBABILITY, np.array([[0.3, 0.7], [0.3, 0.7]]))
    tied = rule.with_parameters(np.array([0, 0.7 - 0.3]))
    assert find_cut_points(tied) is None
    assert "EXP(" in export(tied, "sql", {"dialect": "duckdb", "columns": ["p"]}, {})


def test_a_query_follows_a_calibration_that_turns(query):
    # The log odds are 2 log(p + 0.001) + log(1.001 - p) + shift, which barely pass 0 at p = 0.667.
    shifts = np.array([0, 1e-7 - np.log(0.668**2 * 0.334)])
    calibrator = MatrixScaling(1.0, np.array([1e-3]), np.array([[[0, 1.0], [0, 2.0]]]), shifts)
    space = DecisionSpace(("a", "b"), ("a", "b"))
    rule = Rule.least_cost(space, PROBABILITY, 1 - np.eye(2), calibrator)
    point = SimpleNamespace(export=lambda format, **options: export(rule, format, options, {}))
    frame = pd.DataFrame({"p": [0.666, 0.667, 0.668]})
    assert query(point, frame, columns=["p"]) == ["a", "b", "a"]


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "databricks"])
@pytest.mark.parametrize("name", ["amounts", "weights", "thresholds"])
def test_a_warehouses_query_is_in_scope_and_decides_when_translated_to_duckdb(dialect, name):
    point, values, beside, expected = case(name)
    columns = ["marker"] if values.ndim == 1 else ["x", "y", "z"]
    frame = pd.DataFrame(values, columns=columns).assign(**beside)
    tree = sqlglot.parse_one(point.export("sql", dialect=dialect, columns=columns), dialect)
    assert not tree.find(sqlglot.exp.With)
    schema = {sqlglot.exp.to_identifier("scores", True).sql(dialect): {}}
    for table in schema.values():
        table.update({sqlglot.exp.to_identifier(c, True).sql(dialect): "TEXT" for c in frame})
    qualified = qualify(tree.copy(), dialect=dialect, schema=schema)
    assert qualified.named_selects == [*frame, "decision"]
    for collated in list(tree.find_all(sqlglot.exp.Collate)):
        collated.replace(collated.this)  # DuckDB has other names for collations
    with closing(duckdb.connect()) as database:
        database.register("scores", frame.astype({"segment": object}))
        assert [row[-1] for row in database.execute(tree.sql("duckdb")).fetchall()] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "pmml"}, "not known"),
        ({"format": "sql"}, "Give dialect"),
        ({"format": "sql", "dialect": "tsql"}, "not supported"),
        ({"format": "sql", "dialect": "duckdb", "columns": ["a"]}, "a column for each"),
        ({"format": "sql", "dialect": "duckdb", "columns": ["x", "X", "y"]}, "the same column"),
        ({"format": "sql", "dialect": "sqlite", "output": "IT'S"}, "another name"),
        ({"format": "onnx", "table": "t"}, "does not apply"),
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


def decide_of(point, **options):
    module = {}
    exec(point.export("python", **options), module)
    return module["decide"]


def outcome(function, *arguments, **keywords):
    """The decisions, or None for a refusal."""
    try:
        return list(function(*arguments, **keywords))
    except ValueError:
        return None


@cache
def tuned_on(labels, pattern=None):
    truth, values = oracles.noisy_scores(200, len(labels))
    frame = pd.DataFrame(values, columns=pattern and [pattern.format(label) for label in labels])
    return dr.optimize(dr.Scores(np.take(labels, truth), frame), calibration="temperature"), frame


def test_a_single_column_scores_the_class_that_it_is_named_after(query):
    point, frame = tuned_on(("fraud", "ok"))
    expected = list(point.predict(frame))
    decide = decide_of(point)
    for name in ["fraud", "p_fraud", "fraud_prob", "P(fraud)"]:
        column = frame[0].rename(name)
        for given in (column, column.to_frame(), {name: column}):
            assert list(decide(given)) == expected
        assert query(point, column.to_frame(), columns=[name]) == expected
    unlisted = frame[0].rename("p_not_ok")
    assert outcome(decide, unlisted) is None
    assert list(decide_of(point, columns=["p_not_ok"])(unlisted)) == expected
    for name in ["ok", "p_ok", "score", "model_output", None]:
        assert list(decide(frame[1].rename(name))) == list(point.predict(frame))
    assert outcome(decide, pd.Series({"fraud": 0.9, "ok": 0.1})) is None


@pytest.mark.parametrize("pattern", ["{}_prob", "Pr[y = {}]"])
def test_exports_read_the_columns_that_tuned_the_rule(pattern, query):
    point, frame = tuned_on(("a", "b", "c"), pattern)
    expected = list(point.predict(frame))
    wide = frame.iloc[:, ::-1].assign(a=1.0, b=0.0, c=0.0)
    assert list(decide_of(point)(wide)) == expected
    assert query(point, wide) == expected


def test_given_columns_are_matched_by_name(query):
    point, frame = tuned_on(("a", "b", "c"))
    expected = list(point.predict(frame))
    named = frame.set_axis(["m1_a", "m1_b", "m1_c"], axis=1)
    columns = ["m1_c", "m1_a", "m1_b"]
    assert query(point, named, columns=columns) == expected
    assert list(decide_of(point, columns=columns)(named)) == expected
    unnamed = frame.set_axis(["z", "y", "x"], axis=1)
    assert query(point, unnamed, columns=["z", "y", "x"]) == expected
    # The dummies of the truth must not be taken for the scores.
    assert outcome(decide_of(point), named.assign(a=1.0, b=0.0, c=0.0)) is None


def test_labels_that_differ_only_in_case_need_other_column_names(query):
    point, frame = tuned_on(("A", "a"))
    if query.dialect != "postgres":
        with pytest.raises(dr.InputError, match="takes 'A' and 'a' for the same column"):
            point.export("sql", dialect=query.dialect)
    renamed = frame.set_axis(["x", "y"], axis=1)
    assert query(point, renamed, columns=["x", "y"]) == list(point.predict(frame))


def test_an_earlier_decision_is_never_passed_off_as_the_rules(query):
    point, frame = tuned_on(("a", "b", "c"), "{}_prob")
    decided = frame.assign(decision="old")
    assert query(point, decided, output="new one") == list(point.predict(frame))
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        query(point, decided)


TEXTS = [
    "DE",
    "DE ",
    " de",
    "De",
    "01",
    "1",
    "1.0",
    " 2",
    "2x",
    "e\u0301",
    "\xa0é",
    "e",
    "true",
    "",
]
TEXTS += ["New York", "New\xa0York", "New  York", "1_0", "1e0", "\ufeffDE\r"]
TEXTS += ["(0.0, 40.0]", "(0,40]", "2024-01-31 00:00:00", "2024-01-31 00:00:01"]


@pytest.mark.parametrize(
    "segments",
    [
        ["DE", "de", "é", "New York"],
        [1, 2, 10],
        ["01", "02"],
        ["01", "1"],
        [0.5, 1.0],
        [False, True],
        ["(0, 40]", "2024-01-31"],
    ],
    ids=str,
)
def test_exports_find_segments_as_predict_does(segments, query):
    # Each segment has its own decision for equal scores, so that a wrong match shows.
    labels = tuple("abcd"[: len(segments)])
    space = DecisionSpace(labels, labels, tuple(segments))
    costs = np.ones(space.shape)
    for code in range(len(segments)):
        costs[0, code, :, code] = 0
    rule = Rule.least_cost(space, PROBABILITY, costs)
    point = SimpleNamespace(export=lambda format, **options: export(rule, format, options, {}))
    row = np.full((1, len(labels)), 1 / len(labels))

    for values in (TEXTS, [0, 1, 2, 10], [0.5, 2.0, 2.5]):
        expected = []
        for value in values:
            try:
                row_format = RowFormat(labels, PROBABILITY, (), segments=space.segments)
                expected.append(labels[unlabelled(row_format, row, [value], None).segments[0]])
            except dr.InputError:
                expected.append(None)
        decide = decide_of(point)
        assert [(outcome(decide, row, [value]) or [None])[0] for value in values] == expected
        frame = pd.DataFrame(row.repeat(len(values), axis=0), columns=labels)
        assert query(point, frame.assign(segment=values)) == expected


@pytest.mark.parametrize("query", SERVERS, indirect=True)
def test_a_query_runs_at_the_limit_on_classes(query):
    random = np.random.default_rng(0)
    labels = tuple(f"class {k}" for k in range(100))
    matrices = np.eye(100) + random.normal(0, 0.01, (2, 100, 100))
    calibrator = MatrixScaling(0.7, np.array([1e-6, 1e-2]), matrices, random.normal(size=100))
    space = DecisionSpace(labels, labels)
    rule = Rule.least_cost(space, PROBABILITY, random.random((100, 100)), calibrator)
    point = SimpleNamespace(export=lambda format, **options: export(rule, format, options, {}))
    values = random.dirichlet(np.full(100, 0.1), 5)
    expected = rule.decide(Rows(np.zeros(5, int), values, None))
    assert query(point, pd.DataFrame(values, columns=labels)) == [labels[k] for k in expected]


def test_a_module_for_logits_refuses_probabilities_as_predict_does():
    point, values, _, _ = case("offsets")
    decide = decide_of(point)
    proba = softmax(values[:50], axis=1)
    for given in (proba, proba.round(2), proba[:2], np.eye(3), proba / 2):
        assert outcome(decide, given) == outcome(point.predict, given)
    assert outcome(decide, proba) is None
    assert list(decide(proba, kind="logit")) == list(point.predict(proba + 1))


def point_for(columns, kind="probability"):
    proba = np.random.default_rng(0).dirichlet([1, 1, 1], 90)
    frame = pd.DataFrame(np.log(proba) if kind == "logit" else proba, columns=columns)
    scores = dr.Scores(np.take(list("abc"), proba.argmax(axis=1)), frame, kind=kind)
    return dr.optimize(scores, costs=COSTS, rule="weights")


def test_columns_that_mention_classes_are_never_paired_by_position():
    point = point_for(list("abc"))
    for given, expected in [
        ("CScore AScore BScore", "AScore BScore CScore"),
        ("cprob aprob bprob", "aprob bprob cprob"),
        ("s3 s1 s2", "s3 s1 s2"),
    ]:
        module = {}
        exec(point.export("python", columns=given.split()), module)
        assert module["COLUMNS"] == expected.split()
    with pytest.raises(dr.InputError):
        point.export("sql", dialect="duckdb", table="t", columns=["CScore", "ProbA", "BValue"])


@pytest.mark.parametrize("kind", ["probability", "logit"])
@pytest.mark.parametrize("prefix", ["", "p_"])
def test_a_module_refuses_a_fourth_class_but_not_other_columns(prefix, kind):
    columns = [prefix + label for label in "abcd"]
    point = point_for(columns[:3], kind)
    module = {}
    exec(point.export("python"), module)
    rng = np.random.default_rng(1)
    four = pd.DataFrame(rng.dirichlet([1] * 4, 50), columns=columns)
    three = pd.DataFrame(rng.dirichlet([1] * 3, 50), columns=columns[:3])
    if kind == "logit":
        four = np.log(four)
        three = np.log(three)
    for decide in (point.predict, module["decide"]):
        with pytest.raises(ValueError, match=r"more classes|never predicts"):
            decide(four)
    decisions = module["decide"](three.assign(p_value=rng.random(50), site="x"))
    assert list(decisions) == list(point.predict(three))


@cache
def label_case(kind):
    """Thresholds of which one is off, rows at and beside them, and 1, 0 or None for each cell."""
    random = np.random.default_rng(0)
    values = random.random((400, 3))
    truth = random.random((400, 3)) < values * [1, 1, 0.3]
    if kind == "logit":
        values = np.log(values / (1 - values))
    rule = dr.optimize_thresholds(
        truth, values, labels=LABELS, kind=kind, costs=[(1, 1), (1, 2), (1, 1e-6)]
    )
    assert rule.switched_off == LABELS[2:]
    cuts = np.where(np.isinf(rule.thresholds), 0.5, rule.thresholds)
    values[:3] = [np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)]
    values[3:5] = [[0], [1]] if kind == "probability" else [[-np.inf], [np.inf]]
    expected = rule.predict(values).astype(int).astype(object)
    assert expected[:3, 0].tolist() == [0, 1, 1]
    values[[5, 6], [0, 2]] = np.nan
    expected[[5, 6], [0, 2]] = None
    return rule, values, expected


each_kind = pytest.mark.parametrize("kind", ["probability", "logit"])


@each_kind
def test_a_module_of_label_thresholds_decides_as_predict_does(kind):
    rule, values, expected = label_case(kind)
    decide = decide_of(rule)
    frame = pd.DataFrame(values, columns=LABELS).add_prefix("p_").iloc[:, ::-1].assign(id=1)
    assert decide(values).tolist() == expected.tolist()
    assert decide(frame).tolist() == expected.tolist()
    assert outcome(decide, frame.iloc[:, 1:]) is None
    assert (outcome(decide, values + 1) is None) == (kind == "probability")


@each_kind
def test_a_model_of_label_thresholds_decides_as_predict_does(kind):
    rule, values, expected = label_case(kind)
    onnx.checker.check_model(rule.export("onnx"), full_check=True)
    (decisions,) = onnxruntime.InferenceSession(rule.export("onnx")).run(None, {"y_score": values})
    assert np.where(decisions == -1, None, decisions).tolist() == expected.tolist()


@each_kind
def test_a_query_of_label_thresholds_has_one_case_for_each_label(kind, query):
    rule, values, expected = label_case(kind)
    frame = pd.DataFrame(values, columns=LABELS).add_prefix("m_").assign(row=range(len(values)))
    expected = expected.copy()
    if kind == "probability":
        frame.iloc[7, :3] = [-0.1, 1.1, 2]
        expected[7] = None
    columns = list(frame.columns[2::-1])
    text = rule.export("sql", dialect=query.dialect, table="new; rows", columns=columns)
    assert text.count("CASE") == len(LABELS)
    query.load(frame)
    query.cursor.execute(text)
    outputs = [f"decision_{label}" for label in LABELS]
    assert [column[0] for column in query.cursor.description] == [*frame, *outputs]
    rows = sorted(query.cursor.fetchall(), key=lambda row: row[3])
    assert [list(row[4:]) for row in rows] == expected.tolist()
    query.load(frame.assign(**{outputs[-1]: 1}))
    with pytest.raises(Exception, match=r"(?i)ambiguous"):
        query.cursor.execute(text)


def test_a_query_runs_at_the_limit_on_labels(query):
    values = np.random.default_rng(0).random((20, MAX_SQL_LABELS + 1))
    with pytest.raises(dr.LimitError):
        dr.optimize_thresholds(values > 0.5, values).export("sql", dialect=query.dialect)
    values = values[:, 1:]
    rule = dr.optimize_thresholds(values > 0.5, values)
    query.load(pd.DataFrame(values[:1]).rename(columns=str))
    query.cursor.execute(rule.export("sql", dialect=query.dialect, table="new; rows"))
    assert list(query.cursor.fetchone()[MAX_SQL_LABELS:]) == rule.predict(values)[0].tolist()


def test_labels_that_a_database_cannot_tell_apart_are_refused():
    rule = dr.optimize_thresholds(np.eye(2), np.eye(2), labels=["a", "A"])
    with pytest.raises(dr.InputError, match="'decision_a' and 'decision_A'"):
        rule.export("sql", dialect="duckdb", columns=["x", "y"])


def test_a_long_query_for_two_classes_says_how_to_shorten_it():
    point = dr.optimize(dr.Scores([0, 1] * 20, [0.2, 0.7] * 20), costs=[[0, 1], [5, 0]])
    assert "for a short CASE" in point.export("sql", dialect="duckdb")
    assert "for a short CASE" not in point.export("sql", dialect="duckdb", columns=["p"])
