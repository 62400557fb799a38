"""Gaussian noise from one xoshiro128++ stream per slot, written so that its loops vectorise.

A slot's noise depends on the seed and the slot alone, never on how many pulses run.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import float32 as f32
from numpy import uint32 as u32
from numpy import uint64 as u64
from numpy.typing import NDArray

from cimcs_emulator.jit import inlined


@inlined
def seed_streams(seed: int, streams: NDArray[np.uint32]) -> None:
    """Fill `streams`, of shape (4, slots), from SplitMix64."""
    for i in range(streams.shape[1]):
        for half in range(2):
            z = u64(seed) + u64(2 * i + half + 1) * u64(0x9E3779B97F4A7C15)
            z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
            z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
            z ^= z >> u64(31)
            streams[2 * half, i], streams[2 * half + 1, i] = u32(z), u32(z >> u64(32))


@inlined
def draw_normals(streams: NDArray[np.uint32], normals: NDArray[np.float32]) -> None:
    """Fill `normals`, of shape (2, slots), with independent standard normals by Box-Muller."""
    first, second = normals[0], normals[1]
    s0, s1, s2, s3 = streams[0], streams[1], streams[2], streams[3]
    for i in range(first.size):
        first[i], a, b, c, d = _draw_uniform(s0[i], s1[i], s2[i], s3[i])
        second[i], s0[i], s1[i], s2[i], s3[i] = _draw_uniform(a, b, c, d)
    for i in range(first.size):
        first[i] = f32(-2) * _compute_log(first[i])
    for i in range(first.size):
        radius = np.sqrt(first[i])
        cosine, sine = _compute_cos_sin(second[i])
        first[i], second[i] = radius * cosine, radius * sine


@inlined
def _draw_uniform(a: u32, b: u32, c: u32, d: u32) -> tuple[f32, u32, u32, u32, u32]:
    """Return a uniform on (0, 1] and the next state. Its 31 bits give normal tails to 6.6 σ."""
    bits = u32(_rotate_left(u32(a + d), 7) + a)
    uniform = (f32(np.int32(bits >> u32(1))) + f32(0.5)) * f32(2.0**-31)
    c, d = u32(c ^ a), u32(d ^ b)
    return uniform, u32(a ^ d), u32(b ^ c), u32(c ^ u32(b << u32(9))), _rotate_left(d, 11)


@inlined
def _rotate_left(word: np.uint32, bits: int) -> np.uint32:
    return u32(u32(word << u32(bits)) | u32(word >> u32(32 - bits)))


@inlined
def _compute_log(x: np.float32) -> np.float32:
    """ln x to 2e-7, from x = m 2^e with m in [√½, √2), and ln m = 2 atanh((m − 1)/(m + 1))."""
    bits = _reinterpret_bits(x)
    exponent = np.int32(np.int32(bits - np.int32(0x3F3504F3)) >> 23)
    m = _reinterpret_bits(np.int32(bits - np.int32(exponent << 23)))
    t = (m - f32(1)) / (m + f32(1))
    t2 = t * t
    series = f32(2) + t2 * (f32(2 / 3) + t2 * (f32(2 / 5) + t2 * f32(2 / 7)))
    return f32(f32(exponent) * f32(0.6931471805599453) + t * series)


@inlined
def _compute_cos_sin(turn: np.float32) -> tuple[np.float32, np.float32]:
    """Cosine and sine of 2π (turn − ½): series for a quarter of the angle, doubled twice."""
    x = (turn - f32(0.5)) * f32(np.pi / 2)
    x2 = x * x
    sine = x * (f32(1) + x2 * (f32(-1 / 6) + x2 * (f32(1 / 120) + x2 * f32(-1 / 5040))))
    cosine = f32(1) + x2 * (f32(-1 / 2) + x2 * (f32(1 / 24) + x2 * f32(-1 / 728)))
    half_sine, half_cosine = f32(2) * sine * cosine, f32(1) - f32(2) * sine * sine
    return f32(1) - f32(2) * half_sine * half_sine, f32(2) * half_sine * half_cosine


def _build_bit_cast(_typing_context: Any, source: Any) -> Any:
    """Reinterpret a float32 as an int32, or the reverse, in a register."""
    target = types.int32 if source == types.float32 else types.float32

    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(source), generate_code


_reinterpret_bits = intrinsic(_build_bit_cast)
