"""Any family behind a pipeline's steps, or over groups of dummy columns, even if its adapter knows nothing of them.

The model gets an *encoding* of the user's point, in which each input depends on one feature. So the encodings of a box
lie in a box of inputs, which the family's own engine searches. That is a relaxation, since it lets the dummies of one
category vary apart. If it has no solution, the user's box has none. Otherwise the nearest point that the user's box
has is tried, and the box is split at the feature in which the two differ most.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from formalxai.data.boxes import box_of, hull, narrowed_features, side_of, sides_apart, with_side
from formalxai.data.domains import LARGEST, Space
from formalxai.data.groups import Grouping, grouped_schema, in_columns
from formalxai.data.schema import Schema
from formalxai.models.bins import bins_of
from formalxai.models.imported import ImportedModel
from formalxai.models.preprocessing import Preprocessing
from formalxai.models.validity import Validity
from formalxai.oracles.engine import Engine
from formalxai.oracles.family import Family, family_of
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import ProofLog
from formalxai.oracles.query import Query, Search, drive, judged
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import UnsupportedModelError

M = TypeVar("M", bound=ImportedModel)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EncodedModel(ImportedModel):
    """`encode` is affine in each number, or else constant between the `bin_ends` of that number."""

    inner: ImportedModel
    encode: Callable[[Array], Array]
    sources: Array  # for each input of `inner`, the feature on which it depends
    bin_ends: dict[int, Array]

    @property
    def shows_margins(self) -> bool:  # type: ignore[override]
        return self.inner.shows_margins

    def margins(self, points: Array) -> Array:
        return self.inner.margins(self.encode(points))

    def slack_at(self, points: Array) -> Array:
        return self.inner.slack_at(self.encode(points))

    def slack_over(self, space: Space, schema: Schema) -> float:
        return self.inner.slack_over(self.image(space), self.inner.schema)

    def landmarks(self, box: Space, guess: Array | None = None) -> Array:
        """Points of a box among which each input has its extremes. Each has a value of every feature."""
        columns = []
        for j in range(len(box.low)):
            side, ends = side_of(box, j), self.bin_ends.get(j, np.zeros(0))
            values = np.concatenate([np.ravel(side.ranges()), ends, np.nextafter(ends, np.inf), [np.nan]])
            values = np.append(values, [] if guess is None else guess[j])
            values = np.concatenate(box.inward(np.full(len(values), j), values, values))
            columns.append(np.unique(values[side.allows(values)]))
        return np.column_stack([np.resize(values, max(map(len, columns))) for values in columns])

    def image(self, box: Space) -> Space:
        """The least box of inputs that holds the encodings of a box."""
        inputs = self.encode(self.landmarks(box))
        return hull(box_of(inputs[0], self.inner.whole), inputs)


def encoded_by_steps(inner: ImportedModel, steps: Preprocessing) -> EncodedModel:
    if bent := [trace for trace in steps.traces if trace.state == "bent"]:
        raise UnsupportedModelError(f"{bent[0].bent_by} is not followed before a {family_of(inner).name}.")
    bin_ends = {j: binned.ends for j, binned in bins_of(steps).items()}
    return replace(_encoded(inner, steps.transform, steps.sources, bin_ends), validity=steps.validity)


def over_groups(model: M, grouping: Grouping, schema: Schema) -> M:
    """The model in which each group of dummies is one categorical feature. It reads no table, and is only reasoned
    over.

    `model` already follows `schema`, which is that of the columns.
    """
    encode = partial(in_columns, schema=grouped_schema(schema, grouping))
    folded = family_of(model).over_groups(model, grouping, schema)
    return replace(
        cast(M, folded or _encoded(model, encode, grouping.feature_of_columns(), {})),
        schema=grouped_schema(model.schema, grouping),
        validity=_validity(model.validity, grouping),
        specialise=None,
    )


def _encoded(
    inner: ImportedModel, encode: Callable[[Array], Array], sources: Array, bin_ends: dict[int, Array]
) -> EncodedModel:
    shared: dict[str, Any] = {name: getattr(inner, name) for name in ("black_box", "schema", "decision", "unit")}
    return EncodedModel(**shared, inner=inner, encode=encode, sources=sources, bin_ends=bin_ends)


def _validity(of_columns: Validity, grouping: Grouping) -> Validity:
    """The codes of a group have no range and no precision."""

    def features(columns: frozenset[int]) -> frozenset[int]:
        return frozenset(grouping.renumbered(dict.fromkeys(columns)))

    low, high, takes_missing, precision = map(
        grouping.of_features, (of_columns.low, of_columns.high, of_columns.takes_missing, of_columns.precision)
    )
    for group in grouping.groups:
        low[group.feature], high[group.feature], precision[group.feature] = -LARGEST, LARGEST, 64
        takes_missing[group.feature] = of_columns.takes_missing[list(group.columns)].all()
    return replace(
        of_columns,
        low=low,
        high=high,
        answers_beyond=grouping.of_features(of_columns.answers_beyond),
        takes_missing=takes_missing,
        precision=precision,
        whole_numbers=features(of_columns.whole_numbers),
        open_ended=features(of_columns.open_ended),
        whole_codes=features(of_columns.whole_codes),
        unlisted=features(of_columns.unlisted),
    )


class EncodedEngine(Engine[EncodedModel]):
    def __init__(self, problem: Problem[EncodedModel]) -> None:
        super().__init__(problem)
        model, own = problem.model, problem.instance
        inputs = problem.over_inputs(model.inner, model.encode(own[None])[0], model.image(problem.free))
        self._inner = family_of(model.inner).engine(inputs)

    def search(self, query: Query, deadline: Deadline, log: ProofLog | None) -> Search:
        model, waiting = self.problem.model, [query.box]
        while waiting:
            box = waiting.pop()
            relaxed = self._inner.search(Query(model.image(box), query.goals), deadline, None)
            # A close call among the inputs proves nothing, and it is as good a hint as any.
            if (inputs := drive(relaxed, lambda call: call.points[0], deadline).decided()) is None:
                continue
            point, distances = self._nearest_to(inputs, box)
            yield judged(point, model.margins(point[None])[0], query.goals)
            if can_move := narrowed_features(box_of(point, box), box):
                j = max(can_move, key=distances.__getitem__)
                outside, inside = sides_apart(box, j, side_of(box_of(point, box), j))
                waiting += [with_side(box, j, side) for side in outside + inside]
            yield None

    def _nearest_to(self, inputs: Array, box: Space) -> tuple[Array, Array]:
        """The point of a box whose encoding is nearest to some inputs, and how far off each feature leaves them."""
        model, width = self.problem.model, self.n_features
        # Invert each affine step by the secant between two numbers, which are as near to the instance's as may be.
        start = model.landmarks(box)[0]
        is_range = ~self.problem.schema.mask(box.listed) & (box.low < box.high)
        start = np.where(is_range, np.nan_to_num(self.problem.instance).clip(box.low, box.high), start)
        step = np.where(box.high - start > start - box.low, box.high - start, box.low - start).clip(-1, 1)
        before, after = model.encode(np.array([start, np.where(is_range, start + step, start)]))
        guess, moves = start.copy(), (before != after) & is_range[model.sources]
        guess[model.sources[moves]] += step[model.sources[moves]] * (inputs - before)[moves] / (after - before)[moves]

        points = model.landmarks(box, guess)
        encoded = model.encode(points)
        off = np.where(np.isnan(encoded) & np.isnan(inputs), 0, np.nan_to_num(np.abs(encoded - inputs), nan=LARGEST))
        by_feature = off @ (model.sources[:, None] == np.arange(width))
        return points[by_feature.argmin(axis=0), np.arange(width)], by_feature.min(axis=0)


class EncodedModels(Family[EncodedModel], model=EncodedModel):
    name = "model behind these steps"

    def engine(self, problem: Problem[EncodedModel]) -> EncodedEngine:
        return EncodedEngine(problem)
