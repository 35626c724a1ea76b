"""One model on one fold of one data set, for every goal and rule."""

import time
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from threadpoolctl import threadpool_limits

from distroc.data.labels import label_array
from distroc.data.scores import Scores, rows_of
from distroc.decision.point import record_of
from distroc.errors import InputError
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Ints
from distroc.kernels.softmax import log_softmax
from distroc.parallel.threads import n_local_threads
from distroc.ranking.pairwise import mean_over_pairs, pairwise_matrix
from distroc.rules.rule import count_beside_argmax
from distroc.study.cube import Cells
from distroc.study.datasets import StudyData
from distroc.study.goals import goal_of, suited_rules
from distroc.study.migration import keywords_of_version_1
from distroc.study.models import unpacked
from distroc.study.spec import FIXED_RULES, DecisionsSpec
from distroc.tuning.families import fixed_rules
from distroc.tuning.model_scores import ModelScores
from distroc.tuning.optimize import optimize


@dataclass(frozen=True)
class _Predictions:
    tested: Scores
    tuning: Scores | None  # of training rows, each from a model that was not fitted to it
    tuning_rows: Ints
    fit_seconds: float = np.nan


def run_fold(
    spec: DecisionsSpec, data: StudyData, place: list[int], packed: bytes | None, cells: Cells
) -> None:
    """`place` is along (model, repeat, fold), and `cells` is over (goal, rule)."""
    name, seed = spec.axes()["model"][place[0]], spec.random_state(place[1])
    nothing = dict.fromkeys(spec.variables, np.nan)
    if name not in data.scores and (data.scores or packed is None):
        cells.put(..., nothing)
        return
    rows = np.arange(len(data.table.codes))
    train, test = _splits(data, rows, spec.folds, shuffle=True, random_state=seed)[place[2]]
    if packed is None or data.scores:
        tested, tuning = (
            data.scored(own, data.scores[name][own], data.kind) for own in (test, train)
        )
        found = _Predictions(tested, tuning, train)
    else:
        tunes = [rule not in FIXED_RULES for rule in spec.rule]
        with threadpool_limits(n_local_threads(), "openmp"):
            model = unpacked(packed, seed)
            found = _fit(spec, data, model, train, test, not cells.is_done(np.s_[:, tunes]))

    shared = _of_scores(found.tested) | {"fit_seconds": found.fit_seconds}
    for (i, goal), (j, rule) in product(enumerate(spec.goal), enumerate(spec.rule)):
        if cells.is_done((i, j)):
            continue
        with cells.attempt((i, j)):
            keywords = data.goals[goal.name]
            if rule in suited_rules(rows_of(found.tested), keywords):
                judged = _judge(spec, data, found, keywords, rule, seed)
                cells.put((i, j), shared | _of_decisions(*judged))
            else:
                cells.put((i, j), nothing)


def _splits(data: StudyData, rows: Ints, n_folds: int, **options: Any) -> list[tuple[Ints, Ints]]:
    """By places among `rows`."""
    splitter = StratifiedKFold if data.groups is None else StratifiedGroupKFold
    groups = None if data.groups is None else data.groups[rows]
    return list(splitter(n_folds, **options).split(rows, data.table.codes[rows], groups))


def _fit(
    spec: DecisionsSpec, data: StudyData, model: Any, train: Ints, test: Ints, tunes: bool
) -> _Predictions:
    X, y, fitted_rows, tuning_rows = data.frame(), data.truth, train, train
    if not spec.refit:
        fitted_rows, tuning_rows = (
            train[own] for own in _splits(data, train, spec.tuning_folds)[0]
        )
    start = time.perf_counter()
    fitted = clone(model).fit(X.iloc[fitted_rows], y[fitted_rows])
    seconds, tuning = time.perf_counter() - start, None
    scoring = ModelScores.of(fitted, label_array(data.table.labels))
    scoring.check(fitted, X.iloc[train], len(train))
    if tunes and spec.refit:
        splits = _splits(data, train, spec.tuning_folds)
        places, values = scoring.out_of_fold(model, X.iloc[train], y[train], splits, {})
        tuning = data.scored(tuning_rows := train[places], values, scoring.kind.name)
    elif tunes:
        tuning = data.scored(tuning_rows, scoring(fitted, X.iloc[tuning_rows]), scoring.kind.name)
    tested = data.scored(test, scoring(fitted, X.iloc[test]), scoring.kind.name)
    return _Predictions(tested, tuning, tuning_rows, seconds)


def _judge(
    spec: DecisionsSpec,
    data: StudyData,
    found: _Predictions,
    keywords: dict[str, Any],
    rule: str,
    seed: int,
) -> tuple[Goal, Array]:
    """The goal, and the rule's table on the tested rows."""
    rows = rows_of(found.tested)
    if rule in FIXED_RULES or found.tuning is None:
        goal, support = goal_of(rows, keywords), data.table.sizes - rows.class_sizes()
        tables, _ = count_beside_argmax(rows, [fixed_rules(rows.kind, goal, support)[rule]])
        return goal, tables[..., 0]
    groups = None if data.groups is None else data.groups[found.tuning_rows]
    if spec.defaults_version == 1:
        keywords = keywords_of_version_1(found.tuning, keywords, rule, groups, seed)
    else:
        keywords = keywords | {"rule": rule}
    point = optimize(found.tuning, random_state=seed, groups=groups, **keywords)
    record = record_of(point.evaluate(found.tested))
    return record.goal, record.outcome.table


def _of_decisions(goal: Goal, table: Array) -> dict[str, float]:
    counts = pooled(table)
    support, hits = counts.sum(axis=1), (counts * goal.space.is_hit).sum(axis=1)
    goal.check(support)
    value = goal.value(table)
    if np.isnan(value):
        raise InputError(f"{goal.name} is undefined for this rule's decisions on the fold.")
    return {
        "loss": value if goal.objective.sign > 0 else 1 - value,
        "constraints_met": float(goal.misses(goal.confusion(table))[0] == 0),
        "accuracy": hits.sum() / support.sum(),
        "balanced_accuracy": np.mean(hits[support > 0] / support[support > 0]),
    }


def _of_scores(scores: Scores) -> dict[str, float]:
    """The model's own, whatever the rule."""
    scored, log_loss = rows_of(scores), np.nan
    if scored.kind.has_columns and (rows := scored.memory) is not None:
        logs = log_softmax(scored.kind.logs(rows.values))[np.arange(len(rows)), rows.codes]
        log_loss = -np.maximum(logs, np.log(np.finfo(float).eps)).mean()  # as in scikit-learn
    auc = mean_over_pairs(pairwise_matrix(scored), scored.class_sizes(), weighted=False)
    return {"auc": auc, "log_loss": log_loss}
