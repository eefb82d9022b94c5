"""`decimals.Steps` for kernels."""

import math

import numpy as np

from formalxai.runtime.compiling import compiled, inner


@compiled
def multiple_beside(number: float, side: int, size: float, scale: float, bits: int, start: float) -> float:
    """`Steps.beside` for one number. If `side` is 0, the nearest multiple on either side."""
    if size > 0:
        nearest = np.rint((number * scale - start) / size)
        for count in (nearest, nearest + side):
            multiple = (start + count * size) / scale + 0.0
            if bits == 32:
                multiple = np.float64(np.float32(multiple))
            if side * multiple >= side * number:
                return float(multiple)
    return number


@inner
def float_beside(number: float, side: int, bits: int) -> float:
    """The nearest float of so many bits: at or above a number if `side` is 1, and at or below it if `side` is -1."""
    if bits == 64:
        return number
    digits, least_exponent = (24, -149) if bits == 32 else (11, -24)
    step = math.ldexp(1.0, max(math.frexp(number)[1] - digits, least_exponent))
    return float(side * np.ceil(side * number / step) * step)
