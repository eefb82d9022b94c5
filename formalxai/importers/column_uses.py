"""Which of the user's columns a model reads, and which it looks up among learned categories.

The model need not be one that can be imported. A column is followed through the steps that hand it on as it is.
Behind a step that might do anything, such as the user's own function, an encoder's categories say nothing of how the
user's cells are spelled. There one can only run the steps, and see what arrives.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formalxai.importers.importing import IMPORTERS, Model, as_black_box
from formalxai.importers.vocabularies import Vocabulary, vocabularies_of
from formalxai.models.bare_networks import NetworkEstimator
from formalxai.models.boosters import Booster
from formalxai.models.imported import ImportedModel
from formalxai.models.unwrapping import Unwrapped, library_of, sklearn_name, transformers_in


class Lookup(NamedTuple):
    """A column of an encoder that stands behind a foreign step."""

    name: str
    vocabulary: Vocabulary
    arriving: Callable[[Any], Any]  # from the user's frame to this column


class _Source(NamedTuple):
    position: int  # in the user's table
    imputed: Vocabulary = Vocabulary()  # the values that an imputer has replaced on the way


class _Flow(NamedTuple):
    """The table between two steps."""

    sources: dict[int, _Source]  # for those of its columns that are the user's, as they were
    is_opaque: bool  # a foreign step has made the others
    table: Callable[[Any], Any]  # makes it from the user's table

    def columns(self, positions: Sequence[int]) -> "_Flow":
        def pick(users: Any) -> Any:
            table = self.table(users)
            return getattr(table, "iloc", table)[:, list(positions)]

        return _Flow(_picked(self.sources, positions), self.is_opaque, pick)


class ColumnUses:
    """Which of the user's columns are `unread`, which are `numbers` for certain, and the `vocabularies` of others."""

    def __init__(self, model: Model) -> None:
        black_box = as_black_box(model)
        self.width = black_box.unwrapped.width  # None if the model does not say
        self.unread = set(range(self.width or 0))
        self.numbers: set[int] = set()
        self.foreign: set[int] = set()  # those that reach a step or a model which might do anything with them
        self.vocabularies: dict[int, Vocabulary] = {}
        self.lookups: list[Lookup] = []
        sources = {j: _Source(j) for j in self.unread}
        self._model(
            black_box.source, _Flow(sources, self.width is None, partial(_as_fitted, black_box.labels, self.width))
        )
        if isinstance(model, ImportedModel):
            self._add_from_import(model)

    def _add_from_import(self, model: ImportedModel) -> None:
        """It knows the numbers, XGBoost's categories, and which of LightGBM's columns were ordered ones."""
        validity = model.validity
        for j, column in enumerate(model.schema.columns):
            if j in self.vocabularies or j in validity.unlisted or column.dtype is None:
                continue
            if column.categories is None:
                self.numbers.add(j)
            else:
                listed = column.categories[:-1] if j in validity.open_ended else column.categories
                n_untold = math.inf if j in validity.whole_codes else 0  # only codes that some tree tests are listed
                self.vocabularies[j] = Vocabulary(listed, bool(validity.takes_missing[j]), n_untold=n_untold)

    def _model(self, model: Any, flow: _Flow) -> None:
        unwrapped = Unwrapped.of(model)
        final, flow = unwrapped.final, self._steps(unwrapped.steps, flow)
        if members := _members(final):
            for member, positions in members:
                self._model(member, flow if positions is None else flow.columns(positions))
            if getattr(final, "passthrough", False):  # a stack's last estimator gets the columns too
                self._look_up(final, flow)
        else:
            self._look_up(final, flow)
            if library_of(final) not in IMPORTERS and not isinstance(final, Booster | NetworkEstimator):
                self.foreign.update(source.position for source in flow.sources.values())

    def _steps(self, steps: Iterable[Any], flow: _Flow) -> _Flow:
        for step in steps:
            flow = self._step(step, flow)
        return flow

    def _step(self, step: Any, flow: _Flow) -> _Flow:
        name, sources, is_opaque = sklearn_name(step), dict[int, _Source](), flow.is_opaque
        if name == "FunctionTransformer" and step.func is None:
            return flow
        if name == "ColumnTransformer":
            for key, part, _ in step.transformers_:
                if part != "drop" and len(positions := step._transformer_to_input_indices[key]):
                    out = self._steps(transformers_in(part), flow.columns(positions))
                    sources |= {step.output_indices_[key].start + k: source for k, source in out.sources.items()}
                    is_opaque |= out.is_opaque
        elif name == "FeatureUnion":
            outs = [self._steps(transformers_in(part), flow) for _, part in step.transformer_list if part != "drop"]
            is_opaque = any(out.is_opaque or out.sources for out in outs)
            self.unread.difference_update(source.position for out in outs for source in out.sources.values())
        elif name == "SimpleImputer":
            imputed = Vocabulary.of([step.missing_values])
            kept = _picked(flow.sources, np.flatnonzero(~pd.isna(step.statistics_)).tolist())
            sources = {k: source._replace(imputed=source.imputed | imputed) for k, source in kept.items()}
        elif name is not None and hasattr(step, "get_support"):
            sources = _picked(flow.sources, step.get_support(indices=True).tolist())
        else:
            self._look_up(step, flow)
            sources = _picked(flow.sources, _handed_on(step))
            if name in (None, "FunctionTransformer"):
                self.foreign.update(
                    source.position for source in flow.sources.values() if source not in sources.values()
                )
                is_opaque |= library_of(step) != "category_encoders"
        return _Flow(sources, is_opaque, lambda users: step.transform(flow.table(users)))

    def _look_up(self, part: Any, flow: _Flow) -> None:
        self.unread.difference_update(source.position for source in flow.sources.values())
        for k, vocabulary in vocabularies_of(part).items():
            if k in flow.sources:
                j, imputed = flow.sources[k]
                self.vocabularies[j] = self.vocabularies.get(j, Vocabulary()) | vocabulary | imputed
            elif flow.is_opaque:
                labels = Unwrapped.of(part).labels
                name = f"input {k} of {type(part).__name__}" if labels is None else str(labels[k])
                self.lookups.append(Lookup(name, vocabulary, flow.columns([k]).table))


def _as_fitted(labels: list[Any] | None, width: int | None, frame: pd.DataFrame) -> pd.DataFrame:
    """A frame whose first columns are the model's, under the model's names."""
    return frame.iloc[:, :width].copy() if labels is None else frame.iloc[:, :width].set_axis(labels, axis=1).copy()


def _picked(sources: dict[int, _Source], positions: Sequence[int]) -> dict[int, _Source]:
    return {k: sources[position] for k, position in enumerate(positions) if position in sources}


def _handed_on(step: Any) -> list[int]:
    """For each output of another package's step, the input that it is, or -1 if it is made by the step."""
    if library_of(step) == "category_encoders" and hasattr(step, "cols") and hasattr(step, "feature_names_out_"):
        kept, outputs = set(step.feature_names_in_) - set(step.cols), step.feature_names_out_
    elif library_of(step) == "skrub" and hasattr(step, "all_processing_steps_"):
        chains, outputs = step.all_processing_steps_, step.all_outputs_
        kept = {label for label in chains if any(type(part).__name__ == "ToCategorical" for part in chains[label])}
    else:
        return []
    return [list(step.feature_names_in_).index(label) if label in kept else -1 for label in outputs]


def _members(model: Any) -> list[tuple[Any, Any]]:
    """The models in a meta-estimator, each with the positions of its columns, or None for all."""
    name = sklearn_name(model) or ""
    if name == "CalibratedClassifierCV":
        return [(each.estimator, None) for each in model.calibrated_classifiers_]
    if name.startswith("Bagging"):
        return list(zip(model.estimators_, model.estimators_features_, strict=True))
    if name.startswith(("Voting", "Stacking", "OneVs")):
        return [(member, None) for member in model.estimators_]
    return []
