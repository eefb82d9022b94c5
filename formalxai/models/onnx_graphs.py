"""An ONNX graph as a function of a table. onnxruntime runs it, on one thread of the CPU."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import xxhash

from formalxai.models.bare_networks import LOG_SOFTMAX, SIGMOID, SOFTMAX, NetworkFunction, numbers_of
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, first_line, require

onnx, onnxruntime = require("onnx", "onnx"), require("onnxruntime", "onnx")

HEADS = {"Sigmoid": SIGMOID, "Softmax": SOFTMAX, "LogSoftmax": LOG_SOFTMAX}
HANDING_ON = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")  # they keep the numbers in their order

_FLOATS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
_HEEDING_NAN = ("IsNaN", "Imputer", "TreeEnsemble")
_AS_FUNCTION = "Pass a function that runs it on a table."
_ONLY_FATAL = 4  # onnxruntime would log each error besides raising it


class OnnxFunction(NetworkFunction):
    """Its answer is the graph's first output. If that is a label which is picked by the highest score, as skl2onnx
    writes a perceptron, it is those `scores`, and the labels are the `classes`."""

    library = "onnx"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            raise InputError("This ONNX model was loaded without its external weights. Pass the path of its file.")
        self._sessions: dict[tuple[str, ...], Any] = {}
        self._read_input(self._session(()).get_inputs())
        self._heeds_nan = any(node.op_type.startswith(_HEEDING_NAN) for node in model.graph.node)
        if not model.graph.output:
            raise InputError("This ONNX model has no output.")
        self.scores: str
        self.scores, self.classes = self._behind_labels() or (model.graph.output[0].name, None)
        if (head := self._maker(self.scores, HANDING_ON)) is not None and head.op_type in HEADS:
            self.head, self._margins = HEADS[head.op_type], head.input[0]
        try:
            outputs = self(np.zeros((1, math.prod(self._row_shape))))
        except ValueError as error:
            raise InputError(f"onnxruntime cannot run this model: {first_line(error)}") from error
        self.n_outputs = outputs.shape[1] if outputs.dtype.kind == "f" else None

    def _read_input(self, inputs: list[Any]) -> None:
        if len(inputs) != 1 or inputs[0].type not in _FLOATS:
            kinds = ", ".join(each.type for each in inputs) or "nothing"
            raise InputError(f"An ONNX model must take one tensor of floats, but this takes {kinds}. {_AS_FUNCTION}")
        self.input, self._dtype, shape = inputs[0].name, _FLOATS[inputs[0].type], inputs[0].shape
        self._has_batches = len(shape) > 1
        self._row_shape: list[int]
        batch, *self._row_shape = shape if self._has_batches else [1, *shape]
        if not shape or not all(isinstance(size, int) and size > 0 for size in self._row_shape):
            raise InputError(f"This ONNX model does not say how many columns it takes: {shape}. {_AS_FUNCTION}")
        self.batch_size = batch if isinstance(batch, int) and batch > 0 else None
        self.width = math.prod(self._row_shape)

    def __call__(self, table: Any) -> Array:
        return self._of_table(self.scores, table)

    def before_head(self, table: Any) -> Array:
        return self._of_table(self._margins, table)

    def _of_table(self, name: str, table: Any) -> Array:
        """A graph with a fixed batch size gets the rows so many at a time."""
        rows, parts = numbers_of(table), []
        if np.isnan(rows).any() and not self._heeds_nan:  # a Relu may turn it into 0
            raise ValueError("The graph has no rule for a missing value.")
        step = self.batch_size or len(rows)
        for start in range(0, len(rows), step):
            (values,) = self.values([name], np.resize(rows[start : start + step], (step, rows.shape[1])))
            if not isinstance(values, np.ndarray) or (step > 1 and values.shape[:1] != (step,)):
                raise ValueError("Its first output must be a tensor, with a row for each row that it gets.")
            parts.append(values.reshape(step, -1))
        return np.concatenate(parts)[: len(rows)]

    def values(self, names: Sequence[str], rows: Array) -> list[Any]:
        """Any of the graph's tensors, for one batch."""
        with np.errstate(over="ignore"):
            batch = rows.astype(self._dtype).reshape(len(rows), *self._row_shape)
        outputs = [output.name for output in self.network.graph.output]
        session = self._session(tuple(name for name in names if name not in outputs))
        try:
            return list(session.run(names, {self.input: batch if self._has_batches else batch[0]}))
        except Exception as error:  # its errors have no base of their own
            raise ValueError(first_line(error)) from error

    def _session(self, inner: tuple[str, ...]) -> Any:
        """One in which these tensors are outputs too. That may keep two nodes from being fused, so the predictions
        have a session of their own."""
        if inner not in self._sessions:
            model, options = onnx.ModelProto(), onnxruntime.SessionOptions()
            model.CopyFrom(self.network)
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
            options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_FATAL
            try:
                self._sessions[inner] = onnxruntime.InferenceSession(
                    model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
                )
            except Exception as error:
                raise InputError(f"onnxruntime cannot load this model: {first_line(error)[:300]}") from error
        return self._sessions[inner]

    def _maker(self, name: str, passing: Collection[str] = ("Identity",)) -> Any:
        """The node that makes a tensor, looking through some kinds of node. None if no node does."""
        node = next((node for node in self.network.graph.node if name in node.output), None)
        return self._maker(node.input[0], passing) if node is not None and node.op_type in passing else node

    def _behind_labels(self) -> tuple[str, Array] | None:
        """For labels[argmax(scores)], where the scores may be 1 − p beside a sigmoid's p."""

        def made_by(name: str, kind: str, passing: Collection[str] = ("Identity",), **wanted: Any) -> Any:
            node = self._maker(name, passing)
            return node if node is not None and node.op_type == kind and attributes_of(node) == wanted else None

        graph = self.network.graph
        held = {tensor.name: tensor for tensor in graph.initializer}
        picking = made_by(graph.output[0].name, "ArrayFeatureExtractor", HANDING_ON)
        if not (picking and picking.input[0] in held and (highest := made_by(picking.input[1], "ArgMax", axis=1))):
            return None
        scores, labels = highest.input[0], onnx.numpy_helper.to_array(held[picking.input[0]]).ravel()
        if both := made_by(scores, "Concat", axis=1):
            rest, scores = made_by(both.input[0], "Sub"), both.input[-1]
            is_binary = rest and rest.input[1:] == both.input[1:] and rest.input[0] in held
            if not (is_binary and made_by(scores, "Sigmoid") and onnx.numpy_helper.to_array(held[rest.input[0]]) == 1):
                return None
        elif not ((head := self._maker(scores)) and head.op_type == "Softmax"):
            return None
        return (scores, labels) if len(labels) > 1 else None

    def checksum(self) -> object:
        return xxhash.xxh3_64_intdigest(self.network.SerializeToString())

    def identity(self) -> list[Any]:
        return [self.network.SerializeToString(deterministic=True)]

    def __getstate__(self) -> dict[str, Any]:
        """A session does not pickle."""
        return vars(self) | {"_sessions": {}}


def attributes_of(node: Any) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
