"""What the ops must compute, in plain NumPy. The judge passes floats as f64.

Convolutions take a `window`: a (stride, dilation, padding before, padding after) for each spatial axis.
"""

import numpy as np


def _padded(x, window, value=0):
    return np.pad(x, [(0, 0), (0, 0), *((before, after) for _, _, before, after in window)], constant_values=value)


def _counts(padded, taps, window):
    sizes = zip(padded.shape[2:], taps, window)
    return [(size - dilation * (n - 1) - 1) // stride + 1 for size, n, (stride, dilation, _, _) in sizes]


def _taps(padded, taps, window):
    """Each tap of a filter, and a view of the element that it meets in every window."""
    counts = _counts(padded, taps, window)
    for tap in np.ndindex(*taps):
        starts = (at * dilation for at, (_, dilation, _, _) in zip(tap, window))
        runs = (slice(start, start + n * stride, stride) for start, n, (stride, *_) in zip(starts, counts, window))
        yield (..., *tap), padded[(..., *runs)]


def _by_group(x, groups):
    """[batch, group, channel, pixel]"""
    return x.reshape(len(x), groups, x.shape[1] // groups, -1)


def _matrices(weight, groups):
    return weight.reshape(groups, -1, weight.shape[1])


def conv(x, weight, window, groups):
    padded, taps = _padded(x, window), weight.shape[2:]
    y = sum(_matrices(weight[tap], groups) @ _by_group(met, groups) for tap, met in _taps(padded, taps, window))
    return y.reshape(len(x), len(weight), *_counts(padded, taps, window))


def conv_grad_input(shape, weight, dy, window, groups):
    """Also a transposed convolution of `dy`."""
    padded = _padded(np.zeros(shape), window)
    for tap, met in _taps(padded, weight.shape[2:], window):
        met += (_matrices(weight[tap], groups).mT @ _by_group(dy, groups)).reshape(met.shape)
    return padded[(..., *(slice(before, before + size) for size, (_, _, before, _) in zip(shape[2:], window)))]


def conv_grad_weight(x, shape, dy, window, groups):
    dweight = np.zeros(shape)
    for tap, met in _taps(_padded(x, window), shape[2:], window):
        dweight[tap] = (_by_group(dy, groups) @ _by_group(met, groups).mT).sum(0).reshape(shape[:2])
    return dweight


def per_channel(vector, rank):
    return vector.reshape(-1, *[1] * rank)


def max_pool(x, taps, window):
    return np.max([met for _, met in _taps(_padded(x, window, -np.inf), taps, window)], axis=0)


def avg_pool(x, taps, window, count_padding):
    def sums(values):
        return sum(met for _, met in _taps(values, taps, window))

    return sums(_padded(x, window)) / sums(_padded(np.ones((1, 1, *x.shape[2:])), window, count_padding))


def adaptive_avg_pool(x, sizes):
    def averages(size, count):
        at, place = np.ogrid[:count, :size]
        inside = (at * size // count <= place) & (place < -(-(at + 1) * size // count))
        return inside / inside.sum(1, keepdims=True)

    return averages(x.shape[2], sizes[0]) @ x @ averages(x.shape[3], sizes[1]).T


def relu(x):
    return np.maximum(x, 0)


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis):
    return np.exp(log_softmax(x, axis))


def attention(query, key, value, mask, causal):
    key, value = (np.repeat(one, query.shape[1] // one.shape[1], axis=1) for one in (key, value))
    scores = query @ key.mT / np.sqrt(query.shape[-1])
    if causal:
        mask = np.tri(*scores.shape[-2:], dtype=bool)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    return np.nan_to_num(softmax(scores, -1)) @ value  # a query that may see no key gives zeros


def standardised(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def rms_norm(x, axes, eps=1e-5):
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + eps)


def group_norm(x, groups):
    return standardised(x.reshape(len(x), groups, -1), -1).reshape(x.shape)
