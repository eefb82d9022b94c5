"""Check a certificate of formalxai against a model, without trusting formalxai.

    python checker.py PROOF [--model FILE]

This file needs only Python 3.11 and may be copied anywhere. It prints what is proven, and exits with 0 only then.
The certificate is hostile input; the model's file is the reviewer's own. docs/certificates.md describes the format.

A model adds up *margins*, over trees and a term for each column. An *outcome* (a class, or a range of predictions) can
occur only where each of its *gaps*, a difference of two margins, is at least 0. A proof that it occurs nowhere in a
*box* cuts the box into parts, and shows for each part that an upper bound on a gap is below 0. Every claim comes down
to such proofs, and to points at which the model is evaluated in the same way. In a network, the terms add up to the
first layer instead, and the margins are its last. A claim about the whole model is a proof about *pairs* of points.

The parts, in order: 1. sets of values, 2. models and their readers, 3. the feature space, 4. rounding and outcomes,
5. proofs, 6. claims, 7. pairs, 8. the command. Part 2 has three readers, of which a reviewer needs one.
"""

import argparse
import json
import math
import re
import struct
import sys
from bisect import bisect, bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Context
from fractions import Fraction
from functools import lru_cache
from itertools import combinations, pairwise
from operator import add, itemgetter, mul, sub
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

FORMAT, VERSION = "formalxai-certificate", 2
MOST_BYTES = 100_000_000
MOST_ITEMS = 10_000  # in one set of values
MOST_CLASSES = 1_000
MOST_COUNTING = 30_000_000  # sets that are looked at while coalitions are counted


class Rejected(Exception):
    """The certificate proves nothing."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Rejected(reason)


def number(value: Any, least: float = -math.inf) -> float:
    require(type(value) in (int, float) and abs(value) <= LARGEST, "A number is expected, of at most 3.4e38.")
    require(value >= least, "A weight, a price, a multiplier or a slack is negative.")
    return float(value)


def position(value: Any, count: float) -> int:
    require(type(value) is int and 0 <= value < count, "A position or a count is out of range.")
    return int(value)


def labels(values: Any) -> list[Any]:
    require(all(type(value) in (str, int, float, bool) for value in values), "A label is neither text nor a number.")
    require(len(set(values)) == len(values), "A name or a label occurs twice.")
    return list(values)


# 1. Sets of values. A value is a 64-bit float, and a set is a sorted tuple of disjoint, closed ranges.

Values: TypeAlias = tuple[tuple[float, float], ...]
Box: TypeAlias = list[Values]  # one set for each feature

LARGEST = 3.4028234663852886e38  # the largest 32-bit float
MISSING = 1e39  # stands for a missing value
ONLY_MISSING: Values = ((MISSING, MISSING),)
EVERYTHING: Values = ((-LARGEST, LARGEST), *ONLY_MISSING)


def overlap(one: Values, other: Values) -> bool:
    for low, high in one:
        for other_low, other_high in other:
            if low <= other_high and other_low <= high:
                return True
    return False


def both(one: Iterable[tuple[float, float]], other: Values, whole: bool = False) -> Values:
    """The values in both sets; with `whole`, the whole numbers among them."""
    ranges = []
    for low, high in one:
        nearby = other[max(0, bisect(other, (low,)) - 1) : bisect(other, (high, math.inf))]
        ranges += [(max(low, other_low), min(high, other_high)) for other_low, other_high in nearby]
    if whole:
        ranges = [(float(math.ceil(low)), float(math.floor(high))) for low, high in ranges]
    return tuple((low, high) for low, high in ranges if low <= high)


@lru_cache(maxsize=2**14)
def others(values: Values) -> Values:
    """All values that are not in the set."""
    lows = [-math.inf, *(math.nextafter(high, math.inf) for _, high in values)]
    highs = [*(math.nextafter(low, -math.inf) for low, _ in values), math.inf]
    return both(zip(lows, highs, strict=True), EVERYTHING)


def joined(ranges: Iterable[tuple[float, float]], whole: bool = False) -> Values:
    """Any ranges as a set. With `whole`, only the whole numbers count, so neighbours such as 1 and 2 join up."""
    merged: list[tuple[float, float]] = []
    for low, high in sorted(both(ranges, EVERYTHING, whole)):
        if merged and low - merged[-1][1] <= (1 if whole else 0):
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


# Narrow floats by their bits: the binary digits of a number, the exponent of the least step, and the largest number.
NARROW_FLOATS = {16: (11, -24, 65504.0), 32: (24, -149, LARGEST)}


@lru_cache(maxsize=2**14)
def in_floats(values: Values, bits: int) -> Values:
    """The set with the ends of each range moved in to floats of so many bits. It loses no such float."""
    if bits == 64:
        return values
    digits, least_exponent, largest = NARROW_FLOATS[bits]

    def step_at(value: float) -> float:
        return math.ldexp(1, max(math.frexp(value)[1] - digits, least_exponent))

    ranges = []
    for low, high in both(values, ((-largest, largest),)):
        ranges.append((math.ceil(low / step_at(low)) * step_at(low), math.floor(high / step_at(high)) * step_at(high)))
    return (*((low, high) for low, high in ranges if low <= high), *both(values, ONLY_MISSING))


def read_set(items: Any, codes: dict[Any, float] | None = None, whole: bool = False) -> Values:
    """A list of values, ranges [low, high] and null, which is a missing value. With `codes`, a value is a label."""
    require(type(items) is list and len(items) <= MOST_ITEMS, f"A set must be a list of up to {MOST_ITEMS} items.")
    ranges = []
    for item in items:
        if item is None:
            ranges.append((MISSING, MISSING))
        elif codes is not None:
            ranges.append((codes[item], codes[item]))
        else:
            low, high = item if type(item) is list else (item, item)
            ranges.append((-LARGEST if low is None else number(low), LARGEST if high is None else number(high)))
    return joined(ranges, whole)


# 2. Models and their readers.

Addends: TypeAlias = dict[int, float]  # what is added to each margin
NO_MARGIN = -1  # nothing is ever added to it
Node: TypeAlias = tuple[int, int, int] | Addends  # a test with its left and right child, or a leaf


class Term(NamedTuple):
    """Where a column's value is in this set, it adds constant + slope · b + square · (b − centre)² to each margin.

    Here b is that value, or what it is bent to if the column has knots.
    """

    values: Values
    constants: Addends
    slopes: Addends
    squares: dict[int, tuple[float, float]]  # each with its centre


class Knots:
    """A rising curve, by rows [x, least, most]: from x on it is at least `least`, and up to x at most `most`."""

    def __init__(self, rows: Any) -> None:
        self.rows = sorted((number(x), number(least), number(most)) for x, least, most in rows)
        self.places = [x for x, _, _ in self.rows]

    def around(self, low: float, high: float) -> tuple[float, float]:
        """The least and the most that a number of this range is bent to."""
        first, last = bisect(self.places, low) - 1, bisect_left(self.places, high)
        require(first >= 0 and last < len(self.rows), "A number that is bent has no knots around it.")
        least, most = self.rows[first][1], self.rows[last][2]
        require(least <= most, "The knots of a curve contradict each other.")
        return least, most

    def parts(self, values: Values) -> Iterator[tuple[float, float]]:
        """A set of numbers, cut just after each knot."""
        for low, high in values:
            inner = self.places[bisect_left(self.places, low) : bisect_left(self.places, high)]
            yield from zip([low, *(math.nextafter(x, math.inf) for x in inner)], [*inner, high], strict=True)


@dataclass
class Column:
    name: str | None
    categories: list[Any] | None = None  # the trees see a label as its position here
    takes_unknown: bool = False  # other labels are allowed, and come after those
    whole: bool = False  # its numbers stand for categories, and must be whole
    takes_missing: bool = True
    terms: list[Term] = field(default_factory=list)
    slack: float = 0  # how far the library's margins may be from these, for each unit of this column
    numbers: Values = EVERYTHING[:1]  # those at which the model is known, such as the positive ones before a logarithm
    knots: Knots | None = None
    bits: int = 64  # of the floats in which the table holds it
    rival_labels: frozenset[Any] = frozenset()  # LightGBM: labels that may be this column's, and not another's
    seen: Values = ()  # and the range in which the library saw it

    def code(self, label: Any) -> float:
        """What the model sees of a number or a known label."""
        return float(label if self.categories is None else self.categories.index(label))

    def bent(self, low: float, high: float) -> tuple[float, float]:
        """What its terms meet of a range of numbers."""
        return (low, high) if self.knots is None else self.knots.around(low, high)


Vector: TypeAlias = list[float]


class Layer(NamedTuple):
    """A neuron is its weights · h + bias, where h is the layer before it, with 0 in place of what is negative.

    In the library it may be off by share · sizes · h + slack. The first layer is its bias plus the columns' terms.
    """

    bias: Vector
    slack: Vector
    weights: list[Vector]
    sizes: list[Vector]
    share: float


def read_layers(network: dict[str, Any], n_margins: int) -> list[Layer]:
    bias = list(map(number, network["bias"]))
    layers = [Layer(bias, [number(network["slack"], 0)] * len(bias), [], [], 0)]
    for entry in network["layers"]:
        bias, weights = list(map(number, entry["bias"])), [list(map(number, row)) for row in entry["weights"]]
        sizes = [[abs(number(size)) for size in row] for row in entry.get("sizes", weights)]
        layer = Layer(bias, [number(own, 0) for own in entry["slack"]], weights, sizes, number(entry["share"], 0))
        fits = {len(row) for row in weights + sizes} == {len(layers[-1].bias)}
        fits &= len(bias) == len(layer.slack) == len(weights) == len(sizes)
        require(fits, "The layers of a network do not fit each other.")
        layers.append(layer)
    require(len(layers) > 1 and len(bias) == n_margins, "The last layer of a network must be its margins.")
    return layers


@dataclass
class Model:
    columns: list[Column]
    n_margins: int
    link: str  # the prediction is link(scale × margin): "identity", "exp", "logistic", or a table of its inverse
    bits: int  # of the library's floats: 24 or 53
    notes: list[str]  # what the verdict says of the model
    scale: Fraction = Fraction(1)
    classes: list[Any] | None = None
    tests: list[tuple[int, Values]] = field(default_factory=list)  # a column, and the values that go left
    trees: list[list[Node]] = field(default_factory=list)  # the last is one leaf: the intercept
    margins_of: list[set[int]] = field(default_factory=list)  # by tree, those that it adds to
    layers: list[Layer] = field(default_factory=list)  # of a network
    roundings_per_tree: int = 1
    only_adds: bool = False  # the library adds leaves, divides by a count, and gives a tie to the first class
    slack: float = 0  # how far the library's margins may be from these, besides
    share: Fraction = Fraction(0)  # and by what share of its terms. If above 0, no term has a slope or is positive
    inverse: dict[float, tuple[float, float]] = field(default_factory=dict)
    assumptions: dict[str, str] = field(default_factory=dict)  # by key of the certificate, what its word is taken for

    def name_of(self, column: int) -> str:
        return f"column {column}" if self.columns[column].name is None else repr(self.columns[column].name)

    def add_test(self, column: Any, left: Values) -> int:
        self.tests.append((position(column, len(self.columns)), left))
        return len(self.tests) - 1

    def add_tree(self, nodes: list[Node]) -> None:
        children = [position(child, len(nodes)) for node in nodes if isinstance(node, tuple) for child in node[1:]]
        require(nodes and len({0, *children}) == len(children) + 1, "The nodes of a tree do not form a tree.")
        leaves = [node for node in nodes if isinstance(node, dict)]
        require(all(abs(value) <= 1e30 for leaf in leaves for value in leaf.values()), "A leaf could overflow.")
        self.trees.append(nodes)
        self.margins_of.append({position(margin, self.n_margins) for margin in set().union(*leaves)})

    def name_classes(self, names: Any) -> None:
        """A library's file knows its classes by number alone, so their labels are the certificate's word."""
        require((self.link == "softmax") == (self.n_margins > 1), "The model has several outputs.")
        if names is not None or self.link == "softmax":
            require(self.link in ("logistic", "softmax"), "The certificate speaks of classes, and the model has none.")
            self.classes, self.assumptions["classes"] = labels(names), assumed_labels(names)
        elif self.link == "logistic":
            self.notes.append("The prediction is the model's probability, not a class.")

    def set_precision(self, table: dict[str, Any] | None) -> None:
        """Version 1 states no form of table, and is about 64-bit floats."""
        for column, stored in zip(self.columns, table["columns"], strict=True) if table else ():
            require(type(stored["bits"]) is int and stored["bits"] in (16, 32, 64), "A float has 16, 32 or 64 bits.")
            column.bits = stored["bits"]

    def unread_columns(self) -> set[int]:
        """Those on which no margin depends, nor its rounding."""
        tested = {column for column, _ in self.tests}
        return {j for j, column in enumerate(self.columns) if not (j in tested or column.terms or column.slack)}


def assumed_labels(names: Any) -> str:
    """In words. The libraries number their classes in the order of the labels."""
    require(labels(names) == sorted(names), "The labels of the classes are not in the library's order.")
    known_as = ", ".join(f"class {k} is {label!r}" for k, label in enumerate(names))
    return f"Assumed, since the file does not record labels: {known_as}."


@lru_cache(maxsize=2**14)
def sent(left: Values, some: Values, go_left: object) -> Values:
    """The values that go left, once some are sent one way whatever the test says."""
    return joined([*left, *some]) if go_left else both(left, others(some))


def float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def read_float32(text: str | int) -> float:
    """The 32-bit float that is nearest to a decimal. By way of 64 bits, it may land just halfway between two."""
    wide = float(text)
    nearest = float32(wide)
    mirrored = 2 * wide - nearest
    if mirrored == nearest or float32(mirrored) != mirrored or Fraction(text) == wide:
        return nearest
    return max(nearest, mirrored) if Fraction(text) > wide else min(nearest, mirrored)


@lru_cache(maxsize=2**14)
def last_below(threshold: float) -> float:
    """The largest 64-bit float that is below a 32-bit threshold once it is itself rounded to 32 bits."""
    (bits,) = struct.unpack("I", struct.pack("f", threshold or -0.0))
    (previous,) = struct.unpack("f", struct.pack("I", bits - 1 if threshold > 0 else bits + 1))
    middle = float(previous + threshold) / 2
    return middle if float32(middle) < threshold else math.nextafter(middle, -math.inf)


XGBOOST_LINKS = {
    "identity": "reg:squarederror reg:squaredlogerror reg:absoluteerror reg:pseudohubererror reg:quantileerror",
    "logistic": "binary:logistic reg:logistic",
    "exp": "count:poisson reg:gamma reg:tweedie",
    "softmax": "multi:softprob multi:softmax",
}


def read_xgboost(text: str, assumed: dict[str, Any]) -> Model:
    learner = json.loads(text, parse_float=str)["learner"]  # the decimals are left for `read_float32`
    settings, booster = learner["learner_model_param"], learner["gradient_booster"]
    link = link_of(learner["objective"]["name"], XGBOOST_LINKS)
    require(booster["name"] != "gblinear" and settings["num_target"] == "1", "The model is not trees with one output.")
    forest = booster.get("gbtree", booster)["model"]
    columns = columns_named(learner["feature_names"], int(settings["num_feature"]), "{}")
    for j, kind in enumerate(learner["feature_types"]):
        columns[j].whole = kind == "c"
        if kind == "c" and forest.get("cats", {}).get("enc"):
            columns[j].categories = xgboost_categories(forest["cats"]["enc"][j])
    notes = ["XGBoost's own file, read by this checker."]
    model = Model(columns, max(1, int(settings["num_class"])), link, 24, notes)
    model.name_classes(assumed.get("classes"))
    if model.classes is not None:
        require(model.classes == list(range(len(model.classes))), "XGBoost's classes are 0, 1 and so on.")
    saved_by = json.loads(learner["attributes"].get("scikit_learn", "{}")).get("_estimator_type")
    task = "regressor" if model.classes is None else "classifier"
    require(saved_by in (None, task), f"The certificate is about a {task}, and the model is none.")

    missing = ONLY_MISSING
    if assumed.get("missing") is not None:
        require(not any(column.whole for column in columns), "A marker of missing values does not go with categories.")
        marker = float32(number(assumed["missing"]))
        missing = others(joined([(-LARGEST, last_below(marker)), (-last_below(-marker), LARGEST)]))
        how = f"the model is run with missing={marker!r}"
    else:
        how = "only NaN counts as missing, as by default"
    model.assumptions["missing"] = f"Assumed, since the file does not record it: {how}."

    trees = forest["trees"]
    if (best := learner["attributes"].get("best_iteration")) is not None:
        stops_early = assumed.get("stops_early") is True
        trees = trees[: forest["iteration_indptr"][int(best) + 1]] if stops_early else trees
        how = "up to the best round, as an estimator does" if stops_early else "all rounds, as a bare Booster does"
        used = f"it uses {how} ({len(trees)} trees)"
        model.assumptions["stops_early"] = f"Assumed, since early stopping leaves it open: {used}."

    # Dart adds the intercept to each leaf, takes it off again, weighs the leaf and adds it up.
    weights = [read_float32(weight) for weight in booster.get("weight_drop") or forest.get("weight_drop") or []]
    require(all(0 <= weight <= 1 for weight in weights), "A tree's weight is not between 0 and 1.")
    model.roundings_per_tree = 3 if weights else 1
    for k, tree in enumerate(trees):
        weight = weights[k] if weights else 1.0
        model.add_tree(xgboost_tree(model, tree, forest["tree_info"][k], weight, missing))
    model.add_tree([xgboost_intercept(model, settings["base_score"])])
    return model


def xgboost_tree(model: Model, tree: dict[str, Any], margin: int, weight: float, missing: Values) -> list[Node]:
    require(int(tree["tree_param"]["size_leaf_vector"]) <= 1, "A leaf holds a vector.")
    places = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    going_right = {node: tree["categories"][start : start + size] for node, start, size in places}
    nodes: list[Node] = []
    for node, child in enumerate(tree["left_children"]):
        value = read_float32(tree["split_conditions"][node])
        if child < 0:
            nodes.append({margin: value * weight})  # the product of two 32-bit floats is exact in 64 bits
            continue
        if node in going_right:
            model.columns[tree["split_indices"][node]].whole = True
            left = others(read_set(going_right[node], whole=True))
        else:
            left = ((-LARGEST, last_below(value)),)
        test = model.add_test(tree["split_indices"][node], sent(left, missing, tree["default_left"][node]))
        nodes.append((test, child, tree["right_children"][node]))
    return nodes


def xgboost_categories(entry: dict[str, Any]) -> list[Any]:
    if "offsets" not in entry:
        return labels(entry["values"])
    require(all(0 <= byte < 128 for byte in entry["values"]), "XGBoost garbles names of categories beyond ASCII.")
    return labels([bytes(entry["values"][start:stop]).decode() for start, stop in pairwise(entry["offsets"])])


def xgboost_intercept(model: Model, text: str) -> Addends:
    """It is stored as a prediction, and the library takes it back through the link in 32 bits."""
    stored = [read_float32(part) for part in text.strip("[]").split(",")]
    if model.link == "logistic":
        require(1e-6 < stored[0] < 1 - 1e-6, "The intercept is so extreme that the library may clip it.")
        return {0: -math.log(float32(float32(1 / stored[0]) - 1))}
    if model.link == "exp":
        return {0: math.log(stored[0])}
    return {margin: stored[margin % len(stored)] for margin in range(model.n_margins)}


LIGHTGBM_LINKS = {
    "identity": "regression regression_l1 huber fair quantile mape",
    "logistic": "binary cross_entropy",
    "exp": "poisson gamma tweedie",
    "softmax": "multiclass",
}
LIGHTGBM_ZERO: Values = ((-float32(1e-35), float32(1e-35)),)  # the library reads all of these as 0


def read_lightgbm(text: str, assumed: dict[str, Any]) -> Model:
    body, ending = text.replace("\r\n", "\n").split("\nend of trees\n")
    header, *blocks = (dict(line.partition("=")[::2] for line in part.split("\n")) for part in body.split("\nTree="))
    objective, *options = header["objective"].split()
    require(header["version"] == "v4" and "sqrt" not in options, "The file is not of LightGBM 4, or uses reg_sqrt.")
    columns = columns_named(header["feature_names"].split(" "), int(header["max_feature_idx"]) + 1, "Column_{}")
    notes = ["LightGBM's own file, read by this checker, with every tree that is in it."]
    model = Model(columns, int(header["num_tree_per_iteration"]), link_of(objective, LIGHTGBM_LINKS), 53, notes)
    model.name_classes(assumed.get("classes"))
    if objective == "binary":
        model.scale *= Fraction(float(options[0].removeprefix("sigmoid:")))
    if "average_output" in header:
        model.scale *= Fraction(model.n_margins, len(blocks))
    for k, block in enumerate(blocks):
        model.add_tree(lightgbm_tree(model, block, k % model.n_margins))
    model.add_tree([{}])

    for declared in re.findall(r"^\[categorical_feature: (\d[\d,]*)\]", ending, re.MULTILINE):
        for j in declared.split(","):
            columns[int(j)].whole = True
    footer = ending.rstrip().rpartition("\n")[2]  # only the library's Python package writes it
    if footer.startswith("pandas_categorical:") and (lists := json.loads(footer.partition(":")[2])):
        lightgbm_categories(columns, lists, header["feature_infos"].split())
        if table := assumed.get("table"):
            stated = [stored["dtype"] == "category" for stored in table["columns"]]
            is_alike = stated == [column.categories is not None for column in columns]
            require(is_alike, "The table's columns of categories are not the model's.")
        else:  # version 1 states no table. In it, a number that the library saw in a column is a plain one
            for column in columns:
                numbers = [label for label in column.rival_labels if type(label) is not str]
                column.rival_labels = frozenset(x for x in numbers if not overlap(column.seen, ((x, x),)))
    return model


def lightgbm_categories(columns: list[Column], lists: list[Any], infos: list[str]) -> None:
    """The file has a list for each column of pandas' category dtype, in order, and does not say which columns those
    are. Unless they were ordered, or the user named others, they are those that the trees split as sets.

    `infos` has what the library saw of each column: a range [low:high], or codes. A list's codes are its positions.
    """

    def may_own(info: str, known: list[Any]) -> bool:
        seen = [] if info == "none" else [float(value) for value in info.strip("[]").split(":")]
        least = 0 if info.startswith("[") else -1  # among codes, -1 stands for a missing value
        return all(value.is_integer() and least <= value < len(known) for value in seen)

    owners = [j for j, column in enumerate(columns) if column.whole]
    fits = len(owners) == len(lists) and all(may_own(infos[j], known) for j, known in zip(owners, lists, strict=True))
    require(fits, "The file does not say which columns its categories belong to.")
    for j, known in zip(owners, lists, strict=True):
        columns[j].categories, columns[j].takes_unknown = labels(known), True

    # A label that is a number, and not its own code, could pass for a plain number of another column: see `Feature`.
    recoded = [known for known in lists if known != list(range(len(known)))]
    for column, info in zip(columns, infos, strict=True):
        if not column.whole and info.startswith("["):
            column.rival_labels = frozenset(label for known in recoded if may_own(info, known) for label in known)
            column.seen = joined([(float(low), float(high)) for low, high in [info.strip("[]").split(":")]])


def lightgbm_tree(model: Model, block: dict[str, str], margin: int) -> list[Node]:
    require(block["is_linear"] == "0", "A tree has linear leaves.")
    kinds, tested, lefts, rights, bounds, words = (
        [int(word) for word in block.get(key, "").split()]
        for key in ("decision_type", "split_feature", "left_child", "right_child", "cat_boundaries", "cat_threshold")
    )
    nodes: list[Node] = []
    for node, threshold in enumerate(map(float, block.get("threshold", "").split())):
        is_categorical, default_left, missing_type = kinds[node] & 1, kinds[node] & 2, kinds[node] >> 2
        if is_categorical:
            model.columns[tested[node]].whole = True
            bits = words[bounds[int(threshold)] : bounds[int(threshold) + 1]]
            left = read_set([code for code in range(32 * len(bits)) if bits[code // 32] >> code % 32 & 1], whole=True)
        else:  # the missing type is 0 if NaN counts as 0, 1 if both are missing, and 2 if only NaN is
            left = joined([(-LARGEST, threshold)])
            left = sent(left, LIGHTGBM_ZERO, default_left if missing_type == 1 else threshold >= 0)
            left = sent(left, ONLY_MISSING, default_left if missing_type != 0 else threshold >= 0)
        first, second = (child if child >= 0 else len(kinds) + ~child for child in (lefts[node], rights[node]))
        nodes.append((model.add_test(tested[node], left), first, second))
    return nodes + [{margin: float(value)} for value in block["leaf_value"].split()]


def link_of(objective: str, objectives: dict[str, str]) -> str:
    links = [link for link, names in objectives.items() if objective in names.split()]
    require(links, f"This checker does not know the objective {objective!r}.")
    return links[0]


def columns_named(names: list[str], count: int, made_up: str) -> list[Column]:
    is_named = names and names != [made_up.format(j) for j in range(count)]
    return [Column(names[j] if is_named else None) for j in range(count)]


def read_plain(form: dict[str, Any], whose: str) -> Model:
    layers = read_layers(form["network"], form["margins"]) if "network" in form else []

    def addends(entry: dict[str, Any]) -> Addends:
        count = max(form["margins"], len(layers[0].bias) if layers else 0)
        return {position(int(margin), count): number(value) for margin, value in entry.items()}

    def term(values: Any, constants: Any, slopes: Any, squares: Any = None) -> Term:
        heights, centres = (addends({margin: pair[k] for margin, pair in (squares or {}).items()}) for k in (0, 1))
        own = Term(
            read_set(values), addends(constants), addends(slopes), {k: (heights[k], centres[k]) for k in heights}
        )
        is_negative = not own.slopes and max([0, *own.constants.values(), *heights.values()]) == 0
        require(is_negative if share else not heights, "Squares need a share, and a share needs terms of one sign.")
        return own

    def column(entry: dict[str, Any]) -> Column:
        terms = [term(*parts) for parts in entry["terms"]]
        ranges = sorted(pair for term in terms for pair in term.values)
        require(all(one[1] < other[0] for one, other in pairwise(ranges)), "Two terms of a column overlap.")
        is_sloped = any((t.slopes or t.squares) and overlap(t.values, ONLY_MISSING) for t in terms)
        require(not is_sloped, "A missing value has a slope.")
        terms += [Term(others(tuple(ranges)), {}, {}, {})] if terms else []
        categories = None if entry["categories"] is None else labels(entry["categories"])
        flags = [entry[key] is True for key in ("takes_unknown", "whole", "takes_missing")]
        slack, numbers = number(entry["slack"], 0), read_set([entry.get("range", [None, None])])
        knots = Knots(entry["knots"]) if "knots" in entry else None
        return Column(entry["name"], categories, flags[0], flags[1], flags[2], terms, slack, numbers, knots)

    share = Fraction(number(form.get("share", 0), 0))
    notes = [f"A translation {whose}. THAT TRANSLATION IS TRUSTED: nothing here compares it with a real model."]
    columns, n_margins = [column(entry) for entry in form["columns"]], position(form["margins"], math.inf)
    require(n_margins <= MOST_CLASSES, f"The model has more than {MOST_CLASSES} classes.")
    model = Model(columns, n_margins, form["link"], form["bits"], notes, share=share, layers=layers)
    require(not (layers and (share or form["trees"] or form["only_adds"])), "A network has no trees and no share.")
    model.scale, model.slack = 1 / Fraction(number(form["divisor"], 0)), number(form["slack"], 0)
    model.only_adds, model.roundings_per_tree = form["only_adds"] is True, 1 + position(form["more_roundings"], 10**4)
    require(model.bits in (24, 53) and model.link in ("identity", "exp", "logistic", "table"), "Unknown arithmetic.")
    model.classes = None if form["classes"] is None else labels(form["classes"])
    model.inverse = {number(value): (number(least), number(most)) for value, least, most in form["inverse"]}
    for outward, margins in zip((-math.inf, math.inf), form.get("defined", [None, None]), strict=True):
        if margins is not None:  # beyond these the link gives NaN, which is in no range
            model.inverse[outward] = (number(margins[0]), number(margins[1]))
    for tested, left in form["tests"]:
        model.add_test(tested, read_set(left))
    for tree in [*form["trees"], [form["intercept"]]]:
        model.add_tree(
            [addends(n) if type(n) is dict else (position(n[0], len(model.tests)), n[1], n[2]) for n in tree]
        )
    model.set_precision(table := form.get("table"))
    if table:
        notes.append(table_in_words(table, model))
    return model


def table_in_words(table: dict[str, Any], model: Model) -> str:
    """A scaler computes in the precision of its input, and an encoder tells None from NaN. So a translation follows
    its model on one form of table."""
    alike = defaultdict(list)
    for j, stored in enumerate(table["columns"]):
        details = [f"{key}: {stored[key]!r}" for key in ("scalar", "missing") if key in stored]
        alike[repr(stored["dtype"]) + (f" ({', '.join(details)})" if details else "")].append(model.name_of(j))
    dtypes = [f"{dtype} for {'all' if len(alike) == 1 else ', '.join(names)}" for dtype, names in alike.items()]
    return f"It is for tables of the kind {table['container']!r}, with these dtypes: {'; '.join(dtypes)}."


def library_of(text: str) -> str | None:
    """The library whose own file this is, if this checker reads it."""
    if text.startswith("tree"):
        return "lightgbm"
    return "xgboost" if re.match(r'\s*\{\s*"', text) and re.search(r'"learner"\s*:\s*\{', text) else None


def read_model(section: dict[str, Any], text: str | None) -> Model:
    """The model that is given has the say. Only without one does the certificate's own translation count."""
    if text is None:
        require(section["format"] == "plain", "This certificate is about a model's own file. Give it with --model.")
        return read_plain(section, "that the certificate itself holds")
    if (library := library_of(text)) is None:
        require(re.match(r'\s*\{\s*"', text), "The model is neither XGBoost's JSON nor LightGBM's text.")
        form = json.loads(text)
        model = read_plain(form, "of the model that was given")
        model.notes += form.get("assumed", [])
        return model
    model = read_xgboost(text, section) if library == "xgboost" else read_lightgbm(text, section)
    model.set_precision(section.get("table"))
    labelled = [model.name_of(j) for j, column in enumerate(model.columns) if column.categories is not None]
    tables = "arrays of floats, and pandas frames of numbers"
    if labelled:
        tables = f"pandas frames that have the category dtype for {', '.join(labelled)}, and for no other column"
    model.notes.append(f"It is read as it predicts on {tables}.")
    return model


# 3. The feature space.


def shown(value: float, bits: int = 64) -> str:
    """The shortest decimal that rounds to a float of so many bits."""
    if bits < 64 and abs(value) < NARROW_FLOATS[bits][2] / 2:
        code = "f" if bits == 32 else "e"
        decimals = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        value = next(x for x in decimals if struct.pack(code, x) == struct.pack(code, value))
    return repr(value).removesuffix(".0").replace(repr(LARGEST), "MAX")


class Feature:
    """One of the model's columns, or a group of its dummy columns, with its domain and the instance's value.

    One that the model never reads may have *any* value. It then stands at 0, and nothing may name a value of it.
    """

    def __init__(self, entry: dict[str, Any], model: Model, unread: set[int]) -> None:
        self.name, self.is_any = entry["name"], entry.get("any") is True
        self.codes: dict[Any, float] | None = None
        self.states: dict[int, list[float]] = {}  # for a group: by column, its value at each code of the group
        if "dummies" in entry:
            self.column = self.group_of(entry["dummies"], model)
            self.columns = [j for _, j in entry["dummies"] if j is not None]
            on = [f"{label!r}: {'none' if j is None else model.name_of(j)}" for label, j in entry["dummies"]]
            self.place = f"dummy columns, all missing together, or else 0 but for one that is 1. {'; '.join(on)}"
        else:
            self.columns = [position(entry["column"], len(model.columns))]
            self.column, self.place = model.columns[self.columns[0]], f"column {self.columns[0]}"
        require(type(self.name) is str, "A feature's name is not text.")
        names = (None, self.name, self.name.replace(" ", "_"))  # LightGBM puts _ for a space
        require(self.column.name in names, f"The model calls {self.name!r} {self.column.name!r}.")
        self.bits = self.column.bits if self.column.categories is None else 64
        self.terms = [term._replace(values=self.held(term.values)) for term in self.column.terms]
        self.whole, self.own = True, 0.0
        self.values: Values = ((self.own, self.own),)
        self.near: Values = self.values  # what is left of the values when it is fixed
        if self.is_any:
            require(unread.issuperset(self.columns), f"The model reads {self.name!r}, so it needs a domain.")
        else:
            self.read_domain(entry)

    def group_of(self, dummies: Any, model: Model) -> Column:
        """The group as one column of categories. Each of them adds the terms of all the dummy columns."""
        known = labels([label for label, _ in dummies])
        column_on = [None if j is None else position(j, len(model.columns)) for _, j in dummies]
        members = {j: model.columns[j] for j in column_on if j is not None}
        for j, column in members.items():
            takes_both = both([(0, 1)], column.numbers) == ((0, 1),) and {0, 1} <= set(column.categories or (0, 1))
            require(takes_both, "A dummy column has other values than 0 and 1.")
            off, on = column.code(0), column.code(1)
            self.states[j] = [on if j == chosen else off for chosen in column_on]

        def term(code: float, states: Iterable[float]) -> Term:
            constants: dict[int, Any] = defaultdict(Fraction)  # they add up exactly
            for column, state in zip(members.values(), states, strict=True):
                for own in (own for own in column.terms if overlap(own.values, ((state, state),))):
                    for margin, constant in own.constants.items():
                        constants[margin] += Fraction(constant)
                    least, most = (state, state) if state == MISSING else column.bent(state, state)
                    require(least == most, "The knots of a dummy column leave in doubt what it is bent to.")
                    for margin, slope in own.slopes.items():
                        constants[margin] += Fraction(slope) * Fraction(least)
                    for margin, (square, centre) in own.squares.items():
                        constants[margin] += Fraction(square) * (Fraction(least) - Fraction(centre)) ** 2
            return Term(((code, code),), dict(constants), {}, {})

        group = Column(None, known, takes_missing=all(column.takes_missing for column in members.values()))
        if any(column.terms for column in members.values()):
            group.terms = [term(code, states) for code, states in enumerate(zip(*self.states.values(), strict=True))]
            group.terms.append(term(MISSING, [MISSING] * len(members)))
        return group

    def read_domain(self, entry: dict[str, Any]) -> None:
        column, self.whole = self.column, entry["whole"] is True
        if column.categories is not None:
            listed = labels([item for item in entry["values"] if item is not None])
            every = dict.fromkeys(column.categories + (listed if column.takes_unknown else []))
            require(all(label in every for label in listed), f"The model does not know a category of {self.name!r}.")
            self.codes, self.whole = {label: float(code) for code, label in enumerate(every)}, True
        require(self.whole or not column.whole, f"The model takes {self.name!r} for categories, or for integers.")
        self.values = self.read(entry["values"])
        is_accepted = column.takes_missing or not overlap(self.values, ONLY_MISSING)
        require(is_accepted, f"The model takes no missing value for {self.name!r}.")
        numbers = both(self.values, EVERYTHING[:1])
        require(both(numbers, column.numbers) == numbers, f"The model is not known on all numbers of {self.name!r}.")
        self.own = self.read_value(entry["instance"])
        self.near = both(self.read([entry["instance"], *entry.get("near", [])]), self.values)

        # The verdict says that this column holds plain numbers. It must not read like one about labels in their place.
        ends = {end for pair in numbers for end in pair}
        spans_labels = len(ends) > 1 and ends <= column.rival_labels
        is_unseen = not overlap(column.seen, ((self.own, self.own),))
        is_in_doubt = self.own in column.rival_labels and (spans_labels or is_unseen)
        require(not is_in_doubt, f"The file leaves open whether {self.name!r} has one of its lists of categories.")

    def held(self, values: Values) -> Values:
        """A set with its ends moved in to floats that the table can hold."""
        return in_floats(values, self.bits)

    def read(self, items: Any) -> Values:
        require(not self.is_any, f"{self.name!r} may have any value, so none can be named.")
        return self.held(read_set(items, self.codes, self.whole))

    def read_value(self, item: Any) -> float:
        found = both(self.read([item]), self.values)
        require(found and type(item) is not list, f"A point's {self.name!r} is outside the space.")
        return found[0][0]

    def going_left(self, column: int, left: Values) -> Values:
        """The values of this feature that a test on one of its columns sends left."""
        if self.states:
            codes = [(code, code) for code, state in enumerate(self.states[column]) if overlap(left, ((state, state),))]
            left = joined([*codes, *both(left, ONLY_MISSING)], whole=True)
        return self.held(left)

    def largest(self, j: int, column: Column) -> float:
        """The greatest magnitude that the terms of one of its columns meet."""
        values = self.states.get(j) or [end for ends in self.values for end in ends if end != MISSING]
        return max(map(abs, column.bent(min(values), max(values)))) if values else 0

    def condition(self, values: Values) -> str:
        """That the feature has one of these values, in words."""
        if self.is_any:
            return f"{self.name!r} is any value that the model accepts"
        numbers = both(values, EVERYTHING[:1])
        if self.codes is not None:
            parts = [repr(label) for label, code in self.codes.items() if overlap(numbers, ((code, code),))]
        else:
            kind, bits = ("a whole number ", 64) if self.whole else ("", self.bits)
            ranges = [(shown(low, bits), shown(high, bits)) for low, high in numbers]
            parts = [low if low == high else f"{kind}from {low} to {high}" for low, high in ranges]
        if overlap(values, ONLY_MISSING):
            parts.append("missing")
        return f"{self.name!r} is {' or '.join(parts) or 'nothing'}"


class Space:
    """A product of domains, less some impossible boxes. It holds the instance."""

    def __init__(self, section: dict[str, Any], model: Model) -> None:
        unread = model.unread_columns()
        self.features = [Feature(entry, model, unread) for entry in section["features"]]
        labels([feature.name for feature in self.features])
        used = sorted(j for feature in self.features for j in feature.columns)
        require(used == list(range(len(model.columns))), "The features are not the model's columns, each once.")
        self.whole = [feature.values for feature in self.features]
        self.impossible = [self.read_box(conditions) for conditions in section["impossible"]]
        self.instance = self.read_point([])

    def read_box(self, conditions: Any) -> Box:
        """The part of the space that meets a list of [feature, set]."""
        box = list(self.whole)
        for j, items in conditions:
            box[j] = both(box[position(j, len(box))], self.features[j].read(items))
        return box

    def read_point(self, changes: Any) -> Box:
        """The instance after a list of changes [feature, value], as a box of one point."""
        values = [feature.own for feature in self.features]
        for j, item in changes:
            values[j] = self.features[position(j, len(values))].read_value(item)
        point: Box = [((value, value),) for value in values]
        require(not any(is_within(point, box) for box in self.impossible), "A point is in an impossible region.")
        return point

    def fixing(self, fixed: Iterable[int]) -> Box:
        box = list(self.whole)
        for j in fixed:
            box[j] = self.features[j].near
        return box

    def conditions(self, box: Box, unless: Box) -> str:
        """In words, where a box differs from another."""
        parts = [
            f.condition(values) for f, values, same in zip(self.features, box, unless, strict=True) if values != same
        ]
        return ", and ".join(parts) or "(no condition)"

    def names(self, features: Iterable[int]) -> str:
        return "{" + ", ".join(repr(self.features[j].name) for j in sorted(features)) + "}"

    def precision(self) -> str:
        """In words, the floats that the numbers are."""
        by_bits = defaultdict(list)
        for j, feature in enumerate(self.features):
            if feature.codes is None and not feature.is_any:
                by_bits[feature.bits].append(j)
        widest, *narrower = sorted(by_bits, reverse=True) or [64]
        exceptions = [f", but {self.names(by_bits[bits])} in {bits}-bit floats" for bits in narrower]
        digits = "; a decimal stands for the nearest such float" if widest < 64 or narrower else ""
        return f"in {widest}-bit floats{''.join(exceptions)} (MAX is {LARGEST}{digits})"


def is_within(box: Box, outer: Box) -> bool:
    """Whether each range of a box lies in one range of the outer box."""
    return all(both(values, allowed) == values for values, allowed in zip(box, outer, strict=True))


# 4. Rounding and outcomes. Half of any float is a whole multiple of 1 / ONE, so sums are exact integers in that unit.

ONE = 2**1075
FAR = Fraction(10**100)  # beyond every margin


def exact(value: float | Fraction) -> int:
    """A float in units of 1 / ONE. A fraction is rounded up, which keeps an upper bound true."""
    numerator, denominator = value.as_integer_ratio()
    return -(-numerator * ONE // denominator)


class Gap(NamedTuple):
    """margin[plus] − margin[minus] + offset."""

    plus: int
    minus: int
    offset: int


class Rounding:
    """How far the library's floating-point margins may be from the exact ones.

    One operation errs by at most u = 2 ** -bits of its result. So in a sum in which no addend passes through more than
    n operations, in any order, each addend errs by at most n·u / (1 − n·u) of itself (Higham, Accuracy and Stability of
    Numerical Algorithms, lemma 3.1). n counts the additions, and 16 more for an intercept, a product and a mean.

    Forests tie all the time, and a tie must be no close call. Let `step` be a power of two of at least 8 times the
    largest error. Multiples of it add up without error, so such leaves leave no doubt, and a lead is a step or more.
    Any other leaf is in doubt by a whole step, which covers the errors of both margins and half a step besides.
    """

    def __init__(self, model: Model) -> None:
        addends = max(Counter(margin for margins in model.margins_of for margin in margins).values(), default=0)
        addends += sum(bool(column.terms) for column in model.columns)
        self.model, self.unit = model, Fraction(1, 2**model.bits)
        self.operations = model.roundings_per_tree * addends + 16
        require(self.operations * self.unit < 0.5, "The model has too many trees for its precision.")
        self.share = self.operations * self.unit / (1 - self.operations * self.unit)
        self.near_tie = exact(32 * self.unit / model.scale)  # a sigmoid or a softmax may round this lead to a tie
        self.step = 0
        if model.only_adds:
            sizes = [max(abs(v) for n in t if isinstance(n, dict) for v in [0.0, *n.values()]) for t in model.trees]
            is_one_leaf = sum(size > 0 for size in sizes) <= 1 and model.scale == 1  # then nothing is computed at all
            self.step = 1 if is_one_leaf else 1 << exact(8 * self.share * sum(map(Fraction, sizes))).bit_length()

    def most(self, addends: Addends, gap: Gap) -> int:
        """The most that a leaf adds to a gap, in the library's arithmetic."""
        plus, minus = exact(addends.get(gap.plus, 0.0)), exact(addends.get(gap.minus, 0.0))
        if self.step:
            return plus - minus + (self.step if plus % self.step or minus % self.step else 0)
        return plus - minus + (abs(plus) + abs(minus)) * self.share.numerator // self.share.denominator + 1

    def contest(self, contender: int, other: int) -> Gap:
        """What one class needs against another. With one margin, the first class stands at 0."""
        plus, minus = (contender, other) if self.model.n_margins > 1 else (contender - 1, other - 1)
        if self.step:
            return Gap(plus, minus, -((self.step + 1) // 2) if contender > other else 0)
        return Gap(plus, minus, self.near_tie)

    def boundary(self, end: float | None, outward: float) -> tuple[Fraction, Fraction]:
        """The least and the greatest margin at which the prediction may pass an end of a range. None is no bound."""
        if end is None and outward not in self.model.inverse:
            return (FAR, FAR) if outward > 0 else (-FAR, -FAR)
        if end is None or self.model.link == "table":
            least, greatest = self.model.inverse[outward if end is None else end]
            return Fraction(least), Fraction(greatest)
        middle = (Fraction(end) + Fraction(math.nextafter(end, outward))) / 2  # where a float starts to round outward
        error = 0 if self.step else 8 * self.unit * abs(middle) + Fraction(1e-37)  # the link's, and an underflow
        return self.margin_of(middle - error), self.margin_of(middle + error)

    def margin_of(self, prediction: Fraction) -> Fraction:
        if self.model.link == "identity":
            return prediction / self.model.scale
        if prediction <= 0:
            return -FAR
        if self.model.link == "logistic" and prediction >= 1:
            return FAR
        odds = prediction / (1 - prediction) if self.model.link == "logistic" else prediction
        digits = Context(prec=60)  # its error is lost in that of the link
        return Fraction(digits.ln(digits.divide(odds.numerator, odds.denominator))) / self.model.scale


Outcome: TypeAlias = list[Gap]  # it can occur only where none of them is below 0


class Event(NamedTuple):
    """That the prediction is one of some classes, or in a range: the outcomes in which it is, and all others."""

    inside: list[Outcome]
    outside: list[Outcome]
    words: str

    def negated(self) -> "Event":
        return Event(self.outside, self.inside, f"not {self.words}")


def read_event(entry: dict[str, Any], rounding: Rounding) -> Event:
    model = rounding.model
    if model.classes is not None:
        count = len(model.classes)
        require(count == model.n_margins or (count, model.n_margins) == (2, 1), "The classes do not fit the model.")
        require(set(labels(entry["classes"])) <= set(model.classes), "The model has no class of such a label.")
        chosen = sorted(model.classes.index(label) for label in entry["classes"])
        outcomes = [[rounding.contest(k, other) for other in range(count)] for k in range(count)]
        rest = [outcome for k, outcome in enumerate(outcomes) if k not in chosen]
        words = ", ".join(repr(model.classes[k]) for k in chosen)
        return Event([outcomes[k] for k in chosen], rest, words if len(chosen) == 1 else f"one of [{words}]")
    low, high = (None if end is None else number(end) for end in entry["between"])
    lower, upper = rounding.boundary(low, -math.inf), rounding.boundary(high, math.inf)
    below, above = [Gap(NO_MARGIN, 0, exact(lower[1]))], [Gap(0, NO_MARGIN, exact(-upper[0]))]
    within = [Gap(0, NO_MARGIN, exact(-lower[0])), Gap(NO_MARGIN, 0, exact(upper[1]))]
    words = f"from {'-inf' if low is None else shown(low)} to {'inf' if high is None else shown(high)}"
    return Event([within], [below, above], words)


# 5. Proofs.


class Cells:
    """One feature's domain, cut at the ends of every test and every named set. So each of those is a set of cells.

    A set of cells is an integer, with a bit for each.
    """

    def __init__(self, feature: Feature, sets: Iterable[Values]) -> None:
        ends = {end for values in sets for low, high in values for end in (low, math.nextafter(high, math.inf))}
        ranges = [(low, math.nextafter(beyond, -math.inf)) for low, beyond in pairwise(sorted(ends))]
        self.ranges = feature.held(both(ranges, feature.values, feature.whole))
        self.lows, self.highs = [low for low, _ in self.ranges], [high for _, high in self.ranges]

    def of(self, values: Values) -> int:
        """The cells that have any of these values."""
        cells = 0
        for low, high in values:
            cells |= (1 << bisect(self.lows, high)) - (1 << bisect_left(self.highs, low))
        return cells

    def values(self, cells: int) -> Values:
        """The values of some cells. Neighbours are joined, with whatever lies between them outside the domain."""
        runs = re.finditer("1+", f"{cells:b}"[::-1])
        return tuple((self.lows[run.start()], self.highs[run.end() - 1]) for run in runs)


class Leaves:
    """The leaves of one tree that a box reaches, in rising order of what they add. A set of them is an integer too."""

    def __init__(self, found: list[tuple[list[int], dict[int, int]]]) -> None:
        found.sort(key=itemgetter(0))
        self.adds = [adds for adds, _ in found]  # the most that each adds to each gap
        self.needs = [needs for _, needs in found]  # by feature, the cells that lead to it, if not all of the box's do
        self.all = (1 << len(found)) - 1
        self.by_need: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for leaf, needs in enumerate(self.needs):
            for j, cells in needs.items():
                self.by_need[j][cells] |= 1 << leaf

    def reached(self, j: int, cells: int) -> int:
        """Those that are reached if a feature has only these cells."""
        leaves = self.all if cells else 0
        for need, own in self.by_need[j].items():
            if not need & cells:
                leaves &= ~own
        return leaves

    def best(self, groups: list[tuple[int, int]], weights: list[int], among: int = -1) -> tuple[int, int]:
        """The most that a leaf adds to a weighted sum of gaps, and that leaf. Each group of leaves has an addend."""
        found = []
        for group, addend in groups:
            if (leaves := group & among) and len(weights) == 1:
                found.append((weights[0] * self.adds[(leaf := leaves.bit_length() - 1)][0] + addend, leaf))
            elif leaves:
                members = (leaf for leaf in range(leaves.bit_length()) if leaves >> leaf & 1)
                found += [(sum(map(mul, weights, self.adds[leaf])) + addend, leaf) for leaf in members]
        return max(found)


def with_addend(groups: list[tuple[int, int]], members: int, amount: int) -> list[tuple[int, int]]:
    """Disjoint sets with an addend each, once an amount has been added to some members."""
    result = []
    for group, addend in groups:
        if inside := group & members:
            result.append((inside, addend + amount))
        if inside != group:
            result.append((group ^ inside, addend))
    return result


class Part(NamedTuple):
    """A part of a proof's box."""

    cells: list[int]  # by feature
    leaves: dict[int, int]  # by tree, those that it reaches
    switches: dict[int, int]  # by neuron, 1 if it is on throughout, and -1 if it is off


class Piece(NamedTuple):
    """On these values x of one feature, constant + slope · x + square · x² is added to a bound."""

    values: Values
    constant: int
    slope: Fraction | int = 0
    square: Fraction | int = 0


@dataclass
class Budget:
    """What a counterfactual may spend. A cost is a norm of what the features cost, so powers of it add up."""

    rates: list[tuple[Fraction | None, Fraction]]  # by feature, for each unit, and for a change that has no length
    power: int
    most_changes: int
    most_spent: Fraction = Fraction(0)

    def spent(self, feature: int, own: float, value: float | Fraction) -> Fraction:
        per_unit, per_change = self.rates[feature]
        if value == own:
            return Fraction(0)
        if per_unit is None or MISSING in (own, value):
            return per_change**self.power
        return (per_unit * abs(Fraction(value) - Fraction(own))) ** self.power


class Problem:
    """A model over a space, and the bounds on its gaps."""

    def __init__(self, model: Model, section: dict[str, Any], sets: Iterable[Any] = ()) -> None:
        self.model, self.space, self.rounding = model, Space(section, model), Rounding(model)
        self.features = self.space.features
        owner = {column: j for j, feature in enumerate(self.features) for column in feature.columns}
        tests = [(owner[column], self.features[owner[column]].going_left(column, left)) for column, left in model.tests]
        named = [(j, self.features[position(j, len(self.features))].read(items)) for j, items in sets]
        ends: list[set[Values]] = [{feature.values} for feature in self.features]
        for j, values in tests + named:
            ends[j].add(values)
        self.cells = list(map(Cells, self.features, ends))
        self.tests = [(j, self.cells[j].of(values)) for j, values in tests]  # with the cells that go left
        self.sets = [(j, self.cells[j].of(values)) for j, values in named]  # those that proofs name

        # A linear term errs like a leaf, and at most as it does at the largest value of its domain. Terms of one sign
        # err by a share of their sum, which the bounds allow for at each value.
        self.share = max(model.share, self.rounding.share) if model.share else Fraction(0)
        derived, declared = Fraction(0), Fraction(model.slack)
        for j, column in enumerate(model.columns):
            largest = Fraction(self.features[owner[j]].largest(j, column))
            constant = max((abs(x) for term in column.terms for x in term.constants.values()), default=0)
            slope = max((abs(x) for term in column.terms for x in term.slopes.values()), default=0)
            derived += 0 if self.share else self.rounding.share * (Fraction(constant) + Fraction(slope) * largest)
            declared += Fraction(column.slack) * largest
        if model.layers:  # a network's bounds allow for that themselves
            derived, declared = Fraction(0), Fraction(model.slack)
        self.slack = exact(max(derived, declared) * min(model.n_margins, 2))  # a gap has up to two margins

    def require_always(self, event: Event, box: Box, proofs: Any, budget: Budget | None = None) -> None:
        require(len(proofs) == len(event.outside), "There must be a proof for each other outcome.")
        for outcome, proof in zip(event.outside, proofs, strict=False):
            gaps = [outcome[position(k, len(outcome))] for k in proof["gaps"]]
            Refutation(self, box, gaps, budget).replay(proof["steps"])

    def is_certain(self, event: Event, point: Box) -> bool:
        """Whether an event holds at a point, however the library rounds."""

        def is_negative(gap: Gap) -> bool:
            refutation = Refutation(self, point, [gap], None)
            return refutation.bounds(refutation.whole, {})[0] < 0

        return all(any(is_negative(gap) for gap in outcome) for outcome in event.outside)


class Refutation:
    """To show that no point of a box, within a budget, has all of some gaps at 0 or above."""

    def __init__(self, problem: Problem, box: Box, gaps: list[Gap], budget: Budget | None) -> None:
        self.problem, self.features, self.box, self.gaps, self.budget = problem, problem.features, box, gaps, budget
        cells, margins = list(map(Cells.of, problem.cells, box)), {margin for gap in gaps for margin in gap[:2]}
        adding = (tree for tree, own in enumerate(problem.model.margins_of) if margins & own)
        self.trees = {tree: self.leaves_in(problem.model.trees[tree], cells) for tree in adding}
        self.whole = Part(cells, {tree: leaves.all for tree, leaves in self.trees.items()}, {})
        self.network = NetworkBounds(self) if problem.model.layers else None
        self.with_terms = {j for j, feature in enumerate(self.features) if feature.terms or budget is not None}

    def leaves_in(self, nodes: list[Node], box: list[int]) -> Leaves:
        found, pending = [], [(0, dict[int, int]())]
        while pending:
            at, needs = pending.pop()
            if isinstance(node := nodes[at], dict):
                found.append(([self.problem.rounding.most(node, gap) for gap in self.gaps], needs))
                continue
            j, left = self.problem.tests[node[0]]
            cells = needs.get(j, box[j])
            for child, side in ((node[1], cells & left), (node[2], cells & ~left)):
                if side:
                    pending.append((child, needs if side == cells else needs | {j: side}))
        return Leaves(found)

    def replay(self, steps: Any) -> None:
        """Follow a proof. Each step takes the next open part, and cuts it in two, shrinks it, or closes it."""
        pending = [self.whole]
        for step in steps:
            require(pending, "A proof has steps left over.")
            part = pending.pop()
            if type(step) is int:
                j, cells = self.named(step)
                pending += self.within(part, [(j, ~cells)]) + self.within(part, [(j, cells)])
            elif "switch" in step:
                neuron = position(step["switch"], self.network.n_hidden if self.network else 0)
                require(neuron not in part.switches, "A neuron is switched twice.")
                pending += [part._replace(switches=part.switches | {neuron: side}) for side in (-1, 1)]
            elif "impossible" in step:
                impossible = self.problem.space.impossible
                box = [self.values(j, cells) for j, cells in enumerate(part.cells)]
                region = impossible[position(step["impossible"], len(impossible))]
                require(is_within(box, region), "A part that is called impossible is not.")
            else:
                require(all(bound < 0 for bound in self.bounds(part, step)), "A bound in a proof does not hold.")
                pending += self.within(part, list(map(self.named, step["keep"]))) if "keep" in step else []
        require(not pending, "A proof leaves a part open.")

    def named(self, which: Any) -> tuple[int, int]:
        return self.problem.sets[position(which, len(self.problem.sets))]

    def values(self, j: int, cells: int) -> Values:
        return both(self.problem.cells[j].values(cells), self.box[j])

    def within(self, part: Part, sets: list[tuple[int, int]]) -> list[Part]:
        """What is left of a part inside some sets, unless that is nothing."""
        cells, leaves = part.cells.copy(), part.leaves.copy()
        for j, own in sets:
            cells[j] &= own
            for tree, reached in leaves.items():
                if reached & (reached - 1):  # a tree's last leaf stays for as long as any point does
                    leaves[tree] = reached & self.trees[tree].reached(j, cells[j])
        return [Part(cells, leaves, part.switches)] if all(cells) else []

    def bounds(self, part: Part, step: dict[str, Any]) -> list[int]:
        """Upper bounds on a weighted sum of things that must be at least 0: in a part, or outside each "keep" set.

        Those things are the gaps and, at their `prices`, what is left of the budget. Each tree and each feature adds
        the most that it can alone. This is the Lagrangian bound, whose multipliers the format calls "tolls". Each first
        moves an amount from a tree to a feature: the feature gains it on a set of its values, and the tree loses it at
        the leaves that need that set. At no point does that lower the sum.
        """
        weights = [position(weight, 2**64) for weight in step.get("weights", [1])]
        require(len(weights) == len(self.gaps), "A step needs one weight for each gap.")
        total = sum(weight * (gap.offset + self.problem.slack) for weight, gap in zip(weights, self.gaps, strict=True))
        of_cost, of_change = (Fraction(number(price, 0)) for price in step.get("prices", [0, 0]))
        if self.budget is not None:
            total += exact(of_cost * self.budget.most_spent + of_change * self.budget.most_changes)
        if self.network is not None:
            if (of_neurons := self.network.bound(part, weights, step.get("slopes", []))) is None:
                return []  # no point has its switches
            total += of_neurons

        of_trees = {tree: [(leaves, 0)] for tree, leaves in part.leaves.items()}
        of_features = [[(cells, 0)] for cells in part.cells]
        for tree, which, size in step.get("tolls", []):
            (j, cells), amount = self.named(which), exact(number(size, 0))
            of_features[j] = with_addend(of_features[j], cells, amount)
            if tree in of_trees:
                needing = ~self.trees[tree].reached(j, part.cells[j] & ~cells)
                of_trees[tree] = with_addend(of_trees[tree], needing, -amount)

        def most_of(j: int, among: int = -1) -> int:
            groups = [(cells & among, addend) for cells, addend in of_features[j] if cells & among]
            if j not in self.with_terms:
                return max(addend for _, addend in groups)
            pieces = ((p, addend) for cells, addend in groups for p in self.pieces(j, self.values(j, cells), weights))
            return max(addend + piece.constant + self.peak(j, piece, of_cost, of_change) for piece, addend in pieces)

        best = {tree: self.trees[tree].best(groups, weights) for tree, groups in of_trees.items()}
        most = {
            j: most_of(j) for j, groups in enumerate(of_features) if j in self.with_terms or groups[0][1] or groups[1:]
        }
        total += sum(adds for adds, _ in best.values()) + sum(most.values())
        if "keep" not in step:
            return [total]

        # Outside a set, only its feature adds less, and the trees whose best leaf is out of reach there.
        bounds = []
        for j, cells in map(self.named, step["keep"]):
            if outside := part.cells[j] & ~cells:
                bounds.append(total - most.get(j, 0) + most_of(j, outside))
                for tree, (adds, leaf) in best.items():
                    if not (leaves := self.trees[tree]).needs[leaf].get(j, -1) & outside:
                        bounds[-1] += leaves.best(of_trees[tree], weights, leaves.reached(j, outside))[0] - adds
        return bounds

    def pieces(self, j: int, values: Values, weights: list[int]) -> list[Piece]:
        """The most that a feature's terms add to a weighted sum of gaps. Between two knots, that is a constant."""
        feature, pieces = self.features[j], []
        for term in feature.terms:
            if not (part := both(values, term.values, feature.whole)):
                continue
            constant, slope, square = self.weighed(term, weights)
            if (knots := feature.column.knots) is None or not (slope or square):
                pieces.append(Piece(part, exact(constant), slope, square))
                continue
            for low, high in feature.held(both(knots.parts(part), EVERYTHING, feature.whole)):
                least, most = map(Fraction, knots.around(low, high))
                places = [least, most, *(x for x in vertex(slope, square) if least < x < most)]
                pieces.append(Piece(((low, high),), exact(constant + max((slope + square * x) * x for x in places))))
        return pieces or [Piece(values, 0)]

    def weighed(self, term: Term, weights: list[int]) -> tuple[Fraction, Fraction, Fraction]:
        """A term's part in that sum, as the coefficients of 1, b and b². A share makes what is negative less so."""
        if self.network is not None:
            return self.network.weighed(term.constants), self.network.weighed(term.slopes), Fraction(0)
        sides = (((gap.plus, 1), (gap.minus, -1)) for gap in self.gaps)
        share = self.problem.share
        return parabola(
            term, [(k, w * (sign - share)) for w, own in zip(weights, sides, strict=True) for k, sign in own]
        )

    def peak(self, j: int, piece: Piece, of_cost: Fraction, of_change: Fraction) -> int:
        """The most of slope · x + square · x², less the price of moving to x. On each side of the instance that is a
        parabola, so it is at an end, at the instance, or at a vertex."""
        budget, own, (slope, square) = self.budget, self.features[j].own, piece[2:]
        if budget is None and not (slope or square):
            return 0
        vertices = vertex(slope, square)
        if budget is not None and (slope or square) and (per_unit := budget.rates[j][0]):
            if budget.power == 2:
                vertices += vertex(slope + 2 * of_cost * per_unit**2 * Fraction(own), square - of_cost * per_unit**2)
            else:
                vertices += vertex(slope - of_cost * per_unit, square) + vertex(slope + of_cost * per_unit, square)
        inner: list[float | Fraction] = [own]
        inner += [side(x) for x in vertices for side in (math.floor, math.ceil)] if self.features[j].whole else vertices

        def net(x: float | Fraction) -> Fraction:
            price = 0 if budget is None or x == own else of_cost * budget.spent(j, own, x) + of_change
            return Fraction((slope + square * Fraction(x)) * Fraction(x) - price if slope or square else -price)

        return exact(max(map(net, {x for low, high in piece.values for x in (low, high, *inner) if low <= x <= high})))


def parabola(term: Term, factors: Iterable[tuple[int, Fraction | int]]) -> tuple[Fraction, Fraction, Fraction]:
    """What a term adds to a sum of margins with these factors, as the coefficients of 1, b and b²."""
    constant = slope = square = Fraction(0)
    for margin, factor in factors:
        if margin in term.constants:
            constant += factor * Fraction(term.constants[margin])
        if margin in term.slopes:
            slope += factor * Fraction(term.slopes[margin])
        if margin in term.squares:
            height, centre = map(Fraction, term.squares[margin])
            constant += factor * height * centre**2
            slope, square = slope - 2 * factor * height * centre, square + factor * height
    return constant, slope, square


def vertex(slope: Fraction | int, square: Fraction | int) -> list[Fraction]:
    """Where slope · x + square · x² has its peak, if it has one."""
    return [Fraction(-slope, 2 * square)] if square < 0 else []


class Corner(NamedTuple):
    """An end of a range of one feature's values, on which its terms are linear."""

    lengths: Vector  # its price to the power 1 / p, and whether it is a change
    adds: Vector  # to each neuron of a layer


class NetworkBounds:
    """The Lagrangian bound on a network (Wong and Kolter, arXiv:1711.00851).

    Give each neuron z any multiplier λ, and let c be the sum of its outgoing weights times their neurons' λ. Then

        λ_last · margins ≤ λ_first · terms + Σ λ · bias + Σ [max_{l ≤ z ≤ u} (c · max(z, 0) − λ · z) + |λ| · e],

    where l and u bound the library's z, and e its rounding. This is the one part that computes in floats. Every number
    here is a sum of products, of which none is rounded more often than there are neurons and features, and 16 times
    more. Their magnitudes add up to at most 4 `sizes`, or λ times that. So by the lemma of `Rounding`, twice that many
    units of those cover our own errors, and each e has them too.
    """

    def __init__(self, refutation: Refutation) -> None:
        self.refutation, self.layers, self.features = refutation, refutation.problem.model.layers, refutation.features
        self.n_hidden, self.of_first = (
            sum(len(layer.bias) for layer in self.layers[:-1]),
            [0.0] * len(self.layers[0].bias),
        )
        self.corners = lru_cache(maxsize=2**12)(self.corners_of)
        self.sizes = [list(map(abs, self.layers[0].bias))]
        for j, cells in enumerate(refutation.whole.cells):
            largest = max(map(abs, self.ends(j, cells)), default=0)
            for term in self.features[j].terms:
                for addends, factor in ((term.constants, 1.0), (term.slopes, largest)):
                    for neuron, weight in addends.items():
                        self.sizes[0][neuron] += abs(weight) * factor
        for layer in self.layers[1:]:
            self.sizes.append(
                [dot(map(abs, row), self.sizes[-1]) + abs(b) for row, b in zip(layer.weights, layer.bias, strict=True)]
            )
        require(all(size < LARGEST / 2 for layer in self.sizes for size in layer), "A neuron could overflow.")
        self.own_share = 8 * (self.n_hidden + len(self.layers[-1].bias) + len(self.features) + 16) * 2.0**-53

    def ends(self, j: int, cells: int) -> tuple[float, ...]:
        """The least and the most that the terms of a feature meet, unless it is missing."""
        numbers = both(self.refutation.values(j, cells), EVERYTHING[:1])
        return self.features[j].column.bent(numbers[0][0], numbers[-1][1]) if numbers and self.features[j].terms else ()

    def places(self, j: int, cells: int) -> Iterator[tuple[Vector, Term, float]]:
        """Each corner's lengths, its term, and the number that the term meets there."""
        feature, budget, values = self.features[j], self.refutation.budget, self.refutation.values(j, cells)
        knots, own = feature.column.knots, feature.own
        for term in feature.terms or [Term(EVERYTHING, {}, {}, {})]:
            is_bent = knots is not None and term.slopes
            for side in [EVERYTHING] if budget is None else [((own, own),), others(((own, own),))]:
                ranges = both(both(values, term.values), side, feature.whole)
                if knots is not None and is_bent and budget:
                    ranges = both(knots.parts(ranges), EVERYTHING, feature.whole)
                for ends in feature.held(ranges):
                    prices = [float(budget.spent(j, own, x)) ** (1 / budget.power) if budget else 0.0 for x in ends]
                    numbers, prices = (feature.column.bent(*ends), [min(prices)] * 2) if is_bent else (ends, prices)
                    for b, price in dict.fromkeys(zip(numbers, prices, strict=True)):
                        yield [price, float(budget is not None and ends != (own, own))], term, b if term.slopes else 0.0

    def corners_of(self, j: int, cells: int) -> tuple[Corner, list[Corner], float]:
        """The cheapest, how the others differ from it, and the feature's part in the first layer's e."""
        feature, count, found = self.features[j], len(self.of_first), list(self.places(j, cells))
        found.remove(cheapest := min(found, key=itemgetter(0)))
        lengths, term, b = cheapest

        def adds(*parts: tuple[Addends, float]) -> Vector:
            return [sum(addends.get(i, 0) * factor for addends, factor in parts) for i in range(count)]

        moves = [
            Corner(
                list(map(sub, further, lengths)),
                adds((term.slopes, x - b))  # without the cancellation, which would spoil the gain of a short move
                if own is term
                else adds((own.constants, 1), (own.slopes, x), (term.constants, -1), (term.slopes, -b)),
            )
            for further, own, x in found
        ]
        columns = self.refutation.problem.model.columns
        slack = feature.column.slack * max(map(abs, self.ends(j, cells)), default=0)
        slack += sum(columns[k].slack * feature.largest(k, columns[k]) for k in feature.states)
        return Corner(lengths, adds((term.constants, 1), (term.slopes, b))), moves, slack

    def intervals(self, part: Part) -> list[list[tuple[float, float, float]]] | None:
        """By layer and neuron, l, u and e. A neuron is a centre, plus the moves to some corners, give or take a radius.

        Below 0 and above it, max(z, 0) is z times the slope of its chord, plus something from 0 to the chord's height.
        """
        cheapest, moves, slacks = zip(*map(self.corners, range(len(part.cells)), part.cells), strict=True)
        first, budget, moves = self.layers[0], self.refutation.budget, tuple(filter(None, moves))
        centre = [sum(own) for own in zip(first.bias, *(corner.adds for corner in cheapest), strict=True)]
        radius = errors = [
            own + sum(slacks) + self.own_share * size for own, size in zip(first.slack, self.sizes[0], strict=True)
        ]
        limits = []  # of a budget: which length it counts, to which power, and what the cheapest point leaves of it
        for k, power, most in (
            [(0, budget.power, float(budget.most_spent)), (1, 1, budget.most_changes)] if budget else []
        ):
            limits.append(
                (k, power, max(most * (1 + 1e-12) - sum(corner.lengths[k] ** power for corner in cheapest), 0))
            )
        found, n_before = list[list[tuple[float, float, float]]](), 0
        for layer, sizes in zip(self.layers[1:], self.sizes[1:], strict=True):
            down, up = (rises(moves, sign, limits, len(centre)) for sign in (-1, 1))
            found.append([])
            for neuron, (middle, reach, error) in enumerate(zip(centre, radius, errors, strict=True)):
                low, high, switch = (
                    middle - reach - down[neuron],
                    middle + reach + up[neuron],
                    part.switches.get(n_before + neuron, 0),
                )
                found[-1].append((max(low, 0.0) if switch > 0 else low, min(high, 0.0) if switch < 0 else high, error))
            if any(low > high for low, high, _ in found[-1]):
                return None
            outputs, n_before = [max(high, 0.0) for _, high, _ in found[-1]], n_before + len(centre)
            errors = [
                layer.share * dot(row, outputs) + slack + self.own_share * size
                for row, slack, size in zip(layer.sizes, layer.slack, sizes, strict=True)
            ]
            if layer is self.layers[-1]:
                break
            slopes = [chord(low, high) for low, high, _ in found[-1]]
            halves = [-slope * min(low, 0.0) / 2 for slope, (low, _, _) in zip(slopes, found[-1], strict=True)]
            centre, radius = (list(map(add, map(mul, slopes, own), halves)) for own in (centre, radius))
            centre = [dot(row, centre) + bias for row, bias in zip(layer.weights, layer.bias, strict=True)]
            radius = [dot(map(abs, row), radius) + error for row, error in zip(layer.weights, errors, strict=True)]
            rows = [list(map(mul, row, slopes)) for row in layer.weights]
            moves = tuple(
                [Corner(own.lengths, [dot(row, own.adds) for row in rows]) for own in group] for group in moves
            )
        return [*found, [(0.0, 0.0, error) for error in errors]]

    def bound(self, part: Part, weights: list[int], tuned: Any) -> int | None:
        """All of the bound but the terms, which `weighed` then gives. None if the switches leave no point.

        A neuron has λ = c times its slope, which is its chord's unless it is `tuned`. One that is switched keeps its
        chord, and its tuned number moves λ outward.
        """
        self.of_first = [0.0] * len(self.of_first)
        if not any(weights):
            return 0
        if (intervals := self.intervals(part)) is None:
            return None
        slopes, total, stop = (
            {position(neuron, self.n_hidden): number(own, 0) for neuron, own in tuned},
            0.0,
            self.n_hidden,
        )
        gaps = self.refutation.gaps
        exactly = [
            dot(weights, [(gap.plus == k) - (gap.minus == k) for gap in gaps]) for k in range(len(intervals[-1]))
        ]
        multipliers = list(map(float, exactly))
        for depth in reversed(range(len(self.layers))):
            layer = self.layers[depth]
            total += dot(multipliers, layer.bias) + dot(map(abs, multipliers), (e for _, _, e in intervals[depth]))
            if depth == 0:
                break
            worths = [dot(column, multipliers) for column in zip(*layer.weights, strict=True)]
            multipliers, stop = [], stop - len(worths)
            for neuron, (c, (low, high, _)) in enumerate(zip(worths, intervals[depth - 1], strict=True), stop):
                if switch := part.switches.get(neuron):
                    own = c * chord(low, high) + switch * sum(weights) * slopes.get(neuron, 0.0)
                else:
                    own = c * slopes.get(neuron, chord(low, high))
                total += max(c * max(z, 0.0) - own * z for z in (low, high, min(max(0.0, low), high)))
                multipliers.append(own)
        self.of_first = multipliers
        return exact(total)

    def weighed(self, addends: Addends) -> Fraction:
        return Fraction(dot(map(self.of_first.__getitem__, addends), addends.values()))


def dot(one: Iterable[float], other: Iterable[float]) -> float:
    return float(sum(map(mul, one, other)))


def chord(low: float, high: float) -> float:
    """The slope of max(z, 0) from one end of a range to the other."""
    return high / (high - min(low, 0.0)) if high > 0 else 0.0


def rises(moves: Iterable[list[Corner]], sign: int, limits: list[tuple[int, int, float]], count: int) -> Vector:
    """The most that each neuron, times a sign, can gain over the cheapest point. `moves` has a list for each feature.

    Let r be a feature's highest gain for each unit of extra length d. The prices rise by at least Σ d^p, so by Hölder's
    inequality the gains are at most spare · max r for p = 1, and √(spare · Σ r²) for p = 2. Corners that cost no more
    count in full.
    """
    zeros, found = [0.0] * count, []

    def highest(corners: Iterable[tuple[float, Corner]]) -> Vector:
        return list(map(max, zeros, zeros, *([factor * gain for gain in own.adds] for factor, own in corners)))

    for k, power, spare in [(None, 1, 0.0), *limits]:
        free, rates = zeros, zeros
        for corners in moves:
            free = list(map(add, free, highest((sign, own) for own in corners if k is None or own.lengths[k] <= 0)))
            if k is not None:
                rate = highest((sign / own.lengths[k], own) for own in corners if own.lengths[k] > 0)
                rates = list(map(max, rates, rate) if power == 1 else map(math.hypot, rates, rate))
        found.append([own + spare ** (1 / power) * rate for own, rate in zip(free, rates, strict=True)])
    return list(map(min, zip(*found, strict=True)))


# 6. Claims. Each function returns what it has established, in words.


OF_ONE_INSTANCE = ("sufficient", "axp", "cxp", "rule", "counterfactual", "nushap")


class Claims:
    """`kept` is the event that the prediction is similar to the instance's."""

    def __init__(self, problem: Problem, claim: dict[str, Any]) -> None:
        self.problem, self.space, self.claim = problem, problem.space, claim
        self.kept = read_event(claim["prediction"], problem.rounding)
        self.everyone = frozenset(range(len(problem.features)))
        require(
            problem.is_certain(self.kept, self.space.instance), "The instance is not certain to get its prediction."
        )

    def features(self, entry: Any) -> frozenset[int]:
        return frozenset(position(j, len(self.everyone)) for j in entry)

    def moved(self, witness: Any) -> frozenset[int]:
        """The features on which a point with another prediction is unlike the instance."""
        point = self.space.read_point(witness)
        require(
            self.problem.is_certain(self.kept.negated(), point), "A witness is not certain to change the prediction."
        )
        return frozenset(j for j in self.everyone if not overlap(point[j], self.problem.features[j].near))

    def sufficient(self) -> list[str]:
        fixed = self.features(self.claim["features"])
        box = self.space.fixing(fixed)
        self.problem.require_always(self.kept, box, self.claim["proof"])
        return [f"The features {self.space.names(fixed)} are sufficient.", self.implication(box)]

    def axp(self) -> list[str]:
        lines, fixed = self.sufficient(), self.features(self.claim["features"])
        alone = {self.moved(witness) & fixed for witness in self.claim["witnesses"]}
        require(all(frozenset([j]) in alone for j in fixed), "A feature is not shown to be needed.")
        return [*lines, "They are an AXp: with any one of them set free, some point gets another prediction."]

    def cxp(self) -> list[str]:
        free = self.features(self.claim["features"])
        require(self.moved(self.claim["witness"]) == free, "The witness does not change just these features.")
        require(len(self.claim["proofs"]) == len(free), "There must be a proof for each feature of a CXp.")
        for j, proof in zip(sorted(free), self.claim["proofs"], strict=False):
            self.problem.require_always(self.kept, self.space.fixing(self.everyone - free | {j}), proof)
        changes = self.space.conditions(self.space.read_point(self.claim["witness"]), self.space.instance)
        return [
            f"The features {self.space.names(free)} are a CXp: they can change the prediction while all others are "
            "fixed, and no part of them can.",
            f"The prediction is not {self.kept.words} once the instance is changed so that {changes}.",
        ]

    def rule(self) -> list[str]:
        box = self.space.read_box(self.claim["conditions"])
        require(is_within(self.space.instance, box), "The rule does not cover the instance.")
        self.problem.require_always(self.kept, box, self.claim["proof"])
        return ["This rule holds without exception.", self.implication(box)]

    def implication(self, box: Box) -> str:
        conditions = self.space.conditions(box, self.space.whole)
        return f"At every point of the space: IF {conditions} THEN the prediction is {self.kept.words}."

    def counterfactual(self) -> list[str]:
        claim, features = self.claim, self.problem.features
        target = self.kept.negated() if claim["target"] is None else read_event(claim["target"], self.problem.rounding)
        budget, bound = read_budget(claim, features), number(claim["bound"])
        budget.most_spent = Fraction(bound) * abs(Fraction(bound)) ** (budget.power - 1)
        point = self.space.read_point(claim["point"])
        require(self.problem.is_certain(target, point), "The counterfactual is not certain to get its prediction.")
        values = [ranges[0][0] for ranges in point]
        n_changes = sum(value != feature.own for value, feature in zip(values, features, strict=True))
        require(n_changes <= budget.most_changes, "The counterfactual changes too many features.")
        self.problem.require_always(target.negated(), self.space.whole, claim["proof"], budget)
        cost = float(sum(budget.spent(j, features[j].own, x) for j, x in enumerate(values))) ** (1 / budget.power)
        lines = [
            f"The prediction is {target.words} once the instance is changed so that "
            f"{self.space.conditions(point, self.space.instance)}. That costs {cost:.15g}.",
            f"No point of the space with such a prediction and at most {budget.most_changes} changes costs "
            f"{shown(bound)} or less.",
            f"A cost is the {'sum' if budget.power == 1 else 'root of the sum of the squares'} of these:",
        ]
        for feature, (per_unit, per_change) in zip(features, budget.rates, strict=True):
            by_unit = "" if per_unit is None else f"{shown(float(per_unit))} for each unit; to or from missing, "
            lines.append(f"  {feature.name!r}: {by_unit}{shown(float(per_change))} for a change")
        return lines

    def nushap(self) -> list[str]:
        winning = [self.features(entry["features"]) for entry in self.claim["sufficient"]]
        for fixed, entry in zip(winning, self.claim["sufficient"], strict=True):
            self.problem.require_always(self.kept, self.space.fixing(fixed), entry["proof"])
        scores = shapley(winning, [self.moved(witness) for witness in self.claim["witnesses"]], len(self.everyone))
        require([str(score) for score in scores] == self.claim["scores"], "The scores are not the claimed ones.")
        lines = [
            "These are the exact nuSHAP scores: the Shapley values of the game in which a set of features wins if "
            f"fixing it guarantees that the prediction is {self.kept.words}."
        ]
        for feature, score in zip(self.problem.features, scores, strict=True):
            lines.append(f"  {feature.name!r}: {score} ({f'about {float(score):.6g}' if score else 'irrelevant'})")
        return lines


def read_budget(claim: dict[str, Any], features: list[Feature]) -> Budget:
    rates = []
    for feature, (per_unit, per_change) in zip(features, claim["rates"], strict=True):
        require(per_unit is None or feature.codes is None, "A category has no units.")
        rates.append((None if per_unit is None else Fraction(number(per_unit, 0)), Fraction(number(per_change, 0))))
    require(type(claim["power"]) is int and claim["power"] in (1, 2), "A cost's power is 1 or 2.")
    return Budget(rates, claim["power"], position(claim["most_changes"], len(features) + 1))


def shapley(winning: list[frozenset[int]], changing: list[frozenset[int]], count: int) -> list[Fraction]:
    """The scores of a game in which a coalition wins if it holds a winning set, and loses if it misses a changing one.

    Features are put in or left out one at a time, until that settles the coalition. With a features in and b out, such
    a block of winners gives each of the first (a − 1)!·b! / (a + b)!, and takes a!·(b − 1)! / (a + b)! from the others.
    """
    blocks: Counter[tuple[int, int, int]] = Counter()  # a feature; how many others must come before it, and after
    pending: list[tuple[list[frozenset[int]], list[frozenset[int]], list[int], list[int]]] = [
        (winning, changing, [], [])
    ]
    work = 0
    while pending:
        winning, changing, inside, outside = pending.pop()
        work += len(winning) + len(changing) + len(inside) + len(outside)
        require(work <= MOST_COUNTING, "Counting the coalitions takes too long.")
        if frozenset() in winning:
            blocks.update((j, len(inside) - 1, len(outside)) for j in inside)
            blocks.subtract((j, len(inside), len(outside) - 1) for j in outside)
        elif frozenset() not in changing:
            require(winning and changing, "Some coalition is settled by neither a proof nor a witness.")
            smallest = min(winning + changing, key=len)
            j = min(smallest)
            pending.append(([s - {j} for s in winning], [s for s in changing if j not in s], [*inside, j], outside))
            pending.append(([s for s in winning if j not in s], [s - {j} for s in changing], inside, [*outside, j]))
    scores = [Fraction(0)] * count
    for (j, before, after), times in blocks.items():
        scores[j] += Fraction(times, (before + after + 1) * math.comb(before + after, before))
    return scores


# 7. Pairs. A *violation* is two points that differ in some features alone, or one point in two models, at which some
# *needs* are all at least 0. Both *sides* are written as one sum of trees over numbered cells, in which each need is a
# margin. A proof that there is no violation is then one of part 5.

MOST_PAIRED_LEAVES = 3_000_000
MOST_ROUNDINGS = 64  # a claim may pass over a difference of so many times our own bound on the rounding

# A feature, the cells that go left, and two subtrees. Or a leaf: the most that it adds to each need, or None if no
# pair is there.
Branch: TypeAlias = "tuple[int, int, Branch, Branch] | list[int] | None"


class Need(NamedTuple):
    """That a gap of one side may be at least 0 in the library's arithmetic. Or, with a gap of each side, that
    Σ factor · gap + offset is at least 0 in exact arithmetic."""

    gaps: dict[int, Gap]  # by side
    factors: tuple[int, int] = (1, 1)
    offset: int = 0


def violations(sides: list[Problem], claim: dict[str, Any], direction: int) -> list[list[Need]]:
    """The ways in which a claim can fail. With a `direction` of 1 or -1, the second point has more of one feature, and
    the output should not fall, or not rise. The last need of each way is the difference, if the claim has one."""
    models, rounding = [side.model for side in sides], claim["rounding"]
    allowed = Fraction(number(claim.get("tolerance", 0), 0)) + Fraction(number(rounding or 0, 0))
    signs = [direction] if direction else [1] if sides[0] is sides[1] else [1, -1]  # one model's sides can swap

    def margin(side: int, label: Any) -> int:
        return 0 if label is None else (models[side].classes or []).index(label)

    def output(side: int, label: Any) -> Gap:
        """Where two classes share one margin, that of the first is its negative."""
        k = margin(side, label)
        if label is None or models[side].n_margins > 1:
            return Gap(k, NO_MARGIN, 0)
        return Gap(0, NO_MARGIN, 0) if k == 1 else Gap(NO_MARGIN, 0, 0)

    if "columns" in claim:
        ratio = models[1].scale / models[0].scale
        offset, found = exact(-allowed / models[0].scale * ratio.denominator), []
        columns = [None] if all(model.classes is None for model in models) else labels(claim["columns"])
        require(columns == claim["columns"] != [], "A claim about margins names some classes, or null for a regressor.")
        for label in columns:
            one, other = (output(side, label) for side in (0, 1))
            rises, falls = (one, Gap(other.minus, other.plus, 0)), (Gap(one.minus, one.plus, 0), other)
            gaps = ({0: own[0], 1: own[1]} for own in (rises if sign > 0 else falls for sign in signs))
            found += [[Need(own, (ratio.denominator, ratio.numerator), offset)] for own in gaps]
        return found

    classes = labels(claim["classes"])
    require(all(set(model.classes or [None]) == set(classes) for model in models), "These are not the model's classes.")

    def contest(side: int, label: Any, rival: Any) -> Gap:
        return sides[side].rounding.contest(margin(side, label), margin(side, rival))

    def way(one: Any, other: Any) -> list[Need]:
        ends = ((side, label, rival) for side, label in enumerate((one, other)) for rival in classes if rival != label)
        needs = [Need({end[0]: contest(*end)}) for end in ends]
        moved = Need({0: contest(0, one, other), 1: contest(1, other, one)}, offset=exact(-allowed))
        return needs if rounding is None else [*needs, moved]

    return [way(*(high, low)[::sign]) for low, high in combinations(classes, 2) for sign in signs]


class Pair:
    """The features of both sides, cut into cells. A `changed` feature has a copy for the second side, after the others.

    A category is one cell, in the order of the space's list. If it `is_ordered`, the copy's cell is the later one.
    """

    def __init__(self, sides: list[Problem], section: Any, changed: list[int], is_ordered: bool, cuts: Any) -> None:
        self.sides, self.changed, self.is_ordered, count = sides, changed, is_ordered, len(sides[0].features)
        self.places = [list(range(count)), [count + changed.index(j) if j in changed else j for j in range(count)]]
        self.ranges: list[list[Values]] = [[], []]  # by side and feature, the cells in that side's codes
        self.cells: list[Cells | None] = []  # None for categories
        for j, entry in enumerate(section["features"]):
            features = [side.features[j] for side in sides]
            if any(feature.codes is not None for feature in features):
                items = labels([item for item in entry["values"] if item is not None]) + [None] * (
                    None in entry["values"]
                )
                self.cells.append(None)
                for ranges, feature in zip(self.ranges, features, strict=True):
                    ranges.append(tuple((feature.read_value(item),) * 2 for item in items))
                continue
            require(features[0].bits == features[1].bits, "The two models are given different floats.")
            sets = [side.cells[j].ranges for side in sides] + [term.values for own in features for term in own.terms]
            sets += [box[j] for side in sides for box in side.space.impossible]
            self.cells.append(cells := Cells(features[0], sets + [features[0].read(own) for k, own in cuts if k == j]))
            for ranges in self.ranges:
                ranges.append(cells.ranges)
        self.features = [*range(count), *changed]  # by place
        self.whole = [(1 << len(self.ranges[0][j])) - 1 for j in self.features]
        self.tests = [
            [(places[j], self.cells_in(k, j, side.cells[j].values(left))) for j, left in side.tests]
            for k, (side, places) in enumerate(zip(sides, self.places, strict=True))
        ]

    def cells_in(self, side: int, j: int, values: Values) -> int:
        if (cells := self.cells[j]) is not None:
            return cells.of(values)
        return sum(1 << k for k, cell in enumerate(self.ranges[side][j]) if overlap(values, (cell,)))

    def has_missing(self, j: int) -> bool:
        """Whether a feature's last cell is its missing value."""
        return self.ranges[0][j][-1][0] == MISSING

    def adds(self, side: int, leaf: Addends, needs: list[Need]) -> list[int]:
        def to(need: Need) -> int:
            if (gap := need.gaps.get(side)) is None or len(need.gaps) == 1:
                return 0 if gap is None else self.sides[side].rounding.most(leaf, gap)
            return need.factors[side] * (exact(leaf.get(gap.plus, 0.0)) - exact(leaf.get(gap.minus, 0.0)))

        return list(map(to, needs))

    def constants(self, needs: list[Need]) -> list[int]:
        """The needs' offsets, and what the intercepts add."""
        totals = [need.offset for need in needs]
        for k, side in enumerate(self.sides):
            (intercept,) = side.model.trees[-1]
            rounded = (need.gaps[k].offset + side.slack if [*need.gaps] == [k] else 0 for need in needs)
            totals = list(map(sum, zip(totals, rounded, self.adds(k, dict(intercept), needs), strict=True)))  # type: ignore[arg-type]
        return totals

    def trees(self, needs: list[Need], is_grafted: bool, most_leaves: int) -> Iterator[Branch]:
        """Their sum is at least the needs, less the constants. Where `is_grafted`, a tree of the first side has its
        twin of the second at each leaf. So what both sides have in common cancels there."""
        self.room = most_leaves
        twins = defaultdict[Any, list[list[tuple[int, list[Node]]]]](list)
        for k, side in enumerate(self.sides):
            margins = {margin for need in needs for margin in need.gaps.get(k, ())[:2]}
            for nodes in (
                own for own, to in zip(side.model.trees[:-1], side.model.margins_of, strict=False) if to & margins
            ):
                tests = (self.tests[k][node[0]] + node[1:] if isinstance(node, tuple) else None for node in nodes)
                alike = twins[id(nodes) if side is self.sides[1 - k] else tuple(tests)]
                if is_grafted and k == 1 and alike and len(alike[0]) == 1 and alike[0][0][0] == 0:
                    alike.append([*alike.pop(0), (k, nodes)])
                else:
                    alike.append([(k, nodes)])
        for group in (group for alike in twins.values() for group in alike):
            valued = [
                (k, [self.adds(k, own, needs) if isinstance(own, dict) else own for own in nodes]) for k, nodes in group
            ]
            yield self.grafted(valued, 0, self.whole.copy(), [0] * len(needs))
        for j in range(len(self.cells)):
            if any(side.features[j].terms for side in self.sides):
                for sides in [[0], [1]] if j in self.changed else [[0, 1]]:
                    steps = [[self.peak(j, k, sides, need) for need in needs] for k in range(len(self.ranges[0][j]))]
                    yield staircase(self.places[sides[0]][j], steps, 0, len(steps))
        for k, side in enumerate(self.sides):
            for box in side.space.impossible:
                inside: Branch = None
                for j, values in enumerate(box):
                    if (cells := self.cells_in(k, j, values)) != self.whole[j]:
                        inside = (self.places[k][j], cells, inside, [0] * len(needs))
                yield inside
        if self.is_ordered:
            yield self.order(needs, 0, len(self.ranges[0][self.changed[0]]))

    def grafted(self, trees: list[tuple[int, list[Any]]], at: int, box: list[int], adds: list[int]) -> Branch:
        """Within a box, the first of some trees from one node on, with the others at each of its leaves."""
        side, nodes = trees[0]
        while isinstance(node := nodes[at], tuple):
            j, left = self.tests[side][node[0]]
            cells = box[j]
            if self.is_ordered and j == len(self.cells):  # the copy is not before the first cell of its feature
                first = box[self.changed[0]]
                cells &= -(first & -first)
            if cells & left and cells & ~left:
                before, branches = box[j], []
                for box[j], child in ((cells & left, node[1]), (cells & ~left, node[2])):
                    branches.append(self.grafted(trees, child, box, adds))
                box[j] = before
                return fork(j, left, *branches)
            at = node[1] if cells & left else node[2]
        if trees[1:]:
            return self.grafted(trees[1:], 0, box, node)
        self.room -= 1
        require(self.room >= 0, "The pairs of leaves are too many.")
        return list(map(add, adds, node))

    def curve(self, j: int, cell: int, side: int, need: Need) -> tuple[tuple[Fraction, ...], tuple[float, float]]:
        """What a side's term adds to a need on one cell, as a parabola in b, and the ends of b."""
        feature, ends, gap = self.sides[side].features[j], self.ranges[side][j][cell], need.gaps.get(side)
        term = next((own for own in feature.terms if overlap(own.values, (ends,))), None)
        if term is None or gap is None:
            return (Fraction(0),) * 3, ends
        share, factor = self.sides[side].share if len(need.gaps) == 1 else 0, need.factors[side]
        own = parabola(term, [(gap.plus, factor * (1 - share)), (gap.minus, factor * (-1 - share))])
        return own, feature.column.bent(*ends) if any(own[1:]) else ends

    def peak(self, j: int, cell: int, sides: list[int], need: Need) -> int:
        """The most that the terms of some sides add to a need on one cell. Where they meet the same b, they cancel."""
        curves = [self.curve(j, cell, side, need) for side in sides]
        is_plain = self.cells[j] is not None and not any(side.features[j].column.knots for side in self.sides)
        if len(curves) == 2 and (is_plain or (self.sides[0] is self.sides[1] and len(need.gaps) == 2)):
            ends = curves[0][1] if any(curves[0][0][1:]) else curves[1][1]
            curves = [(tuple(map(add, curves[0][0], curves[1][0])), ends)]
        total = Fraction(0)
        for (constant, slope, square), (low, high) in curves:
            places = [Fraction(low), Fraction(high), *(b for b in vertex(slope, square) if low < b < high)]
            total += constant + max((slope + square * b) * b for b in places)
        return exact(total)

    def order(self, needs: list[Need], start: int, stop: int) -> Branch:
        """The tree that leaves only pairs in order, of those in a run of cells. A missing value has no order.

        Two values of one cell differ in the last need only by their term. If that never falls, they are no violation.
        """
        j, copy, nothing = self.changed[0], len(self.cells), [0] * len(needs)
        if stop - start == 1:
            (_, slope, square), ends = self.curve(j, start, 0, needs[-1])
            low, high = self.ranges[0][j][start]
            may_fall = len(needs[-1].gaps) < 2 or min(slope + 2 * square * Fraction(b) for b in ends) < 0
            return nothing if low < high and may_fall else None
        if self.has_missing(j) and stop == len(self.ranges[0][j]):
            numbers = (1 << stop - 1) - 1
            return fork(j, numbers, fork(copy, numbers, self.order(needs, start, stop - 1), None), None)
        middle = (start + stop) // 2
        before = (1 << middle) - 1
        lower, upper = self.order(needs, start, middle), self.order(needs, middle, stop)
        return fork(j, before, fork(copy, before, lower, nothing), fork(copy, before, None, upper))

    def problem(self, trees: list[Branch], constants: list[int], sets: Any) -> Problem:
        """The trees as a model, whose values are the cells' numbers. Where no pair is, any value is sound. That is one
        which nothing makes up for."""
        model = Model([Column(None) for _ in self.features], len(constants), "identity", 53, [])
        tests: dict[tuple[int, int], int] = {}
        self.nowhere = nowhere = dict[int, Any]()

        def write(branch: Branch, nodes: list[Any]) -> int:
            nodes.append(dict(enumerate(branch)) if isinstance(branch, list) else nowhere)
            at = len(nodes) - 1
            if isinstance(branch, tuple):
                nodes[at] = (tests.setdefault(branch[:2], len(tests)), write(branch[2], nodes), write(branch[3], nodes))
            return at

        written: list[list[Any]] = [[] for _ in range(len(trees) + 1)]
        for branch, nodes in zip([*trees, constants], written, strict=True):
            write(branch, nodes)
        for k in range(len(constants)):
            highest = (max(own.get(k, 0) for own in nodes if isinstance(own, dict)) for nodes in written)
            nowhere[k] = -2 * sum(map(abs, highest)) - ONE
        features = []
        for place, j in enumerate(self.features):
            items = [None if low == MISSING else [low, high] for low, high in self.numbers_of(j, self.whole[j])]
            features.append(
                {"name": str(place), "column": place, "whole": True, "values": items, "instance": items[0] and 0}
            )
        model.tests = [(place, self.numbers_of(self.features[place], left)) for place, left in tests]
        problem = Problem(model, {"features": features, "impossible": []}, sets)
        model.trees, model.margins_of = written, [set(range(len(constants)))] * len(written)
        problem.rounding = NoRounding(Model([], 0, "identity", 53, []))
        return problem

    def numbers_of(self, j: int, cells: int) -> Values:
        """A set of cells by their numbers. The missing value keeps its own."""
        last = len(self.ranges[0][j]) - self.has_missing(j)
        runs = re.finditer("1+", f"{cells & ((1 << last) - 1):b}"[::-1])
        return tuple((float(run.start()), run.end() - 1.0) for run in runs) + ONLY_MISSING * (cells >> last & 1)


class NoRounding(Rounding):
    """The leaves of a pair are in our own unit, and allow for the library's rounding already."""

    def most(self, addends: Addends, gap: Gap) -> int:
        return int(addends[gap.plus])


def fork(feature: int, left: int, one: Branch, other: Branch) -> Branch:
    return one if not isinstance(one, tuple) and one == other else (feature, left, one, other)


def staircase(feature: int, steps: list[list[int]], start: int, stop: int) -> Branch:
    """A tree with a leaf for each cell of a run."""
    if stop - start == 1:
        return steps[start]
    middle = (start + stop) // 2
    return fork(
        feature, (1 << middle) - 1, staircase(feature, steps, start, middle), staircase(feature, steps, middle, stop)
    )


def rounding_of(problem: Problem) -> Fraction:
    """A bound on how far one of the library's margins is from the exact one, anywhere in the space."""
    leaves = (
        [abs(x) for node in nodes if isinstance(node, dict) for x in node.values()] for nodes in problem.model.trees
    )
    size = 1 + sum(Fraction(max(own, default=0)) for own in leaves)
    for feature in problem.features:
        b = feature.largest(-1, feature.column) if feature.terms else 0
        parts = [
            [*map(abs, t.constants.values()), *(abs(slope) * b for slope in t.slopes.values())] for t in feature.terms
        ]
        parts += [
            [abs(square) * (b + abs(centre)) ** 2 for square, centre in t.squares.values()] for t in feature.terms
        ]
        size += 2 * Fraction(max((x for own in parts for x in own), default=0))
    return max(problem.share, problem.rounding.share) * size + Fraction(problem.slack, ONE)


def no_violation(sides: list[Problem], section: Any, claim: dict[str, Any]) -> list[str]:
    """The claims "invariant", "monotone" and "equivalent"."""
    space, kind, is_number = sides[0].space, claim["kind"], "columns" in claim
    named = {key: sorted({position(j, len(space.features)) for j in claim.get(key, [])}) for key in DIRECTIONS}
    moves = [([j], sign) for key, sign in DIRECTIONS.items() for j in named[key] if sign]
    moves = moves if kind == "monotone" else [(named["features"] if kind == "invariant" else [], 0)]
    require(not any(side.model.layers for side in sides), "A network has no pairs.")
    most = MOST_ROUNDINGS * sum(rounding_of(side) * (side.model.scale if is_number else 1) for side in sides)
    require(is_number or "tolerance" not in claim, "A class has no tolerance.")
    require(number(claim["rounding"] or 0) <= most, "The claim passes over more than rounding explains.")
    ways = [(changed, sign, needs) for changed, sign in moves for needs in violations(sides, claim, sign)]
    require(len(claim["proofs"]) == len(ways), "There must be a proof for each way in which the claim can fail.")
    for (changed, sign, needs), proof in zip(ways, claim["proofs"], strict=False):
        pair = Pair(sides, section, changed, sign != 0, proof["cuts"])
        used = [needs[position(k, len(needs))] for k in proof["needs"]]
        trees = list(pair.trees(used, proof["grafted"] is True, MOST_PAIRED_LEAVES))
        problem = pair.problem(trees, pair.constants(used), proof["sets"])
        Refutation(problem, problem.space.whole, [Gap(k, NO_MARGIN, 0) for k in range(len(used))], None).replay(
            proof["steps"]
        )

    models, rounding = [side.model for side in sides], shown(float(claim["rounding"] or 0))
    if is_number:
        what = "the margin" if any(own.classes or own.link != "identity" for own in models) else "the prediction"
        divisors = list(dict.fromkeys(shown(float(1 / own.scale)) for own in models))
        what += "" if divisors == ["1"] or what == "the prediction" else f" (over {', and over '.join(divisors)})"
        what += "" if claim["columns"] == [None] else f" of each of the classes {claim['columns']!r}"
        by = f" by more than {shown(float(claim.get('tolerance', 0)))}"
        but = "That is in exact arithmetic" + (
            f", and {rounding} more is left for rounding." if claim["rounding"] else "."
        )
    else:
        what, by = "the class", f", in the order {claim['classes']!r}" if kind == "monotone" else ""
        but = f"That leaves out, as rounding, a change of at most {rounding} in the lead of one class over the other."
    lines = {
        "invariant": [f"Changing the features {space.names(named['features'])} alone never changes {what}{by}."],
        "equivalent": [f"The two models never differ in {what}{by}."],
        "monotone": [
            f"Raising {space.features[j].name!r} alone never {'lowers' if sign > 0 else 'raises'} {what}{by}."
            + ("" if space.features[j].codes is None else f" Its order is {section['features'][j]['values']!r}.")
            for changed, sign in moves
            for j in changed
        ],
    }[kind]
    return (
        lines
        + [but] * (is_number or claim["rounding"] is not None)
        + ["A missing value has no order."] * (kind == "monotone")
    )


DIRECTIONS = {"features": 0, "increasing": 1, "decreasing": -1}


# 8. The command.


class Given(NamedTuple):
    """A model's file, if the reviewer has brought it, and what they know that such a file leaves out."""

    content: bytes | None = None
    settled: dict[str, Any] | None = None


def verdict(certificate: dict[str, Any], given: dict[str, Given]) -> str:
    claim, kind = certificate["claim"], certificate["claim"]["kind"]
    require(kind in (*OF_ONE_INSTANCE, "invariant", "monotone", "equivalent"), "This kind of claim is unknown.")
    require(kind == "equivalent" or given["other"].content is None, "This claim is about one model, not two.")
    sides, notes = [], []
    for key in ("model", "other")[: 1 + (kind == "equivalent")]:
        content, settled = given[key].content, given[key].settled or {}
        model = read_model(certificate[key] | settled, None if content is None else decoded(content))
        sides.append(Problem(model, certificate["space"], certificate["sets"]))
        own = model.notes + [words for name, words in model.assumptions.items() if name not in settled]
        notes += ["", "The model:" if key == "model" else "The other model:", *(f"  {note}" for note in own)]
    space = sides[0].space
    if kind in OF_ONE_INSTANCE:
        claims = Claims(sides[0], claim)
        lines = ["PROVEN", *getattr(claims, kind)(), "", f"The instance, whose prediction is {claims.kept.words}:"]
        for feature, value in zip(space.features, space.instance, strict=True):
            still_fixed = (
                f" (it counts as fixed while {feature.condition(feature.near)})" if feature.near != value else ""
            )
            lines.append(f"  {feature.condition(value)}{still_fixed}")
    else:
        lines = ["PROVEN", *no_violation([sides[0], sides[-1]], certificate["space"], claim)]
    lines += ["", f"The space is every combination of these, {space.precision()}:"]
    for feature in space.features:
        lines.append(f"  {feature.condition(feature.values)} ({feature.place})")
    lines += [f"  except where {space.conditions(box, space.whole)}" for box in space.impossible]
    return "\n".join(lines + notes)


@contextmanager
def rejecting_malformed() -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        raise Rejected("The certificate or the model is nested too deeply.") from error
    except (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError, struct.error) as error:
        detail = ascii(str(error)[:200])
        raise Rejected(f"The certificate or the model is malformed ({type(error).__name__}: {detail}).") from error


def parsed(certificate: bytes) -> dict[str, Any]:
    require(len(certificate) <= MOST_BYTES, f"The certificate is larger than {MOST_BYTES:,} bytes.")
    content: dict[str, Any] = json.loads(certificate)
    require(type(content) is dict and content.get("format") == FORMAT, "This is not a certificate.")
    is_known = content["version"] in range(1, VERSION + 1)
    require(is_known, f"This checker reads versions up to {VERSION} of the format. Get a newer one.")
    return content


def decoded(model: bytes) -> str:
    return model.decode("utf-8-sig", "replace")


def check(
    certificate: bytes, model: bytes | None = None, settled: dict[str, Any] | None = None, other: Given | None = None
) -> str:
    """What a certificate proves about a model, in words. Raise `Rejected` if it does not prove its claim.

    A caller who has the estimator knows what its file leaves out. That is `settled`, and overrules the certificate.
    """
    with rejecting_malformed():
        return verdict(parsed(certificate), {"model": Given(model, settled), "other": other or Given()})


def read_certificate(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MOST_BYTES + 1)


def main() -> int:
    parser = argparse.ArgumentParser(description="Check a certificate of formalxai. The status is 0 only if it holds.")
    parser.add_argument("proof", type=Path, help="the certificate")
    parser.add_argument("--model", type=Path, help="XGBoost's JSON or LightGBM's text")
    parser.add_argument("--other", type=Path, help="the same for the second model of an equivalence")
    arguments = parser.parse_args()
    try:
        model, other = (path and path.read_bytes() for path in (arguments.model, arguments.other))
        text = check(read_certificate(arguments.proof), model, other=Given(other))
    except (Rejected, OSError) as error:
        print(f"REJECTED: {error}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0


if __name__ == "__main__":
    sys.exit(main())
