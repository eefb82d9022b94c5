"""Import ONNX graphs. The nodes from the input to the scores must be a chain, and a trial run shows what each gets."""

from typing import Any

import numpy as np

from formalxai.importers.chains import OperationChain
from formalxai.models.bare_networks import TRIAL_ROWS
from formalxai.models.black_box import BlackBox
from formalxai.models.imported import ImportedModel
from formalxai.models.onnx_graphs import HANDING_ON, HEADS, OnnxFunction, attributes_of, onnx
from formalxai.models.rounding import FLOAT32_UNIT
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError, first_line

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_IN_CHAIN = {*HANDING_ON, *HEADS, *_ARITHMETIC, "Gemm", "MatMul", "Relu", "BatchNormalization", "Dropout"}
_BESIDE_CHAIN = {*HANDING_ON, "Constant", "Transpose", "Shape", "Gather", "Slice", "Concat"}  # weights and shapes
_SCALER = "ai.onnx.ml.Scaler"
_ALLOWED = "Only Gemm, MatMul, Add, Relu, BatchNormalization and Dropout can be imported, and a last Sigmoid or Softmax"


def convert(black_box: BlackBox, function: OnnxFunction) -> ImportedModel:
    assert function.width is not None
    links = _links(function)
    held = {tensor.name: tensor for tensor in function.network.graph.initializer}
    names = dict.fromkeys([*(name for node, _ in links for name in node.input), function.scores])
    computed, n_rows = [name for name in names if name and name not in held], function.batch_size or TRIAL_ROWS
    try:
        values = dict(zip(computed, function.values(computed, np.ones((n_rows, function.width))), strict=True))
    except ValueError as error:
        raise UnsupportedModelError(f"This graph fails on a batch of {n_rows} rows: {first_line(error)}") from error
    values |= {name: onnx.numpy_helper.to_array(held[name]) for name in names if name in held}
    first = values[function.input]
    chain = OperationChain("graph", n_rows, function.width, first.dtype.name)
    chain.gave(first.dtype.name, first.shape)
    for node, place in links:
        constants = [values.get(name) for k, name in enumerate(node.input) if k != place]
        _follow(chain, _kind(node), place, constants, attributes_of(node))
        chain.gave(values[node.output[0]].dtype.name, values[node.output[0]].shape)
    return chain.model(black_box)


def _links(function: OnnxFunction) -> list[tuple[Any, int]]:
    """The nodes from the input to the scores, each with the place among its inputs of the value that runs through."""
    nodes, needed = list[Any](), {function.scores}
    for node in reversed(function.network.graph.node):  # a node comes after those that it needs
        if needed.intersection(filter(None, node.output)):
            nodes.insert(0, node)
            needed.update(node.input)
    links, passed, of_shapes = list[tuple[Any, int]](), [function.input], set[str]()
    for node in nodes:
        kind, places = _kind(node), [k for k, name in enumerate(node.input) if name in passed]
        is_link = bool(places) and kind != "Shape"
        if kind not in ({*_IN_CHAIN, _SCALER} if is_link else _BESIDE_CHAIN):
            raise UnsupportedModelError(f"This graph uses {kind}, which has no exact form here. {_ALLOWED}.")
        if not is_link:
            of_shapes.update(node.output if places or of_shapes.intersection(node.input) else ())
            continue
        is_chain = [node.input[k] for k in places] == passed[-1:] and (places == [0] or kind in _ARITHMETIC)
        if not is_chain or needed & set(filter(None, node.output[1:])):
            raise UnsupportedModelError(
                f"This graph is no chain: its {kind} does not just take the value before it, as in a skip connection."
            )
        if kind != "Reshape" and of_shapes.intersection(node.input):
            raise UnsupportedModelError(f"The {kind} in this graph depends on the size of the batch.")
        links.append((node, places[0]))
        passed.append(node.output[0])
    if not links or passed[-1] != function.scores:
        raise UnsupportedModelError("This graph's first output is not computed from its input by a chain of layers.")
    return links


def _kind(node: Any) -> str:
    return str(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


def _follow(chain: OperationChain, kind: str, place: int, constants: list[Any], options: dict[str, Any]) -> None:
    """An input that is left out is None among the `constants`."""
    if kind in ("Gemm", "MatMul"):
        if options.get("transA"):
            raise chain.refusal("has a Gemm that transposes its batch")
        weights: Array = constants[0].T if options.get("transB") else constants[0]
        bias = constants[1] if len(constants) > 1 and constants[1] is not None else 0.0
        chain.dense(weights, bias, options.get("alpha", 1.0), options.get("beta", 1.0))
    elif kind in _ARITHMETIC:
        chain.arithmetic(kind.lower(), constants[0], is_constant_first=place == 1)
        if kind in ("Mul", "Div") and constants[0].size == 1:  # onnxruntime fuses it into a MatMul as a float32
            chain.unit = FLOAT32_UNIT
    elif kind == _SCALER:
        chain.arithmetic("sub", np.array(options["offset"]))
        chain.arithmetic("mul", np.array(options["scale"]))
    elif options.get("training_mode") or (kind == "Dropout" and len(constants) > 1 and constants[1]):
        raise chain.refusal(f"has a {kind} in training mode. Export the module after calling its eval method")
    elif kind == "BatchNormalization":
        weight, bias, mean, variance = constants
        chain.batch_norm(weight, bias, mean, variance, options.get("epsilon", float(np.float32(1e-5))))
    elif kind == "Relu":
        chain.relu()
    elif kind in HEADS:
        chain.head(HEADS[kind], options.get("axis", -1))
