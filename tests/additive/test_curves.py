"""Models with curves on real ranges, against their own `predict` on dense grids."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, PowerTransformer, QuantileTransformer

import formalxai as fx
from formalxai import checker
from formalxai.certificates.reviewing import check_against
from tests import brute, zoo
from tests.importers.test_last_bits import floats_that_fall
from tests.test_encodings import smt_proves

RNG = np.random.default_rng(0)
Y = np.arange(120) % 3
X = np.abs(3 + RNG.normal(size=(3, 3))[Y] + RNG.normal(size=(120, 3)) * RNG.uniform(0.3, 1.5, (3, 3))[Y])
HOLES = np.where(RNG.random(X.shape) < 0.05, np.nan, X)
MODELS = {
    "gaussian": lambda: make_pipeline(SimpleImputer(), GaussianNB()),
    "power": lambda: make_pipeline(SimpleImputer(), PowerTransformer(), LogisticRegression()),
    "quantiles": lambda: make_pipeline(SimpleImputer(), QuantileTransformer(n_quantiles=12), GaussianNB()),
    "floor": lambda: make_pipeline(SimpleImputer(), FunctionTransformer(np.floor), GaussianNB()),
    "clipped": lambda: make_pipeline(SimpleImputer(), MinMaxScaler(clip=True), LogisticRegression(C=30)),
}
BOX = {0: fx.Real(2.5), 1: fx.Real(high=3)}


@cache
def fitted(name, dtype="float64"):
    model = MODELS[name]().fit(HOLES.astype(dtype), Y)
    return model, fx.import_model(model)


class Grid:
    """An oracle for a random row in a narrowed space, and many points of that space."""

    def __init__(self, name, dtype, narrowing, seed, backend="auto"):
        (model, self.imported), self.rng = fitted(name, dtype), np.random.default_rng([seed, *name.encode()])
        self.row = self.rng.choice(X[(X[:, 0] < 2.5) | (X[:, 1] > 3)], 1).astype(dtype)
        axes = [np.append(np.linspace(0, 7, 22), own) for own in self.row[0]]
        domains = dict.fromkeys(range(3), fx.Real(0, 7))
        self.options = {"data": X.astype(dtype), "domains": domains}
        if narrowing == "open":
            domains[0], axes[0] = fx.Real(0), np.append(axes[0], [8, 10, 15, 30, 1e3, 1e6])
        if narrowing == "boxes":
            domains[2], axes[2] = fx.Real(0, 7, missing=True), np.append(axes[2], np.nan)
            self.options |= {"impossible": [BOX], "similarity": fx.Similarity(features={1: 0.05})}
        points = np.array(np.meshgrid(*axes), dtype).reshape(3, -1).T
        self.moves = np.nan_to_num(np.abs(points.astype(float) - self.row) / X.std(axis=0), nan=1)
        keeps = ~((points[:, 0] >= 2.5) & (points[:, 1] <= 3)) if narrowing == "boxes" else np.ones(len(points), bool)
        if narrowing == "radius":
            self.options["radius"], keeps = 1.5, (self.moves < 1.499).all(axis=1)
        self.points, self.moves, self.predictions = points[keeps], self.moves[keeps], model.predict(points[keeps])
        self.oracle = fx.model_oracle(self.imported, self.row, backend=backend, **self.options)
        self.changed = self.predictions != self.oracle.prediction

    def certify(self, claim):
        assert check_against(fx.certify(self.oracle, claim).content, self.imported).startswith("PROVEN")


SPACES = pytest.mark.parametrize(
    ("name", "dtype", "narrowing"),
    [
        ("gaussian", "float32", "boxes"),
        pytest.param("gaussian", "float64", "open", marks=pytest.mark.slow),
        pytest.param("quantiles", "float64", "boxes", marks=pytest.mark.slow),
        pytest.param("power", "float64", "open", marks=pytest.mark.slow),
        pytest.param("floor", "float64", "radius", marks=pytest.mark.slow),
        pytest.param("clipped", "float32", "boxes", marks=pytest.mark.slow),
    ],
)


@SPACES
def test_no_point_of_a_grid_refutes_what_is_sufficient(name, dtype, narrowing, seed):
    """Every other answer has a counterexample that `predict` confirms. The export and a solver must agree."""
    grid = Grid(name, dtype, narrowing, seed)
    solver = fx.model_oracle(grid.imported, grid.row, backend="smt", **grid.options)
    text = fx.encodings.smtlib(grid.imported, grid.row, **grid.options)
    unrefuted = brute.sufficient_sets(grid.moves > 0, grid.changed)
    for fixed in brute.subsets(3):
        is_sufficient = grid.oracle.counterexample(fixed) is None
        assert is_sufficient == grid.oracle.is_waxp(fixed) == solver.is_waxp(fixed)
        assert fixed in unrefuted or not is_sufficient
        assert len(fixed) != 2 or smt_proves(text, fixed) == is_sufficient
    exact = fx.nushap(grid.oracle, method="exact")
    np.testing.assert_allclose(fx.nushap(grid.oracle, method="sampling", epsilon=0.03).values, exact.values, atol=0.03)
    grid.certify(exact)


@SPACES
def test_no_point_of_a_grid_is_nearer_than_a_counterfactual(name, dtype, narrowing, seed):
    grid = Grid(name, dtype, narrowing, seed)
    target = (grid.oracle.prediction + 1) % 3
    for norm, options in ((1, {}), (2, {"target": target}), (0, {"target": target, "max_changes": 2})):
        is_wanted = grid.predictions == target if options else grid.changed
        is_wanted &= (grid.moves > 0).sum(axis=1) <= options.get("max_changes", 3)
        least = np.linalg.norm(grid.moves[is_wanted], norm, axis=1).min(initial=np.inf)
        if (found := fx.find_counterfactual(grid.oracle, cost=f"l{norm}", **options)) is None:
            assert least == np.inf
            continue
        assert found.optimal and 0.99 * found.cost <= found.lower_bound <= least * (1 + 1e-6)
        if norm == 1 + seed % 2:
            grid.certify(found)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "narrowing"), [("gaussian", "open"), ("power", "boxes")])
def test_a_rule_covers_no_point_of_a_grid_that_predicts_otherwise(name, narrowing, seed):
    grid = Grid(name, "float64", narrowing, seed)
    rule = fx.find_rule(grid.oracle)
    assert not (rule.covers(grid.points) & grid.changed).any()
    grid.certify(rule)


def narrow_class_inside_a_wide_one():
    """Class 1 wins only from 5 − reach to 5 + reach, so the worst case of class 0 is a vertex."""
    model = GaussianNB(var_smoothing=0).fit([[-95.0], [105], [4.99], [5.01]], [0, 0, 1, 1])
    return model, np.sqrt(2 * np.log(1e4) / (1e4 - 1e-4))


@pytest.mark.parametrize("domain", [fx.Real(0, 9), fx.Real(0), fx.Real(), fx.Integer(0, 1_000)])
def test_the_worst_case_may_be_a_vertex(domain):
    model, reach = narrow_class_inside_a_wide_one()
    oracle = fx.model_oracle(model, [0.0], domains={0: domain})
    assert oracle.counterexample([])[0] == pytest.approx(5)
    found = fx.find_counterfactual(oracle)
    assert found.optimal and found.cost == pytest.approx(5 if isinstance(domain, fx.Integer) else 5 - reach, rel=1e-6)


def test_an_open_domain_is_refused_where_float32_overflows():
    model = GaussianNB().fit(np.float32([[4], [6], [-95], [105]]), [0, 0, 1, 1])
    with np.errstate(over="ignore"):
        assert model.predict(np.float32([[50], [1e30]])).tolist() == [1, 0]
    with pytest.raises(fx.InputError, match="needs bounds for 'x0'"):
        fx.model_oracle(model, np.float32([[50]]), domains={0: fx.Real(50)})


def test_a_vertex_between_two_whole_numbers_is_out_of_their_reach():
    model, _ = narrow_class_inside_a_wide_one()
    model.theta_ += 0.5
    oracle = fx.model_oracle(model, [0.0], domains={0: fx.Integer(0, 1_000)})
    assert "are sufficient" in fx.certify(oracle, []).verdict
    assert smt_proves(fx.encodings.smtlib(model, [0.0], domains={0: fx.Integer(0, 1_000)}))


@pytest.mark.parametrize("row", [[np.nan, 2.0, 2.0], [1.0, 2.0, 2.0]])
def test_the_nearest_change_may_be_to_or_from_missing(row):
    model, imported = fitted("gaussian", "float32")
    domains, row = {0: fx.Real(0, 7, missing=True)}, np.float32([row])
    oracle = fx.model_oracle(imported, row, data=np.float32(X), domains=domains)
    for target in set(range(3)) - {oracle.prediction}:
        found = fx.find_counterfactual(oracle, target=target, weights={0: 0.05})
        assert found.optimal and model.predict(np.float32([found.point])) == target


def test_a_tie_on_a_plateau_is_put_to_the_model():
    model = make_pipeline(MinMaxScaler(clip=True), LogisticRegression()).fit([[0.0], [1.0]], [0, 1])
    model[-1].coef_, model[-1].intercept_ = np.ones((1, 1)), np.array([-1.0])
    assert fx.model_oracle(model, [2.0], domains={0: fx.Real(1, 9)}).is_waxp([])


def test_a_bend_is_enclosed_where_its_function_falls():
    run = floats_that_fall(np.cbrt, 17.0)[0]
    model = make_pipeline(FunctionTransformer(np.cbrt), LogisticRegression()).fit([[1.0], [99.0]], [0, 1])
    (bend,) = fx.model_oracle(model, run[:1, None], domains={0: fx.Real(1, 99)}).problem.model.bends.values()
    values, (least, most) = np.cbrt(run), bend.bounds(run.astype(float))
    assert np.array_equal(bend.at(np.append(run, np.nan)), np.append(values, np.nan), equal_nan=True)
    assert (least <= np.minimum.accumulate(values[::-1])[::-1]).all() and (most >= np.maximum.accumulate(values)).all()


@pytest.mark.parametrize("final", [LogisticRegression(), GaussianNB()])
def test_a_group_of_dummies_that_are_bent(final):
    table = pd.DataFrame(np.eye(3)[(Y + (X[:, 1] > 3)) % 3], columns=list("abc")).assign(d=X[:, 0].round())
    model = make_pipeline(FunctionTransformer(np.log1p), final).fit(table, Y)
    space = table[["a", "b", "c"]].drop_duplicates().merge(pd.DataFrame({"d": np.arange(8.0)}), how="cross")
    oracle = fx.model_oracle(model, space[3:4], data=space, groups={"g": list("abc")}, domains={"d": fx.Integer(0, 7)})
    differs = (space != space.iloc[3]).to_numpy()
    changed = model.predict(space) != oracle.prediction
    sufficient = brute.sufficient_sets(np.column_stack([differs[:, :3].any(axis=1), differs[:, 3]]), changed)
    scores = fx.nushap(oracle, method="exact")
    np.testing.assert_allclose(scores.values, np.array(brute.nushap(sufficient, 2), float))
    assert check_against(fx.certify(oracle, scores).content, fx.import_model(model)).startswith("PROVEN")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(("family", "task"), [("gaussian-twice", "binary"), ("functions-linear", "regression")])
def test_shapley_values_of_a_margin_add_up(family, task):
    case = zoo.case(family, task, 0)
    row, reference = case.space[17:18], case.space[-1:]

    def margin(rows):
        if task == "regression":
            return case.model.predict(rows)
        pipeline = case.model.estimator_
        return pipeline[-1].predict_joint_log_proba(pipeline[:-1].transform(rows))[:, 1]

    found = fx.PairwiseExplainer(case.imported, output="raw")(row, reference)
    np.testing.assert_allclose(found.values[0], brute.pairwise(margin, row, reference), atol=1e-9)
    assert found.base_values[0] == pytest.approx(margin(reference)[0])
    margins, differs = margin(case.space), case.differs(case.space, 17)
    expected = brute.shapley(lambda fixed: margins[~differs[:, list(fixed)].any(axis=1)].mean(), 4)
    found = fx.theoretical_shap(case.imported, row, domains=case.domains, output="raw")
    np.testing.assert_allclose(np.ravel(found.values), np.array(expected, float), atol=1e-9)


def test_the_reviewer_takes_the_knots_from_the_model():
    """With a flat curve, the certificate's own translation proves a claim that is false of the model."""
    model = make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()).fit([[0.0], [9.0]], [0, 1])
    oracle = fx.model_oracle(model, [0.0], domains={0: fx.Real(0, 1)})
    document = json.loads(fx.certify(oracle, []).content)
    document["space"]["features"][0]["values"] = [[0, 9]]
    for knots, reason in (([[0, 0, 0], [9, 0, 0]], "A bound in a proof"), ([[0, 0, 0]], "no knots around it")):
        document["model"]["columns"][0]["knots"] = knots
        assert len(knots) == 1 or checker.check(json.dumps(document).encode()).startswith("PROVEN")
        with pytest.raises(checker.Rejected, match=reason):
            check_against(json.dumps(document).encode(), fx.import_model(model))


def test_a_member_with_a_bend_is_refused_by_name():
    model = VotingRegressor([("bent", make_pipeline(PowerTransformer(), Ridge())), ("plain", Ridge())]).fit(X, Y)
    with pytest.raises(fx.UnsupportedModelError, match="member Ridge has a step that bends"):
        fx.import_model(model)
