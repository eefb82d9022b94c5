"""Linear models with impossible boxes: where the worst case is impossible, cut its box out and search the pieces."""

import itertools
from functools import cached_property

import numpy as np

from formalxai.core.boxes import Side, pieces_outside, side_of, sides_apart, with_side
from formalxai.core.domains import Space
from formalxai.core.errors import TimeLimitError, UndecidedError
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.linear import LinearModel
from formalxai.oracles.linear import LinearOracle
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.pivots_of_votes import VotingGame
from formalxai.oracles.possible_votes import NO, YES, Parts, PossiblePivots, fix_more
from formalxai.problems.problem import Problem


def linear_oracle(problem: Problem[LinearModel]) -> LinearOracle:
    return PiecesOracle(problem) if problem.impossible else LinearOracle(problem)


class PiecesOracle(LinearOracle):
    """`find_in` is the plain way, for any region. `refute` is compiled, and falls back on it for close calls."""

    def candidates(self) -> Array:
        """A feature without a weight still matters if it decides what others can do."""
        candidates = super().candidates().copy()
        candidates[[feature for box in self.problem.impossible.boxes for feature in box]] = True
        return candidates

    def pivot_finder(self, deadline: Deadline) -> PivotFinder:
        return PossiblePivots(self, self._parts)

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        """No piece meets the box that was cut out, so the search is at most as deep as there are boxes."""
        waiting, doubt = [region], None
        while waiting:
            region = waiting.pop()
            try:
                point = super().find_in(region, deadline)
            except TimeLimitError:
                raise
            except UndecidedError as error:  # another piece may still have a clear counterexample
                point, doubt = None, error
            if point is not None:
                if (box := self.problem.impossible.box_of(point)) is None:
                    return point
                waiting += pieces_outside(region, box)
        if doubt is not None:
            raise doubt
        return None

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        return self.find_in(self.problem.region(fixed), deadline)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        deadline.check()
        stays = fixed.copy()
        answer = fix_more(self._parts, stays, np.arange(len(fixed)) if order is None else order.astype(np.int64))
        if answer in (NO, YES):
            return ~stays if answer == YES else None
        point = self.find_point(fixed, deadline)
        return None if point is None else np.asarray(self.near.differences(point[None])[0])

    @cached_property
    def _parts(self) -> Parts:
        boxes, features = self.problem.impossible.boxes, range(self.n_features)
        conditions = [(feature, barred) for box in boxes for feature, barred in box.items()]
        free, fixed = (self._cut(space, conditions) for space in (self.problem.free, self.problem.fixed))
        domains = [parts[j] for j in features for parts in (free, fixed)]
        values, terms = map(np.array, zip(*itertools.chain(*domains), strict=True))
        return Parts(
            game=VotingGame(self.weights, self.gaps, self.low, self.high),
            intercepts=self._intercepts,
            start=np.cumsum([0, *map(len, domains)]),
            terms=np.ascontiguousarray(terms.T),
            first_condition=np.cumsum([0, *map(len, boxes)]),
            feature=np.array([feature for feature, _ in conditions]),
            meets=np.array([barred.allows(values) for _, barred in conditions]),
        )

    def _cut(self, space: Space, conditions: list[tuple[int, Side]]) -> list[list[tuple[float, Array]]]:
        """For each feature, the parts that no condition divides: a value of each, and its worst term for each goal."""
        sides = [[side_of(space, j)] for j in range(self.n_features)]
        for j, barred in conditions:
            halves = (sides_apart(with_side(space, j, side), j, barred) for side in sides[j])
            sides[j] = [side for outside, inside in halves for side in (*outside, *inside)]
        parts: list[list[tuple[float, Array]]] = [[] for _ in sides]
        for k in range(max(map(len, sides))):  # one region serves part k of every feature
            region, features = space, [j for j, own in enumerate(sides) if k < len(own)]
            for j in features:
                region = with_side(region, j, sides[j][k])
            worst = self._worst_case(region)
            for j in features:
                parts[j].append((_value_in(sides[j][k]), worst.terms[:, j]))
        return parts


def _value_in(side: Side) -> float:
    return np.nan if side.only_missing else side.ranges()[0][0]
