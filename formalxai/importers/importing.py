"""From whatever the user calls a model to one of ours."""

import copy
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from formalxai.importers import (
    from_catboost,
    from_interpret,
    from_lightgbm,
    from_sklearn,
    from_xgboost,
    meta_estimators,
)
from formalxai.importers.files.loading import load_model
from formalxai.importers.pipelines import accepted, fold_pipeline
from formalxai.importers.selfcheck import checked
from formalxai.importers.wrappers import with_moved_decision
from formalxai.models.bare_networks import function_of, is_torch_module
from formalxai.models.black_box import BlackBox
from formalxai.models.boosters import Booster, is_bare
from formalxai.models.guard import quietly
from formalxai.models.imported import AS_SAMPLE, ImportedModel
from formalxai.models.unwrapping import library_of, sklearn_name
from formalxai.runtime.errors import InputError, LimitError, UnsupportedModelError
from formalxai.trees.truth_table import TruthTable

Model: TypeAlias = ImportedModel | BlackBox

_WRAPPER_LIBRARIES = ("sklearn", "imblearn")  # whose wrappers predict just as `Unwrapped` takes them to

# By the top-level package that a model's class comes from.
IMPORTERS: dict[str, Callable[[BlackBox], ImportedModel]] = {
    "sklearn": from_sklearn.convert,
    "imblearn": from_sklearn.convert,
    "catboost": from_catboost.convert,
    "xgboost": from_xgboost.convert,
    "lightgbm": from_lightgbm.convert,
    "interpret": from_interpret.convert,
}


def import_model(model: Any, *, allow_pickle: bool = False) -> ImportedModel:
    """Convert a fitted model, and check the result against the model's own `predict`.

    Parameters
    ----------
    model : estimator, booster, PyTorch module, ONNX model, TruthTable or path
        One of the families in docs/models.md, or the file that holds one.
    allow_pickle : bool
        Whether to load a pickle, which runs the code in it.

    Returns
    -------
    ImportedModel
        It is accepted wherever a model is, and saves repeating this work. It goes on asking `model` about close calls,
        and raises an error once that has changed.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> imported = fx.import_model(DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"]))
    >>> fx.model_oracle(imported, [1]).prediction
    'yes'
    """
    if isinstance(model, str | os.PathLike):
        model = load_model(model, allow_pickle=allow_pickle)
    if isinstance(model, ImportedModel):
        return model
    black_box = as_black_box(model)
    if isinstance(black_box.source, TruthTable):
        return black_box.source._as_tree
    try:
        with quietly():  # the libraries remark on our probes, which are odd on purpose
            imported = checked(_convert(black_box))
    except UnsupportedModelError as error:
        raise UnsupportedModelError(*error.args, " To treat it as a black box, use ", AS_SAMPLE, ".") from error
    return replace(imported, black_box=black_box.fitted_on(imported.schema))


def as_black_box(model: Any) -> BlackBox:
    """The model as something to ask."""
    if isinstance(model, str | os.PathLike):
        model = load_model(model)
    if isinstance(model, ImportedModel):
        return model.black_box
    return model if isinstance(model, BlackBox) else BlackBox(Booster(model) if is_bare(model) else _askable(model))


def _askable(model: Any) -> Any:
    """A bare network behind an estimator's methods, also at the end of a pipeline. Any other model stays as it is."""
    if is_torch_module(model) and not hasattr(model, "predict"):
        from formalxai.models.torch_modules import TorchFunction

        return TorchFunction(model).as_model()
    if type(model).__name__ == "ModelProto" and hasattr(model, "opset_import"):
        from formalxai.models.onnx_graphs import OnnxFunction

        return OnnxFunction(model).as_model()
    if sklearn_name(model) == "Pipeline" and model.steps:
        *steps, (name, last) = model.steps
        if (final := _askable(last)) is not last:
            if not hasattr(final, "predict"):
                raise InputError(
                    f"The {type(last).__name__} at the end of this pipeline gives no predictions for a tensor of rows. "
                    "If it is in training mode, call its eval method. Otherwise pass a function of a table."
                )
            model = copy.copy(model)
            model.steps = [*steps, (name, final)]
    return model


def as_given(model: Any) -> Model:
    """An import that the user has made, or else a black box."""
    return model if isinstance(model, ImportedModel) else as_black_box(model)


def imported_if_possible(model: Any) -> Model:
    try:
        return import_model(model)
    except (UnsupportedModelError, LimitError):
        return as_black_box(model)


def _library(model: Any) -> str:
    return model.library if isinstance(model, Booster) else library_of(model)


def _network(black_box: BlackBox, function: Any) -> ImportedModel:
    """A family and its library are imported only by those who use them."""
    if function.library == "torch":
        from formalxai.importers import from_torch

        return from_torch.convert(black_box, function)
    from formalxai.importers import from_onnx

    return from_onnx.convert(black_box, function)


def _convert(black_box: BlackBox) -> ImportedModel:
    source, unwrapped = black_box.source, black_box.unwrapped
    if foreign := [wrapper for wrapper in unwrapped.wrappers if library_of(wrapper) not in _WRAPPER_LIBRARIES]:
        raise UnsupportedModelError(f"{type(foreign[0]).__name__} is not a model family that can be imported.")
    if unwrapped.wrappers:
        inner = with_moved_decision(_convert(BlackBox(unwrapped.final, black_box)), unwrapped)
        return fold_pipeline(black_box, inner) if unwrapped.steps else replace(inner, black_box=black_box)
    if (function := function_of(source)) is not None:
        return _network(black_box, function)
    if is_torch_module(source):
        raise UnsupportedModelError(
            f"This {type(source).__name__} has a predict method of its own, which may do anything. "
            "To explain its forward, pass torch.nn.Sequential(module).eval()."
        )
    if not black_box.is_estimator or _library(source) not in IMPORTERS:
        kind = type(source).__name__ if black_box.is_estimator else "A function"
        raise UnsupportedModelError(f"{kind} is not a model family that can be imported.")
    if type(source).__name__ in meta_estimators.NAMES:
        return meta_estimators.convert(black_box, _convert)
    model = IMPORTERS[_library(source)](black_box)
    if model.validity.takes_missing.any():  # the importer knows which
        return model
    takes_missing = bool(accepted(black_box, model.schema, {0: np.nan}))
    return replace(model, validity=replace(model.validity, takes_missing=np.full(len(model.schema), takes_missing)))
