"""What a person can change: which features, in which direction, and by which steps. All of it starts from the row."""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from formalxai.data.boxes import pinned, side_of, with_side
from formalxai.data.decimals import Steps, exactly, steps_from
from formalxai.data.domains import Space
from formalxai.data.orders import numbers_of, ranks_of
from formalxai.data.schema import Feature, Schema
from formalxai.oracles.requests import Surroundings
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, listing

Features: TypeAlias = Iterable[Feature] | Feature | None


class Freedom(NamedTuple):
    """A missing value is neither above nor below any other, and no step away from it. So a feature with a direction
    or with steps stays missing if it is, and else never becomes so."""

    fixed: Array
    directions: Array  # by feature: 1 if it may only rise, −1 if it may only fall, and else 0
    steps: dict[int, float]

    @classmethod
    def read(cls, schema: Schema, fixed: Features, increase: Features, decrease: Features, steps: Any) -> "Freedom":
        kept, rising, falling = (schema.mask(() if given is None else given) for given in (fixed, increase, decrease))
        if both := [schema.names[j] for j in np.flatnonzero(rising & falling)]:
            cause = f"{listing(both)} cannot be in both ", Option("increase"), " and ", Option("decrease")
            raise InputError(*cause, ". To keep a feature as it is, use ", Option("fixed"), ".")
        return cls(kept, rising.astype(int) - falling, _read_steps(schema, steps))

    def region(self, around: Surroundings, space: Space) -> Space:
        """The part of a space that is open to the row. The steps of a range are left to the search."""
        schema, own = around.schema, around.instance
        is_limited = (self.directions != 0) | schema.mask(self.steps)
        for j in np.flatnonzero(is_limited).tolist():
            side, direction = side_of(space, j)._replace(missing=False), self.directions[j]
            if side.values is not None:
                side = side._replace(values=side.values[self._are_open(around, j, side.values)])
            elif direction:
                side = side._replace(low=own[j]) if direction > 0 else side._replace(high=own[j])
            space = with_side(space, j, side)
        return pinned(space, self.fixed | (is_limited & np.isnan(own)), own)

    def strides(self, region: Space) -> dict[int, float]:
        """The steps of the ranges that can move. In whole numbers, steps of 1.5 are steps of 3."""
        return {
            j: float(Fraction(exactly(step)).numerator) if region.integer[j] else step
            for j, step in self.steps.items()
            if j not in region.listed and region.low[j] < region.high[j]
        }

    def in_words(self, names: tuple[str, ...]) -> list[str]:
        marked = {"fixed": self.fixed, "only rising": self.directions > 0, "only falling": self.directions < 0}
        named = {how: [names[j] for j in np.flatnonzero(own)] for how, own in marked.items()}
        words = [f"with {listing(own)} {how}" for how, own in named.items() if own]
        return words + [f"with {names[j]!r} in steps of {exactly(step)}" for j, step in self.steps.items()]

    def _are_open(self, around: Surroundings, j: int, codes: Array) -> Array:
        schema, is_open = around.schema, np.ones(len(codes), bool)
        codes = np.append(codes, np.nan_to_num(around.instance[j]))  # the row's own comes last
        if self.directions[j]:
            ranks = ranks_of(schema, around.free, j, way_out="list the values that it may take in its domain")
            places = codes if ranks is None else ranks[codes.astype(int)]
            is_open &= self.directions[j] * (places[:-1] - places[-1]) >= 0
        if j in self.steps:
            if j in schema.categorical:
                if (numbers := numbers_of(schema, around.free, j)) is None:
                    raise InputError(f"{schema.names[j]!r} is no number, so it cannot have ", Option("steps"), ".")
                codes = numbers[codes.astype(int)]
            steps = steps_of(np.nan_to_num(codes[-1]), self.steps[j], schema.bits(j))
            is_open &= steps.beside(codes[:-1], 1) == codes[:-1]
        return is_open


def steps_of(own: float, step: float, bits: int) -> Steps:
    size, scale, start = steps_from(own, step, bits)
    return Steps(np.array(size), np.array(scale), np.array(bits), np.array(start))


def _read_steps(schema: Schema, steps: Mapping[Feature, float] | None) -> dict[int, float]:
    if steps is not None and not hasattr(steps, "items"):
        raise InputError(Option("steps"), f" must map features to numbers, not be a {type(steps).__name__}.")
    by_position: dict[int, float] = {}
    for feature, step in () if steps is None else steps.items():
        j = schema.position(feature)
        if not isinstance(step, Real) or not 0 < float(step) < math.inf:
            raise InputError(f"The step of {schema.names[j]!r} must be a finite number above 0, not {step!r}.")
        by_position[j] = float(step)
    return by_position
