"""Quantisation to and from a GGUF's types.

The gguf package reads the K-quants but cannot write them, and most published files keep their embeddings
in one. So they are written here, by rounding to the nearest level. A block of 256 numbers is cut into
groups, and each group's scale is itself a small multiple of the block's.
"""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from vocabmove._support.errors import VocabMoveError

BLOCK = 256
ROWS_AT_A_TIME = 1024


def can_write(kind: Type) -> bool:
    try:
        quantise(np.ones((1, BLOCK)), kind)
    except NotImplementedError:
        return False
    return True


def quantise(rows: np.ndarray, kind: Type) -> np.ndarray:
    rows = np.ascontiguousarray(rows, np.float32)
    try:
        with np.errstate(over="raise"):
            if kind not in _K_QUANTS:
                return gguf.quantize(rows, kind)
            return np.concatenate(_K_QUANTS[kind](rows.reshape(-1, BLOCK)), axis=1).reshape(len(rows), -1)
    except FloatingPointError:
        raise VocabMoveError(f"A moved row is too large for {kind.name}. Use a BF16 or F32 GGUF.") from None


def dequantise(data: np.ndarray, kind: Type) -> np.ndarray:
    try:
        return gguf.dequantize(data, kind)
    except NotImplementedError:
        raise VocabMoveError(f"The gguf package cannot read {kind.name}. Use another quantisation.") from None


def usual_error(kind: Type) -> float:
    """About how far the type moves a row, as a share of its length. Each further bit halves that."""
    numbers, size = gguf.GGML_QUANT_SIZES[kind]
    return max(2 ** (1 - 8 * size / numbers), 2**-9)  # any file may have passed through bfloat16


def is_rounding(error: float, values: np.ndarray, kind: Type) -> bool:
    """Whether the type can explain a difference of this length from these values."""
    return bool(error <= min(2.5 * usual_error(kind), 0.9) * np.linalg.norm(values))


def in_batches(ids: np.ndarray) -> list[np.ndarray]:
    return [ids[at : at + ROWS_AT_A_TIME] for at in range(0, len(ids), ROWS_AT_A_TIME)]


def _q2_k(blocks: np.ndarray) -> list[np.ndarray]:
    levels, scales, minima, units = _with_minima(blocks, group=16, bits=2, scale_bits=4)
    return [scales | minima << 4, _pack(levels, 2, 32), units]


def _q3_k(blocks: np.ndarray) -> list[np.ndarray]:
    levels, scales, unit = _about_zero(blocks, bits=3, scale_bits=6)
    scales = (scales + 32).astype(np.uint8)
    return [
        _pack(levels >> 2, 1, 32),
        _pack(levels, 2, 32),
        _pack(scales, 4, 8),
        _pack(scales >> 4, 2, 4),
        unit,
    ]


def _q4_k(blocks: np.ndarray) -> list[np.ndarray]:
    levels, scales, minima, units = _with_minima(blocks, group=32, bits=4, scale_bits=6)
    return [units, *_six_bit_pairs(scales, minima), _pack(levels, 4, 32)]


def _q5_k(blocks: np.ndarray) -> list[np.ndarray]:
    levels, scales, minima, units = _with_minima(blocks, group=32, bits=5, scale_bits=6)
    return [units, *_six_bit_pairs(scales, minima), _pack(levels >> 4, 1, 32), _pack(levels, 4, 32)]


def _q6_k(blocks: np.ndarray) -> list[np.ndarray]:
    levels, scales, unit = _about_zero(blocks, bits=6, scale_bits=8)
    return [_pack(levels, 4, 64), _pack(levels >> 4, 2, 32), scales.view(np.uint8), unit]


_K_QUANTS = {Type.Q2_K: _q2_k, Type.Q3_K: _q3_k, Type.Q4_K: _q4_k, Type.Q5_K: _q5_k, Type.Q6_K: _q6_k}


def _with_minima(blocks: np.ndarray, *, group: int, bits: int, scale_bits: int) -> tuple[np.ndarray, ...]:
    """Each number as scale * level - minimum."""
    groups, top, top_scale = blocks.reshape(len(blocks), -1, group), 2**bits - 1, 2**scale_bits - 1
    lowest = np.minimum(groups.min(axis=2), 0)
    step = (groups.max(axis=2) - lowest) / top
    units, multiples = [], []
    for values in (step, -lowest):
        units.append((values.max(axis=1, keepdims=True) / top_scale).astype(np.float16))
        multiples.append(_nearest(values, units[-1], 0, top_scale))
    scale, minimum = (unit * multiple for unit, multiple in zip(units, multiples, strict=True))
    levels = _nearest(groups + minimum[..., None], scale[..., None], 0, top).reshape(blocks.shape)
    return *(part.astype(np.uint8) for part in (levels, *multiples)), np.hstack(units).view(np.uint8)


def _about_zero(blocks: np.ndarray, *, bits: int, scale_bits: int) -> tuple[np.ndarray, ...]:
    """Each number as scale * level. There is one more level below zero, so the largest number goes there."""
    groups, half, half_scale = blocks.reshape(len(blocks), -1, 16), 2 ** (bits - 1), 2 ** (scale_bits - 1)
    step = _largest(groups)[..., 0] / -half
    unit = (_largest(step) / -half_scale).astype(np.float16)
    scales = _nearest(step, unit, -half_scale, half_scale - 1)
    levels = _nearest(groups, (unit * scales)[..., None], -half, half - 1).reshape(blocks.shape)
    return (levels + half).astype(np.uint8), scales.astype(np.int8), unit.view(np.uint8)


def _largest(values: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, np.abs(values).argmax(axis=-1, keepdims=True), axis=-1)


def _nearest(values: np.ndarray, step: np.ndarray, least: int, most: int) -> np.ndarray:
    return np.divide(values, step, out=np.zeros_like(values), where=step != 0).round().clip(least, most)


def _pack(values: np.ndarray, bits: int, stride: int) -> np.ndarray:
    """The low bits of each value. Values that lie `stride` apart share a byte."""
    lanes = values.reshape(len(values), -1, 8 // bits, stride) & (2**bits - 1)
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.bitwise_or.reduce(lanes << shifts, axis=2).reshape(len(values), -1)


def _six_bit_pairs(scales: np.ndarray, minima: np.ndarray) -> list[np.ndarray]:
    """Eight scales and eight minima in twelve bytes: the last four of each fill the gaps in the rest."""
    firsts = [values[:, :4] | values[:, 4:] >> 4 << 6 for values in (scales, minima)]
    return [*firsts, scales[:, 4:] & 15 | minima[:, 4:] << 4]
