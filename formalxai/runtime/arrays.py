"""The type of NumPy's arrays, and conversions between their items and Python's own values."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# What a kernel takes: a contiguous array with its dtype and its number of axes. `compiling.py` reads them.
Flags: TypeAlias = Annotated[Array, np.bool, 1]
Ints: TypeAlias = Annotated[Array, np.int64, 1]
Floats: TypeAlias = Annotated[Array, np.float64, 1]
Words: TypeAlias = Annotated[Array, np.uint64, 1]
Int32s: TypeAlias = Annotated[Array, np.int32, 1]
Uint32s: TypeAlias = Annotated[Array, np.uint32, 1]
Float32s: TypeAlias = Annotated[Array, np.float32, 1]
FlagMatrix: TypeAlias = Annotated[Array, np.bool, 2]
IntMatrix: TypeAlias = Annotated[Array, np.int64, 2]
FloatMatrix: TypeAlias = Annotated[Array, np.float64, 2]
WordMatrix: TypeAlias = Annotated[Array, np.uint64, 2]
Int32Matrix: TypeAlias = Annotated[Array, np.int32, 2]
Float32Matrix: TypeAlias = Annotated[Array, np.float32, 2]


def plain(value: Any) -> Any:
    """A NumPy scalar as its Python equivalent."""
    return value.item() if isinstance(value, np.generic) and value.dtype.kind not in "Mm" else value


def object_array(items: Sequence[Any]) -> Array:
    """A vector of objects, even where the items are sequences themselves."""
    return np.fromiter(items, object, len(items))
