"""One model on one fold of one data set, for every goal and rule."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from distroc.data.labels import label_array
from distroc.data.scores import Scores, rows_of
from distroc.decision.point import record_of
from distroc.errors import InputError
from distroc.goals.confusion import pooled
from distroc.goals.goal import Goal
from distroc.kernels.arrays import Array, Floats, Ints
from distroc.kernels.softmax import log_softmax
from distroc.parallel.threads import n_local_threads
from distroc.ranking.pairwise import mean_over_pairs, pairwise_matrix
from distroc.rules.rule import Rule, count_beside_argmax
from distroc.study.cells import Cells
from distroc.study.datasets import StudyData
from distroc.study.goals import goal_of, suited_rules
from distroc.study.kept_scores import KeptScores
from distroc.study.measures import OwnMeasures
from distroc.study.migration import keywords_of_version_1
from distroc.study.models import unpacked
from distroc.study.spec import FIXED_RULES, DecisionsSpec
from distroc.tuning.families import fixed_rules
from distroc.tuning.folds import judge
from distroc.tuning.model_scores import ModelScores
from distroc.tuning.optimize import optimize
from distroc.tuning.splits import Split, stratified_splitter


@dataclass(frozen=True)
class _Predictions:
    """One model's scores on the rows of one fold."""

    test: Scores
    test_values: Floats  # as the model gave them
    tuning: Scores | None  # of training rows, each from a model that was not fitted to it
    tuning_rows: Ints
    fit_seconds: float

    @classmethod
    def of(cls, data: StudyData, test: Ints, arrays: Mapping[str, Any]) -> "_Predictions":
        """Pair the arrays that `_fit_and_predict` gives with their rows."""
        kind = str(arrays["kind"])
        tuning_rows = arrays.get("tuning_rows", np.empty(0, int))
        tuning = data.scored(tuning_rows, arrays["tuning"], kind) if "tuning" in arrays else None
        test_scores = data.scored(test, arrays["test"], kind)
        return cls(test_scores, arrays["test"], tuning, tuning_rows, float(arrays["fit_seconds"]))


def run_fold(
    spec: DecisionsSpec,
    data: StudyData,
    place: list[int],
    packed: bytes | None,
    measures: OwnMeasures,
    kept: KeptScores,
    cells: Cells,
) -> None:
    """Fill in `cells`, of shape (goal, rule), for the (model, repeat, fold) that `place` gives."""
    model_index, repeat, fold = place
    name = spec.axes()["model"][model_index]
    seed = spec.random_state(repeat)
    no_result = dict.fromkeys(spec.variables, np.nan)
    all_rows = np.arange(len(data.table.codes))
    train, test = _split(data, all_rows, spec.folds, seed)[fold]

    needs_tuning = not cells.is_done(np.s_[:, [rule not in FIXED_RULES for rule in spec.rule]])
    arrays: Mapping[str, Any]
    if name in data.scores:
        arrays = {
            "kind": data.kind,
            "fit_seconds": np.nan,
            "test": data.scores[name][test],
            "tuning": data.scores[name][train],
            "tuning_rows": train,
        }
    elif "tuning" in kept.arrays or (kept.arrays and not needs_tuning):
        arrays = kept.arrays
    elif packed is not None and not data.scores:
        with threadpool_limits(n_local_threads(), "openmp"):
            model = unpacked(packed, seed)
            arrays = _fit_and_predict(spec, data, model, train, test, needs_tuning, kept.is_wanted)
        kept.add(arrays)
    else:  # this model belongs to other data sets
        cells.put(..., no_result)
        return

    predictions = _Predictions.of(data, test, arrays)
    model_measures = _measure_scores(predictions.test) | {"fit_seconds": predictions.fit_seconds}
    for (i, goal_spec), (j, rule) in product(enumerate(spec.goal), enumerate(spec.rule)):
        if cells.is_done((i, j)):
            continue
        with cells.attempt((i, j)):
            keywords = data.goals[goal_spec.name]
            if rule not in suited_rules(rows_of(predictions.test), keywords):
                cells.put((i, j), no_result)
                continue
            goal, tuned, table = _tune_and_count(spec, data, predictions, keywords, rule, seed)
            cells.put((i, j), model_measures | _measure_decisions(goal, table))
            if measures:
                values = predictions.test_values
                further = {key: column[test] for key, column in data.further.items()}
                decisions = tuned.predict(values, (), check=lambda _: None, **further)
                if not data.scores and arrays["kind"] == "logit" and values.shape[1] == 2:
                    values = values - values[:, :1]  # the model's own second class may be our first
                measures.fill(cells, (i, j), data.truth[test], [decisions], values)


def _split(data: StudyData, rows: Ints, n_folds: int, seed: int | None = None) -> list[Split]:
    """Split some rows into stratified folds. The indices that it returns are into `rows`."""
    groups = None if data.groups is None else data.groups[rows]
    splitter = stratified_splitter(n_folds, seed, has_groups=groups is not None)
    return list(splitter.split(rows, data.table.codes[rows], groups))


def _fit_and_predict(
    spec: DecisionsSpec,
    data: StudyData,
    model: Any,
    train: Ints,
    test: Ints,
    needs_tuning: bool,
    may_tune_later: bool,
) -> dict[str, Any]:
    """Fit the model, and score the test rows and the rows that will tune the rules.

    With `refit`, all training rows fit the model, and their out-of-fold scores tune. Otherwise one
    inner fold is kept from the model for tuning.
    """
    X = data.frame()
    y = data.truth
    fitting_rows = tuning_rows = train
    if not spec.refit:
        inner_train, inner_test = _split(data, train, spec.tuning_folds)[0]
        fitting_rows = train[inner_train]
        tuning_rows = train[inner_test]

    start = time.perf_counter()
    fitted = clone(model).fit(X.iloc[fitting_rows], y[fitting_rows])
    fit_seconds = time.perf_counter() - start
    scoring = ModelScores.of(fitted, label_array(data.table.labels))
    scoring.check(fitted, X.iloc[train], len(train))
    arrays = {"kind": scoring.kind.name, "fit_seconds": fit_seconds}

    if needs_tuning or may_tune_later:
        try:
            if spec.refit:
                splits = _split(data, train, spec.tuning_folds)
                scored, values = scoring.out_of_fold(model, X.iloc[train], y[train], splits, {})
                tuning_rows = train[scored]
            else:
                values = scoring(fitted, X.iloc[tuning_rows])
            data.scored(tuning_rows, values, scoring.kind.name)  # which checks them
            arrays |= {"tuning": values, "tuning_rows": tuning_rows}
        except Exception:
            if needs_tuning:  # else keeping scores would fail cells that succeed without it
                raise
    return arrays | {"test": scoring(fitted, X.iloc[test])}


def _tune_and_count(
    spec: DecisionsSpec,
    data: StudyData,
    predictions: _Predictions,
    keywords: dict[str, Any],
    rule: str,
    seed: int,
) -> tuple[Goal, Rule, Array]:
    """Return the goal, the tuned rule, and the table of its decisions on the test rows."""
    if rule in FIXED_RULES or predictions.tuning is None:
        test_rows = rows_of(predictions.test)
        goal = goal_of(test_rows, keywords)
        training_support = data.table.sizes - test_rows.class_sizes()
        fixed_rule = fixed_rules(test_rows.kind, goal, training_support)[rule]
        tables, _ = count_beside_argmax(test_rows, [fixed_rule])
        return goal, fixed_rule, tables[..., 0]

    groups = None if data.groups is None else data.groups[predictions.tuning_rows]
    if spec.defaults_version == 1:
        keywords = keywords_of_version_1(predictions.tuning, keywords, rule, groups, seed)
    else:
        keywords = keywords | {"rule": rule}
    point = optimize(predictions.tuning, random_state=seed, groups=groups, **keywords)
    record = record_of(point.evaluate(predictions.test))
    return record.goal, record.rule, record.outcome.table


def _measure_decisions(goal: Goal, table: Array) -> dict[str, float]:
    value, is_met = judge(goal, table)
    if np.isnan(value):
        raise InputError(f"{goal.name} is undefined for this rule's decisions on the fold.")
    counts = pooled(table)
    support = counts.sum(axis=1)
    hits = (counts * goal.space.is_hit).sum(axis=1)
    return {
        "loss": value if goal.objective.sign > 0 else 1 - value,
        "constraints_met": float(is_met),
        "accuracy": hits.sum() / support.sum(),
        "balanced_accuracy": np.mean(hits[support > 0] / support[support > 0]),
    }


def _measure_scores(scores: Scores) -> dict[str, float]:
    """Compute the measures of the model itself, which no rule changes."""
    scored = rows_of(scores)
    rows = scored.memory
    log_loss = np.nan
    if scored.kind.has_columns and rows is not None:
        log_proba = log_softmax(scored.kind.logs(rows.values))
        of_true_class = log_proba[np.arange(len(rows)), rows.codes]
        floor = np.log(np.finfo(float).eps)  # as in scikit-learn
        log_loss = -np.maximum(of_true_class, floor).mean()
    auc = mean_over_pairs(pairwise_matrix(scored), scored.class_sizes(), weighted=False)
    return {"auc": auc, "log_loss": log_loss}
