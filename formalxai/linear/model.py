"""Linear models, as one term for each of the user's columns."""

from dataclasses import dataclass, replace

import numpy as np

from formalxai.data.domains import LARGEST, Space
from formalxai.models.affine import AffineModel
from formalxai.models.decisions import Decision
from formalxai.models.imported import ImportedModel, Landmarks
from formalxai.models.rounding import UNREACHABLE, far_reach
from formalxai.runtime.arrays import Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinearModel(AffineModel):
    """Its sums are its margins."""

    monotone: bool = True  # the library's rounded margin moves one way with each number, within each of its pieces

    def closed(self, space: Space, landmarks: Landmarks) -> Space:
        features = one_sided(space) & (self.size_slope > 0)
        if not features.any():
            return space
        largest = largest_named(space, landmarks)
        for j, stairs in self.stairs.items():
            largest[j] = max(largest[j], np.abs(stairs.ends).max(initial=0))
        goals = self.goals(landmarks.prediction, landmarks.operator, 0.0)
        bounds = np.abs([landmarks.margin, *(goal.low for goal in goals), *(goal.high for goal in goals)])
        size = largest @ self.size_slope + self.size_constant + bounds[bounds < UNREACHABLE].max(initial=0)
        return with_far_ends(space, features, largest + far_reach(size, self.coarsest_unit) / least_slopes(self.slope))

    @property
    def ends_at_far_end(self) -> Array:
        """The features that have the same weight, other than 0, in two margins.

        Such a feature never moves their exact difference. But far enough out it swamps the other terms, and the library
        sees a tie. So its far end is a real limit of what is proven.
        """
        weights = np.sort(self.slope, axis=1)
        return np.asarray(((np.diff(weights, axis=1) == 0) & (weights[:, 1:] != 0)).any(axis=1))

    def deciding(self, decision: Decision) -> ImportedModel:
        """A wrapper's curve may wobble in its last bits, so the ends of a range no longer settle a close call."""
        return replace(self, decision=decision, monotone=False)


# One-sided domains of a linear model, such as "can only grow". Over an open range its slack would be infinite.
#
# So each is closed at a far end, beyond which nothing new can happen. `rounding.far_reach` has the argument.


def one_sided(space: Space) -> Array:
    """By feature, whether it is declared as a range that is open at exactly one end."""
    is_one_sided = space.declared & ((space.low <= -LARGEST) != (space.high >= LARGEST))
    is_one_sided[list(space.listed)] = False
    return np.asarray(is_one_sided)


def largest_named(space: Space, landmarks: Landmarks) -> Array:
    """By feature, the greatest finite magnitude that its domain, the instance or an impossible box names."""
    largest = np.zeros(len(landmarks.instance))
    for j, own in enumerate(landmarks.instance):
        named = [own, space.low[j], space.high[j], *space.listed.get(j, [])]
        named += [end for box in landmarks.boxes if j in box for ends in box[j].ranges() for end in ends]
        magnitudes = np.abs(named)
        largest[j] = magnitudes[magnitudes < LARGEST].max(initial=0)
    return largest


def least_slopes(slope: Array) -> Array:
    """By feature, the least rate other than 0 at which it moves a margin, or a difference of two."""
    slopes = np.column_stack([slope, np.zeros(len(slope))])
    differences = np.abs(slopes[:, :, None] - slopes[:, None, :])
    return np.asarray(np.where(differences > 0, differences, np.inf).min(axis=(1, 2)))


def with_far_ends(space: Space, features: Array, far: Array) -> Space:
    """The space in which the open side of each marked feature ends at that magnitude."""
    low = np.where(features, np.maximum(space.low, -far), space.low)
    high = np.where(features, np.minimum(space.high, far), space.high)
    low, high = space.inward(slice(None), low, high)
    return replace(space, low=low, high=high)
