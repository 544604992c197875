"""Runs single ONNX nodes with Tilewright's ops."""

import numpy as np
from onnx import helper

from tilewright import ops


class LeftOut(Exception):
    """The node needs something that the library does not offer. The message says what."""


def run(node, inputs):
    """The node's first output."""
    attributes = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    attributes = {name: one.decode() if isinstance(one, bytes) else one for name, one in attributes.items()}
    if node.op_type == "MaxPool" and len(node.output) > 1:
        raise LeftOut("`return_indices=True` is refused")
    return OPERATORS[node.op_type](*inputs, **attributes)


def paddings(x, kernel_shape, strides, dilations, pads, auto_pad):
    """(before, after) for each spatial axis."""
    rank = len(kernel_shape)
    if not auto_pad.startswith("SAME"):
        return list(zip(pads[:rank], pads[rank:])) if pads else [(0, 0)] * rank
    pairs = []
    for size, taps, stride, dilation in zip(x.shape[2:], kernel_shape, strides or [1] * rank, dilations or [1] * rank):
        total = max((size - 1) // stride * stride + dilation * (taps - 1) + 1 - size, 0)
        pair = (total // 2, total - total // 2)
        pairs.append(pair if auto_pad == "SAME_UPPER" else pair[::-1])
    return pairs


def conv(x, w, bias=None, kernel_shape=None, strides=None, dilations=None, pads=None, auto_pad="", group=1):
    padding = paddings(x, w.shape[2:], strides, dilations, pads, auto_pad)
    return getattr(ops, f"conv{x.ndim - 2}d")(x, w, bias, strides or 1, padding, dilations or 1, group)


def conv_transpose(x, w, bias=None, strides=1, dilations=1, pads=None, auto_pad="", group=1, **sizes):
    if x.ndim == 5:
        raise LeftOut("there is no `conv_transpose3d`")
    padding = "same" if auto_pad == "SAME_UPPER" else paddings(x, w.shape[2:], None, None, pads, "")
    extra = sizes.get("output_padding", 0)
    if "output_shape" in sizes:
        natural = (np.array(x.shape[2:]) - 1) * strides + (np.array(w.shape[2:]) - 1) * dilations + 1
        extra = (sizes["output_shape"] - natural).tolist()
    return getattr(ops, f"conv_transpose{x.ndim - 2}d")(x, w, bias, strides, padding, extra, group, dilations)


def gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    a, weight = a.mT if transA else a, b if transB else b.mT
    if alpha == beta == 1:
        return ops.linear(a, weight, c)
    product = ops.mul(ops.linear(a, weight), alpha)
    return product if c is None else ops.add(product, c, alpha=beta)


def pool(x, kernel_shape, strides=None, dilations=None, pads=None, auto_pad="", ceil_mode=0, count_include_pad=None):
    """An average if `count_include_pad` is given, and else a maximum."""
    if count_include_pad is not None and max(dilations or [1]) > 1:
        raise LeftOut("`avg_pool2d` has no dilation, as in PyTorch")
    pairs = paddings(x, kernel_shape, strides, dilations, pads, auto_pad)
    if x.ndim != 4:  # a pool is separable: this is one axis at a time, as the width of an image
        for axis, (before, after) in enumerate(pairs):
            options = [one and [1, one[axis]] for one in (kernel_shape, strides, dilations)]
            rows = np.moveaxis(x, 2 + axis, -1)
            image = rows.reshape(1, 1, -1, rows.shape[-1])
            pooled = pool(image, *options, [0, before, 0, after], "", ceil_mode, count_include_pad)
            x = np.moveaxis(pooled.reshape(*rows.shape[:-1], -1), -1, 2 + axis)
        return x

    # The ops pad evenly, and by at most half a window. Other padding is added first.
    fits = all(before == after <= taps // 2 for (before, after), taps in zip(pairs, kernel_shape))
    own, added = ([before for before, _ in pairs], ()) if fits else (0, (*pairs[1], *pairs[0]))
    if count_include_pad is None:
        padded = x if fits else ops.pad(x, added, value=-np.inf)
        return ops.max_pool2d(padded, kernel_shape, strides or 1, own, dilations or 1, ceil_mode)

    def average(image):
        return ops.avg_pool2d(ops.pad(image, added), kernel_shape, strides or 1, own, ceil_mode, count_include_pad)

    return average(x) if fits or count_include_pad else average(x) / average(np.ones_like(x))


def global_pool(function, x):
    pooled = function(x.reshape(*x.shape[:2], -1, x.shape[-1]))
    return pooled.reshape(x.shape[:2] + (1,) * (x.ndim - 2))


def batch_norm(x, scale, bias, mean, variance, epsilon=1e-5, training_mode=0):
    return ops.batch_norm(x, mean.copy(), variance.copy(), scale, bias, bool(training_mode), eps=epsilon)


def missing(what):
    def refuse(*inputs, **attributes):
        raise LeftOut(f"there is no op for {what}")

    return refuse


OPERATORS = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MatMul": ops.matmul,
    "Gemm": gemm,
    "Softmax": ops.softmax,
    "LogSoftmax": ops.log_softmax,
    "Gelu": ops.gelu,
    "MaxPool": pool,
    "AveragePool": lambda x, count_include_pad=0, **options: pool(x, count_include_pad=count_include_pad, **options),
    "GlobalMaxPool": lambda x: global_pool(lambda image: ops.max_pool2d(image, image.shape[2:]), x),
    "GlobalAveragePool": lambda x: global_pool(lambda image: ops.adaptive_avg_pool2d(image, 1), x),
    "LpPool": missing("p-norms"),
    "GlobalLpPool": missing("p-norms"),
    "BatchNormalization": batch_norm,
    "GroupNormalization": lambda x, w, b, num_groups, epsilon=1e-5: ops.group_norm(x, num_groups, w, b, epsilon),
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: ops.group_norm(x, x.shape[1], w, b, epsilon),
    "LayerNormalization": lambda x, w, b=None, axis=-1, epsilon=1e-5: ops.layer_norm(x, x.shape[axis:], w, b, epsilon),
    "RMSNormalization": lambda x, w, axis=-1, epsilon=1e-5: ops.rms_norm(x, x.shape[axis:], w, epsilon),
    "LpNormalization": missing("p-norms"),
    "MeanVarianceNormalization": missing("this norm, which adds its epsilon after the square root"),
    "LRN": missing("local response normalisation"),
}
