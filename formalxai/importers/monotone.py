"""The functions that are known never to fall, and where. No other function is ever assumed to be one."""

from typing import Any, NamedTuple

import numpy as np

from formalxai.core.domains import LARGEST
from formalxai.core.errors import UnsupportedModelError
from formalxai.models.rounding import FLOAT32_UNIT

SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")

_LEAST_POSITIVE = float(np.finfo(np.float32).tiny)
_ROOMY = 1e30  # a result up to this leaves float32 room for a scaler


class Range(NamedTuple):
    """The numbers on which a function is monotone and finite, even in float32."""

    low: float = -LARGEST
    high: float = LARGEST
    is_nan_beyond: bool = False  # otherwise it overflows there, or raises


_RISING = {
    **dict.fromkeys((np.log, np.log2, np.log10), Range(low=_LEAST_POSITIVE, is_nan_beyond=True)),
    np.log1p: Range(low=-1 + FLOAT32_UNIT, is_nan_beyond=True),
    np.sqrt: Range(low=0.0, is_nan_beyond=True),
    np.arccosh: Range(low=1.0, is_nan_beyond=True),
    np.arcsin: Range(-1.0, 1.0, is_nan_beyond=True),
    np.arctanh: Range(-1 + FLOAT32_UNIT, 1 - FLOAT32_UNIT, is_nan_beyond=True),
    **dict.fromkeys((np.exp, np.expm1), Range(high=np.log(_ROOMY))),
    np.exp2: Range(high=np.log2(_ROOMY)),
    np.sinh: Range(-np.log(_ROOMY), np.log(_ROOMY)),
    **dict.fromkeys((np.cbrt, np.tanh, np.arctan, np.arcsinh, np.positive, np.deg2rad, np.radians), Range()),
    **dict.fromkeys((np.floor, np.ceil, np.rint, np.trunc, np.sign), Range()),
}


def range_of_function(function: Any, keywords: dict[str, Any] | None, where: str) -> Range:
    """Of one of NumPy's rising functions. `where` names the part of the model that applies it."""
    if keywords or not isinstance(function, np.ufunc) or function not in _RISING:
        name = getattr(function, "__name__", type(function).__name__)
        raise UnsupportedModelError(
            f"{where} applies the function {name!r}{' with keywords' if keywords else ''}, which is not known to be "
            "increasing. Pass one of NumPy's own as it is, such as np.log1p, np.sqrt or np.exp."
        )
    return _RISING[function]


def range_of_power(transformer: Any, column: int) -> Range:
    """Of one column of a PowerTransformer. Box-Cox takes positive numbers, and a large exponent overflows."""
    exponent, room = float(transformer.lambdas_[column]), _ROOMY
    if transformer.standardize:  # data that were fitted in float64 may be beyond float32 at this stage
        mean, scale = float(transformer._scaler.mean_[column]), float(transformer._scaler.scale_[column])
        room = max(room * min(scale, 1), 1e9 * (abs(mean) + scale))

    def greatest_base(power: float) -> float:
        return LARGEST if power <= 0 or np.log(room) / power > np.log(LARGEST) else float(room ** (1 / power))

    if transformer.method == "box-cox":
        return Range(max(1 / greatest_base(-exponent), _LEAST_POSITIVE), greatest_base(exponent))
    return Range(1 - greatest_base(2 - exponent), greatest_base(exponent) - 1)
