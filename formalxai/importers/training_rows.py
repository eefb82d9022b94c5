"""Import scikit-learn's nearest neighbours."""

import numpy as np
from scipy.sparse import issparse

from formalxai.data.schema import Schema
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import NamedClass
from formalxai.models.imported import ImportedModel
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT
from formalxai.neighbours.model import NearestRows
from formalxai.runtime.errors import LimitError, UnsupportedModelError

_MOST_CELLS = 1 << 26  # of the training rows: half a gigabyte in float64


def nearest_neighbours(black_box: BlackBox, schema: Schema) -> ImportedModel:
    from sklearn.metrics._pairwise_distances_reduction import ArgKmin

    model, classes = black_box.source, black_box.classes
    assert classes is not None
    options = {name: value for name, value in model.effective_metric_params_.items() if value is not None}
    if model.effective_metric_ not in ("euclidean", "l2", "sqeuclidean") or options:
        metric = getattr(model.effective_metric_, "__name__", model.effective_metric_)
        raise UnsupportedModelError(
            f"This KNeighborsClassifier has the metric {metric!r}{' with parameters' if options else ''}, which has no "
            "exact form here. Fit it with the Euclidean distance, which is the default."
        )
    if model.weights not in ("uniform", None):
        raise UnsupportedModelError(
            "This KNeighborsClassifier weighs its neighbours, which has no exact form here. Set weights='uniform'."
        )
    if model.outputs_2d_:
        raise UnsupportedModelError("This KNeighborsClassifier has several outputs.")
    if (cells := model.n_samples_fit_ * len(schema)) > _MOST_CELLS:
        raise LimitError(f"The training rows have {cells:,} numbers (limit: {_MOST_CELLS:,}).")

    # The library's trees and its compiled brute force compute in float64. Its other brute force may not.
    is_compiled = model._fit_method != "brute" or ArgKmin.is_usable_for(model._fit_X, model._fit_X, "euclidean")
    rows = np.asarray(model._fit_X.toarray() if issparse(model._fit_X) else model._fit_X, float)
    squares, slope = np.square(rows).sum(axis=1), np.ascontiguousarray(2 * rows.T)
    return NearestRows(
        black_box=black_box,
        schema=schema,
        decision=NamedClass(classes),
        unit=FLOAT32_UNIT if model._fit_X.dtype == np.float32 and not is_compiled else FLOAT64_UNIT,
        intercept=-squares,
        slope=slope,
        missing_term=np.zeros(slope.shape),
        size_slope=np.ones(len(schema)),
        size_constant=float(np.sqrt(squares.max())),
        length=len(schema),
        row_class=np.array(model._y, np.int64),
        row_reach=np.abs(slope).max(axis=0),
        k=int(model.n_neighbors),
    )
