"""What it costs to call the library on one layer of a stack, at the sizes of SmolLM2. At a ratio of 1, it is free."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

import tilewright as tw
from benchmarks.operands import rand
from benchmarks.timing import Contest, race
from tilewright import ops

KERNELS = tw.load(Path(__file__).with_name("stacks.tile"))
_LAYERS, _HIDDEN, _WIDE = 30, 576, 1536


def _layers(tokens: int, dtype: Any) -> Contest:
    def stack(n: int, k: int) -> Any:
        weight = (rand(n, k) / k**0.5).astype(dtype)
        return ops.prepack_linear(np.stack([weight] * _LAYERS))

    operands = rand(tokens, _HIDDEN), stack(_WIDE, _HIDDEN), stack(_HIDDEN, _WIDE)
    return Contest(partial(KERNELS.library, *operands), {"inline": partial(KERNELS.inline, *operands)})


ROWS = {
    f"{name} weights, batch {tokens}": race(_layers, tokens, dtype)
    for name, dtype in [("f32", np.float32), ("bf16", bfloat16)]
    for tokens in (1, 128)
}
