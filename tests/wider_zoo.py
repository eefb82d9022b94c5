"""More models for `zoo.case`, with their unusual options. Only the tests that hold a family to brute force use them."""

from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn import preprocessing as steps
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

BINARY, CLASSES, NUMBERS = ("binary",), ("binary", "multiclass"), ("regression",)
ALL, SEVERAL = (*CLASSES, *NUMBERS), ("multiclass",)


class Draft:
    """Small unfitted models for one task. The classes are 0, 1 and 2, and the numbers are positive."""

    def __init__(self, task, seed, table, target):
        self.task, self.seed, self.table, self.target = task, seed, table, target

    def pick(self, classifier, regressor, *arguments, **options):
        model = (regressor if self.task == "regression" else classifier)(*arguments, **options)
        return model.set_params(random_state=self.seed) if "random_state" in model.get_params() else model

    def tree(self, max_depth=4, **options):
        return self.pick(tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, max_depth=max_depth, **options)

    def forest(self, count=4, **options):
        return self.pick(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor, count, **options)

    def boosting(self, **options):
        kinds = ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor
        return self.pick(*kinds, n_estimators=4, learning_rate=0.5, **options)

    def xgboost(self, **options):
        return self.pick(XGBClassifier, XGBRegressor, n_estimators=4, max_depth=3, **options)

    def lightgbm(self, **options):
        small = {"n_estimators": 4, "max_depth": 3, "min_child_samples": 3, "learning_rate": 0.6, "verbose": -1}
        return self.pick(LGBMClassifier, LGBMRegressor, **small, n_jobs=1, **options)

    def catboost(self, **options):
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1, "random_seed": self.seed}
        return self.pick(CatBoostClassifier, CatBoostRegressor, 5, learning_rate=0.7, depth=3, **quiet, **options)

    def linear(self, **options):
        return self.pick(linear_model.LogisticRegression, linear_model.Ridge, **options)

    def network(self, *sizes, **options):
        kinds = neural_network.MLPClassifier, neural_network.MLPRegressor
        return self.pick(*kinds, hidden_layer_sizes=sizes, solver="lbfgs", max_iter=30, **options)

    def ebm(self):
        from interpret import glassbox

        quick = {"outer_bags": 1, "max_rounds": 20, "smoothing_rounds": 0, "interaction_smoothing_rounds": 0}
        kinds = glassbox.ExplainableBoostingClassifier, glassbox.ExplainableBoostingRegressor
        return self.pick(*kinds, **quick, validation_size=0, learning_rate=0.3, interactions=2, n_jobs=1)

    def bagging(self, member=None, **options):
        return self.pick(ensemble.BaggingClassifier, ensemble.BaggingRegressor, member, 4, **options)

    def voting(self, *members, voting="soft", **options):
        named = [(f"member{k}", member) for k, member in enumerate(members)]
        return self.pick(partial(ensemble.VotingClassifier, voting=voting), ensemble.VotingRegressor, named, **options)

    def frozen(self, model):
        return FrozenEstimator(model.fit(self.table[:100], self.target[:100]))


def _on(step, columns):
    return make_column_transformer((step, columns), remainder="passthrough")


def _filled(step):
    """A step for the numbers of a table with gaps and text."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), step)
    return make_column_transformer((numbers, ["a", "b", "c"]), (steps.OneHotEncoder(handle_unknown="ignore"), ["d"]))


def _bins(count=3, **options):
    return steps.KBinsDiscretizer(count, strategy="uniform", **options)


def _calibrated(model, method="sigmoid"):
    return CalibratedClassifierCV(model, method=method, ensemble=False, cv=2)


def _function(function):
    return steps.FunctionTransformer(function)


def _quantiles():
    return steps.QuantileTransformer(n_quantiles=9, output_distribution="normal")


def _twice():
    """`a` reaches the model as a number, as its negative and in bins."""
    return make_column_transformer(
        (steps.RobustScaler(), ["a", "b"]),
        (_function(np.negative), ["a", "c"]),
        (_bins(encode="ordinal"), ["a", "d"]),
    )


def _codes():
    """`a` is its own code."""
    return make_column_transformer(
        (SimpleImputer(strategy="most_frequent"), ["a"]),
        (make_pipeline(SimpleImputer(), _bins(encode="ordinal")), ["b", "c"]),
        (steps.OrdinalEncoder(), ["d"]),
    )


def _bends():
    """A rising curve, a falling one, one that jumps and has bins beside it, and a line."""
    return make_column_transformer(
        (make_pipeline(_function(np.log1p), steps.StandardScaler()), ["a"]),
        (make_pipeline(_function(np.negative), _function(np.exp)), ["b"]),
        (_function(np.ceil), ["c"]),
        (steps.Binarizer(threshold=1), ["c"]),
        remainder="passthrough",
    )


def _logarithm_of_target(model):
    return TransformedTargetRegressor(model, func=np.log1p, inverse_func=np.expm1)


def _catboost_at(draft, threshold):
    frozen = draft.frozen(draft.catboost())
    frozen.estimator.set_probability_threshold(threshold)
    return frozen


def _catboost_behind_imputer(draft):
    front = make_column_transformer(
        (SimpleImputer(strategy="constant", fill_value="none"), ["d"]), (steps.StandardScaler(), ["a", "b", "c"])
    )
    return make_pipeline(front, draft.catboost(cat_features=[0], max_ctr_complexity=1))


def _tuned_for_the_first_class(draft):
    scorer = make_scorer(f1_score, pos_label=0)
    return TunedThresholdClassifierCV(draft.lightgbm(sigmoid=1.5), scoring=scorer, cv=2, thresholds=7)


def _nested_classifier(draft):
    search = GridSearchCV(make_pipeline(_filled(steps.MinMaxScaler()), draft.boosting()), {}, cv=2)
    calibrated = CalibratedClassifierCV(draft.frozen(FixedThresholdClassifier(search, threshold=0.9)))
    return make_pipeline("passthrough", FixedThresholdClassifier(_calibrated(draft.frozen(calibrated)), threshold=0.7))


def _nested_regressor(draft):
    inner = TransformedTargetRegressor(draft.linear(), transformer=steps.StandardScaler())
    return GridSearchCV(_logarithm_of_target(make_pipeline(_filled(steps.RobustScaler()), inner)), {}, cv=2)


class Entry(NamedTuple):
    kind: str  # of table
    tasks: tuple[str, ...]
    make: object
    is_linear: bool = False
    has_solvers: bool = True  # it has a formula, which they decide quickly


_CTR = {"max_ctr_complexity": 1}
ENTRIES = {
    "catboost": Entry("missing", ALL, lambda d: d.catboost()),
    "catboost-depthwise": Entry("missing", SEVERAL, lambda d: d.catboost(grow_policy="Depthwise", nan_mode="Max")),
    "catboost-statistics": Entry("words", ALL, lambda d: d.catboost(cat_features=["b", "d"], **_CTR)),
    "catboost-one-hot": Entry(
        "words", SEVERAL, lambda d: d.catboost(cat_features=["d"], one_hot_max_size=9, auto_class_weights="Balanced")
    ),
    "catboost-lossguide": Entry(
        "words", BINARY, lambda d: d.catboost(cat_features=["d"], grow_policy="Lossguide", **_CTR)
    ),
    "catboost-poisson": Entry("plain", NUMBERS, lambda d: d.catboost(loss_function="Tweedie:variance_power=1.5")),
    "catboost-threshold": Entry("plain", BINARY, lambda d: _catboost_at(d, 0.7)),
    "catboost-pipeline": Entry("text", BINARY, _catboost_behind_imputer),
    "lightgbm-ordered": Entry("ordered", ALL, lambda d: d.lightgbm()),
    "adaboost": Entry("plain", CLASSES, lambda d: ensemble.AdaBoostClassifier(n_estimators=6)),
    "adaboost-weighted": Entry(
        "plain", SEVERAL, lambda d: ensemble.AdaBoostClassifier(d.tree(2, class_weight="balanced"), n_estimators=4)
    ),
    "bagging": Entry("missing", ALL, lambda d: d.bagging(max_features=3, bootstrap_features=True, max_samples=40)),
    "bagging-of-pipelines": Entry("plain", BINARY, lambda d: d.bagging(make_pipeline(steps.RobustScaler(), d.tree()))),
    "bagging-of-linear": Entry("plain", NUMBERS, lambda d: d.bagging(d.linear(), max_features=3), is_linear=True),
    "voting-soft": Entry("missing", ALL, lambda d: d.voting(d.forest(3), d.tree(), "drop", weights=[2, 0.7, 5])),
    "voting-hard": Entry(
        "plain", CLASSES, lambda d: d.voting(d.tree(1), d.tree(2), d.tree(4), voting="hard", weights=[1, 2, 3])
    ),
    "voting-of-libraries": Entry(
        "category", NUMBERS, lambda d: d.voting(d.xgboost(enable_categorical=True), d.lightgbm(), weights=[1, 3])
    ),
    "voting-of-pipelines": Entry(
        "text",
        NUMBERS,
        lambda d: d.voting(*(make_pipeline(_filled(steps.StandardScaler()), d.linear(alpha=a)) for a in (1, 50))),
        is_linear=True,
    ),
    "discriminant": Entry("plain", CLASSES, lambda d: LinearDiscriminantAnalysis("lsqr", "auto"), is_linear=True),
    "poisson": Entry("plain", NUMBERS, lambda d: linear_model.PoissonRegressor(alpha=0.1), is_linear=True),
    "gamma": Entry("plain", NUMBERS, lambda d: linear_model.GammaRegressor(alpha=0.1), is_linear=True),
    "tweedie": Entry("plain", NUMBERS, lambda d: linear_model.TweedieRegressor(power=0, alpha=0.1), is_linear=True),
    "threshold-of-ties": Entry("plain", BINARY, lambda d: FixedThresholdClassifier(d.forest(10), threshold=0.3)),
    "threshold-first-class": Entry(
        "missing", BINARY, lambda d: FixedThresholdClassifier(d.forest(max_depth=3), threshold=0.25, pos_label=0)
    ),
    "threshold-tree": Entry("plain", BINARY, lambda d: FixedThresholdClassifier(d.tree(), threshold=1.0)),
    "threshold-xgboost": Entry(
        "missing", BINARY, lambda d: FixedThresholdClassifier(d.xgboost(), threshold=0.35, pos_label=0)
    ),
    "threshold-exponential": Entry(
        "plain", BINARY, lambda d: FixedThresholdClassifier(d.boosting(loss="exponential"), threshold=0.7)
    ),
    "threshold-margin": Entry(
        "plain", BINARY, lambda d: FixedThresholdClassifier(svm.LinearSVC(), threshold=-0.3, pos_label=0), True
    ),
    "threshold-tuned": Entry("missing", BINARY, _tuned_for_the_first_class),
    "sigmoid": Entry("plain", BINARY, lambda d: _calibrated(svm.LinearSVC(class_weight="balanced")), is_linear=True),
    "sigmoid-catboost": Entry("missing", BINARY, lambda d: CalibratedClassifierCV(d.frozen(d.catboost()))),
    "isotonic-forest": Entry("plain", BINARY, lambda d: _calibrated(d.forest(6), "isotonic")),
    "isotonic-xgboost": Entry(
        "missing",
        BINARY,
        lambda d: FixedThresholdClassifier(_calibrated(d.xgboost(), "isotonic"), threshold=0.5, pos_label=0),
    ),
    "nested-classifier": Entry("text", BINARY, _nested_classifier),
    "nested-regressor": Entry("text", NUMBERS, _nested_regressor, is_linear=True),
    "logarithm-of-target": Entry("missing", NUMBERS, lambda d: _logarithm_of_target(d.xgboost())),
    "root-of-target": Entry(
        "plain", NUMBERS, lambda d: TransformedTargetRegressor(d.tree(), func=np.sqrt, inverse_func=np.square)
    ),
    "power-of-target": Entry(
        "plain", NUMBERS, lambda d: TransformedTargetRegressor(d.forest(), transformer=steps.PowerTransformer())
    ),
    "quantiles-of-target": Entry(
        "plain",
        NUMBERS,
        lambda d: TransformedTargetRegressor(
            d.lightgbm(), transformer=steps.QuantileTransformer(n_quantiles=20, output_distribution="normal")
        ),
    ),
    "target-encoder-lightgbm": Entry(
        "text", SEVERAL, lambda d: make_pipeline(_on(steps.TargetEncoder(), ["d", "b"]), d.lightgbm())
    ),
    "target-encoder-linear": Entry("text", NUMBERS, lambda d: make_pipeline(steps.TargetEncoder(), d.linear()), True),
    "bins-forest": Entry("text", SEVERAL, lambda d: make_pipeline(_filled(_bins(4)), d.forest(max_depth=5))),
    "bins-tree": Entry("plain", BINARY, lambda d: make_pipeline(steps.StandardScaler(), _bins(), d.tree(6))),
    "bins-xgboost": Entry("plain", BINARY, lambda d: make_pipeline(_bins(4), d.xgboost())),
    "bins-linear": Entry("text", BINARY, lambda d: make_pipeline(_filled(_bins()), d.linear()), is_linear=True),
    "bins-beside-slopes": Entry(
        "plain",
        (*SEVERAL, *NUMBERS),
        lambda d: make_pipeline(
            make_column_transformer(
                (make_pipeline(_function(np.negative), _bins(encode="ordinal")), ["a", "b"]),
                (steps.Binarizer(threshold=1), ["b", "d"]),
                (steps.StandardScaler(), ["a", "c"]),
            ),
            d.linear(),
        ),
        is_linear=True,
    ),
    "binarizer": Entry("plain", BINARY, lambda d: make_pipeline(steps.Binarizer(threshold=0.1), d.boosting())),
    "power": Entry("text", BINARY, lambda d: make_pipeline(_filled(steps.PowerTransformer()), d.lightgbm())),
    "box-cox": Entry(
        "plain",
        BINARY,
        lambda d: make_pipeline(steps.MinMaxScaler((1, 2)), steps.PowerTransformer("box-cox"), d.forest()),
    ),
    "quantiles": Entry(
        "missing", BINARY, lambda d: make_pipeline(steps.QuantileTransformer(n_quantiles=9), d.xgboost())
    ),
    "functions": Entry(
        "missing",
        SEVERAL,
        lambda d: make_pipeline(
            make_column_transformer(
                (_function(np.log1p), ["a"]),
                (make_pipeline(_function(np.negative), _function(np.exp)), ["b", "c"]),
                (_function(np.sqrt), ["d"]),
            ),
            d.xgboost(),
        ),
    ),
    "gaussian-twice": Entry(
        "plain",
        BINARY,
        lambda d: FixedThresholdClassifier(
            make_pipeline(_twice(), naive_bayes.GaussianNB()), threshold=0.2, pos_label=0
        ),
        is_linear=True,
    ),
    "gaussian-quantiles": Entry(
        "text", SEVERAL, lambda d: make_pipeline(_filled(_quantiles()), naive_bayes.GaussianNB()), is_linear=True
    ),
    "multinomial": Entry(
        "plain", BINARY, lambda d: _calibrated(make_pipeline(steps.MinMaxScaler(), naive_bayes.MultinomialNB())), True
    ),
    "complement-clipped": Entry(
        "plain",
        SEVERAL,
        lambda d: make_pipeline(steps.MinMaxScaler(clip=True), naive_bayes.ComplementNB(norm=True)),
        is_linear=True,
    ),
    "bernoulli": Entry(
        "plain", SEVERAL, lambda d: make_pipeline(_function(np.cbrt), naive_bayes.BernoulliNB(binarize=0.3)), True
    ),
    "categorical": Entry("words", BINARY, lambda d: make_pipeline(_codes(), naive_bayes.CategoricalNB()), True),
    "functions-network": Entry("plain", SEVERAL, lambda d: make_pipeline(_bends(), d.network(6, 4)), has_solvers=False),
    "deep-network": Entry(
        "text", ALL, lambda d: make_pipeline(_filled(steps.StandardScaler()), d.network(7, 6, 5)), has_solvers=False
    ),
    "neighbours": Entry(
        "text",
        CLASSES,
        lambda d: make_pipeline(_filled(steps.StandardScaler()), neighbors.KNeighborsClassifier(algorithm="ball_tree")),
        has_solvers=False,
    ),
    "functions-neighbours": Entry(
        "plain", SEVERAL, lambda d: make_pipeline(_bends(), neighbors.KNeighborsClassifier(4)), has_solvers=False
    ),
    "threshold-network": Entry(
        "text",
        BINARY,
        lambda d: FixedThresholdClassifier(make_pipeline(_filled(_bins()), d.network(6)), threshold=0.3, pos_label=0),
        is_linear=True,
    ),
    "logarithm-network": Entry("plain", NUMBERS, lambda d: _logarithm_of_target(d.network(6)), is_linear=True),
    "ebm": Entry("text", BINARY, lambda d: d.ebm()),
    "functions-linear": Entry("plain", NUMBERS, lambda d: make_pipeline(_bends(), d.linear()), is_linear=True),
}
if find_spec("imblearn"):
    from imblearn import ensemble as balanced
    from imblearn import pipeline as sampling
    from imblearn.over_sampling import SMOTE
    from imblearn.under_sampling import RandomUnderSampler

    ENTRIES |= {
        "smote": Entry("plain", SEVERAL, lambda d: sampling.make_pipeline(steps.StandardScaler(), SMOTE(), d.tree())),
        "undersampled": Entry(
            "plain", BINARY, lambda d: sampling.make_pipeline(RandomUnderSampler(), d.linear()), True
        ),
        "balanced-forest": Entry("plain", SEVERAL, lambda d: balanced.BalancedRandomForestClassifier(4)),
        "balanced-bagging": Entry(
            "plain", BINARY, lambda d: balanced.BalancedBaggingClassifier(n_estimators=4, max_features=3)
        ),
        "rusboost": Entry("plain", BINARY, lambda d: balanced.RUSBoostClassifier(n_estimators=5)),
    }
CASES = [(family, task) for family, entry in ENTRIES.items() for task in entry.tasks]
WITH_CERTIFICATES = [(family, task) for family, task in CASES if not family.endswith("neighbours")]
