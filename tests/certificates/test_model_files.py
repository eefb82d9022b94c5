"""Against its own model's file, every honest certificate passes. After any edit, what passes is true of `predict`."""

import copy
import json
import pickle
import warnings

import numpy as np
import pytest
import skops.io

import formalxai as fx
from formalxai import checker
from formalxai.certificates.reviewing import check_against
from formalxai.cli.queries import _verdict
from formalxai.importers.files import loading, objects
from tests import wider_zoo, zoo
from tests.certificates.reviewer import assert_true, predictor_in_stated_form
from tests.certificates.test_zoo import claims_of, has_rounded_tie

N_EDITS, MOST_REVIEWS = 8, 2
TASKS = dict.fromkeys(zoo.FAMILIES, zoo.TASKS) | {
    name: entry.tasks for name, entry in wider_zoo.ENTRIES.items() if "neighbours" not in name
}
QUICK = ("xgboost-categories", "lightgbm-ordered", "catboost-statistics", "one-hot-logistic", "functions", "bins-tree")
OTHERS = [family for family in TASKS if family not in QUICK]


@pytest.fixture(autouse=True)
def _no_child_process(monkeypatch):
    """These files are sound, so they need no trial."""
    monkeypatch.setattr(loading, "load_after_trial", objects._opened)


def saved(model, folder, rng):
    """The model in one of the kinds of file that can hold it."""
    library = type(model).__module__.partition(".")[0]
    own = {"xgboost": ["json", "ubj"], "lightgbm": ["txt"], "catboost": ["cbm", "json"]}.get(library, [])
    kind = rng.choice([*own, *own, "pkl", *(["skops"] if "catboost" not in repr(model).lower() else [])])
    path = folder / f"model.{kind}"
    if kind == "pkl":
        path.write_bytes(pickle.dumps(model))
    elif kind == "skops":
        skops.io.dump(model, path)
    else:
        getattr(model, "booster_", model).save_model(path, **({"format": kind} if library == "catboost" else {}))
    return path


def narrowed(case, task, rng):
    """An oracle for some row, in a random form of table and a random kind of space."""
    data, options = case.space, {}
    if rng.random() < 0.5:
        numbers = [
            name for name in rng.choice(["abc", "c"]) if "abc".index(name) not in case.imported.schema.categorical
        ]
        data = data.astype(dict.fromkeys(numbers, "float32"))
    if has_group := rng.random() < 0.35:
        data = data[data["a"].isin([0, 1]) & data["b"].isin([0, 1]) & (data["a"] + data["b"] < 2)]
        options["groups"] = {"g": ["a", "b"]}
    if rng.random() < 0.5:
        options["domains"] = {name: case.domains[name] for name in ("cd" if has_group else "abcd")}
    if rng.random() < 0.4:
        options["impossible"] = [{"c": fx.Real(2.5), **({"g": fx.Categorical(["a"])} if has_group else {})}]
        data = data[data["c"] != 2.5] if rng.random() < 0.2 else data
    if rng.random() < 0.3:
        options["radius"] = 1.5
    rows = data[data["c"] != 2.5] if "impossible" in options else data
    similarity = fx.Similarity(prediction=0.75 if task == "regression" else None)
    row = rows.iloc[[rng.integers(len(rows))]]
    return fx.model_oracle(case.imported, row, data=data, similarity=similarity, **options)


def edited(document, rng):
    """The certificate with one of the things changed that it has the say on."""
    document = copy.deepcopy(document)
    model, features = document["model"], document["space"]["features"]
    feature, stored = features[rng.integers(len(features))], model["table"]["columns"][rng.integers(4)]
    values = feature.get("values", [])
    is_text = any(isinstance(value, str) for value in values)
    match rng.integers(10):
        case 0:
            feature["values"] = [*values, "pink" if is_text else float(rng.choice([-5, -1.5, 0.5, 7]))]
        case 1:
            feature["values"] = [*values, None] if is_text else [[-5, 5]]
        case 2:
            one, other = (json.dumps(colour) for colour in rng.choice([*zoo.COLOURS, "pink"], 2, replace=False))
            text = json.dumps(document).replace(one, "\0").replace(other, one).replace("\0", other)
            document = json.loads(text)
        case 3:
            feature["whole"] = False
        case 4:
            feature["any"] = True
        case 5:
            stored["dtype"] = rng.choice(["float32", "float64", "category", "any"])
        case 6:
            for stored in model["table"]["columns"]:
                stored |= {"bits": 64, "dtype": stored["dtype"].replace("32", "64")}
        case 7:
            document["version"] = 1
            del model["table"]
        case 8:
            model["classes"] = model["classes"] and model["classes"][::-1]
        case 9:
            document["space"]["impossible"] = []
            feature |= {"instance": values[-1]} if values and not isinstance(values[-1], list) else {}
    return document


@pytest.mark.parametrize("family", QUICK)
def test_honest_certificates_pass_and_what_passes_is_true(family, seed, tmp_path):
    hold_both(family, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("turn", range(0, len(OTHERS), 3))
def test_the_same_on_the_rest_of_the_zoo(turn, seed, tmp_path):
    """Each seed takes every third family, so three seeds take all."""
    hold_both(OTHERS[(turn + seed) % len(OTHERS)], seed, tmp_path)


def hold_both(family, seed, tmp_path):
    rng = np.random.default_rng([seed, *family.encode()])
    task = str(rng.choice(TASKS[family]))
    case = zoo.case(family, task, seed)
    with warnings.catch_warnings(action="ignore"):
        oracle, path = narrowed(case, task, rng), saved(case.model, tmp_path, rng)
    turn = rng.integers(6)
    claim = next(claims_of(oracle, case, task, rng, slice(turn, None)), oracle.feature_names)
    try:
        certificate = fx.certify(oracle, claim)
    except fx.UndecidedError as error:
        assert "close call" in str(error)
        assert has_rounded_tie(case)
        return
    predict = predictor_in_stated_form(case.model, case.space)
    verdict = _verdict(certificate.content, {"model": path}, allow_pickle=True)
    assert verdict.split("\n\n")[:3] == certificate.verdict.split("\n\n")[:3]
    assert_true(verdict, predict)

    seen = {verdict.rpartition("\n\n")[0]}
    for _ in range(N_EDITS):
        try:
            verdict = check_against(json.dumps(edited(json.loads(certificate.content), rng)).encode(), case.imported)
        except checker.Rejected:
            continue
        if len(seen) <= MOST_REVIEWS and verdict.rpartition("\n\n")[0] not in seen:
            seen.add(verdict.rpartition("\n\n")[0])
            assert_true(verdict, predict)
