"""What a certificate is about: the model, the space and the instance, as they are written and as they are read."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formalxai import checker
from formalxai.certificates.sources import is_read_alike, own_file, translation, written_table
from formalxai.checker import Values
from formalxai.data.boxes import Side, side_of
from formalxai.data.domains import Space
from formalxai.data.groups import grouping_of, ungrouped
from formalxai.data.similarity import interval, similar_predictions
from formalxai.display.parts import Download, Finding, Names, Standing
from formalxai.display.rendering import Displayed
from formalxai.oracles.any_values import any_valued, stand_ins, thinned
from formalxai.oracles.knots import knots_at
from formalxai.oracles.plain_form import inverse_at, label_of, written_range
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import ValueSet
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import LimitError, UnsupportedModelError
from formalxai.runtime.files import PathLike, replacing

_MOST_BYTES_IN_A_NOTEBOOK = 200_000


@dataclass(frozen=True, repr=False)
class Certificate(Displayed):
    """A proof that has passed the checker. `fx.certify` makes them, and one prints as its verdict.

    Attributes
    ----------
    content : bytes
        The file, in JSON.
    verdict : str
        What the checker says has been proven, and over which space.
    needs_model : bool
        Whether the checker must be given the model's own file, from XGBoost's or LightGBM's `save_model`. If not, the
        certificate holds a translation of the model.
    """

    content: bytes
    verdict: str
    needs_model: bool

    def save(self, path: PathLike) -> None:
        """Write the certificate, for `formalxai check`.

        Parameters
        ----------
        path : str or path
            A file that is there is replaced, once the new one is complete.
        """
        with replacing(path) as scratch:
            scratch.write_bytes(self.content)

    def __repr__(self) -> str:
        return self.verdict

    def _findings(self, names: Names) -> list[Finding]:
        claim, *rest = (part.splitlines() for part in self.verdict.removeprefix("PROVEN\n").split("\n\n"))
        small_print = [f"{first} {'; '.join(line.strip().removesuffix('.') for line in own)}." for first, *own in rest]
        download = Download("Download the certificate", "proof.json", self.content)
        is_light = len(self.content) <= _MOST_BYTES_IN_A_NOTEBOOK
        return [Finding(Standing.PROVEN, claim[0], claim[1:], None, small_print, [download] * is_light)]


class Certifiable(ABC):
    """A result that needs no oracle to be certified."""

    @abstractmethod
    def _certificate(self, deadline: Deadline) -> Certificate: ...


class Statement:
    """`read` is the checker's view of it. The table of sets grows as proofs name them, and so do the knots."""

    def __init__(self, problem: Problem[Any], space: Space) -> None:
        self.problem, self._columns = problem, problem.schema.columns
        self._any, self._stand_ins = self._unnamed()
        self._sets: dict[ValueSet, int] = {}
        self._read_sets: dict[ValueSet, Values] = {}
        self._thinned = thinned(space, self._stand_ins)
        self._domains, self.written_space = space, self._space_section(space)
        for section, file in self._sources():
            self._section, self._file = section, file
            try:
                model = checker.read_model(section, None if file is None else file.decode())
                self.read = checker.Problem(model, self.written_space)
                return
            except checker.Rejected as error:
                reason = str(error)
        raise UnsupportedModelError(f"A certificate cannot hold this model or space. {reason}")

    def _unnamed(self) -> tuple[frozenset[int], dict[int, dict[float, float]]]:
        """The features that may have any value, and the stand-ins for categories that nothing tells apart."""
        return any_valued(self.problem), stand_ins(self.problem)

    def _sources(self) -> Iterator[tuple[dict[str, Any], bytes | None]]:
        """The ways to give the checker the model: the certificate's `model`, and the file that a reviewer brings.

        A library's own file leaves less to trust. But it may leave something open, such as its categories.
        """
        model, schema = self.problem.imported, ungrouped(self.problem.schema)
        if is_read_alike(model, schema) and (file := own_file(model.black_box)) is not None:
            yield file.assumed | {"table": written_table(model, schema)}, file.content
        yield self._translation(), None

    def _translation(self) -> dict[str, Any]:
        as_classes, features = callable(self.problem.similarity.prediction), self.written_space["features"]
        knots = {entry["column"]: self._ends(j) for j, entry in enumerate(features) if "column" in entry}
        return translation(self.problem.imported, ungrouped(self.problem.schema), features, knots, as_classes)

    def _ends(self, j: int) -> list[float]:
        """The first knots of a feature: the ends of its domain and of its fixed part, and the instance's value."""
        sides = side_of(self._domains, j), side_of(self.problem.fixed, j)
        ends = [end for side in sides for ends in side.ranges()[:1] + side.ranges()[-1:] for end in ends]
        return [x for x in (*ends, float(self.problem.instance[j])) if not math.isnan(x)]

    def add_knots(self, numbers: Mapping[int, Collection[float]]) -> None:
        """Let the checker know what some numbers are bent to, in those of these features that are."""
        bent = {j: self.read.features[j].column for j in numbers if self.read.features[j].column.knots is not None}
        new = {j: set(numbers[j]).difference(column.knots.places) for j, column in bent.items() if column.knots}
        for j, rows in knots_at(self.problem.model, {j: own for j, own in new.items() if own}).items():
            entry = self._section["columns"][self.written_space["features"][j]["column"]]
            entry["knots"] = sorted(entry["knots"] + rows)
            bent[j].knots = checker.Knots(entry["knots"])

    def leave_out(self, gaps: Mapping[int, Sequence[tuple[float, float]]]) -> None:
        """Take open intervals out of some features' numbers, in place of any before. The named sets are forgotten."""
        self.written_space, self._sets = self._space_section(self._domains), {}
        for j in gaps.keys() - self._any:
            entry = self.written_space["features"][j]
            inner = [(math.nextafter(low, math.inf), math.nextafter(high, -math.inf)) for low, high in gaps[j]]
            kept = checker.others(checker.joined((low, min(high, checker.LARGEST)) for low, high in inner))
            feature = self.read.features[j]
            left = checker.both(feature.read(entry["values"]), kept, feature.whole)
            numbers = checker.both(left, checker.EVERYTHING[:1])
            entry["values"] = self._items(ValueSet(j, numbers, numbers != left))
        self.read = checker.Problem(self.read.model, self.written_space)

    def _space_section(self, space: Space) -> dict[str, Any]:
        features = [self._feature(j, space) for j in range(len(self._columns))]
        if (grouping := grouping_of(self.problem.schema)) is not None:
            for feature, first in zip(features, grouping.first_columns, strict=True):
                feature["column"] = first
            for group in grouping.groups:
                labels = map(label_of, self._columns[group.feature].categories or ())
                features[group.feature]["dummies"] = list(map(list, zip(labels, [*group.columns, None], strict=True)))
                del features[group.feature]["column"]
        boxes = [[[j, self._side(j, side)] for j, side in box.items()] for box in self.problem.impossible.boxes]
        return {"features": features, "impossible": boxes}

    def _feature(self, j: int, space: Space) -> dict[str, Any]:
        column, problem = self._columns[j], self.problem
        if j in self._any:
            return {"name": column.name, "column": j, "any": True}
        entry = {
            "name": column.name,
            "column": j,
            "whole": bool(space.integer[j]) or column.categories is not None,
            "values": self._side(j, side_of(space, j)),
            "instance": self.item(j, problem.instance[j]),
        }
        if space is problem.free and (near := self._side(j, side_of(problem.fixed, j))) != [entry["instance"]]:
            entry["near"] = near
        return entry

    def _side(self, j: int, side: Side) -> list[Any]:
        return self._items(ValueSet.of(j, side))

    def item(self, j: int, code: float) -> Any:
        """One of our codes as a value in the certificate."""
        if np.isnan(code):
            return None
        return float(code) if self._columns[j].categories is None else label_of(self._columns[j].value(code))

    def changes(self, point: Array) -> list[list[Any]]:
        """One of our points, as changes to the instance. Each new number gets a knot."""
        own, point = self.problem.instance, self.problem.schema.rounded(point)
        point = np.array([self._stand_ins.get(j, {}).get(code, code) for j, code in enumerate(point.tolist())])
        is_changed = (point != own) & ~(np.isnan(point) & np.isnan(own))
        self.add_knots({j: [point[j]] for j in np.flatnonzero(is_changed & ~np.isnan(point)).tolist()})
        return [[j, self.item(j, point[j])] for j in np.flatnonzero(is_changed).tolist() if j not in self._any]

    def similar_predictions(self) -> dict[str, Any]:
        """The event that a prediction is similar to the instance's."""
        operator, prediction = self.problem.similarity.prediction, self.problem.prediction
        if self.read.model.classes is None:
            return self.between(*interval(operator, float(prediction)))
        return self.among(lambda outcomes: similar_predictions(operator, outcomes, prediction))

    def among(self, is_chosen: Callable[[Array], Array]) -> dict[str, Any]:
        """The event that a prediction is one of some classes."""
        outcomes = self.problem.model.labels
        return {"classes": list(dict.fromkeys(map(label_of, outcomes[is_chosen(outcomes)].tolist())))}

    def between(self, low: float, high: float) -> dict[str, Any]:
        """The event that a prediction is in a range."""
        ends = [None if abs(end) > checker.LARGEST else float(end) for end in (low, high)]
        if self.read.model.link == "table":
            rows = inverse_at(self.problem.model, [end for end in ends if end is not None])
            self._section["inverse"] += rows
            self.read.model.inverse |= {prediction: (least, greatest) for prediction, least, greatest in rows}
        return {"between": ends}

    def name_set(self, values: ValueSet) -> int:
        """The position of a set in the certificate's table."""
        return self._sets.setdefault(values, len(self._sets))

    def values_of(self, values: ValueSet) -> Values:
        """A set as the checker reads it."""
        if values not in self._read_sets:
            self._read_sets[values] = self.read.features[values.feature].read(self._items(values))
        return self._read_sets[values]

    def _items(self, values: ValueSet) -> list[Any]:
        """As a set in the certificate. It names no category that the space lacks."""
        j, ranges, missing = values
        if (categories := self._columns[j].categories) is None:
            items = [written_range(float(low), float(high)) for low, high in ranges]
        else:
            codes = self._thinned.listed.get(j, np.arange(len(categories), dtype=float)).tolist()
            items = [self.item(j, code) for code in codes if checker.both([(code, code)], ranges)]
        return [*items, None] if missing else items

    def certificate(self, claim: dict[str, Any], other: "Statement | None" = None) -> Certificate:
        """The whole file, which must pass the checker just as a reviewer would run it. `other` is a second model."""
        if "rates" in claim:  # they come from the spread of each column
            claim = claim | {"rates": [[None, 0] if j in self._any else rate for j, rate in enumerate(claim["rates"])]}
        whole = {
            "format": checker.FORMAT,
            "version": checker.VERSION,
            "space": self.written_space,
            "claim": claim,
            "sets": [[values.feature, self._items(values)] for values in self._sets],
            "model": self._section,
        } | ({} if other is None else {"other": other._section})
        content = json.dumps(whole, separators=(",", ":")).encode() + b"\n"
        if len(content) > checker.MOST_BYTES:
            raise LimitError(f"The certificate would have {len(content):,} bytes (limit: {checker.MOST_BYTES:,}).")
        second = checker.Given(None if other is None else other._file)
        return Certificate(
            content, checker.check(content, self._file, other=second), bool(self._file or second.content)
        )
