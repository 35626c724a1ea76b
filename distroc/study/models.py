"""A study's estimators: the built-in ones, the user's own, and what tells one from another."""

from collections.abc import Mapping
from inspect import signature
from typing import Any, get_args

import cloudpickle
import numpy as np
from sklearn import (
    discriminant_analysis,
    ensemble,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from distroc.classifiers.criteria import NAMES
from distroc.classifiers.estimator import ClosedFormClassifier
from distroc.errors import Arg, InputError, listing, suggestion
from distroc.parallel._compat import tokenize
from distroc.storage.store import fingerprint
from distroc.study.spec import Classifier, DecisionsSpec, EstimatorRecord, ModelSpec, combinations


def make_classifier(name: str, seed: int | None) -> Any:
    if name in NAMES:
        return ClosedFormClassifier(name, random_state=seed)
    models = {
        "lda": discriminant_analysis.LinearDiscriminantAnalysis(),
        "qda": discriminant_analysis.QuadraticDiscriminantAnalysis(reg_param=0.01),
        "naive_bayes": naive_bayes.GaussianNB(),
        "logistic": linear_model.LogisticRegression(max_iter=1000),
        "knn": neighbors.KNeighborsClassifier(15),
        "decision_tree": tree.DecisionTreeClassifier(min_samples_leaf=5, random_state=seed),
        "forest": ensemble.RandomForestClassifier(random_state=seed),
        "boosting": ensemble.HistGradientBoostingClassifier(random_state=seed),
        "svm": svm.SVC(),
        "mlp": neural_network.MLPClassifier(max_iter=1000, random_state=seed),
    }
    return make_pipeline(StandardScaler(), models[name])


def with_models(
    spec: DecisionsSpec, given: Mapping[str, Any]
) -> tuple[DecisionsSpec, dict[str, bytes]]:
    """The spec with a record of each estimator; and each one, packed for the workers."""
    for name, own in given.items():
        if not isinstance(name, str) or isinstance(own, type) or not hasattr(own, "get_params"):
            raise InputError(
                Arg("models"), f" must map names to scikit-learn estimators, and {name!r} does not."
            )
    used = {model.estimator for model in spec.model}
    pairs = [pair for model in spec.model for pair in _expanded(model, given)]
    pairs += [(name, clone(own)) for name, own in given.items() if name not in used]
    names = [name for name, _ in pairs]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"two models have the name {listing(repeated)}. Rename one.")
    if not pairs and (unscored := [data.name for data in spec.dataset if data.path]):
        raise InputError(
            f"no model would fit {listing(unscored)}. Add a [[model]], or give ", Arg("models"), "."
        )
    records = [
        EstimatorRecord(
            name=name, estimator=type(own).__name__, fingerprint=fingerprint({"": _described(own)})
        )
        for name, own in pairs
    ]
    packed = {name: cloudpickle.dumps(own) for name, own in pairs}
    return spec.model_copy(update={"estimators": records}), packed


def _expanded(model: ModelSpec, given: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """One estimator for each combination of the parameters that are lists."""
    if model.estimator not in (known := [*given, *get_args(Classifier)]):
        raise InputError(
            f"the model {model.name!r} has the estimator {model.estimator!r}, which is not known. "
            f"{suggestion(model.estimator, known)} Give one of your own by ",
            Arg("models"),
            ".",
        )
    lists, pairs = {key: own for key, own in model.params.items() if isinstance(own, list)}, []
    for text, chosen in combinations(lists).items():
        if model.estimator in given:
            whole = tuned = clone(given[model.estimator])
        else:
            whole = make_classifier(model.estimator, None)
            tuned = whole if model.estimator in NAMES else whole[-1]
        if unknown := [key for key in model.params if key not in tuned.get_params()]:
            raise InputError(
                f"the model {model.name!r} has no parameter {unknown[0]!r}. "
                + suggestion(unknown[0], tuned.get_params())
            )
        tuned.set_params(**model.params | chosen)
        pairs.append((f"{model.name}({text})" if text else model.name, whole))
    return pairs


def _described(value: Any) -> Any:
    """Defaults are left out, so that a library's new parameter changes nothing."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, dict):
        return {repr(_described(key)): _described(own) for key, own in value.items()}
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return {"object": tokenize(value)}
    defaults = {name: own.default for name, own in signature(type(value)).parameters.items()}
    params = {
        name: described
        for name, own in value.get_params(deep=False).items()
        if repr(described := _described(own)) != repr(_described(defaults.get(name, ...)))
    }
    # A frozen estimator keeps what it learned.
    learned = {name: own for name, own in vars(value).items() if name.endswith("_")}
    kind = f"{type(value).__module__}.{type(value).__qualname__}"
    return [kind, params, learned and tokenize(learned)]


def unpacked(packed: bytes, seed: int) -> Any:
    """Each `random_state` that is not set gets the seed."""
    try:
        estimator = cloudpickle.loads(packed)
    except ModuleNotFoundError as error:
        raise InputError(
            f"a worker lacks the package {error.name!r}, which this model needs. Install it on "
            "the workers, and run the study again."
        ) from None
    params = estimator.get_params()
    unset = [key for key in params if key.endswith("random_state") and params[key] is None]
    return estimator.set_params(**dict.fromkeys(unset, seed))
