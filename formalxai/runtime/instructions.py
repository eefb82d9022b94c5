"""What kernels do with 64-bit words: machine instructions, each with a plain twin, and a random stream."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from formalxai.runtime.arrays import Array
from formalxai.runtime.compiling import F, inline

ZERO, ONE, ALL = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
BLOCK_WORDS = 8  # one cache line, and one vector register where they are widest
signed = cast(Callable[[Any], int], np.int64)  # numba's `int` keeps a number's width and sign


def _trailing_zeros(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.cttz(args[0], ir.IntType(1)(0))


def _popcount(_context: Any, _word: Any) -> Any:
    return types.int64(types.uint64), lambda _c, builder, _s, args: builder.ctpop(args[0])


def _and_rows(_context: Any, unhit: Any, table: Any, rows: Any, _start: Any, _stop: Any) -> Any:
    """AND some rows of a table into `unhit`, which is all ones if `start` is 0, and say whether a bit is left.

    The rows are `rows[start:stop]`, of BLOCK_WORDS each. numba makes no vector instructions of so short a loop.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word, (start, stop) = ir.IntType(64), values[3:]
        vector = ir.VectorType(word, BLOCK_WORDS)
        arrays = [
            context.make_array(kind)(context, builder, value).data
            for kind, value in zip(signature.args, values[:3], strict=False)
        ]
        kept, first = (builder.bitcast(data, vector.as_pointer()) for data in arrays[:2])
        fresh = builder.icmp_signed("==", start, word(0))
        left = cgutils.alloca_once_value(
            builder, builder.select(fresh, vector([-1] * BLOCK_WORDS), builder.load(kept, align=8))
        )
        with cgutils.for_range(builder, stop, start) as loop:
            row = builder.zext(builder.load(builder.gep(arrays[2], [loop.index])), word)
            builder.store(builder.and_(builder.load(left), builder.load(builder.gep(first, [row]), align=8)), left)
        builder.store(builder.load(left), kept, align=8)
        flags = builder.icmp_unsigned("!=", builder.load(left), vector(None))
        return cgutils.is_not_null(builder, builder.bitcast(flags, ir.IntType(BLOCK_WORDS)))

    if table.layout == rows.layout == "C" and rows.dtype == types.uint32:
        return types.boolean(unhit, table, rows, types.int64, types.int64), generate
    return None


def _plain_and_rows(unhit: Array, table: Array, rows: Array, start: int, stop: int) -> bool:
    unhit[:BLOCK_WORDS] = np.bitwise_and.reduce(table.reshape(-1, BLOCK_WORDS)[rows[start:stop]]) & (
        unhit[:BLOCK_WORDS] if start else ALL
    )
    return bool(unhit[:BLOCK_WORDS].any())


def _plain_trailing_zeros(word: Any) -> int:
    return (int(word) & -int(word)).bit_length() - 1 if word else 64


def _plain_popcount(word: Any) -> int:
    return int(word).bit_count()


def _instruction(generate: Callable[..., Any], plain: F) -> F:
    """A machine instruction. With NUMBA_DISABLE_JIT=1 kernels run as Python, and take its plain twin."""
    return plain if numba.config.DISABLE_JIT else cast(F, intrinsic(generate))


and_rows = _instruction(_and_rows, _plain_and_rows)
trailing_zeros = _instruction(_trailing_zeros, _plain_trailing_zeros)  # 64 for an empty word
popcount = _instruction(_popcount, _plain_popcount)


@inline
def bit(position: int) -> np.uint64:
    """The bit that stands for `position` within its word."""
    return ONE << np.uint64(position & 63)


@inline
def mix(state: np.uint64) -> np.uint64:
    """SplitMix64's output function. Step `state` by GOLDEN to get a random stream."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inline
def below(random: np.uint64, count: int) -> np.uint64:
    """A number in [0, count) from the high half of a random word."""
    return ((random >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)
