"""The log in which an engine writes its own proof, as a SAT solver writes a DRAT proof.

A branch-and-bound search that finds nothing is a proof already: a tree of cuts, with a bound at each leaf. The log
lists that tree depth first. Nothing in it is trusted, since the checker works out every bound again, exactly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from formalxai import checker
from formalxai.data.boxes import Side
from formalxai.models.decisions import Goal
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.runtime.arrays import Array
from formalxai.runtime.memo import Memo


class ValueSet(NamedTuple):
    """Some values of one feature, in codes."""

    feature: int
    ranges: tuple[tuple[float, float], ...]  # closed
    missing: bool = False

    @classmethod
    def of(cls, feature: int, side: Side) -> "ValueSet":
        return cls(feature, tuple(side.ranges()), side.missing)


class Cut(NamedTuple):
    """The steps for the part inside the set follow, and then those for the part outside it."""

    values: ValueSet


class Bound(NamedTuple):
    """The Lagrangian bound under these multipliers is below 0: in all of the part, or else outside each `keep` set.

    In that case, the steps for the part that lies inside them all follow.
    """

    multipliers: Sequence[tuple[int, ValueSet, float]] = ()  # each with its tree, and the set that it ties the tree to
    room: float = 0.0  # how far the bound may rise, so that the multipliers can be written with few digits
    weights: Sequence[float] = (1.0,)  # the multipliers of the gaps
    prices: Sequence[float] = (0.0, 0.0)  # and those of the budget's cost and of its number of changes
    keep: Sequence[ValueSet] = ()
    slopes: Sequence[tuple[int, float]] = ()  # of a network's neurons, where they are not those of the chords


class Switch(NamedTuple):
    """The steps for the part in which a network's neuron is on follow, and then those for where it is off."""

    neuron: int


class RuledOut(NamedTuple):
    """The part lies in this impossible box."""

    box: int


@dataclass(frozen=True)
class ProofLog:
    """A proof that no point has all these `gaps` at 0 or above, in the checker's reading of the model.

    The checker allows for the library's rounding in a way of its own, so an engine that logs takes its numbers from
    `reading`. For the same reason no `predict` can settle a close call: only a point that `refutes` accepts counts.
    """

    reading: checker.Problem
    gaps: list[checker.Gap]
    refutes: Callable[[Array], bool]
    memo: Memo  # for what an engine derives from `reading`
    steps: list[Cut | Switch | Bound | RuledOut] = field(default_factory=list)

    @property
    def goals(self) -> tuple[Goal, ...]:
        """The gaps as the goals of a query, which no point is certain to meet."""
        return tuple(Goal(gap.plus, gap.minus, -gap.offset / checker.ONE, math.inf) for gap in self.gaps)

    def constant(self, gap: checker.Gap) -> int:
        """What is added to a gap at every point, in the checker's units. Its last tree is the intercept."""
        (intercept,) = self.reading.model.trees[-1]
        assert isinstance(intercept, dict)
        return gap.offset + self.reading.slack + self.reading.rounding.most(intercept, gap)

    def confirmed(self, call: CloseCall) -> Array:
        for point in call.points:
            if self.refutes(point):
                return np.asarray(point)
        error = CloseCallError()
        error.point = call.points[0]
        raise error
