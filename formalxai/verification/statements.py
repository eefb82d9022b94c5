"""A question in the checker's terms: its models and its space as they are written and read, and its claim."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai import checker
from formalxai.certificates.sources import with_bare_margins
from formalxai.certificates.statement import Statement
from formalxai.data.domains import Space
from formalxai.oracles.any_values import any_valued
from formalxai.oracles.plain_form import label_of
from formalxai.runtime.arrays import Array
from formalxai.verification.question import Question


class SideStatement(Statement):
    """Both sides have the space of the first. A search reads the import, which has been held against `predict`, and a
    certificate the library's own file where it can."""

    def __init__(self, question: Question, side: int, first: "SideStatement | None", *, for_certificate: bool) -> None:
        self._question, self._first, self._for_certificate = question, first, for_certificate
        self._point = _no_ones_point(question)
        problem = question.sides[side].problem(question.in_codes(side, self._point[None])[0])
        if question.is_number:
            problem.imported = with_bare_margins(problem.imported)
        super().__init__(problem, replace(question.sides[side].space))

    def _unnamed(self) -> tuple[frozenset[int], dict[int, dict[float, float]]]:
        problems = (
            side.problem(self._question.in_codes(k, self._point[None])[0])
            for k, side in enumerate(self._question.sides)
        )
        return frozenset.intersection(*map(any_valued, problems)), {}

    def _sources(self) -> Iterator[tuple[dict[str, Any], bytes | None]]:
        return super()._sources() if self._for_certificate else iter([(self._translation(), None)])

    def _space_section(self, space: Space) -> dict[str, Any]:
        if self._first is not None:
            return self._first.written_space
        section = super()._space_section(space)
        for j in space.listed.keys() - self._any:  # to the other side, a category may be a number
            entry = section["features"][j]
            entry["whole"] = not any(isinstance(item, float) and item % 1 for item in entry["values"])
        for move in self._question.moves:
            if move.ranks is not None and (j := move.features[0]) not in self._any:
                codes = space.listed[j][np.argsort(move.rank(space.listed[j]))]
                section["features"][j]["values"][: len(codes)] = [self.item(j, code) for code in codes.tolist()]
        return section


def statements_of(question: Question, *, for_certificate: bool) -> list[SideStatement]:
    first = SideStatement(question, 0, None, for_certificate=for_certificate)
    if question.first is question.second:
        return [first, first]
    return [first, SideStatement(question, 1, first, for_certificate=for_certificate)]


def _no_ones_point(question: Question) -> Array:
    """A certificate's space comes with a point. This one has the first or the last value of each domain, if it can."""
    subject, point = question.first, question.first.starts[0].copy()
    for j in range(len(point)):
        ends = subject.space.listed.get(j, np.array([subject.space.low[j], subject.space.high[j]]))
        for end in sorted(ends[[0, -1]].tolist(), key=abs) if len(ends) else ():
            if subject.holds((trial := np.where(np.arange(len(point)) == j, end, point))[None])[0]:
                point = trial
                break
    return np.asarray(point)


def claim_of(question: Question, sides: list[checker.Problem], tolerance: float, rounding: float) -> dict[str, Any]:
    """Without its proofs. For a number that is no multiple of a margin, it is about the margin."""
    claim: dict[str, Any] = {"kind": question.kind}
    for key, direction in checker.DIRECTIONS.items():
        if features := [j for move in question.moves if move.direction == direction for j in move.features]:
            claim[key] = features
    labels = list(map(label_of, question.classes or ()))
    if not question.is_number:
        return claim | {"classes": labels, "rounding": rounding or None}
    unit = float(sides[0].model.scale) / (question.additive[0][0].factor if question.additive else 1)
    columns = [labels[column] for column in question.columns] if labels else [None]
    return claim | {"columns": columns, "tolerance": tolerance * unit, "rounding": rounding * unit}
