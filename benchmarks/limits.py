"""What the machine allows: a bare pass over a case's bytes, and its exponentials alone.

Both are Numba loops, tried on one thread and on all.
"""

import math
from functools import partial

import numba
import numpy as np

from benchmarks.harness import Call

_jit = partial(numba.njit, cache=True, fastmath=True)


@_jit
def _stream_part(part, parts, first, second, third, small, out, second_out):
    # Unsigned indices spare Numba the test for negative ones, which stops vectorisation.
    start = np.uint64(first.size * part // parts)
    stop = np.uint64(first.size * (part + 1) // parts)
    total = np.float32(0)
    for i in range(start, stop):
        word = first[i]
        if second is not None:
            word = np.uint32(word ^ second[i])
        if third is not None:
            word = np.uint32(word ^ third[i])
        if out is None:
            total += np.uint32(word & np.uint32(0x3F800000)).view(np.float32)
        else:
            out[i] = word
        if second_out is not None:
            second_out[i] = word
    for i in range(
        np.uint64(small.size * part // parts), np.uint64(small.size * (part + 1) // parts)
    ):
        total += np.uint32(small[i] & np.uint32(0x3F800000)).view(np.float32)
    return total


@_jit(parallel=True)
def _stream_threads(parts, first, second, third, small, out, second_out):
    total = 0.0
    for part in numba.prange(parts):
        total += _stream_part(part, parts, first, second, third, small, out, second_out)
    return total


def _words(array: np.ndarray) -> np.ndarray:
    # A strided view costs the cache lines of the array it was cut from.
    memory = (array if array.flags.forc else array.base).ravel("K").view(np.uint8)
    return memory[: memory.size // 4 * 4].view(np.uint32)


def stream(reads: list[np.ndarray], writes: int = 0) -> list[Call]:
    """Read the arrays once, and fill up to two new arrays of the size of the first."""
    size = reads[0].nbytes // 4
    # Arrays of the first one's size are read side by side, and what is left over after them.
    pieces = [w[i : i + size] for w in map(_words, reads) for i in range(0, w.size, size)]
    abreast = [piece for piece in pieces if piece.size == size][:3]
    rest = [piece for piece in pieces if not any(piece is other for other in abreast)]
    inputs = (*[*abreast, None, None][:3], np.concatenate([np.empty(0, np.uint32), *rest]))

    def output(index: int) -> np.ndarray | None:
        return np.empty(size, np.uint32) if index < writes else None

    def call(loop: partial) -> float:
        return loop(output(0), output(1))

    threads = numba.get_num_threads()
    loops = partial(_stream_part, 0, 1, *inputs), partial(_stream_threads, threads, *inputs)
    return [partial(call, loop) for loop in loops]


def _exp_constants(real: type, degree: int) -> tuple:
    high = 0.693359375
    rounder = 1.5 * 2.0 ** np.finfo(real).nmant + np.finfo(real).maxexp - 1
    series = tuple(real(1 / math.factorial(k)) for k in range(degree, -1, -1))
    return real(1 / math.log(2)), real(high), real(math.log(2) - high), real(rounder), series


_EXP32, _EXP64 = _exp_constants(np.float32, 6), _exp_constants(np.float64, 11)


@_jit(fastmath={"contract"})
def _exp_block(x, out):
    """Range reduction and a polynomial of full-precision degree, with no special cases."""
    for i in range(x.size):
        if isinstance(x[i], np.float32):
            out[i] = _exp32(x[i])
        else:
            out[i] = _exp64(x[i])


@_jit(fastmath={"contract"})
def _reduced_exp(x, constants):
    log2_e, high, low, rounder, series = constants
    shifted = x * log2_e + rounder
    power = shifted - rounder
    r = x - power * high - power * low
    value = series[0]
    for k in range(1, len(series)):
        value = value * r + series[k]
    return value, shifted


@_jit(fastmath={"contract"})
def _exp32(x):
    value, shifted = _reduced_exp(x, _EXP32)
    return value * np.int32(np.float32(shifted).view(np.int32) << 23).view(np.float32)


@_jit(fastmath={"contract"})
def _exp64(x):
    value, shifted = _reduced_exp(x, _EXP64)
    return value * np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)


@_jit(fastmath=False)
def _exp_part(count, x, out):
    for done in range(0, count, x.size):
        _exp_block(x[: count - done], out)


@_jit(fastmath=False, parallel=True)
def _exp_threads(count, x, outs):
    for part in numba.prange(len(outs)):
        _exp_part(count // len(outs), x, outs[part])


def exponentials(count: int, dtype: np.dtype) -> list[Call]:
    """Compute `count` exponentials of numbers that stay in the first-level cache."""
    x = np.linspace(-10, 0, 1024, dtype=dtype)
    outs = np.empty((numba.get_num_threads(), 4 * x.size), dtype)
    return [partial(_exp_part, count, x, outs[0]), partial(_exp_threads, count, x, outs)]
