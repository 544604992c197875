"""One convolution in four layouts. Each is set against the fastest of them, so 0.5 means twice its time."""

from __future__ import annotations

from functools import partial

import tilewright as tw
from benchmarks.operands import PROGRAMS, rand
from benchmarks.timing import Call, Contest, race
from tilewright import ops

LAYOUTS = {"NCHW": tw.NCHW, "NHWC": tw.NHWC, "nChw8c": tw.nChw8c, "nChw16c": tw.nChw16c}


def _contest(source: str, layout: str) -> Contest:
    image, weight = tw.tensor(rand(1, 64, 56, 56), "nchw"), rand(64, 64, 3, 3)
    convolve = partial(ops.conv2d, padding=1)
    if source == "conv.tile":
        convolve = partial(tw.load(PROGRAMS / source).conv2d, pad=1)
    calls: dict[str, Call] = {name: partial(convolve, image.to(one), weight) for name, one in LAYOUTS.items()}
    return Contest(calls[layout], calls)


ROWS = {
    f"{source} {layout}": race(_contest, source, layout) for source in ("conv.tile", "ops.conv2d") for layout in LAYOUTS
}
