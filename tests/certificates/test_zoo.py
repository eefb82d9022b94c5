"""Every claim that the search makes on the zoo gets a certificate, and no false one does."""

import itertools
import warnings
from itertools import product

import numpy as np
import pytest

import formalxai as fx
from tests import brute, wider_zoo, zoo
from tests.certificates.reviewer import assert_true, predictor


def oracle_of(case, task, row, **options):
    similarity = fx.Similarity(prediction=0.75 if task == "regression" else None, features=options.pop("near", None))
    instance = case.space.iloc[[row]]
    return fx.model_oracle(case.imported, instance, domains=case.domains, similarity=similarity, **options)


def claims_of(oracle, case, task, rng, turn=slice(None)):
    """What the searches say of one instance."""
    other = rng.choice(case.predictions)
    target = (float(other) - 0.3, None) if task == "regression" else other
    searches = [
        lambda: fx.find_axp(oracle),
        lambda: fx.find_cxp(oracle),
        lambda: fx.nushap(oracle, method="exact"),
        lambda: fx.find_rule(oracle),
        lambda: fx.find_counterfactual(oracle, cost=rng.choice(["l1", "l2", "l0"])),
        lambda: fx.find_counterfactual(oracle, target=target, weights={"a": 0.3}, max_changes=2, fixed=["b"]),
    ]
    for search in searches[turn]:
        try:
            with warnings.catch_warnings(action="ignore"):
                claim = search()
        except (fx.UndecidedError, ValueError):
            continue
        if claim is not None:
            yield claim


def certify_all(oracle, case, task, seed, rng):
    """A family's three tasks share the searches among them, in another way for each seed."""
    turn = slice((zoo.TASKS.index(task) + seed) % 3, None, 3)
    if not oracle.is_waxp(oracle.feature_names):  # the prediction changes within a tolerance
        with pytest.raises(fx.InputError, match="The claim is false"):
            fx.certify(oracle, oracle.feature_names)
        return []
    claims = list(claims_of(oracle, case, task, rng, turn)) or [oracle.feature_names]
    certificates = []
    for claim in claims:
        try:
            certificates.append(fx.certify(oracle, claim))
            assert_true(certificates[-1].verdict, predictor(case))
        except fx.UndecidedError as error:
            assert "close call" in str(error)
            assert has_rounded_tie(case)
    return certificates


def has_rounded_tie(case):
    """Whether two classes tie somewhere, in a model that has leaves such as 1/3."""
    margins = np.sort(case.imported.margins(case.imported.read(case.space, "space").points()), axis=1)
    return (margins[:, -1] - margins[:, -2] < 1e-12).any() and (case.imported.values % 2**-20).any()


@zoo.by_family_and_task(
    [*itertools.product(zoo.FAMILIES, zoo.TASKS), *wider_zoo.WITH_CERTIFICATES], turn=1, quick_every=2
)
def test_every_claim_on_the_zoo_is_certified(family, task, seed):
    case, rng = zoo.case(family, task, seed), np.random.default_rng([seed, *family.encode(), len(task)])
    near = {"a": 1} if rng.random() < 0.3 else None
    oracle = oracle_of(case, task, rng.integers(len(case.space)), data=case.space, near=near)
    for certificate in certify_all(oracle, case, task, seed, rng):
        assert certificate.needs_model == family.startswith(("xgboost", "lightgbm")) or family not in zoo.FAMILIES
        assert ("TRANSLATION IS TRUSTED" in certificate.verdict) != certificate.needs_model


@zoo.by_family_and_task(
    product(["tree", "forest-of-ties", "xgboost-categories", "one-hot-logistic", "one-hot-network"], zoo.TASKS), turn=0
)
def test_claims_in_a_narrowed_space_are_certified(family, task, seed):
    case, rng = zoo.case(family, task, seed), np.random.default_rng([seed, *family.encode(), len(task)])
    row = rng.choice(np.flatnonzero((case.space["a"] == 1) & (case.space["b"] == 0)))
    impossible = [{"a": fx.Integer(2, 3), "b": fx.Integer(-1, 0)}, {"a": fx.Integer(0, 0), "c": fx.Categorical([0])}]
    oracle = oracle_of(case, task, row, data=case.space, impossible=impossible, radius=1.5)
    for certificate in certify_all(oracle, case, task, seed, rng):
        assert certificate.verdict.count("except where") == 2


@pytest.mark.parametrize(
    ("family", "backend"), [("xgboost", "sat"), ("forest-of-ties", "smt"), ("tree", "sat"), ("logistic", "smt")]
)
def test_an_oracle_of_any_back_end_gives_certificates(family, backend):
    case = zoo.case(family, "binary", 0)
    oracle = oracle_of(case, "binary", 7, backend=backend)
    for claim in (fx.find_axp(oracle), fx.find_cxp(oracle), fx.nushap(oracle, method="exact")):
        assert_true(fx.certify(oracle, claim).verdict, predictor(case))


@pytest.mark.parametrize("family", ["tree", "forest-of-ties", "lightgbm", "logistic"])
def test_a_set_is_certified_exactly_if_it_is_sufficient(family, seed):
    case, row = zoo.case(family, "multiclass", seed), 31 + seed
    oracle = oracle_of(case, "multiclass", row)
    sufficient = brute.sufficient_sets(case.differs(case.space, row), case.changed(case.predictions, row))
    for features in brute.subsets(4):
        if features in sufficient:
            assert "are sufficient" in fx.certify(oracle, features).verdict
        else:
            with pytest.raises(ValueError, match="The claim is false"):
                fx.certify(oracle, features)
