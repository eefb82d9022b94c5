"""A reviewer who reads a verdict's words, and tests them by brute force. Nothing here comes from formalxai."""

import ast
import itertools
import math
import re
from fractions import Fraction

import numpy as np
import pandas as pd

from tests import brute
from tests.zoo import COLOURS

TOKEN = r"'(?:[^'\\]|\\.)*'"
SPAN = re.compile(r"(a whole number )?from (\S+) to (\S+)")


def read_values(text):
    """The values of a domain in words, with every quarter in a range of real numbers."""
    values = []
    for part in text.split(" or "):
        if span := SPAN.fullmatch(part):
            low, high, parts = float(span[2]), float(span[3]), 1 if span[1] else 4
            inner = np.arange(math.ceil(max(low, -9) * parts), math.floor(min(high, 9) * parts) + 1) / parts
            values += [low, *inner.tolist(), high]
        elif part != "nothing":
            values.append(None if part == "missing" else ast.literal_eval(part))
    return list(dict.fromkeys(values))


def admits(text, value):
    for part in text.split(" or "):
        if span := SPAN.fullmatch(part):
            if value is not None and float(span[2]) <= value <= float(span[3]) and not (span[1] and value % 1):
                return True
        elif value in read_values(part):
            return True
    return False


def read_conditions(text):
    parts = [] if text == "(no condition)" else text.split(", and ")
    return {ast.literal_eval(name): words for name, words in (part.split(" is ", 1) for part in parts)}


def happens(words, predictions):
    if words.startswith("not "):
        return ~happens(words[4:], predictions)
    if span := SPAN.fullmatch(words):
        return (float(span[2]) <= predictions.astype(float)) & (predictions.astype(float) <= float(span[3]))
    chosen = ast.literal_eval(words[7:]) if words.startswith("one of ") else [ast.literal_eval(words)]
    return np.array([prediction in chosen for prediction in predictions.tolist()])


class Reading:
    """The space of a verdict as a list of points, and what `predict(points, notes)` says of them."""

    def __init__(self, verdict, predict):
        self.claim, instance, space, self.notes = verdict.replace("MAX", "3.4028234663852886e38").split("\n\n")
        heading, *lines = instance.split("\n")
        self.kept = heading.removeprefix("The instance, whose prediction is ")[:-1]
        self.own, self.near, domains, self.columns = {}, {}, {}, {}
        for line in lines:
            name, own, near = re.fullmatch(rf"  ({TOKEN}) is (.*?)(?: \(it .* while {TOKEN} is (.*)\))?", line).groups()
            self.own[name[1:-1]], self.near[name[1:-1]] = read_values(own)[0], near or own
        for name, words, column in re.findall(rf"^  ({TOKEN}) is (.*) \(column (\d+)\)$", space, re.MULTILINE):
            domains[name[1:-1]], self.columns[name[1:-1]] = words, int(column)
        self.names, self.domains, self._predict = list(domains), domains, predict
        self.impossible = [read_conditions(text) for text in re.findall("except where (.*)", space)]
        values = [list(dict.fromkeys([*read_values(domains[name]), self.own[name]])) for name in self.names]
        points = (dict(zip(self.names, point, strict=True)) for point in itertools.product(*values))
        self.points = [point for point in points if self.is_possible(point)]
        self.predictions = self.predict(self.points)

    def is_possible(self, point):
        return not any(all(admits(words, point[n]) for n, words in box.items()) for box in self.impossible)

    def predict(self, points):
        order = sorted(self.names, key=self.columns.get)
        return np.asarray(self._predict([[point[name] for name in order] for point in points], self.notes))

    def meets(self, name, words):
        known = {value: admits(words, value) for value in {point[name] for point in self.points}}
        return np.array([known[point[name]] for point in self.points])

    def sufficient_sets(self, words):
        differs = np.column_stack([~self.meets(name, self.near[name]) for name in self.names])
        return brute.sufficient_sets(differs, ~happens(words, self.predictions))

    def positions(self, text):
        return tuple(sorted(self.names.index(name[1:-1]) for name in re.findall(TOKEN, text)))

    def changed_by(self, text):
        point = self.own | {name: read_values(words)[0] for name, words in read_conditions(text).items()}
        assert self.is_possible(point)
        assert all(admits(self.domains[name], value) for name, value in point.items())
        return point

    def cost(self, point):
        total, power = 0, 2 if "root of the sum" in self.claim else 1
        pattern = rf"^  ({TOKEN}): (?:(\S+) for each unit; to or from missing, )?(\S+) for a change$"
        for name, per_unit, per_change in re.findall(pattern, self.claim, re.MULTILINE):
            value, own = point[name[1:-1]], self.own[name[1:-1]]
            if value != own:
                is_flat = not per_unit or None in (value, own)
                total += (float(per_change) if is_flat else float(per_unit) * abs(value - own)) ** power
        return total ** (1 / power)

    def n_changes(self, point):
        return sum(point[name] != self.own[name] for name in self.names)


def assert_true(verdict, predict):
    """Every sentence of the verdict must be one that is known here, and true."""
    read = Reading(verdict, predict)
    assert happens(read.kept, read.predict([read.own]))[0]
    sufficient, count = read.sufficient_sets(read.kept), len(read.names)
    first, *sentences = read.claim.split("\n")
    assert first == "PROVEN"
    for sentence in sentences:
        if found := re.fullmatch(r"The features \{(.*)\} are sufficient\.", sentence):
            fixed = read.positions(found[1])
            assert fixed in sufficient
        elif sentence.startswith("They are an AXp"):
            assert fixed in brute.minimal(sufficient)
        elif found := re.match(r"The features \{(.*)\} are a CXp", sentence):
            assert read.positions(found[1]) in brute.cxps(sufficient, count)
        elif found := re.fullmatch(r"At every point of the space: IF (.*) THEN the prediction is (.*)\.", sentence):
            covered = np.ones(len(read.points), bool)
            for name, words in read_conditions(found[1]).items():
                covered &= read.meets(name, words)
            assert happens(found[2], read.predictions)[covered].all()
        elif found := re.fullmatch(r"The prediction is (.*) once .* so that (.*?)\.(?: That costs (\S+)\.)?", sentence):
            wanted, point = found[1], read.changed_by(found[2])
            assert happens(wanted, read.predict([point]))[0]
            assert found[3] is None or math.isclose(read.cost(point), float(found[3]), rel_tol=1e-12)
        elif found := re.fullmatch(r"No point .* at most (\d+) changes costs (\S+) or less\.", sentence):
            assert read.n_changes(point) <= int(found[1])
            rivals = itertools.compress(read.points, happens(wanted, read.predictions))
            assert all(read.cost(p) > float(found[2]) for p in rivals if read.n_changes(p) <= int(found[1]))
        elif found := re.fullmatch(r"These are the exact nuSHAP .* that the prediction is (.*)\.", sentence):
            scores = brute.nushap(read.sufficient_sets(found[1]), count)
        elif found := re.fullmatch(rf"  ({TOKEN}): ([\d/]+) \((about .*|irrelevant)\)", sentence):
            assert scores[read.positions(found[1])[0]] == Fraction(found[2])
            assert (found[3] == "irrelevant") == (found[2] == "0")
        else:
            assert sentence.startswith(("This rule holds", "A cost is the")) or sentence.endswith(" for a change")


def predictor(case):
    """The predictions of a model of the zoo, which are known already for the points of its space."""
    points = case.space.astype(object).where(case.space.notna(), None).itertuples(index=False, name=None)
    known = dict(zip(points, case.predictions.tolist(), strict=True))
    return lambda rows, notes: np.array([known[tuple(row)] for row in rows], object)


def model_file(model, folder):
    """The file that XGBoost or LightGBM saves."""
    path = folder / ("model.json" if hasattr(model, "get_booster") else "model.txt")
    (model if hasattr(model, "get_booster") else model.booster_).save_model(path)
    return path


def predictor_of_file(content):
    """The library's own predictions from its file, under the assumptions that a verdict prints."""
    import lightgbm
    import xgboost

    def predict(rows, notes):
        frame = pd.DataFrame(rows, columns=list("abcd"), dtype=object)
        frame = frame.astype(
            dict.fromkeys("abc", float) | {"d": pd.CategoricalDtype(COLOURS) if has_colours else float}
        )
        if content.startswith(b"tree"):
            answers = lightgbm.Booster(model_str=content.decode()).predict(frame, num_threads=1)
        else:
            marker = re.search(r"missing=(\S+)\.\n?", notes)
            table = xgboost.DMatrix(frame, missing=float(marker[1]) if marker else np.nan, enable_categorical=True)
            answers = xgboost.Booster(model_file=bytearray(content)).predict(table)
        if not (labels := re.findall(r"class \d+ is (.*?)(?:, |\.$)", notes, re.MULTILINE)):
            return answers
        chosen = answers.argmax(axis=1) if answers.ndim == 2 else answers > 0.5
        return np.array([ast.literal_eval(label) for label in labels], object)[chosen.astype(int)]

    has_colours = b'"grey"' in content or b'"c"]' in content
    return predict


def predictor_of_plain(form):
    """The plain form as the manual defines it, in exact arithmetic."""

    def holds(items, x):
        if x is None:
            return None in items
        spans = [item if isinstance(item, list) else [item, item] for item in items if item is not None]
        return any((low is None or low <= x) and (high is None or x <= high) for low, high in spans)

    def code(column, value):
        known = column["categories"]
        return value if known is None or value is None else known.index(value) if value in known else len(known)

    def predict(row):
        point = [code(column, value) for column, value in zip(form["columns"], row, strict=True)]
        added = [(form["intercept"], 1)]
        for nodes in form["trees"]:
            node = nodes[0]
            while isinstance(node, list):
                tested, left = form["tests"][node[0]]
                node = nodes[node[1] if holds(left, point[tested]) else node[2]]
            added.append((node, 1))
        for column, x in zip(form["columns"], point, strict=True):
            for values, constants, slopes in column["terms"]:
                added += [(constants, 1), (slopes, Fraction(x or 0))] if holds(values, x) else []
        margins = [sum(Fraction(part.get(str(k), 0)) * x for part, x in added) for k in range(form["margins"])]
        if form["classes"] is None:
            link = {"identity": float, "exp": math.exp}[form["link"]]
            return link(margins[0] / Fraction(form["divisor"]))
        margins = [0, *margins] if len(margins) < len(form["classes"]) else margins
        return form["classes"][margins.index(max(margins))]

    return lambda rows, notes: np.array([predict(row) for row in rows], object)
