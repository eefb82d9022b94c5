"""Read an ONNX file, with the weights that it keeps in files beside it."""

import os
from pathlib import Path
from typing import Any

from formalxai.runtime.errors import InputError


def is_onnx(path: Path, content: bytes) -> bool:
    """The format has no mark of its own, but a model begins with its field number 1: a small number, the version."""
    return (content[:1] == b"\x08" and b"\x02" < content[1:2] < b"\x40") or path.suffix == ".onnx"


def load(path: Path) -> Any:
    from formalxai.models.onnx_graphs import OnnxFunction, onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    try:
        onnx.load_external_data_for_model(model, os.fspath(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
        name = next((repr(entry.value) for entry in entries if entry.key == "location"), "a file")
        raise InputError(f"{path} keeps its weights in {name} beside it, which is missing or damaged.") from error
    try:
        return OnnxFunction(model).as_model()
    except InputError as error:
        raise InputError(f"{path} is damaged, or cannot be used. ", *error.args) from error
