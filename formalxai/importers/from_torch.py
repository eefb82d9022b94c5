"""Import PyTorch modules. torch.fx traces `forward`, and a trial run shows what each of its operations is handed."""

import copy
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from formalxai.importers.chains import OperationChain
from formalxai.models.bare_networks import LOG_SOFTMAX, SIGMOID, SOFTMAX, TRIAL_ROWS
from formalxai.models.black_box import BlackBox
from formalxai.models.imported import ImportedModel
from formalxai.models.torch_modules import IN_TRAINING, TorchFunction, coarse_setting
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError, first_line

_ALLOWED = "Only Linear, ReLU, BatchNorm1d and Dropout can be imported, with a Sigmoid or a Softmax at the end"


def convert(black_box: BlackBox, function: TorchFunction) -> ImportedModel:
    _check_module(function)
    traced = _traced(function.network)
    last, *nodes, output = traced.graph.nodes
    readers = {node: _reader(traced, node) for node in nodes if node.op != "get_attr"}
    if function.width is None:
        raise UnsupportedModelError(
            "To be imported, a module must take only tensors, of a fixed number of columns, and return one tensor "
            "with as many rows."
        )
    trial = torch.fx.Interpreter(traced, garbage_collect_values=False)
    with torch.no_grad():
        trial.run(function.as_tensor(np.ones((TRIAL_ROWS, function.width))))
    values = trial.env
    chain = OperationChain("module", TRIAL_ROWS, function.width, _dtype(values[last]))
    for node, read in readers.items():
        if isinstance(values[node], torch.Tensor):  # the others work out a shape
            arguments, keywords = _operands(node, last, values, _name(traced, node))
            try:
                read(chain, *arguments, **keywords)
            except TypeError as error:  # a reader takes only the arguments that it follows
                raise chain.refusal(f"calls {_name(traced, node)} with arguments that cannot be followed") from error
            chain.gave(_dtype(values[node]), tuple(values[node].shape))
            last = node
    _operands(output, last, values, "result")
    return chain.model(black_box)


def _check_module(function: TorchFunction) -> None:
    parts = list(function.network.modules())
    if function.is_training:
        raise UnsupportedModelError(IN_TRAINING)
    if any(isinstance(part, torch.jit.ScriptModule) for part in parts):
        raise UnsupportedModelError("TorchScript cannot be followed. Pass the module that it was made from.")
    if hooked := function.hooked_parts():
        raise UnsupportedModelError(
            f"The {hooked[0]} has a hook, or a forward that is compiled or replaced, and that may do anything. "
            "Remove it, or pass the module as it was before."
        )
    if any(map(nn.utils.parametrize.is_parametrized, parts)):
        raise UnsupportedModelError(
            "This module has a parametrization. Make plain weights of it with "
            "torch.nn.utils.parametrize.remove_parametrizations."
        )
    if setting := coarse_setting():
        raise UnsupportedModelError(f"Under {setting}, products may not be computed in float32. Switch that off.")


def _traced(module: Any) -> Any:
    """A copy is traced, since `forward` may store what it is handed. It shares the module's tensors.

    Inside a Sequential the module is called as the user calls it, and its other arguments keep their defaults.
    """
    attributes = [held for part in module.modules() for held in vars(part).values() if isinstance(held, torch.Tensor)]
    shared = {id(held): held for held in (*module.parameters(), *module.buffers(), *attributes)}
    try:
        return torch.fx.symbolic_trace(nn.Sequential(copy.deepcopy(module, shared)))
    except Exception as error:  # the user's code may fail in any way on a traced value
        raise UnsupportedModelError(
            f"torch.fx cannot trace this {type(module).__name__}: {first_line(error)[:200].rstrip('.')}. Write its "
            "forward with PyTorch's own layers and without branches on the input, or export it to ONNX."
        ) from error


def _name(traced: Any, node: Any) -> str:
    if node.op == "call_module":
        return type(traced.get_submodule(node.target)).__name__
    return str(getattr(node.target, "__name__", node.target))


def _reader(traced: Any, node: Any) -> Callable[..., None]:
    if node.op == "call_module" and type(layer := traced.get_submodule(node.target)) in _LAYERS:
        return partial(_LAYERS[type(layer)], layer)
    if node.op != "call_module" and node.target in _OPERATIONS:
        return _OPERATIONS[node.target]
    raise UnsupportedModelError(f"This module uses {_name(traced, node)}, which has no exact form here. {_ALLOWED}.")


def _operands(node: Any, last: Any, values: dict[Any, Any], name: str) -> Any:
    """A node's arguments and keywords. The value of the `last` node is `...`, and a stored tensor is itself. What is
    worked out from a shape stays a node, which no reader takes for a number: it may depend on the size of the batch."""
    computed = []

    def operand(source: Any) -> Any:
        if source.op == "get_attr":
            return values[source]
        if isinstance(values[source], torch.Tensor):
            computed.append(source)
        return ... if source is last else source

    operands = torch.fx.map_arg((node.args, node.kwargs), operand)
    if computed != [last]:
        raise UnsupportedModelError(
            f"This module is no chain: its {name} does not just take the value before it and stored weights, as in a "
            "skip connection."
        )
    return operands


def _dtype(tensor: Any) -> str:
    if tensor.device.type != "cpu":
        raise UnsupportedModelError(f"The rounding on {tensor.device} is not known. Move the module to the CPU.")
    return str(tensor.dtype).removeprefix("torch.")


def _numbers(constant: Any, default: float | None = None) -> Array:
    if type(constant) in (torch.Tensor, nn.Parameter):  # a subclass may compute otherwise
        return np.asarray(constant.detach().double().numpy())
    if isinstance(number := default if constant is None else constant, int | float):
        return np.array(number, float)
    raise TypeError(type(constant).__name__)


# The readers. Each takes the chain, and then the arguments of its operation under PyTorch's names.


def _linear(chain: OperationChain, input: Any, weight: Any, bias: Any = None) -> None:
    chain.dense(_numbers(weight).T, _numbers(bias, 0.0))


def _matmul(chain: OperationChain, input: Any, other: Any) -> None:
    chain.dense(_numbers(other), 0.0)


def _arithmetic(operation: str, chain: OperationChain, input: Any, other: Any) -> None:
    chain.arithmetic(operation, _numbers(other if input is ... else input), is_constant_first=input is not ...)


def _batch_norm(layer: Any, chain: OperationChain, input: Any) -> None:
    if layer.running_mean is None or layer.running_var is None:
        raise chain.refusal(
            "has a BatchNorm1d without running statistics, so a row's answer depends on its batch. "
            "Train it with track_running_stats=True"
        )
    weight, bias = _numbers(layer.weight, 1.0), _numbers(layer.bias, 0.0)
    chain.batch_norm(weight, bias, _numbers(layer.running_mean), _numbers(layer.running_var), layer.eps)


def _relu(chain: OperationChain, input: Any, inplace: bool = False) -> None:
    chain.relu()


def _dropout(chain: OperationChain, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> None:
    if training and p:
        raise chain.refusal("calls dropout in training mode even after eval. Give it training=self.training")


def _head(
    name: str, chain: OperationChain, input: Any, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> None:
    chain.head(name, -1 if dim is None else dim)


def _reshaping(chain: OperationChain, input: Any, *shape: Any, **options: Any) -> None:
    if input is not ... or any(isinstance(size, torch.dtype) for size in (*shape, *options.values())):
        raise TypeError("it reads the bits as another type")


def _cast(chain: OperationChain, input: Any, *target: Any, **options: Any) -> None:
    if input is not ...:
        raise TypeError("it converts a stored tensor")


def _item(chain: OperationChain, input: Any, index: Any) -> None:
    if chain.width > 1 or not isinstance(index, tuple) or index not in ((slice(None), 0), (..., 0)):
        raise chain.refusal("picks some of its values by an index. Use a Linear for that")


def _shape(chain: OperationChain, input: Any, attribute: str) -> None:
    """A shape is no tensor, and never gets to its reader."""
    raise chain.refusal(f"uses a tensor's attribute {attribute}, which cannot be followed")


_LAYERS: dict[type, Callable[..., None]] = {
    nn.Linear: lambda layer, chain, input: _linear(chain, input, layer.weight, layer.bias),
    nn.BatchNorm1d: _batch_norm,
    nn.ReLU: lambda layer, chain, input: chain.relu(),
    nn.Sigmoid: lambda layer, chain, input: chain.head(SIGMOID),
    nn.Softmax: lambda layer, chain, input: _head(SOFTMAX, chain, input, layer.dim),
    nn.LogSoftmax: lambda layer, chain, input: _head(LOG_SOFTMAX, chain, input, layer.dim),
    **dict.fromkeys((nn.Identity, nn.Flatten, nn.Dropout, nn.Dropout1d, nn.AlphaDropout), lambda *_: None),
}
_BY_NAME: dict[str, Callable[..., None]] = {
    "linear": _linear,
    "matmul": _matmul,
    **dict.fromkeys(("relu", "relu_"), _relu),
    **{name: partial(_head, name) for name in (SIGMOID, SOFTMAX, LOG_SOFTMAX)},
    **{name: partial(_arithmetic, name) for name in ("add", "sub", "mul", "div")},
    **dict.fromkeys(("view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous"), _reshaping),
}
# A tensor's methods go by their names, and functions by their identity.
_OPERATIONS: dict[Any, Callable[..., None]] = {
    **_BY_NAME,
    **{
        getattr(space, name): read
        for name, read in _BY_NAME.items()
        for space in (torch, functional, operator)
        if hasattr(space, name)
    },
    **dict.fromkeys(("float", "double", "to"), _cast),
    **dict.fromkeys(("size", getattr), _shape),
    functional.dropout: _dropout,
    operator.truediv: _BY_NAME["div"],
    operator.getitem: _item,
}
