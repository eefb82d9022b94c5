"""Each feature's values, grouped into the cells that no tree of an ensemble tells apart."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import compiled
from formalxai.core.domains import LARGEST, Space
from formalxai.core.schema import Array
from formalxai.models.trees import TreeEnsemble


class Ranges(NamedTuple):
    """By cell, whether it holds a value of some space, and a least and a greatest such value."""

    allowed: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Cells:
    """Cells are numbered feature by feature.

    A feature's ordered cells come first: closed ranges of floats, which a threshold divides into a left and a right
    run. Its special cells follow: the band that counts as missing, or the categories; and last of all NaN.
    """

    start: Array  # by feature, with one more entry for the end
    special: Array  # by feature, its first special cell
    feature: Array
    low: Array
    high: Array
    cut: Array  # by node, the first ordered cell that goes right

    def locate(self, features: Array | int, values: Array) -> Array:
        """The cells of some values, each of its own feature or all of one."""
        owners = np.full(len(values), features) if isinstance(features, int) else features
        return _locate(self.start, self.special, self.low, self.high, owners, values)

    def ranges(self, space: Space) -> Ranges:
        low, high = np.maximum(self.low, space.low[self.feature]), np.minimum(self.high, space.high[self.feature])
        low, high = space.inward(self.feature, low, high)
        allowed = low <= high
        for feature, values in space.listed.items():
            cells, first = np.unique(self.locate(feature, values), return_index=True)
            allowed[self.start[feature] : self.start[feature + 1] - 1] = False
            allowed[cells], low[cells], high[cells] = True, values[first], values[first]
        allowed[self.start[1:] - 1] = space.missing
        return Ranges(allowed, low, high)


def cells_of(model: TreeEnsemble) -> Cells:
    return model.memo.get("cells", lambda: _partition(model))


def _partition(model: TreeEnsemble) -> Cells:
    nodes, cut = model.nodes, np.zeros(len(model.values), np.int64)
    start, special, lows, highs = [0], [], [], []
    for feature, tests in enumerate(model.tests_by_feature):
        band_low, band_high = nodes.band[feature]
        if count := nodes.n_categories[feature]:
            low = high = np.zeros(0)
            extra_low = extra_high = list(range(count))
        else:
            # An ordered cell ends at each threshold, and just before the band. None ends inside the band.
            high = np.append(nodes.threshold[tests], [np.nextafter(band_low, -np.inf), LARGEST])
            high = np.unique(high[(np.abs(high) <= LARGEST) & ~((high >= band_low) & (high <= band_high))])
            low = np.append(-LARGEST, np.nextafter(high[:-1], np.inf))
            low[low == band_low] = np.nextafter(band_high, np.inf)
            extra_low, extra_high = ([], []) if np.isnan(band_low) else ([band_low], [band_high])
        cut[tests] = start[-1] + np.searchsorted(high, nodes.threshold[tests], side="right")
        special.append(start[-1] + len(high))
        lows.append(np.concatenate([low, extra_low, [np.nan]]))
        highs.append(np.concatenate([high, extra_high, [np.nan]]))
        start.append(start[-1] + len(lows[-1]))
    owner = np.repeat(np.arange(len(special)), np.diff(start))
    return Cells(
        start=np.array(start),
        special=np.array(special),
        feature=owner,
        low=np.concatenate(lows),
        high=np.concatenate(highs),
        cut=cut,
    )


@compiled
def _locate(start: Array, special: Array, low: Array, high: Array, features: Array, values: Array) -> Array:
    cells = np.empty(len(values), np.int32)
    for k in range(len(values)):
        j, value = features[k], values[k]
        if value != value:
            cells[k] = start[j + 1] - 1
        elif start[j] == special[j]:
            cells[k] = min(start[j] + int(value), start[j + 1] - 2)
        elif low[special[j]] <= value <= high[special[j]]:
            cells[k] = special[j]
        else:
            cells[k] = start[j] + np.searchsorted(high[start[j] : special[j]], value)
    return cells
