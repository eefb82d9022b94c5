"""Run the real shap on one row, and record the rows that it queries."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.errors import LimitError, check_choice, require
from formalxai.core.schema import Array, Schema
from formalxai.models.black_box import BlackBox

_MOST_EXACT_FEATURES = 16  # shap's own limit


class ShapRun(NamedTuple):
    values: Array
    base: float
    queried: Array  # the distinct rows
    seconds: float


class ShapRunner:
    """shap sees our codes, which serve as well as the values, since it only ever swaps them between rows."""

    def __init__(self, black_box: BlackBox, background: Array, schema: Schema, kind: str, output: str) -> None:
        check_choice("shap_explainer", kind, ("auto", "exact", "permutation", "sampling"))
        require("shap", "shap")
        self.kind = kind if kind != "auto" else "exact" if len(schema) <= 10 else "permutation"
        if self.kind == "exact" and len(schema) > _MOST_EXACT_FEATURES:
            raise LimitError(f"shap's exact explainer takes up to {_MOST_EXACT_FEATURES} features. Use 'permutation'.")
        self._black_box, self._background, self._schema, self._output = black_box, background, schema, output
        self._explainers: dict[int, Any] = {}
        self._queried: list[Array] = []

    def __call__(self, point: Array, column: int, seed: int) -> ShapRun:
        width = len(point)
        with _global_seed(0):
            explainer = self._explainer(column)
        self._queried.clear()
        with _global_seed(seed):
            start = time.perf_counter()
            values, base = self._explain(explainer, point[None].copy())
            seconds = time.perf_counter() - start
        queried = np.vstack([point, *self._queried])
        self._queried.clear()
        as_bytes = np.ascontiguousarray(queried).view(f"V{queried.itemsize * width}").ravel()
        first = np.sort(np.unique(as_bytes, return_index=True)[1])
        return ShapRun(np.ravel(values).astype(float), float(np.ravel(base)[0]), queried[first], seconds)

    def _explain(self, explainer: Any, row: Array) -> tuple[Any, Any]:
        """What `explainer(row)` does, without its progress bar."""
        if self.kind == "sampling":
            return explainer.shap_values(row, nsamples=2_000, silent=True), explainer.expected_value
        options = {"max_evals": max(500, 2 * row.size + 1)} if self.kind == "permutation" else {}
        found = explainer(row, silent=True, **options)
        return found.values, found.base_values

    def _explainer(self, column: int) -> Any:
        def output(points: Array) -> Array:
            self._queried.append(np.array(points, float))
            return self._black_box.outputs(self._queried[-1], self._schema, self._output)[:, column]

        if column not in self._explainers:
            shap = require("shap", "shap")
            make = {
                "exact": shap.ExactExplainer,
                "permutation": shap.PermutationExplainer,
                "sampling": shap.SamplingExplainer,
            }
            self._explainers[column] = make[self.kind](output, self._background)
        return self._explainers[column]


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """shap draws from NumPy's global generator, so seed that, and put it back as the user had it."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
