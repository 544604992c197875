"""Five ways in which layouts break other libraries, and what happens here instead."""

import numpy as np

import tilewright as tw
from tilewright import ops

LAYOUTS = [tw.NCHW, tw.NHWC, tw.nChw8c, tw.nChw16c]
RNG = np.random.default_rng(0)


def rand(*shape):
    return RNG.standard_normal(shape, dtype=np.float32)


def in_every_layout(function, *images):
    """Runs a function on images in each layout, and compares it with the interpreter on plain arrays."""
    with tw.backend("numpy"):
        expected = function(*images)
    for layout in LAYOUTS:
        result = function(*(tw.tensor(image, "nchw").to(layout) for image in images))
        difference = np.abs(np.asarray(result) - expected).max() / np.abs(expected).max()
        assert difference < 1e-5
        print(f"   {layout!s:8} gives {result!r}, within {difference:.0e}")


def show_refusal(function, *args):
    try:
        function(*args)
    except tw.TileError as error:
        print("\n".join(f"   {line}" for line in str(error).splitlines()))
    else:
        raise AssertionError("the call was not refused")


print("1. A strided, dilated convolution with uneven padding runs in every layout.")
weight = rand(24, 20, 3, 3)
in_every_layout(lambda x: ops.conv2d(x, weight, stride=2, padding=((0, 3), (4, 1)), dilation=3), rand(2, 20, 26, 26))

print("\n2. Blocked data reaches plain code. NumPy sees its elements, and never its padding.")
plain = rand(1, 3, 4, 4)
blocked = tw.tensor(plain, "nchw").to(tw.nChw16c)
print(f"   np.asarray({blocked!r}) equals the original: {np.array_equal(np.asarray(blocked), plain)}")
print("   A kernel that demands another layout is refused before it runs:")
FLATTEN = """
kernel flatten(x: f32[N, C, H, W] in NCHW) -> (y: f32[N, C * H * W]):
    y = reshape(x, N, C * H * W)
"""
show_refusal(tw.compile(FLATTEN, "flatten.tile").flatten, blocked)

print("\n3. The weight gradient of a transposed convolution works in every layout.")
in_every_layout(
    lambda x, dy: ops.conv_transpose2d_grad_weight(x, (6, 5, 4, 4), dy, stride=2, padding=1),
    rand(2, 6, 10, 10),
    rand(2, 5, 20, 20),
)

print("\n4. Softmax follows a convolution with two channels, however they are padded.")
weight = rand(2, 3, 3, 3)
in_every_layout(lambda x: ops.softmax(ops.conv2d(x, weight), axis=1), rand(1, 3, 60, 60))

print("\n5. Sizes that disagree are found when the file is loaded, if they are known then:")
CLASSIFY = """
from ops.matmul import matmul

kernel classify(features: f32[N, 512, 7, 7] in NCHW, weight: f32[512, 10]) -> (y: f32[N, 10]):
    y = matmul(reshape(features, N, 512 * 7 * 7), weight)
"""
show_refusal(tw.compile, CLASSIFY, "classify.tile")
print("   and otherwise at the call, before anything runs:")
show_refusal(ops.matmul, rand(2, 25088), rand(512, 10))
