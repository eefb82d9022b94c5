"""Certificates of networks over real ranges, and what the checker makes of forged ones."""

import json

import numpy as np
import pytest
from sklearn.preprocessing import PowerTransformer

import formalxai as fx
from formalxai import checker
from formalxai.certificates.reviewing import check_against
from tests.networks.test_real_ranges import fitted, quantiles

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    ("hidden", "task", "options"),
    [
        ((12,), "binary", {"dtype": np.float32}),
        ((6, 5, 4), "multiclass", {}),
        ((8, 6), "regression", {}),
        pytest.param((8,), "multiclass", {"step": quantiles}, marks=pytest.mark.slow),
        pytest.param((6, 4), "binary", {"step": PowerTransformer}, marks=pytest.mark.slow),
    ],
)
def test_every_kind_of_claim_is_certified_and_reviewed(hidden, task, options, seed):
    model, data, rng = fitted(hidden, task, seed, width=3, **options)
    similarity = fx.Similarity(prediction=1.0 if task == "regression" else None)
    oracle = fx.model_oracle(model, rng.choice(data)[None], data=data, similarity=similarity)
    claims = [fx.find_axp(oracle), fx.find_cxp(oracle), fx.nushap(oracle, method="exact")]
    claims.append(fx.find_counterfactual(oracle, cost=rng.choice(["l1", "l2"]), max_changes=2))
    claims += [] if "step" in options else [fx.find_rule(oracle)]
    for claim in filter(lambda claim: claim is not None, claims):
        certificate = fx.certify(oracle, claim)
        assert certificate.verdict.startswith("PROVEN")
    assert check_against(certificate.content, fx.import_model(model)).startswith("PROVEN")
    with pytest.raises(checker.Rejected):
        check_against(certificate.content, fx.import_model(fitted(hidden, task, seed + 1, width=3, **options)[0]))


@pytest.fixture(scope="module")
def tight():
    """The certificate of nearly the widest radius that holds, whose proof has every kind of step."""
    model, data, _ = fitted((24,), "binary", 1, width=24)
    imported, near, far = fx.import_model(model), 0.0, 2.0
    for _ in range(12):
        radius = (near + far) / 2
        near, far = (
            (radius, far)
            if fx.model_oracle(imported, data[0], data=data, radius=radius).is_waxp([])
            else (near, radius)
        )
    document = json.loads(fx.certify(fx.model_oracle(imported, data[0], data=data, radius=near), []).content)
    keys = {key for step in document["claim"]["proof"][0]["steps"] if isinstance(step, dict) for key in step}
    assert {"switch", "slopes", "keep"} <= keys
    return json.dumps(document)


def wider(document):
    for feature in document["space"]["features"]:
        (low, high), own = feature["values"][0], feature["instance"]
        feature["values"] = [[own + 1.01 * (low - own), own + 1.01 * (high - own)]]


def steps_of(document, key):
    return [step for step in document["claim"]["proof"][0]["steps"] if isinstance(step, dict) and key in step]


def other_neurons(document):
    for step in steps_of(document, "switch"):
        step["switch"] = (step["switch"] + 1) % 24


def nearer_boundary(document):
    document["model"]["network"]["layers"][-1]["bias"][0] += (
        0.05 if document["claim"]["prediction"]["classes"] == [0] else -0.05
    )


FORGERIES = {
    "a wider space": (wider, "does not hold|leaves a part open|left over"),
    "a nearer boundary": (nearer_boundary, "does not hold"),
    "other neurons": (other_neurons, "does not hold"),
    "a neuron that is none": (lambda document: steps_of(document, "switch")[0].update(switch=24), "out of range"),
    "no weight": (lambda document: steps_of(document, "slopes")[-1].update(weights=[0]), "does not hold"),
    "a negative slope": (lambda document: steps_of(document, "slopes")[0].update(slopes=[[0, -1]]), "negative"),
    "more rounding": (lambda document: document["model"]["network"].update(slack=0.01), "does not hold"),
    "a short row": (lambda document: document["model"]["network"]["layers"][0]["weights"][0].pop(), "do not fit"),
    "no layers": (lambda document: document["model"]["network"].update(layers=[]), "must be its margins"),
    "trees": (lambda document: document["model"].update(trees=[[{"0": 1}]]), "has no trees"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_is_rejected(tight, name):
    (forge, reason), document = FORGERIES[name], json.loads(tight)
    forge(document)
    with pytest.raises(checker.Rejected, match=reason):
        checker.check(json.dumps(document).encode())
