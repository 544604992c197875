"""The kernels of docs/gallery.md, each beside its usual alternative. A row's name starts with its kernel's."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import tilewright as tw
from benchmarks.gallery import alternatives
from benchmarks.timing import Contest, race

_DRAW = """
kernel draw(seed: int, N: int, f: fn) -> (y: f32[N]):
    parallel i in tiles(N):
        y[i] = f(seed, i)
"""
_RANDOM = {"top_p": ("uniform", "rand"), "asian_option": ("normal", "randn")}  # an alternative's source, and ours


def _contest(name: str, library: str, *sizes: int) -> Contest:
    inputs = getattr(alternatives, f"{name}_inputs")(*sizes)
    ours, theirs = partial(alternatives.kernel(name), *inputs), partial(getattr(alternatives, name), *inputs)
    if name == "suppress":
        return Contest(lambda: _first(*ours()), {library: theirs})
    if name not in _RANDOM:
        return Contest(ours, {library: theirs})
    source, builtin = _RANDOM[name]

    def our_numbers(*shape: int) -> Any:
        return tw.compile(_DRAW).draw(1, int(np.prod(shape)), builtin).reshape(shape)

    return Contest(ours, {library: theirs}, references={library: partial(theirs, **{source: our_numbers})})


def _first(kept: Any, count: Any) -> Any:
    return kept[:count]


ROWS = {
    f"{name} {case}": race(_contest, name, library, *sizes)
    for name, case, library, sizes in [
        ("log_mel", "30 s at 16 kHz, 80 bands", "PyTorch", (480_000, 400, 80)),
        ("suppress", "4000 boxes", "NumPy", (4000,)),
        ("top_p", "8 rows of 49152", "PyTorch", (8, 49152)),
        ("paged_attention", "8 of up to 2048 tokens", "PyTorch", (8, 8, 4, 128, 32, 2048)),
        ("selective_scan", "512 steps of 1536x16", "PyTorch", (1, 512, 1536, 16)),
        ("advantages", "1024 steps of 256", "NumPy", (1024, 256)),
        ("viterbi", "32 of 128 steps, 48 labels", "PyTorch", (32, 128, 48)),
        ("range_image", "120000 points", "NumPy", (120_000, 64, 1024)),
        ("most_alike", "16 in 50000, 1024 bits", "NumPy", (16, 50_000, 16)),
        ("asian_option", "65536 paths of 64 steps", "PyTorch", (65536, 64)),
    ]
}
