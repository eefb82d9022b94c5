"""Options as a result records them. One that is a function or an array is known by a digest, as a model is."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from formalxai.core.schema import plain
from formalxai.models.fingerprints import digest


def described(option: Any) -> Any:
    """An option as a plain value or as text, which is the same in every process."""
    option = plain(option)
    return option if isinstance(option, str | int | float | None) else _text(option)


def _text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{_text(key)}: {_text(item)}" for key, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_text, value)) + "]"
    if is_dataclass(value) and type(value).__module__.startswith("formalxai."):
        given = (f"{field.name}={_text(getattr(value, field.name))}" for field in fields(value))
        return f"{type(value).__name__}({', '.join(given)})"
    if isinstance(value, Iterator):  # what it held cannot be seen any more, so it equals nothing else
        return f"iterator #{uuid.uuid4().hex}"
    return f"{getattr(value, '__name__', type(value).__name__)} #{digest(value)}"
