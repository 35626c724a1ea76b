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
from distroc.study.functions import fingerprint_of_own_code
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
    """Return the spec with a record of each estimator, and the estimators pickled, by name."""
    for name, estimator in given.items():
        is_estimator = hasattr(estimator, "get_params") and not isinstance(estimator, type)
        if not isinstance(name, str) or not is_estimator:
            raise InputError(
                Arg("models"), f" must map names to scikit-learn estimators, and {name!r} does not."
            )
    named = []
    for model in spec.model:
        named += _expanded(model, given)
    used = {model.estimator for model in spec.model}
    named += [(name, clone(estimator)) for name, estimator in given.items() if name not in used]

    names = [name for name, _ in named]
    repeated = {name for name in names if names.count(name) > 1}
    if repeated:
        raise InputError(f"two models have the name {listing(repeated)}. Rename one.")
    unscored = [data.name for data in spec.dataset if data.path]
    if unscored and not named:
        raise InputError(
            f"no model would fit {listing(unscored)}. Add a [[model]], or give ", Arg("models"), "."
        )

    records = [
        EstimatorRecord(
            name=name,
            estimator=type(estimator).__name__,
            fingerprint=fingerprint({"": _described(estimator)}),
        )
        for name, estimator in named
    ]
    packed = {name: cloudpickle.dumps(estimator) for name, estimator in named}
    return spec.model_copy(update={"estimators": records}), packed


def _expanded(model: ModelSpec, given: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return a name and an estimator for each combination of the parameters that are lists."""
    known = [*given, *get_args(Classifier)]
    if model.estimator not in known:
        raise InputError(
            f"the model {model.name!r} has the estimator {model.estimator!r}, which is not known. "
            f"{suggestion(model.estimator, known)} Give one of your own by ",
            Arg("models"),
            ".",
        )
    lists = {key: value for key, value in model.params.items() if isinstance(value, list)}
    pairs = []
    for text, chosen in combinations(lists).items():
        if model.estimator in given:
            whole = tuned = clone(given[model.estimator])
        else:
            whole = make_classifier(model.estimator, None)
            tuned = whole if model.estimator in NAMES else whole[-1]
        unknown = [key for key in model.params if key not in tuned.get_params()]
        if unknown:
            raise InputError(
                f"the model {model.name!r} has no parameter {unknown[0]!r}. "
                + suggestion(unknown[0], tuned.get_params())
            )
        tuned.set_params(**model.params | chosen)
        pairs.append((f"{model.name}({text})" if text else model.name, whole))
    return pairs


def _described(value: Any) -> Any:
    """Describe an estimator, or one of its parameters, as JSON for a fingerprint.

    Parameters at their defaults are left out, so that a library's new parameter changes nothing.
    A library's class counts by its name, and the user's own by its code too.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if isinstance(value, dict):
        return {repr(_described(key)): _described(item) for key, item in value.items()}
    if isinstance(value, type) or not hasattr(value, "get_params"):
        own_code = fingerprint_of_own_code(value)
        return {"object": "".join([tokenize(value), *own_code])}

    declared = signature(type(value)).parameters
    params = {}
    for name, param in value.get_params(deep=False).items():
        described = _described(param)
        default = declared[name].default if name in declared else ...
        if repr(described) != repr(_described(default)):
            params[name] = described
    # A frozen estimator keeps what it learned.
    learned = {name: state for name, state in vars(value).items() if name.endswith("_")}
    class_name = f"{type(value).__module__}.{type(value).__qualname__}"
    own_code = fingerprint_of_own_code(type(value))
    return [class_name, params, tokenize(learned) if learned else {}, *own_code]


def unpacked(packed: bytes, seed: int) -> Any:
    """Unpickle an estimator, and give the seed to each `random_state` that is not set."""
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
