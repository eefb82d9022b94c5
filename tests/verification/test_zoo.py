"""Every family against brute force, on a few rows of its finite space."""

import warnings

import numpy as np
import pytest
from sklearn.base import clone

import formalxai as fx
from tests import wider_zoo, zoo
from tests.oracles.test_narrowed_spaces import WORLDS, world_of
from tests.verification.truth import Truth, check_certificate

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
CASES = [(family, task) for family in zoo.FAMILIES for task in zoo.TASKS] + wider_zoo.CASES


def number_of(model):
    """The output that shows a classifier's margins, if it has one."""
    decision = model.decision
    return next((output for output in ("raw", "probability") if _has(model, decision, output)), "prediction")


def _has(model, decision, output):
    if model.black_box.classes is None or not model.shows_margins or decision.additive(output, 0) is None:
        return False
    try:
        return bool(model.black_box.resolve(output))
    except fx.InputError:
        return False


def has_certificates(name, model):
    is_curved = model.black_box.classes is None and model.decision.additive("prediction", 0) is None
    return not name.endswith(("network", "neighbours")) and not is_curved


def ask(name, model, features, rows, options, rng, other=None):
    """A random question, on so few rows that the search must often find the violation, and its proof."""
    chosen = rng.choice(len(rows), rng.choice([1, 3, 40]))
    data, options = rows.iloc[chosen], dict(options)
    output = rng.choice(["prediction", number_of(model)]) if other is None else options.pop("output")
    is_number = output != "prediction" or model.black_box.classes is None
    if other is not None:
        moves, verify = [((), 0)], lambda **more: fx.verify_equivalent(model, other, data, **more)
    elif rng.random() < 0.5 or (output != "prediction" and len(model.black_box.classes) > 2):
        names = rng.choice(list(features), rng.choice([1, 1, 2]), replace=False).tolist()
        moves, verify = [(names, 0)], lambda **more: fx.verify_invariant(model, data, names, **more)
    else:
        numbers = [own for own in "abc" if features[own].dtype.kind in "iufb"]
        moves = [([name], rng.choice([1, -1])) for name in rng.permutation(numbers)[: rng.choice([1, 1, 2])]]
        up, down = ([str(names[0]) for names, direction in moves if direction == own] for own in (1, -1))
        verify = lambda **more: fx.verify_monotone(model, data, up, down, **more)  # noqa: E731
    models = [model] if other is None else [model, other]
    truth = Truth.of(models, features, rows, moves, output)
    if is_number:
        truth.tolerance = float(max(truth.changes.max(), 0) * rng.choice([0, 0.7, 1.1]))
    found = verify(**options, output=str(output), tolerance=truth.tolerance, time_limit=20)
    truth.check(found, chosen)
    assert str(found).startswith("HOLDS" if found.holds else "FAILS")
    if all(has_certificates(name, own) for own in models):
        check_certificate(found, *models)
    return found


@zoo.by_family_and_task(CASES, turn=0, quick_every=2)
def test_one_model(family, task, seed):
    case, rng = zoo.case(family, task, seed), np.random.default_rng([seed, *family.encode(), *task.encode()])
    ask(family, case.imported, case.space, case.space, {"domains": case.domains}, rng)


@pytest.mark.parametrize("name", WORLDS)
def test_narrowed_spaces(name, seed):
    world, rng = world_of(name, seed, may_have_radius=False), np.random.default_rng([seed, *name.encode()])
    options = {key: world.options[key] for key in ("domains", "groups", "impossible") if key in world.options}
    if "groups" in options:
        options["domains"] = options["domains"] | {"d": fx.Categorical(["d_0", "d_1", "d_2", "<none>"])}
    for _ in range(2):
        ask(name, world.model, world.features, world.rows, options, rng)


PAIRS = [
    ("xgboost", "lightgbm"),
    ("tree", "forest"),
    ("logistic", "boosting"),
    ("logistic", "linear-svm"),
    ("one-hot-forest", "ordinal-lightgbm"),
    ("one-hot-logistic", "sparse-xgboost"),
    ("xgboost-categories", "lightgbm-categories"),
    ("one-hot-logistic", "one-hot-network"),
]


@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_two_models(one, other, seed):
    """Both learn the same simple target, so that they differ in few points, or in none."""
    rng = np.random.default_rng([seed, *one.encode(), *other.encode()])
    task = str(rng.choice(zoo.TASKS))
    case = zoo.case(one, task, seed)
    target = case.space.b + rng.choice([0, 0.4]) * case.space.a.fillna(0) + 1
    target = target if task == "regression" else np.digitize(target, [1.5, 2.5][: 1 + (task == "multiclass")])
    with warnings.catch_warnings(action="ignore"):
        models = [
            fx.import_model(clone(zoo.case(name, task, seed).model).fit(case.space, target)) for name in (one, other)
        ]
    for output in {"prediction"} | (
        {*map(number_of, models)} if number_of(models[0]) == number_of(models[1]) else set()
    ):
        options = {"domains": case.domains, "output": output}
        ask(other, models[0], case.space, case.space, options, np.random.default_rng([seed, len(output)]), models[1])
