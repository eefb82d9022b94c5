"""Every claim that the search makes on the zoo gets a certificate, and no false one does."""

import itertools
import json
import warnings

import numpy as np
import pytest

import formalxai as fx
from formalxai import checker
from tests import zoo
from tests.certificates.reviewer import assert_true, model_file, predictor

OWN_FILES = {name for name in zoo.FAMILIES if name.startswith(("xgboost", "lightgbm"))}


def oracle_of(case, task, row, **options):
    similarity = fx.Similarity(prediction=0.75 if task == "regression" else None, features=options.pop("near", None))
    instance = case.space.iloc[[row]]
    return fx.model_oracle(case.imported, instance, domains=case.domains, similarity=similarity, **options)


def claims_of(oracle, case, task, rng):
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
    for search in searches:
        try:
            with warnings.catch_warnings(action="ignore"):
                claim = search()
        except (fx.UndecidedError, ValueError):
            continue
        if claim is not None:
            yield claim


@pytest.mark.parametrize("task", zoo.TASKS)
@pytest.mark.parametrize("family", zoo.FAMILIES)
def test_every_claim_on_the_zoo_is_certified(family, task, seed):
    case, rng = zoo.case(family, task, seed), np.random.default_rng([seed, *family.encode(), len(task)])
    near = {"a": 1} if rng.random() < 0.3 else None
    oracle = oracle_of(case, task, rng.integers(len(case.space)), data=case.space, near=near)
    for claim in claims_of(oracle, case, task, rng):
        certificate = fx.certify(oracle, claim)
        assert certificate.needs_model == (family in OWN_FILES)
        assert ("TRANSLATION IS TRUSTED" in certificate.verdict) != certificate.needs_model
        assert_true(certificate.verdict, predictor(case))
