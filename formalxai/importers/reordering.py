"""A model that was fitted on the same columns as another, in a different order."""

from collections.abc import Sequence
from typing import Any

from formalxai.importers.importing import Model, as_black_box, imported_if_possible


def in_order(model: Model, labels: Sequence[Any] | None) -> Model:
    """The model behind a step that takes its columns in this order. Any model with other columns stays as it is."""
    black_box = as_black_box(model)
    own = black_box.labels
    if own is None or labels is None or own == list(labels) or set(own) != set(labels):
        return model
    import pandas as pd
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline

    step = ColumnTransformer([("columns", "passthrough", own)], verbose_feature_names_out=False)
    step.set_output(transform="pandas").fit(pd.DataFrame(0.0, index=[0], columns=labels))
    return imported_if_possible(Pipeline([("order", step), ("model", black_box.source)]))
