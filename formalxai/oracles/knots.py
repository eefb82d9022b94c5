"""How a curve without a formula gets into a certificate or an SMT formula: as a table of *knots*.

A knot [x, least, most] says that every number from x on is bent to at least `least`, and every number up to x to at
most `most`. So the nearest knots around a range enclose what it is bent to, and more knots only tighten that.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from formalxai.models.affine import AffineModel
from formalxai.models.bends import bounds_of_all
from formalxai.models.imported import ImportedModel
from formalxai.runtime.memo import Memo


def knots_at(model: ImportedModel, numbers: Mapping[int, Collection[float]]) -> dict[int, list[list[float]]]:
    """For each of these features that is bent, its knots at some numbers, in rising order."""
    bends = model.bends if isinstance(model, AffineModel) else {}
    places = {j: np.unique(np.array(list(own), float)) for j, own in numbers.items() if j in bends}
    bounds = bounds_of_all({bends[j]: own for j, own in places.items()})
    return {j: np.vstack([own, bounds[bends[j]]]).T.tolist() for j, own in places.items()}


def wanted_knots(memo: Memo) -> dict[int, set[float]]:
    """By feature, the numbers at which a proof needs knots. An engine adds to these, in the `memo` of its log."""
    return memo.get("knots", lambda: defaultdict(set))
