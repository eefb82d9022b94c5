"""A narrowed space gives the answers that the model's own predict gives on just its points."""

import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import formalxai as fx
from tests import brute, zoo
from tests.test_encodings import FORMS

pytestmark = pytest.mark.filterwarnings(
    "ignore:X does not have valid feature names", "ignore::formalxai.FormalXAIWarning"
)
TOLERANCE = 0.777
DUMMIES = ["d_0", "d_1", "d_2"]
ON_NUMBERS = ["tree", "forest-of-ties", "xgboost-zero-missing", "logistic"]
ON_CATEGORIES = ["lightgbm-categories", "one-hot-logistic", "sparse-xgboost", "one-hot-network"]


@dataclass(frozen=True)
class World:
    """Every point of a space: as `features`, and as the `rows` that the model takes."""

    model: object
    options: dict
    features: pd.DataFrame
    rows: pd.DataFrame
    predictions: np.ndarray
    row: int = 0

    def only(self, kept, **options):
        assert kept[self.row]
        features, rows = (table[kept].reset_index(drop=True) for table in (self.features, self.rows))
        return World(self.model, self.options | options, features, rows, self.predictions[kept], kept[: self.row].sum())

    @property
    def instance(self):
        return self.rows.iloc[[self.row]]

    @property
    def differs(self):
        own = self.features.iloc[self.row]
        return ~((self.features == own) | (self.features.isna() & own.isna())).to_numpy()

    @property
    def changed(self):
        if "similarity" in self.options:
            return np.abs(self.predictions.astype(float) - float(self.predictions[self.row])) > TOLERANCE
        return self.predictions != self.predictions[self.row]

    @property
    def sufficient(self):
        return brute.sufficient_sets(self.differs, self.changed)

    def oracle(self, **options):
        return fx.model_oracle(self.model, self.instance, **self.options, **options)

    def position_of(self, point):
        """It fails for a point outside the space."""
        assert list(point.index) == list(self.rows)
        same = (self.rows.astype(object) == point) | (self.rows.isna() & point.isna())
        (position,) = np.flatnonzero(same.all(axis=1))
        return position


def _options(task, **options):
    return options | ({"similarity": fx.Similarity(prediction=TOLERANCE)} if task == "regression" else {})


def plain_world(family, task, seed):
    case = zoo.case(family, task, seed)
    options = _options(task, domains=case.domains, data=case.space)
    return World(case.imported, options, case.space, case.space, case.predictions)


@cache
def grouped_world(family, task, seed):
    """The zoo's numbers, with three dummies that lie apart, and a fourth value for which none is on."""
    (classifier, regressor), options, kind, _ = zoo.FAMILIES[family.removeprefix("scaled-")]
    base, rng = zoo.case("tree" if kind == "missing" else "logistic", "regression", seed), np.random.default_rng(seed)
    features = base.space[base.space.d == 0].drop(columns="d").merge(pd.Series([*DUMMIES, "<none>"], name="d"), "cross")
    dummies = pd.get_dummies(features.d, dtype=[bool, np.uint8, float][seed % 3])[DUMMIES]
    rows = features.join(dummies)[["a", "d_1", "b", "d_0", "d_2", "c"]]
    target = features.fillna(1)[["a", "b", "c"]] @ rng.normal(size=3) + dummies.astype(float) @ rng.normal(0, 2, 3)
    if task != "regression":
        target = pd.qcut(target + rng.normal(size=len(rows)) / 2, 2 if task == "binary" else 3, labels=False)
    model = (regressor if task == "regression" else classifier)(**options)
    model = model.set_params(random_state=seed) if "random_state" in model.get_params() else model
    if family.startswith("scaled-"):
        model = make_pipeline(make_column_transformer((StandardScaler(), list(rows)[::-1])), model)
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows, target)
    domains = {name: base.domains[name] for name in "abc"}
    options = _options(task, domains=domains, data=rows, groups={"d": DUMMIES})
    return World(fx.import_model(model), options, features[["a", "d", "b", "c"]], rows, model.predict(rows))


def _condition(values, rng):
    """A random condition, and which of a column's values meet it."""
    distinct = values.dropna().unique().tolist()
    missing = bool(values.isna().any() and rng.random() < 0.4)
    if isinstance(distinct[0], str) or rng.random() < 0.3:
        chosen = [distinct[k] for k in rng.permutation(len(distinct))[:2]]
        return fx.Categorical(chosen, missing=missing), values.isin(chosen) | (values.isna() & missing)
    low, high = sorted(rng.choice([-np.inf, *distinct, np.inf], 2, replace=False).tolist())
    return fx.Real(low, high, missing=missing), values.between(low, high) | (values.isna() & missing)


def narrowed(world, rng, may_have_radius=True):
    """Around a random row: three impossible boxes and, every other time, a radius."""
    world, entries = replace(world, row=rng.integers(len(world.rows))), []
    kept = np.ones(len(world.rows), bool)
    while len(entries) < 3:
        names = rng.choice(list(world.features), rng.choice([1, 2, 2, 2, 3]), replace=False).tolist()
        conditions, meets = zip(*(_condition(world.features[name], rng) for name in names), strict=True)
        if not (is_inside := np.all(meets, axis=0))[world.row]:
            entries.append(dict(zip(names, conditions, strict=True)))
            kept &= ~is_inside
    radius = 1.9 if rng.random() < 0.5 and may_have_radius else None
    for name, domain in world.options["domains"].items():
        if radius is not None and isinstance(domain, fx.Integer):
            values = world.features[name]
            kept &= ~((values - values[world.row]).abs() > radius * values.std(ddof=0)).to_numpy()
    return world.only(kept, impossible=entries, radius=radius)


def world_of(name, seed, **options):
    """The task changes with the seed and the family, so that few cases meet all three."""
    task = zoo.TASKS[(seed + len(name)) % 3]
    make = grouped_world if name.startswith("grouped-") else plain_world
    return narrowed(
        make(name.removeprefix("grouped-"), task, seed), np.random.default_rng([seed, *name.encode()]), **options
    )


GROUPED = ["tree", "forest", "lightgbm-zero-missing", "scaled-logistic", "scaled-boosting", "scaled-one-hot-network"]
WORLDS = [*ON_NUMBERS, *ON_CATEGORIES, *(f"grouped-{family}" for family in GROUPED)]
every_world = pytest.mark.parametrize("name", WORLDS)


@every_world
def test_every_back_end_finds_the_sufficient_sets(name, seed):
    world = world_of(name, seed)
    expected, differs = world.sufficient, world.differs
    for backend in ["search", "smt", "cvc5"] if name.endswith(("logistic", "network")) else ["search", "sat", "smt"]:
        oracle = world.oracle(backend=backend)
        assert oracle.feature_names == tuple(world.features)
        assert {fixed for fixed in brute.subsets(4) if oracle.is_waxp(fixed)} == expected
        for fixed in sorted(set(brute.subsets(4)) - expected)[-1:]:
            position = world.position_of(oracle.counterexample(fixed))
            assert world.changed[position]
            assert not differs[position, list(fixed)].any()


@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("neighbours", "multiclass"),
        ("deep-network", "binary"),
        ("ebm", "binary"),
        ("catboost-statistics", "multiclass"),
        ("quantiles-of-target", "regression"),
        ("bins-beside-slopes", "binary"),
    ],
)
def test_the_rarer_models_follow_too(family, task, seed):
    world = narrowed(plain_world(family, task, seed), np.random.default_rng(seed))
    assert set(fx.enumerate_explanations(world.oracle()).axps) == brute.minimal(world.sufficient)


@pytest.mark.parametrize("name", ["tree", "xgboost-zero-missing", "one-hot-logistic", "grouped-forest"])
def test_every_export_finds_them(name, seed):
    world = world_of(name, seed)
    expected = world.sufficient
    for write, proves in [FORMS["smt2"]] if "logistic" in name else FORMS.values():
        text = write(world.model, world.instance, **world.options)
        assert "leaving out 3 impossible combinations" in text
        assert {fixed for fixed in brute.subsets(4) if proves(text, fixed)} == expected


@every_world
def test_explanations_and_scores(name, seed):
    world = world_of(name, seed)
    oracle, sufficient = world.oracle(), world.sufficient
    axps, listed = brute.minimal(sufficient), fx.enumerate_explanations(oracle)
    assert (set(listed.axps), set(listed.cxps)) == (axps, brute.cxps(sufficient, 4))
    assert all(world.changed[world.position_of(cxp.witness)] for cxp in listed.cxps)
    assert set(fx.relevant_features(oracle)) == {j for axp in axps for j in axp}
    audit = fx.audit_protected(oracle, [0, 1])
    assert (audit.flips, audit.relevant) == ((2, 3) not in sufficient, any({0, 1} & set(axp) for axp in axps))

    expected, options = np.array(brute.nushap(sufficient, 4), float), world.options
    assert fx.NuShapExplainer(world.model, **options)(world.instance).values[0] == pytest.approx(expected)
    sampled = fx.NuShapExplainer(world.model, method="sampling", epsilon=0.03, alpha=1e-6, **options)
    assert sampled(world.instance).values[0] == pytest.approx(expected, abs=0.03)


@every_world
def test_a_rule_holds_and_cannot_be_widened(name, seed):
    world = world_of(name, seed)
    rule, data = fx.find_rule(world.oracle()), world.options["data"]
    covered = rule.covers(world.rows)
    assert covered[world.row]
    assert not world.changed[covered].any()
    assert rule.covers(data).sum() == covered.sum() == round(rule.coverage * len(data))

    def meets(feature):
        values, condition = world.features[feature], rule.conditions[feature]
        is_listed = isinstance(condition, fx.Categorical)
        present = values.isin(condition.values) if is_listed else values.between(condition.low, condition.high)
        return (present | (values.isna() & condition.missing)).to_numpy()

    for dropped in rule.conditions:
        others = [meets(feature) for feature in rule.conditions if feature != dropped]
        assert np.all([world.changed, *others], axis=0).any()


@every_world
def test_a_counterfactual_has_the_least_cost(name, seed):
    world = world_of(name, seed)
    weights = dict(zip(world.features, (1.0, 1.3, 1.7, 2.9), strict=True))
    costs = world.differs @ np.array([*weights.values()])
    requests = [(None, world.changed)]
    if "similarity" not in world.options:
        requests += [(label, world.predictions == label) for label in np.unique(world.predictions).tolist()]
    for target, is_wanted in requests:
        found = fx.find_counterfactual(world.oracle(), target=target, cost="l0", weights=weights)
        assert (found is not None) == is_wanted.any()
        if found is not None:
            assert is_wanted[world.position_of(found.point)]
            assert found.cost == pytest.approx(costs[is_wanted].min())
