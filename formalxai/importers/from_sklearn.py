"""Import the estimators of scikit-learn and imbalanced-learn."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from formalxai.data.schema import Schema, schema_of
from formalxai.importers.wrappers import NAIVE_BAYES
from formalxai.linear.model import LinearModel
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Regression, Vote, by_margins
from formalxai.models.imported import ImportedModel, with_unknown
from formalxai.models.links import EXP, IDENTITY
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT
from formalxai.models.tracing import encoded_column
from formalxai.models.unwrapping import has_log_link, sklearn_name
from formalxai.models.validity import Validity
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError
from formalxai.trees.ensemble import SingleTree, Tree, TreeEnsemble, after_float32_cast, assemble


def convert(black_box: BlackBox) -> ImportedModel:
    model, name = black_box.source, type(black_box.source).__name__
    if name not in _IMPORTERS:
        raise UnsupportedModelError(f"{name} is not a model family that can be imported{_REASONS.get(name, '')}.")
    if getattr(model, "n_outputs_", 1) > 1 and name != "MLPClassifier":  # that one counts its classes
        raise UnsupportedModelError(f"This {name} has several outputs.")
    return _IMPORTERS[name](black_box, schema_of(model.n_features_in_, black_box.labels))


def _tree(estimator: Any, factor: float = 1.0, margin: int = 0) -> Tree:
    tree = estimator.tree_
    return Tree(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=after_float32_cast(tree.threshold),
        nan_left=tree.missing_go_to_left,
        values=factor * tree.value[:, 0],
        margin=margin,
    )


def _forest(black_box: BlackBox, schema: Schema) -> TreeEnsemble:
    """The mean of the trees' values, which for a classifier are probabilities, not votes."""
    trees = [_tree(estimator) for estimator in getattr(black_box.source, "estimators_", [black_box.source])]
    values, classes = trees[0].values, black_box.classes
    decision = (
        Regression(scale=1 / len(trees), raw_scale=1 / len(trees)) if classes is None else Vote(classes, len(trees))
    )
    parts = assemble(trees, schema)
    parts.update(black_box=black_box, schema=schema, base=np.zeros(values.shape[1]))
    if len(trees) > 1:
        return TreeEnsemble(decision=decision, **parts)
    outcomes = values[:, 0] if classes is None else classes[values.argmax(axis=1)]
    return SingleTree(decision=decision, outcomes=outcomes, **parts)


def _gradient_boosting(black_box: BlackBox, schema: Schema) -> TreeEnsemble:
    model = black_box.source
    if model.init not in (None, "zero"):
        raise UnsupportedModelError(f"This {type(model).__name__} starts from an estimator of its own (init=).")
    trees = [_tree(tree, model.learning_rate, k) for stage in model.estimators_ for k, tree in enumerate(stage)]
    base = np.asarray(model._raw_predict_init(np.zeros((1, len(schema)), np.float32))[0], float)
    decision = by_margins(black_box.classes, len(base))
    return TreeEnsemble(black_box=black_box, schema=schema, decision=decision, base=base, **assemble(trees, schema))


def _adaboost(black_box: BlackBox, schema: Schema) -> TreeEnsemble:
    """SAMME: a tree adds its weight to the class that it predicts, and takes as much off the others together."""
    model, classes = black_box.source, black_box.classes
    assert classes is not None
    trees, total = [], model.estimator_weights_.sum()
    for estimator, weight in zip(model.estimators_, model.estimator_weights_, strict=False):  # it may stop early
        if _IMPORTERS.get(sklearn_name(estimator) or "") is not _forest or not hasattr(estimator, "tree_"):
            raise UnsupportedModelError(
                f"This {type(model).__name__} boosts a {type(estimator).__name__}, whose vote does not add up. "
                "Boost a DecisionTreeClassifier."
            )
        tree = _tree(estimator)
        is_chosen = estimator.classes_[tree.values.argmax(axis=1), None] == classes
        values = np.where(is_chosen, weight, -weight / max(len(classes) - 1, 1)) / total
        trees.append(replace(tree, values=values[:, 1:] - values[:, :1] if len(classes) == 2 else values))
    base = np.zeros(trees[0].values.shape[1])
    decision = by_margins(classes, len(base))
    return TreeEnsemble(black_box=black_box, schema=schema, decision=decision, base=base, **assemble(trees, schema))


def _histogram_boosting(black_box: BlackBox, schema: Schema) -> TreeEnsemble:
    model, columns = black_box.source, list(schema.columns)
    categorical = [] if model.is_categorical_ is None else np.flatnonzero(model.is_categorical_).tolist()
    if categorical:
        for j, values in zip(categorical, model._preprocessor.named_transformers_["encoder"].categories_, strict=True):
            columns[j] = with_unknown(encoded_column(columns[j], values))
        schema = replace(schema, columns=tuple(columns))
    # The trees see the categorical columns first, and an unknown category as NaN.
    order = np.array(categorical + [j for j in range(len(schema)) if j not in categorical])

    def tree(predictor: Any, margin: int) -> Tree:
        nodes, members = predictor.nodes, {}
        for node in np.flatnonzero(nodes["is_categorical"] & (nodes["is_leaf"] == 0)).tolist():
            bits = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]].view(np.uint8)
            known = len(columns[order[nodes["feature_idx"][node]]].categories or ()) - 1
            left = np.unpackbits(bits, count=known, bitorder="little")
            members[node] = np.append(left, nodes["missing_go_to_left"][node])
        return Tree(
            left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
            right=nodes["right"].astype(np.int64),
            feature=order[nodes["feature_idx"]],
            threshold=nodes["num_threshold"],
            nan_left=nodes["missing_go_to_left"],
            values=nodes["value"],
            members=members,
            margin=margin,
        )

    link = EXP if has_log_link(model) else IDENTITY
    trees = [tree(predictor, k) for stage in model._predictors for k, predictor in enumerate(stage)]
    return TreeEnsemble(
        black_box=black_box,
        schema=schema,
        decision=by_margins(black_box.classes, model.n_trees_per_iteration_, Regression(link)),
        validity=replace(Validity.everywhere(len(schema)), open_ended=frozenset(categorical)),
        base=np.ravel(model._baseline_prediction).astype(float),
        **assemble(trees, schema),
    )


def _linear(black_box: BlackBox, schema: Schema) -> LinearModel:
    model = black_box.source
    if model.coef_.dtype == np.float16:
        raise UnsupportedModelError(f"This {type(model).__name__} computes in float16, too coarsely to be followed.")
    slope = _dense(model.coef_).T
    if black_box.classes is None and slope.shape[1] > 1:
        raise UnsupportedModelError(f"This {type(model).__name__} has several outputs.")
    intercept = np.broadcast_to(np.asarray(model.intercept_, float).ravel(), slope.shape[1]).copy()
    return LinearModel(
        black_box=black_box,
        schema=schema,
        decision=by_margins(black_box.classes, slope.shape[1], Regression(EXP if has_log_link(model) else IDENTITY)),
        unit=FLOAT32_UNIT if model.coef_.dtype == np.float32 else FLOAT64_UNIT,
        intercept=intercept,
        slope=slope,
        missing_term=np.zeros_like(slope),
        size_slope=np.abs(slope).max(axis=1),
        size_constant=float(np.abs(intercept).max()),
        length=len(slope),
        monotone=not has_log_link(model),  # an exponential may wobble in its last bit
    )


def _support_vectors(black_box: BlackBox, schema: Schema) -> LinearModel:
    model, name = black_box.source, type(black_box.source).__name__
    if model.kernel != "linear":
        raise UnsupportedModelError(f"This {name} has the kernel {model.kernel!r}, and only 'linear' can be imported.")
    if black_box.classes is not None and len(black_box.classes) > 2:
        raise UnsupportedModelError(f"A multi-class {name} votes one against one. LinearSVC can be imported.")
    # libsvm sums over the support vectors, in terms that cancel each other.
    size = np.abs(_dense(model.dual_coef_)[0]) @ np.abs(_dense(model.support_vectors_))
    return replace(
        _linear(black_box, schema), size_slope=size, length=len(schema) + len(model.support_), monotone=False
    )


def _perceptron(black_box: BlackBox, schema: Schema) -> ImportedModel:
    from formalxai.importers.layers import perceptron  # a family is imported only by those who use it

    return perceptron(black_box, schema)


def _neighbours(black_box: BlackBox, schema: Schema) -> ImportedModel:
    from formalxai.importers.training_rows import nearest_neighbours

    return nearest_neighbours(black_box, schema)


def _naive_bayes(black_box: BlackBox, schema: Schema) -> ImportedModel:
    from formalxai.importers.naive_bayes import IMPORTERS

    return IMPORTERS[type(black_box.source).__name__](black_box, schema)


def _dense(matrix: Any) -> Array:
    return np.atleast_2d(np.array(matrix.toarray() if issparse(matrix) else matrix, float))


_FAMILIES: dict[str, Callable[[BlackBox, Schema], ImportedModel]] = {
    "DecisionTree": _forest,
    "ExtraTree": _forest,
    "RandomForest": _forest,
    "ExtraTrees": _forest,
    "GradientBoosting": _gradient_boosting,
    "HistGradientBoosting": _histogram_boosting,
    "SGD": _linear,
    "MLP": _perceptron,
}
_LINEAR = ("LogisticRegression", "RidgeClassifier", "Ridge", "Lasso", "ElasticNet", "Lars", "LassoLars")
_OTHER_LINEAR = (
    *("LinearRegression", "LinearSVC", "LinearSVR", "Perceptron", "LinearDiscriminantAnalysis"),
    *("PoissonRegressor", "GammaRegressor", "TweedieRegressor"),
    *("BayesianRidge", "ARDRegression", "HuberRegressor", "QuantileRegressor", "TheilSenRegressor", "LassoLarsIC"),
)
_IMPORTERS = (
    {family + task: importer for family, importer in _FAMILIES.items() for task in ("Classifier", "Regressor")}
    | {name + tuned: _linear for name in _LINEAR for tuned in ("", "CV")}
    | dict.fromkeys(_OTHER_LINEAR, _linear)
    | dict.fromkeys(("AdaBoostClassifier", "RUSBoostClassifier"), _adaboost)
    | {"BalancedRandomForestClassifier": _forest, "KNeighborsClassifier": _neighbours}
    | dict.fromkeys(("SVC", "SVR"), _support_vectors)
    | dict.fromkeys(NAIVE_BAYES, _naive_bayes)
)
_REASONS = {
    "KNeighborsRegressor": ": of nearest neighbours, only a KNeighborsClassifier can be",
    "AdaBoostRegressor": ": it takes a weighted median of its trees, which is no sum",
    "EasyEnsembleClassifier": ": the probabilities of its boosted members do not add up",
    "QuadraticDiscriminantAnalysis": ": it multiplies features. LinearDiscriminantAnalysis can be",
    "CalibratedClassifierCV": (
        " while it averages several calibrated models. Fit it with ensemble=False, or around a FrozenEstimator"
    ),
    **dict.fromkeys(("StackingClassifier", "StackingRegressor"), ": its final estimator gets other models' answers"),
}
