"""One weight of each kind. `version_1.safetensors` holds them as saved under avx2, and must never be written again."""

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright import ops


def wave(*shape):
    """Numbers that no version of NumPy makes differently."""
    return ((np.arange(np.prod(shape, dtype=int)) ** 2 % 251 - 125) / 128).astype(np.float32).reshape(shape)


def weights():
    with tw.backend("numpy"):
        return {
            "bias": wave(5),
            "é 🧮/half": wave(2, 3).astype(ml_dtypes.bfloat16),
            "image": tw.tensor(wave(1, 2, 2, 11), "nhwc").to(tw.nChw8c),
            "linear": ops.prepack_linear(wave(21, 7)),
            "stack": ops.prepack_linear(wave(2, 3, 4)),
            "pairs": ops.prepack_linear(wave(5, 7).astype(ml_dtypes.bfloat16)),
            "8 bits": ops.quantize_linear(wave(18, 20), bits=8, group=16),
            "4 bits": ops.quantize_linear(wave(18, 20), bits=4, group=16),
            "conv": ops.prepack_conv2d(wave(5, 3, 2, 2), stride=(2, 1), padding=((0, 1), (1, 1))),
            "depthwise": ops.prepack_conv2d(wave(4, 1, 3, 3), padding="same", groups=4),
            "winograd": ops.prepack_conv2d(wave(16, 16, 3, 3), padding=1),
        }
