"""The user's own model, asked through its own methods. Its answers are the truth for everything else."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from formalxai.data.containers import Contents
from formalxai.data.forms import Form
from formalxai.data.schema import Schema
from formalxai.data.tables import Table, code_table
from formalxai.models.guard import BATCH_CELLS, Answers, GuardedReader, Reading, RejectedError
from formalxai.models.refits import FitWatch
from formalxai.models.rounding import slack_of_layout
from formalxai.models.unwrapping import SEVERAL_OUTPUTS, VOTES, Unwrapped, library_of
from formalxai.runtime.arrays import Array, object_array, plain
from formalxai.runtime.errors import InputError, Option, check_choice, first_line, listing

OUTPUTS = ("auto", "raw", "probability", "prediction")
_LIBRARIES_WITH_OWN_ERRORS = ("_catboost", "lightgbm", "polars", "pandas")


class BlackBox(GuardedReader):
    """A fitted estimator, or a function from a table to labels, numbers or a column of scores for each class."""

    def __init__(self, source: Any, whole: "BlackBox | None" = None) -> None:
        """A part of a `whole` model shares the watch, and so the fingerprint, of that."""
        self.source = source
        self.is_estimator = hasattr(source, "predict")
        if isinstance(source, type) or not (self.is_estimator or callable(source)):
            raise InputError(f"A model is a fitted estimator or a function of a table, not {type(source).__name__}.")
        self.unwrapped = Unwrapped.of(source)
        self.unwrapped.check_fitted()
        self.classes, self.labels = self.unwrapped.classes, self.unwrapped.labels
        self.is_regressor = self.unwrapped.is_regressor
        self.passed = set()
        self._is_numbered, self._width = self.unwrapped.is_numbered, self.unwrapped.width
        self._watch: FitWatch = FitWatch(source) if whole is None else whole._watch
        self._fitted_on: Schema | None = None
        self._widths: dict[str, int] = {}

    @property
    def fingerprint(self) -> str:
        """A digest of the model's content, the same in every process."""
        return self._watch.fingerprint

    def check_unchanged(self) -> None:
        self._watch.check()

    def fitted_on(self, schema: Schema) -> "BlackBox":
        """This black box, told by an import which columns to make of a table that the model rejects as it is."""
        told = copy.copy(self)
        told._fitted_on, told.passed = schema, set()
        return told

    # Asking

    def predict(self, points: Array, schema: Schema) -> Array:
        """A class or a number for each point."""
        return _in_batches(self.predict_table, points, schema)

    def outputs(self, points: Array, schema: Schema, output: str) -> Array:
        """A resolved output, with a column for each class or with just one."""
        return _in_batches(partial(self.outputs_of_table, output=output), points, schema)

    def predict_table(self, table: Any, count: int) -> Array:
        answers = self._ask(self._method("prediction"), table, count)
        if answers.ndim == 2 and (self.unwrapped.predicts_labels or _is_multi_label(answers)):
            raise InputError(SEVERAL_OUTPUTS)
        return np.asarray(answers.argmax(axis=1)) if answers.ndim == 2 else answers

    def outputs_of_table(self, table: Any, count: int, output: str) -> Array:
        answers = self._ask(self._method(output), table, count)
        if answers.dtype.kind not in "iufb" and not all(isinstance(answer, Real) for answer in answers.flat):
            raise InputError(
                f"The model returns {plain(answers.flat[0])!r}. Shapley values need numbers or probabilities."
            )
        if answers.ndim == 2:
            if self.classes is not None and len(self.classes) != answers.shape[1]:
                raise InputError(f"The model gives {answers.shape[1]} scores for {len(self.classes)} classes.")
            return answers.astype(float)
        binary = output == "raw" and self.classes is not None
        return np.outer(answers.astype(float), [-1, 1] if binary else [1])

    def _ask(
        self, method: Callable[[Any], Any], table: Any, count: int, rejection: type[Exception] = ValueError
    ) -> Array:
        with self._watch.asking():
            return _answers_of(method, table, count, rejection)

    def _method(self, output: str) -> Callable[[Any], Any]:
        predict: Callable[[Any], Any] = self.source.predict if self.is_estimator else self.source
        if output == VOTES:
            return self.unwrapped.votes
        if output == "probability":
            return getattr(self.source, "predict_proba", predict)
        return (self.unwrapped.margin or predict) if output == "raw" else predict

    # Choosing what to explain

    def resolve(self, output: str) -> str:
        """The output that a choice stands for with this model."""
        check_choice("output", output, OUTPUTS)
        raw, prediction = Option("output", "raw"), Option("output", "prediction")
        if self.classes is None:
            if output == "probability" and self.is_regressor:
                raise InputError("A regressor has no probability. Use ", prediction, " or ", raw, ".")
            return "prediction" if output == "auto" else output
        if output in ("auto", "probability") and not hasattr(self.source, "predict_proba"):
            raise InputError("This classifier gives no probabilities. Use ", raw, " for its margin.")
        if output == "raw" and self.unwrapped.margin is None:
            raise InputError("This classifier has no margin. Use ", Option("output", "probability"), ".")
        by_pairs = len(self.classes) > 2 and getattr(self.unwrapped.final, "decision_function_shape", "") == "ovo"
        if output == "raw" and by_pairs:
            raise InputError("This classifier's margins are for pairs of classes. Set decision_function_shape='ovr'.")
        if output == "prediction" and self.classes.dtype.kind not in "iufb":
            raise InputError(
                "The classes are not numbers, so their label has no Shapley values. Use ", Option("output", "auto"), "."
            )
        return "probability" if output == "auto" else output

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
                raise InputError(
                    Option("target", target), " needs an output for each class, but there is only one output."
                )
            return np.zeros(len(points), np.int64)
        are_outputs = self.classes is None and self.unwrapped.predicts_labels
        if target is None and len(classes) == 2 and not are_outputs:
            return np.ones(len(points), np.int64)
        if target in classes:
            return np.full(len(points), classes.index(target))
        if target not in (None, "predicted"):
            raise InputError(
                Option("target"), f" must be 'predicted' or one of the classes {listing(classes)}, not {target!r}."
            )
        return np.array([classes.index(label) for label in self.predict(points, schema).tolist()])

    # Reading tables

    def code(self, contents: Contents, what: str, like: Schema | None, conform: bool) -> Reading:
        if like is None and conform:
            like = self._fitted_on
        if self._is_numbered:
            contents = contents.by_number()
        table, contents = code_table(contents, what, like=like, labels=self.labels, conform=conform)
        schema, form = table.schema, table.schema.form
        assert form is not None
        if self.labels is not None or self._width is None or (like is not None and like.form is not None):
            return Reading(table, contents)
        if self._width != len(schema):
            raise InputError(f"{what} has {len(schema)} columns, but the model takes {self._width} features.")
        if conform and like is None and not schema.categorical:
            form = replace(form, container="array", header=None)
        elif form.container == "pandas" and library_of(self.unwrapped.first) == "sklearn" and form.has_text_labels:
            form = replace(form, header=None)  # it was fitted without names, and would warn of them at every call
        return Reading(table if form is schema.form else replace(table, schema=replace(schema, form=form)), contents)

    def needs_no_check(self, contents: Contents, schema: Schema) -> bool:
        """A function is handed the very bits of a plain array."""
        assert schema.form is not None
        return (
            not self.is_estimator and contents.container == schema.form.container == "array" and self.is_plain(schema)
        )

    def takes(self, contents: Contents, form: Form) -> bool:
        return self.is_estimator  # a function is written for one kind of table

    def answers(self, table: Any, count: int) -> Answers:
        has_probabilities = self.classes is not None and hasattr(self.source, "predict_proba")
        spare = copy.deepcopy(table) if has_probabilities else None  # some models work in place
        predictions = self._ask(self._method("prediction"), table, count, Exception)
        if predictions.ndim == 2 and self.classes is not None:
            raise InputError(SEVERAL_OUTPUTS)
        outputs = self._ask(self._method("probability"), spare, count, Exception) if has_probabilities else None
        return Answers(predictions, outputs)

    def differ(self, points: Array, schema: Schema, first: Answers, second: Answers) -> Array:
        is_narrow = schema.form is not None and schema.form.is_narrow
        differs = np.zeros(len(points), bool)
        for one, other in zip(first, second, strict=True):
            if one is None or other is None:
                continue
            if one.dtype.kind == other.dtype.kind == "f" and one.shape == other.shape:
                apart = np.abs(one.astype(float) - other) > slack_of_layout(one, is_narrow=is_narrow)
            else:
                apart = one != other if one.shape == other.shape else np.ones(len(points), bool)
            differs |= apart.reshape(len(points), -1).any(axis=1)
        return differs

    def check_alike(self, table: Table, rows: Array, what: str, asked: Schema) -> None:
        """Raise if rows of a table get other answers in the precision of `asked`, whose rows they are to meet."""
        own = table.schema.form
        if own is None or asked.form is None or np.array_equal(own.precision, asked.form.precision) or not len(rows):
            return
        points = table.points(rows)
        first, second = (self.answers(schema.decode(points.copy()), len(rows)) for schema in (table.schema, asked))
        if (wrong := self.differ(points, table.schema if own.is_narrow else asked, first, second)).any():
            raise InputError(
                f"Row {rows[wrong.argmax()]} of {what} gets another answer from the model in the dtypes of X than "
                "in its own. Give both tables the same dtypes."
            )


def _in_batches(ask: Callable[[Any, int], Array], points: Array, schema: Schema) -> Array:
    step, parts = max(1, BATCH_CELLS // len(schema)), []
    for start in range(0, len(points), step):
        batch = np.array(points[start : start + step], float)  # a copy: some models work in place
        parts.append(ask(schema.decode(batch), len(batch)))
    return np.concatenate(parts)


def _answers_of(method: Callable[[Any], Any], table: Any, count: int, rejection: type[Exception]) -> Array:
    """An error that means a rejection of the rows becomes ours. Any other is a fault in the model, and passes."""
    try:
        answers = np.asarray(method(table))
    except Exception as error:
        if error.args == (SEVERAL_OUTPUTS,):
            raise
        if isinstance(error, rejection | TypeError | LookupError) or library_of(error) in _LIBRARIES_WITH_OWN_ERRORS:
            raise RejectedError(f"The model rejects these rows: {first_line(error)}") from error
        raise
    if answers.ndim not in (1, 2) or len(answers) != count:
        raise RejectedError(f"The model must answer once for each of {count} rows, not {answers.shape}.")
    if answers.dtype.kind == "f" and not np.isfinite(answers).all():
        raise RejectedError(
            "The model returns NaN or infinity for some rows, as it may for a missing value, or beyond the range of "
            "its target's transformer."
        )
    return answers[:, 0] if answers.shape[1:] == (1,) else answers


def _is_multi_label(answers: Array) -> bool:
    """Columns of 0 and 1 with several on in a row are no scores of classes. A few floats may be so by chance."""
    telling = answers.dtype.kind in "iub" or len(answers) >= 16
    return bool(telling and ((answers == 0) | (answers == 1)).all() and (answers.sum(axis=1) > 1).any())
