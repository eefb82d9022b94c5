"""Small certificates that are written by hand, and a way to spoil them for each check of the checker."""

import copy
import json
from pathlib import Path

from formalxai.checker import Given

FIXTURES = Path(__file__).parents[1] / "fixtures" / "certificates"
HUGE = 3.4028234663852886e38


def column(name, **changes):
    entry = {"name": name, "categories": None, "takes_unknown": False, "whole": False, "takes_missing": True}
    return entry | {"terms": [], "slack": 0} | changes


def feature(name, position, values, instance, whole=True):
    return {"name": name, "column": position, "whole": whole, "values": values, "instance": instance}


# The margin is -2.5, plus 2 if a ≤ 1, plus 2 if a > 2, plus 1 if b is red. So "yes" takes red, and a other than 2.
MODEL = {
    "format": "plain",
    "columns": [column("a"), column("b", categories=["red", "blue"])],
    "margins": 1,
    "intercept": {"0": -2.5},
    "classes": ["no", "yes"],
    "link": "identity",
    "inverse": [],
    "divisor": 1,
    "bits": 53,
    "more_roundings": 0,
    "only_adds": False,
    "slack": 0,
    "tests": [[0, [[None, 1]]], [0, [[None, 2]]], [1, [0]]],
    "trees": [[[0, 1, 2], {"0": 2}, {}], [[1, 1, 2], {}, {"0": 2}], [[2, 1, 2], {"0": 1}, {}]],
}
SPACE = {"features": [feature("a", 0, [[0, 3]], 2), feature("b", 1, ["red", "blue"], "blue")], "impossible": []}
SETS = [[0, [[None, 1]]], [0, [[3, None]]], [1, ["red"]], [0, [2]]]


def proof(*steps):
    return [{"gaps": [0], "steps": list(steps)}]


WITH_MULTIPLIERS = proof({"tolls": [[0, 0, 2], [1, 1, 2]]})
ON_COST = {"weights": [0], "prices": [1, 0]}
CLAIMS = {
    "sufficient": {"features": [1], "proof": WITH_MULTIPLIERS},
    "axp": {"features": [1], "proof": WITH_MULTIPLIERS, "witnesses": [[[0, 0], [1, "red"]]]},
    "cxp": {"features": [0, 1], "witness": [[0, 0], [1, "red"]], "proofs": [proof({}), proof(0, {}, {})]},
    "rule": {"conditions": [[0, [2]]], "proof": proof({})},
    "counterfactual": {
        "point": [[0, 1], [1, "red"]],
        "target": None,
        "rates": [[1, 1], [None, 1]],
        "power": 1,
        "most_changes": 2,
        "bound": 1.99,
        "proof": proof(2, 3, {}, ON_COST, WITH_MULTIPLIERS[0]["steps"][0]),
    },
    "nushap": {
        "scores": ["1/2", "1/2"],
        "sufficient": [{"features": [0], "proof": proof({})}, {"features": [1], "proof": WITH_MULTIPLIERS}],
        "witnesses": [[[0, 3], [1, "red"]]],
    },
}


def edited(document, edits):
    """A copy with the value at each path replaced. A path is its keys and positions, joined by dots."""
    document = copy.deepcopy(document)
    for path, value in edits.items():
        *way, last = (int(key) if key.isdigit() else key for key in path.split("."))
        place = document
        for key in way:
            place = place[key]
        place[last] = copy.deepcopy(value)
    return document


def certificate(kind="sufficient", edits=()):
    claim = {"kind": kind, "prediction": {"classes": ["no"]}} | CLAIMS[kind]
    whole = {"format": "formalxai-certificate", "version": 1, "model": MODEL, "space": SPACE, "sets": SETS}
    return json.dumps(edited(json.loads(json.dumps(whole | {"claim": claim})), dict(edits))).encode(), None


def with_xgboost(model_edits=(), edits=()):
    model = json.loads((FIXTURES / "xgboost.json").read_bytes())
    model["learner"] = edited(model["learner"], dict(model_edits))
    written = edited(json.loads((FIXTURES / "xgboost-axp.json").read_bytes()), dict(edits))
    return json.dumps(written).encode(), json.dumps(model).encode()


def with_lightgbm(old, new, edits=()):
    text = (FIXTURES / "lightgbm.txt").read_text()
    assert old in text
    written = edited(json.loads((FIXTURES / "lightgbm-nushap.json").read_bytes()), dict(edits))
    return json.dumps(written).encode(), text.replace(old, new).encode()


def table(*dtypes, bits=64):
    return {"container": "pandas.DataFrame", "columns": [{"dtype": dtype, "bits": bits} for dtype in dtypes]}


FOREST = "gradient_booster.model"
GROUP = {"name": "g", "dummies": [["on", 1], ["off", None]], "whole": True, "values": ["on"], "instance": "on"}
SLOPE = [[[None, None]], {}, {"0": 1}]
NOT_ALL = {"features": [], "proof": WITH_MULTIPLIERS}
UNREAD = {
    "model.columns": [*MODEL["columns"], column("c")],
    "space.features": [*SPACE["features"], {"name": "c", "column": 2, "any": True}],
}
WITH_IMPOSSIBLE = {"space.impossible": [[[0, [[0, 1]]], [1, ["red"]]]]}


def forgeries():
    """By the start of the reason for which each must be rejected."""
    return {
        "This is not a certificate": certificate(edits={"format": "other"}),
        "This checker reads version": certificate(edits={"version": 3}),
        "This kind of claim": certificate(edits={"claim.kind": "moved"}),
        "A number is expected": certificate(edits={"model.intercept": {"0": "-2.5"}}),
        "A weight, a price, a multiplier": certificate(
            edits={"claim.proof": proof({"tolls": [[9, 0, -5], [9, 1, -5]]})}
        ),
        "A position or a count": certificate(edits={"claim.features": [-1]}),
        "A label is neither": certificate(edits={"model.classes": ["no", None]}),
        "A name or a label occurs": certificate(edits={"model.classes": ["no", "no"]}),
        "A set must be a list": certificate(edits={"space.features.0.values": [2] * 10_001}),
        "The nodes of a tree": certificate(edits={"model.trees.2.0": [2, 2, 2]}),
        "A leaf could overflow": certificate(edits={"model.intercept": {"0": -HUGE}}),
        "Two terms of a column": certificate(edits={"model.columns.0.terms": [[[0], {}, {}], [[0], {}, {}]]}),
        "A missing value has a slope": certificate(edits={"model.columns.0.terms": [[[None], {}, {"0": 1}]]}),
        "Squares need a share": certificate(edits={"model.columns.0.terms": [[*SLOPE[:2], {}, {"0": [-1, 0]}]]}),
        "A number that is bent has no knots": bent([[0, 0, 0], [2, 1, 1]]),
        "The knots of a curve contradict": bent([[0, 0, 0], [2, 1, 0], [9, 2, 2]]),
        "The knots of a dummy column": certificate(
            edits={"model.columns.1": column(None, terms=[SLOPE], knots=[[0, 0, 0], [1, 0, 1]])}
            | {"space.features.1": GROUP}
        ),
        "The model has more than": certificate(edits={"model.margins": 1001}),
        "Unknown arithmetic": certificate(edits={"model.bits": 100}),
        "The model has too many trees": certificate(
            edits={"model.bits": 24, "model.more_roundings": 9999, "model.trees": MODEL["trees"] * 300}
        ),
        "The classes do not fit": certificate(edits={"model.classes": ["no"], "model.margins": 2}),
        "This certificate is about a model's own": certificate(edits={"model.format": "xgboost"}),
        "The model is neither": (certificate()[0], b"\x80\x04"),
        "A dummy column has": certificate(edits={"space.features.1": GROUP}),
        "A feature's name is not": certificate(edits={"space.features.0.name": 7}),
        "The model calls": certificate(edits={"space.features.0.name": "b", "space.features.1.name": "a"}),
        "The model does not know a category": certificate(edits={"space.features.1.values": ["blue", "grey"]}),
        "The model takes 'a' for categories": certificate(
            edits={"model.columns.0.whole": True, "space.features.0.whole": False}
        ),
        "The model takes no missing": certificate(
            edits={"model.columns.1.takes_missing": False, "space.features.1.values": ["blue", None]}
        ),
        "A point's 'a' is outside": certificate("axp", {"claim.witnesses.0.0": [0, [0, 3]]}),
        "The features are not the model's": certificate(edits={"model.columns": [*MODEL["columns"], column("c")]}),
        "A point is in an impossible": certificate("axp", WITH_IMPOSSIBLE),
        "A step needs one weight": certificate(edits={"claim.proof.0.steps.0.weights": [1, 1]}),
        "A proof has steps left": certificate("rule", {"claim.proof": proof({}, {})}),
        "A part that is called impossible": certificate(
            edits=WITH_IMPOSSIBLE | {"claim.features": [], "claim.proof": proof({"impossible": 0})}
        ),
        "A bound in a proof": certificate(edits={"claim.features": []}),
        "A proof leaves a part open": certificate(edits={"claim.features": [], "claim.proof": proof(3, {})}),
        "There must be a proof for each other": certificate(edits={"claim.features": [], "claim.proof": []}),
        "The instance is not certain": certificate("nushap", {"claim.prediction.classes": ["yes"]}),
        "A witness is not certain": certificate("axp", {"claim.witnesses": [[[1, "red"]]]}),
        "A feature is not shown": certificate("axp", {"claim.features": [0, 1]}),
        "The witness does not change": certificate("cxp", {"claim.features": [0], "claim.proofs": [proof({})]}),
        "There must be a proof for each feature": certificate("cxp", {"claim.proofs": []}),
        "The rule does not cover": certificate("rule", {"claim.conditions": [[0, [0]], [1, ["blue"]]]}),
        "The counterfactual is not certain": certificate("counterfactual", {"claim.point": [[1, "red"]]}),
        "The counterfactual changes too many": certificate("counterfactual", {"claim.most_changes": 1}),
        "A category has no units": certificate("counterfactual", {"claim.rates.1": [1, 1]}),
        "A cost's power": certificate("counterfactual", {"claim.power": 3, "claim.bound": 1}),
        "The scores are not": certificate("nushap", {"claim.scores": ["1", "0"]}),
        "Some coalition is settled by neither": certificate(
            "nushap", {"claim.sufficient": CLAIMS["nushap"]["sufficient"][:1], "claim.scores": ["1", "0"]}
        ),
        "The model has several outputs": with_xgboost({"learner_model_param.num_class": "2"}),
        "The certificate speaks of classes": with_xgboost({"objective.name": "reg:squarederror"}),
        "The model is not trees": with_xgboost({"learner_model_param.num_target": "2"}),
        "This checker does not know the objective": with_xgboost({"objective.name": "binary:hinge"}),
        "A marker of missing values": with_xgboost(edits={"model.missing": 7}),
        "A tree's weight": with_xgboost({"gradient_booster.weight_drop": [1, 1, 1, 1.01]}),
        "A leaf holds a vector": with_xgboost({f"{FOREST}.trees.0.tree_param.size_leaf_vector": "2"}),
        "XGBoost garbles names": with_xgboost({f"{FOREST}.cats.enc.3.values.0": -61}),
        "The intercept is so extreme": with_xgboost({"learner_model_param.base_score": "[1E-7]"}),
        "The file is not of LightGBM 4": with_lightgbm("version=v4", "version=v3"),
        "The file does not say which columns": with_lightgbm("pandas_categorical:[", "pandas_categorical:[[1], "),
        "A tree has linear leaves": with_lightgbm("is_linear=0", "is_linear=1"),
        "A float has 16, 32 or 64": certificate(edits={"model.table": table("float64", "object", bits=8)}),
        "The model is not known on all": certificate(edits={"model.columns.0.range": [1, None]}),
        "The model reads 'a'": certificate("nushap", {"space.features.0.any": True}),
        "'c' may have any value": certificate("rule", UNREAD | {"claim.conditions": [[0, [2]], [2, [0]]]}),
        "XGBoost's classes are": with_xgboost(edits={"model.classes": [1, 2]}),
        "The certificate is about a classifier": with_xgboost(
            {"attributes": {"scikit_learn": '{"_estimator_type": "regressor"}'}}
        ),
        "The labels of the classes": with_lightgbm("", "", {"model.classes": ["yes", "no", "maybe"]}),
        "The table's columns of categories": with_lightgbm("", "", {"model.table": table("category", *["int64"] * 3)}),
        "The file leaves open whether 'a'": with_lightgbm(
            '"red", "green", "blue", "grey"', "3, 2, 1, 0", {"model.table": table(*["int64"] * 3, "category")}
        ),
        "The model has no class": certificate(edits={"claim.prediction.classes": ["never"]}),
        "The layers of a network": network(edits={"model.network.layers.0.weights": [[1]]}),
        "The last layer of a network": network(edits={"model.network.layers": []}),
        "A network has no trees": network(edits={"model.trees": MODEL["trees"]}),
        "A neuron is switched twice": network({"switch": 0}, {"switch": 0}, {}, {}, {}),
        "A neuron could overflow": network(edits={"model.columns.0.terms.0.2.0": 1e38}),
        "A claim about margins names": verification(BY_COLOUR | {"columns": [], "proofs": []}),
        "These are not the model's classes": verification(NO_CHANGE | {"classes": [], "proofs": []}, REGRESSOR),
        "A class has no tolerance": verification(NO_CHANGE | {"tolerance": 9}),
        "The claim passes over more": verification(BY_COLOUR | {"tolerance": 0, "rounding": 2}),
        "There must be a proof for each way": verification(BY_COLOUR | {"proofs": []}),
        "A network has no pairs": verification(BY_COLOUR, json.loads(network()[0])["model"]),
        "This claim is about one model": (*certificate(), None, Given(json.dumps(MODEL).encode())),
        "The two models are given different": two_models({"table": table("float32", "object", bits=32)}),
        # These are about limits, which the tests lower.
        "The pairs of leaves are too many": verification(BY_COLOUR, edited(MODEL, {"trees": MODEL["trees"] * 20})),
        "Counting the coalitions": certificate("nushap", {"claim.witnesses": CLAIMS["nushap"]["witnesses"] * 101}),
        "The certificate is larger": (certificate()[0] + b" " * 100_000, None),
    }


def regressor(low, high, edits=()):
    """That a = 2 and blue keep the prediction in a range, where it is exactly -2.5 unless the edits say otherwise."""
    claim = {"claim.features": [0, 1], "claim.proof": proof({}) * 2, "claim.prediction": {"between": [low, high]}}
    return certificate(edits={"model.classes": None} | claim | dict(edits))


TIED = {
    "model.margins": 2,
    "model.only_adds": True,
    "model.divisor": 2,
    "model.intercept": {},
    "model.trees": [[{"0": 1}], [{"1": 1}]],
    "claim.proof": proof({}),
}
THIRDS = [[{"0": 1 / 3, "1": 2 / 3}], [{"0": 2 / 3, "1": 1 / 3}]]
# One feature, on which the margin is a - 2.5. The nearest point that gets "yes" is just above 2.5.
LINE = {
    "model.trees": [],
    "model.columns.0.terms": [SLOPE],
    "space.features.0": feature("a", 0, [[0, 9]], 2, whole=False),
}


def along_line(power, bound, price, edits=()):
    claim = {"claim.point": [[0, 9]], "claim.power": power, "claim.bound": bound}
    return certificate("counterfactual", LINE | claim | {"claim.proof": proof({"prices": [price, 0]})} | dict(edits))


def bent(knots, edits=()):
    """That no `a` gets "yes", where the margin is what `a` is bent to, less 2.5."""
    claim = {"claim.features": [], "claim.proof": proof({})}
    return certificate(edits=LINE | {"model.columns.0.knots": knots} | claim | dict(edits))


def parabola(top, centre, whole=False):
    """The edits that make the margin top − (a − centre)²."""
    term = [SLOPE[0], {}, {}, {"0": [-1, centre]}]
    edits = {"model.columns.0.terms": [term], "model.intercept": {"0": top}, "model.share": 1e-9}
    return LINE | edits | {"space.features.0": feature("a", 0, [[0, 9]], 2, whole=whole)}


NOWHERE = {"claim.features": [], "claim.proof": proof({})}
KNOTS = [[0, 0, 0], [2, 1, 1], [9, 2.4, 2.4]]
BENT_PARABOLA = {"model.columns.0.knots": [[0, 0, 0], [2, 2, 2], [9, 9, 9]]}


def along_parabola(power, bound, price):
    """From 2, the nearest point that gets "yes" is just above 4."""
    return along_line(power, bound, price, parabola(4, 6) | {"claim.point": [[0, 6]]})


def network(*steps, top=7.5, edits=()):
    """That no `a` gets "yes", where the margin is relu(a − 2) + relu(2 − a) − top. It is 7 − top at a = 9."""
    last = {"weights": [[1, 1]], "bias": [-top], "share": 0, "slack": [0]}
    model = {"model.columns.0.terms": [[*SLOPE[:2], {"0": 1, "1": -1}]], "model.intercept": {}}
    model["model.network"] = {"bias": [-2, 2], "slack": 0, "layers": [last]}
    return certificate(edits=LINE | model | {"claim.features": [], "claim.proof": proof(*steps or [{}])} | dict(edits))


def pairs(*steps, needs=(0,)):
    return {"needs": needs, "grafted": True, "cuts": [], "sets": [], "steps": steps or [{}]}


REGRESSOR = MODEL | {"classes": None}
OF_MARGINS = {"columns": ["yes"], "tolerance": 1.01, "rounding": 0, "proofs": [pairs()]}
BY_COLOUR = OF_MARGINS | {"kind": "invariant", "features": [1]}
ONE_CELL = LINE | {"model.tests": [], "sets": []}
NO_CHANGE = {"kind": "invariant", "features": [], "classes": ["no", "yes"], "rounding": 1e-16}
NO_CHANGE["proofs"] = [pairs(needs=[2])]


def verification(claim, model=MODEL, edits=()):
    return certificate(edits={"version": 2, "model": model, "claim": claim} | dict(edits))


def rising(edits=(), tolerance=0.01):
    """That the margin never falls with `a` by more than this."""
    return verification(OF_MARGINS | {"kind": "monotone", "increasing": [0], "tolerance": tolerance}, edits=edits)


def two_models(edits, count=2):
    """That an edited regressor is never more than 1.01 from the first."""
    claim = OF_MARGINS | {"kind": "equivalent", "columns": [None], "proofs": [pairs()] * count}
    return verification(claim, REGRESSOR, {"other": edited(REGRESSOR, edits)})


def _cancelling():
    """Two margins that differ by less than their rounding, with a share that is too small to say so."""
    term = [SLOPE[0], {"0": -1000, "1": -1000 - 1e-12}, {}]
    return {"model.margins": 2, "model.columns.0.terms": [term], "model.share": 1e-30}


def near_misses():
    """Claims that are false or hang on rounding, each after the slip in the checker that would let it by."""
    free = {"claim.features": []}
    return [
        ("all(bound < 0", "all(bound <= 0", certificate(edits=free | {"claim.proof": proof({"weights": [0]})})),
        ("of_features[j], cells, amount", "of_features[j], cells, 0", certificate(edits=free)),
        (
            "of_trees[tree], needing,",
            "of_trees[tree], -1,",
            certificate(edits=free | {"claim.proof": proof({"tolls": [[0, 0, 9], [1, 1, 9]]})}),
        ),
        (
            "self.within(part, [(j, ~cells)]) +",
            "",
            certificate(edits=free | {"claim.proof": proof(3, {})}),
        ),
        (
            "leaves.bit_length() - 1",
            "(leaves & -leaves).bit_length() - 1",
            certificate(edits=free | {"claim.proof": proof({})}),
        ),
        (
            'if "keep" in step else []',
            "if False else []",
            certificate(edits=free | {"claim.proof": proof({"keep": [4]}), "sets": [*SETS, [0, [[None, None]]]]}),
        ),
        ("(abs(plus) + abs(minus)) *", "0 *", regressor(-2.5 - 3.5e-15, -2.5 + 3.5e-15)),
        (
            "8 * self.unit * abs(middle)",
            "0",
            regressor(1 - 4e-16, 1 + 4e-16, {"model.link": "exp", "model.intercept": {}}),
        ),
        ("32 * self.unit", "0 * self.unit", certificate("rule", {"model.trees": [], "model.intercept": {"0": -1e-17}})),
        ("max(derived, declared)", "derived", certificate("rule", {"model.slack": 2})),
        (
            "max(derived, declared)",
            "declared",
            certificate(
                "rule",
                LINE | {"model.intercept": {}, "model.columns.0.terms": [[[[0, 9]], {"0": -2 - 1e-14}, {"0": 1}]]},
            ),
        ),
        (
            "if contender > other else 0",
            "if True else 0",
            certificate(edits=TIED | {"claim.prediction.classes": ["yes"], "claim.proof.0.gaps": [1]}),
        ),
        ("if plus % self.step or minus % self.step", "if False", certificate(edits=TIED | {"model.trees": THIRDS})),
        ("of_cost * self.budget.most_spent +", "", along_line(1, 0.6, 1)),
        ("= [own]", "= []", along_line(1, 0.6, 2, {"space.features.0.values": [[0, 9]]})),
        ("if budget.power == 2:", "if False:", along_line(2, 0.6, 1)),
        ("vertex(slope - of_cost * per_unit, square) +", "", along_parabola(1, 2.05, 4)),
        ("vertices = vertex(slope, square)", "vertices = []", certificate(edits=parabola(0.1, 5.5) | NOWHERE)),
        ("(math.floor, math.ceil)]", "(math.floor,)]", certificate(edits=parabola(0.1, 5.9, True) | NOWHERE)),
        ("if least < x < most)", "if False)", certificate(edits=parabola(0.1, 5.5) | BENT_PARABOLA | NOWHERE)),
        (
            "(sign - share)",
            "sign",
            certificate("rule", parabola(16 - 1e-6, 6) | {"model.share": 1e-6}),
        ),
        (
            "max(model.share, self.rounding.share)",
            "model.share",
            certificate("rule", parabola(0, 6) | _cancelling()),
        ),
        ("self.rows[last][2]", "self.rows[last][1]", bent([*KNOTS[:2], [9, 2.4, 2.6]])),
        ("[*inner, high], strict=True", "inner", bent([*KNOTS[:2], [9, 2.6, 2.6]])),
        (
            "column.bent(min(values), max(values))",
            "(min(values), max(values))",
            bent([[0, -100, -100], *KNOTS[1:]], {"model.columns.0.slack": 0.01}),
        ),
        (
            "+ of_change * self.budget.most_changes",
            "",
            along_line(1, 5, 0, {"claim.proof": proof({"prices": [0, 9]})}),
        ),
        ("else [1, -1]  # one", "else [1]  # one", two_models({"intercept": {"0": 0}}, count=1)),
        ("models[1].scale / models[0].scale", "Fraction(1)", two_models({"divisor": 9})),
        ("fork(copy, before, lower, nothing)", "fork(copy, before, lower, None)", rising({"model.trees.1": [{}]})),
        (
            "nothing if low < high and may_fall else None",
            "None",
            rising(ONE_CELL | {"model.columns.0.terms.0.2.0": -1}),
        ),
        ("[[0], [1]] if j in self.changed else", "", verification(BY_COLOUR | {"features": [0]}, edits=LINE)),
        ("vertex(slope, square) if low < b < high", "()", rising(ONE_CELL | parabola(0, 4.5), tolerance=9)),
        (
            "need.gaps[k].offset + side.slack",
            "need.gaps[k].offset",
            verification(NO_CHANGE | {"proofs": [pairs(needs=[0])]}, MODEL | {"intercept": {"0": -6}, "slack": 2}),
        ),
        ("max(c * max(z, 0.0) - own * z for", "max(0 for", network(top=6.9)),
        ("for side in (-1, 1)]", "for side in (-1,)]", network({"switch": 0}, {}, top=6.9)),
        ("layer.share * dot(row, outputs) +", "", network(edits={"model.network.layers.0.share": 0.1})),
        ("own + sum(slacks) +", "own +", network(edits={"model.columns.0.slack": 0.1})),
        ("+ slack + self.own_share * size", "+ slack", network(top=7 + 6e-13)),
        (
            "blocks.subtract(",
            "list(",
            certificate("nushap", {"claim.scores": ["1", "1/2"]}),
        ),
    ]
