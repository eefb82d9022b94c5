"""A PyTorch module as a function of a table, which it gets as one tensor in the precision of its weights."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch

from formalxai.models.bare_networks import LOG_SOFTMAX, SIGMOID, SOFTMAX, TRIAL_ROWS, NetworkFunction, numbers_of
from formalxai.models.fingerprints import tensor_checksum
from formalxai.models.guard import quietly
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import first_line

IN_TRAINING = "This module is in training mode. Call its eval method first."

_HEADS = (SIGMOID, SOFTMAX, LOG_SOFTMAX)
_FULL_PRECISION = ("highest", "ieee", "none", "strict")


class TorchFunction(NetworkFunction):
    """A module that is written for arrays or frames gets the table as it is, like any other function."""

    library = "torch"

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        if self.is_training:  # a trial would move the running statistics of a BatchNorm
            return
        for width in _likely_widths(module):
            with suppress(Exception), quietly():  # the user's code may refuse a wrong width in any way
                self._learn_from(np.random.default_rng(0).random((TRIAL_ROWS, width)))
                break

    def _learn_from(self, rows: Array) -> None:
        with _HeadListener() as heard:
            outputs = self._on_tensor(rows)
        if _accepts(self.network, rows.astype(np.float32)) or _accepts(self.network, rows):
            return
        self.n_outputs = outputs.shape[1]
        self.width = None if _accepts(self._on_tensor, np.hstack([rows, rows[:, :1]])) else rows.shape[1]
        if heard.name is not None and np.array_equal(np.float32(heard.result).ravel(), np.float32(outputs).ravel()):
            self.head = heard.name

    @property
    def is_training(self) -> bool:
        return any(part.training for part in self.network.modules())

    def __call__(self, table: Any) -> Any:
        if self.n_outputs is None:
            with suppress(Exception):
                outputs = self.network(table)
                return _as_array(outputs) if isinstance(outputs, torch.Tensor) else outputs
        return self._on_tensor(table)

    def before_head(self, table: Any) -> Array:
        with _HeadListener() as heard:
            outputs = self._on_tensor(table)
        return np.reshape(heard.argument, outputs.shape)

    def as_tensor(self, table: Any) -> Any:
        weights = (
            held for held in chain(self.network.parameters(), self.network.buffers()) if held.is_floating_point()
        )
        return torch.from_numpy(numbers_of(table)).to(next(weights, torch.zeros(0)), copy=True)

    def _on_tensor(self, table: Any) -> Array:
        if self.is_training:
            raise ValueError(IN_TRAINING)
        rows = self.as_tensor(table)
        try:
            with torch.no_grad():
                outputs = self.network(rows)
        except (RuntimeError, AttributeError) as error:  # as for a table of another width
            raise ValueError(first_line(error)) from error
        if not isinstance(outputs, torch.Tensor) or (len(rows) > 1 and outputs.shape[:1] != rows.shape[:1]):
            raise ValueError("A module must return one tensor, with a row for each row that it gets.")
        return _as_array(outputs).reshape(len(rows), -1)

    def checksum(self) -> object:
        return list(map(tensor_checksum, self.network.parameters()))

    def identity(self) -> list[Any]:
        """TorchScript and parametrizations hide their weights from a walk through the attributes."""
        tensors = [*self.network.named_parameters(), *self.network.named_buffers()]
        return [self.network, [(name, str(held.dtype), held) for name, held in tensors]]

    def settings(self) -> dict[str, Callable[[], str]]:
        return {
            "the training mode": lambda: str([part.training for part in self.network.modules()]),
            "a hook": lambda: str(self.hooked_parts()),
            "the precision of products": lambda: coarse_setting() or "",
        }

    def hooked_parts(self) -> list[str]:
        """The names of those that run other code besides their class's `forward`, or in its place."""
        everywhere = torch.nn.modules.module._global_forward_hooks or torch.nn.modules.module._global_forward_pre_hooks
        return [
            type(part).__name__
            for part in self.network.modules()
            if everywhere
            or part._forward_hooks
            or part._forward_pre_hooks
            or part._compiled_call_impl
            or "forward" in vars(part)
        ]


def coarse_setting() -> str | None:
    """The setting under which a CPU may multiply float32 in a narrower type, if there is one."""
    if torch.is_autocast_enabled("cpu"):
        return "torch.autocast"
    matmul = getattr(torch.backends.mkldnn, "matmul", None)  # older releases have one setting for all devices
    precision = torch.get_float32_matmul_precision() if matmul is None else matmul.fp32_precision
    if precision not in _FULL_PRECISION:
        return f"the float32 matmul precision {precision!r}"
    variables = ("ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE")
    return next((name for name in variables if (os.environ.get(name) or "none").lower() not in _FULL_PRECISION), None)


class _HeadListener(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Hears the last sigmoid or softmax that a module computes, be it a layer, a function or a tensor's method."""

    name: str | None = None
    argument: Array
    result: Array

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name, keywords = getattr(function, "__name__", "").removesuffix("_"), keywords or {}
        if name not in _HEADS:
            return function(*arguments, **keywords)
        self.name, self.argument = name, _as_array(arguments[0] if arguments else keywords["input"])
        result = function(*arguments, **keywords)
        self.result = _as_array(result)
        return result


def _likely_widths(module: Any) -> list[int]:
    """A module does not say how many columns it takes, but one of its layers or weights mostly has as many."""
    widths = [getattr(part, "in_features", None) for part in module.modules()]
    widths += [int(np.prod(part.unflattened_size)) for part in module.modules() if type(part) is torch.nn.Unflatten]
    widths += [size for held in module.parameters() if not torch.nn.parameter.is_lazy(held) for size in held.shape]
    return [width for width in dict.fromkeys(widths) if isinstance(width, int) and width > 0]


def _accepts(function: Callable[[Array], Any], rows: Array) -> bool:
    with suppress(Exception):
        function(rows.copy())
        return True
    return False


def _as_array(tensor: Any) -> Array:
    """A copy. NumPy has no bfloat16."""
    return np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True))
