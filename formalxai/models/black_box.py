"""The user's own model, asked through its own methods. Its answers are the truth for everything else."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from formalxai.core.errors import InputError, check_choice, first_line, listing
from formalxai.core.schema import Array, Schema, object_array, plain
from formalxai.core.tables import Table, read_table
from formalxai.models.anatomy import SEVERAL_OUTPUTS, Anatomy
from formalxai.models.fingerprints import fingerprint
from formalxai.models.refits import FitWatch

BATCH_CELLS = 4_000_000  # the most values that one call of the model is given
OUTPUTS = ("auto", "raw", "probability", "prediction")


class BlackBox:
    """A fitted estimator, or a function from a table to labels, numbers or a column of scores for each class."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.is_estimator = hasattr(source, "predict")
        if isinstance(source, type) or not (self.is_estimator or callable(source)):
            raise InputError(f"A model is a fitted estimator or a function of a table, not {type(source).__name__}.")
        self.anatomy = Anatomy.of(source)
        self.anatomy.check_fitted()
        self.classes, self.labels = self.anatomy.classes, self.anatomy.labels
        self.is_regressor = self.anatomy.is_regressor
        self._watch = FitWatch(source)
        self._widths: dict[str, int] = {}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the model's content, the same in every process."""
        self.check_unchanged()
        return fingerprint(self.anatomy)

    def check_unchanged(self) -> None:
        """Raise if the model has been refitted since it was handed over. This takes microseconds."""
        self._watch.check()

    def read(self, source: Any, what: str, like: Schema | None = None) -> Table:
        self.check_unchanged()
        table = read_table(source, what, like=like, labels=self.labels)
        width = self.anatomy.width
        if like is not None or self.labels is not None or width is None:
            return table
        if width != len(table.schema):
            raise InputError(f"{what} has {len(table.schema)} columns, but the model takes {width} features.")
        if table.schema.container == "sparse" or table.schema.categorical:
            return table
        return replace(table, schema=replace(table.schema, container="array"))

    def predict(self, points: Array, schema: Schema) -> Array:
        """A class or a number for each point."""
        answers = self._ask(self.source.predict if self.is_estimator else self.source, points, schema)
        if answers.ndim == 2 and (self.anatomy.predicts_labels or _is_multi_label(answers)):
            raise InputError(SEVERAL_OUTPUTS)
        return np.asarray(answers.argmax(axis=1)) if answers.ndim == 2 else answers

    def resolve(self, output: str) -> str:
        """The output that a choice stands for with this model."""
        check_choice("output", output, OUTPUTS)
        if self.classes is None:
            if output == "probability" and self.is_regressor:
                raise InputError("A regressor has no probability. Use output='prediction' or output='raw'.")
            return "prediction" if output == "auto" else output
        if output in ("auto", "probability") and not hasattr(self.source, "predict_proba"):
            raise InputError("This classifier gives no probabilities. Use output='raw' for its margin.")
        if output == "raw" and self.anatomy.margin is None:
            raise InputError("This classifier has no margin. Use output='probability'.")
        if (
            output == "raw"
            and len(self.classes) > 2
            and getattr(self.anatomy.final, "decision_function_shape", "") == "ovo"
        ):
            raise InputError("This classifier's margins are for pairs of classes. Set decision_function_shape='ovr'.")
        if output == "prediction" and self.classes.dtype.kind not in "iufb":
            raise InputError("The classes are not numbers, so their label has no Shapley values. Use output='auto'.")
        return "probability" if output == "auto" else output

    def outputs(self, points: Array, schema: Schema, output: str) -> Array:
        """A resolved output, with a column for each class or with just one."""
        method = self.source.predict if self.is_estimator else self.source
        if output == "probability":
            method = getattr(self.source, "predict_proba", method)
        elif output == "raw":
            method = self.anatomy.margin or method
        answers = self._ask(method, points, schema)
        if answers.dtype.kind not in "iufb" and not all(isinstance(answer, Real) for answer in answers.flat):
            raise InputError(f"The model returns {answers.flat[0]!r}. Shapley values need numbers or probabilities.")
        if answers.ndim == 2:
            if self.classes is not None and len(self.classes) != answers.shape[1]:
                raise InputError(f"The model gives {answers.shape[1]} scores for {len(self.classes)} classes.")
            return answers.astype(float)
        binary = output == "raw" and self.classes is not None
        return np.outer(answers.astype(float), [-1, 1] if binary else [1])

    def targets(self, target: Any, points: Array, schema: Schema, output: str) -> tuple[Array, Array]:
        """For each point, the column of `outputs` to explain, and its class if it has one."""
        if self.classes is not None:
            classes = [None] if output == "prediction" else [plain(label) for label in self.classes]
        else:
            if output not in self._widths:
                self._widths[output] = self.outputs(points[:1], schema, output).shape[1]
            classes = [*range(self._widths[output])] if self._widths[output] > 1 else [None]
        columns = self._target_columns(target, classes, points, schema)
        return columns, object_array(classes)[columns]

    def _target_columns(self, target: Any, classes: list[Any], points: Array, schema: Schema) -> Array:
        if len(classes) == 1:
            if target not in (None, "predicted", *classes):
                raise InputError(f"target={target!r} needs an output for each class, but there is only one output.")
            return np.zeros(len(points), np.int64)
        if target is None and len(classes) == 2 and not self.is_regressor:
            return np.ones(len(points), np.int64)
        if target in classes:
            return np.full(len(points), classes.index(target))
        if target not in (None, "predicted"):
            raise InputError(f"target must be 'predicted' or one of the classes {listing(classes)}, not {target!r}.")
        return np.array([classes.index(label) for label in self.predict(points, schema).tolist()])

    def _ask(self, method: Callable[[Any], Any], points: Array, schema: Schema) -> Array:
        step, parts = max(1, BATCH_CELLS // len(schema)), []
        for start in range(0, len(points), step):
            batch = np.array(points[start : start + step], float)  # a copy: some models work in place
            table = schema.decode(batch)
            try:
                answer = np.asarray(method(table))
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise InputError(f"The model rejects these rows: {first_line(error)}") from error
            if answer.ndim not in (1, 2) or len(answer) != len(batch):
                raise InputError(f"The model must answer once for each of {len(batch)} rows, not {answer.shape}.")
            parts.append(answer[:, 0] if answer.shape[1:] == (1,) else answer)
        answers = np.concatenate(parts)
        if answers.dtype.kind == "f" and not np.isfinite(answers).all():
            raise InputError("The model returns NaN or infinity for some rows. Check how it treats missing values.")
        return answers


def final_step(model: Any) -> Any:
    return Anatomy.of(model).final


def _is_multi_label(answers: Array) -> bool:
    """Columns of 0 and 1 with several on in a row are no scores of classes. A few floats may be so by chance."""
    telling = answers.dtype.kind in "iub" or len(answers) >= 16
    return bool(telling and ((answers == 0) | (answers == 1)).all() and (answers.sum(axis=1) > 1).any())
