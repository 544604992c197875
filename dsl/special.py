"""The primitives that NumPy lacks, for scalars and arrays alike. Folding and the interpreter share them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_WINITZKI = 0.147  # the constant in his approximation of erfinv, which is good to 0.2%
_HALLEY_STEPS = 3  # each triples the number of right digits
_WORD = 0xFFFFFFFF

_erf = np.vectorize(math.erf, otypes=[np.float64])
erfc = np.vectorize(math.erfc, otypes=[np.float64])


def erfinv(x: Any) -> Any:
    size = np.abs(x)
    w = -np.log1p(-size * size)
    middle = 2 / (math.pi * _WINITZKI) - w / 2
    y = np.sqrt(np.sqrt(middle * middle + w / _WINITZKI) - middle)
    for _ in range(_HALLEY_STEPS):
        # Near 1, only erfc can tell neighbouring values of y apart.
        excess = np.where(size < 0.5, _erf(y) - size, (1 - size) - erfc(y))
        newton = excess * (np.exp(y * y) * (math.sqrt(math.pi) / 2))
        y = y - newton / (1 + y * newton)
    return np.copysign(np.where(size == 1, np.inf, y), x)


def philox(key: Any, counter: Any) -> Any:
    """Philox4x32-10, by Salmon, Moraes, Dror and Shaw. The counter's last two words are 0, and the result lacks them.

    Operands and result are 64-bit integers, whose low half is the first word.
    """
    a, b, c, d = counter & _WORD, counter >> 32 & _WORD, 0, 0
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        low_key, high_key = (key & _WORD) + step * 0x9E3779B9, (key >> 32) + step * 0xBB67AE85
        a, b, c, d = (second >> 32 ^ b ^ low_key) & _WORD, second, (first >> 32 ^ d ^ high_key) & _WORD, first
    return (b & _WORD) << 32 | a
