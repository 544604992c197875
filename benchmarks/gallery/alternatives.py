"""How each kernel of docs/gallery.md is usually computed, and inputs for it. The tests use these as references."""

import re
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import tilewright as tw

PAGE = Path(__file__).parents[2] / "docs" / "gallery.md"
RANDOM = np.random.default_rng(0)


def kernel(name):
    """The page itself is the source."""
    blocks = re.findall(r"(?s)```tile\n(.*?)```", PAGE.read_text(encoding="utf-8"))
    [source] = [block for block in blocks if f"kernel {name}(" in block]
    return getattr(tw.compile(source, name=f"{name}.tile"), name)


def normal(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def uniform(*shape):
    return RANDOM.random(shape, dtype=np.float32)


def log_mel_inputs(samples, frame, bands):
    centres = np.linspace(0, frame / 2, bands + 2)[1:-1, None]
    triangles = np.maximum(0, 1 - abs(np.arange(frame // 2 + 1) - centres) / centres[0])
    return normal(samples), torch.hann_window(frame).numpy(), triangles.astype(np.float32)


def log_mel(audio, window, filters):
    audio, window, filters = map(torch.from_numpy, (audio, window, filters))
    spectrum = torch.stft(audio, len(window), 160, window=window, center=False, return_complex=True).T
    return ((spectrum.real**2 + spectrum.imag**2) @ filters.T).clamp(min=1e-10).log10()


def suppress_inputs(count):
    """Each object is found about ten times."""
    objects = np.hstack([600 * uniform(count // 10, 2), 30 + 100 * uniform(count // 10, 2)])
    corner, size = np.split(objects[RANDOM.integers(len(objects), size=count)] + 3 * normal(count, 4), 2, axis=1)
    return np.hstack([corner, corner + size]), uniform(count)


def suppress(boxes, scores):
    left, top, right, bottom = boxes.T
    area, order, kept = (right - left) * (bottom - top), np.argsort(-scores, kind="stable"), []
    while len(order):
        i, rest = order[0], order[1:]
        kept.append(i)
        width = np.maximum(np.minimum(right[i], right[rest]) - np.maximum(left[i], left[rest]), 0)
        height = np.maximum(np.minimum(bottom[i], bottom[rest]) - np.maximum(top[i], top[rest]), 0)
        shared = width * height
        order = rest[shared / (area[i] + area[rest] - shared) <= 0.5]
    return np.array(kept)


def top_p_inputs(rows, tokens):
    return 4 * normal(rows, tokens), 1


def top_p(logits, seed, uniform=uniform):
    probability, order = torch.from_numpy(logits).softmax(-1).sort(descending=True, stable=True)
    running = probability.cumsum(-1)
    nucleus = running.gather(1, (running < 0.9).sum(-1, keepdim=True))
    return order.gather(1, torch.searchsorted(running, torch.from_numpy(uniform(len(logits), 1)) * nucleus))[:, 0]


def paged_attention_inputs(batch, heads, group, width, page, longest):
    most = longest // page
    pages, lengths = RANDOM.permutation(batch * most).reshape(batch, most), RANDOM.integers(1, longest, batch)
    return normal(batch, heads, group, width), *normal(2, batch * most, heads, page, width), pages, lengths


def paged_attention(query, keys, values, pages, lengths):
    query, keys, values, pages = map(torch.from_numpy, (query, keys, values, pages))
    rows = []
    for one, own, length in zip(query, pages, lengths):
        used = own[: -(-length // keys.shape[2])]
        k, v = (cache[used].transpose(0, 1).flatten(1, 2)[None, :, :length] for cache in (keys, values))
        rows.append(F.scaled_dot_product_attention(one[None], k, v))
    return torch.cat(rows)


def selective_scan_inputs(batch, length, width, states):
    signal, step = normal(batch, length, width), 0.1 * uniform(batch, length, width)
    return signal, step, -states * uniform(states, width), *normal(2, batch, length, states)


def selective_scan(*arrays):
    x, step, decay, into, out_of = map(torch.from_numpy, arrays)
    state, rows = 0, []
    for t in range(x.shape[1]):
        dt = step[:, t, None]
        state = (dt * decay).exp() * state + into[:, t, :, None] * (dt * x[:, t, None])
        rows.append(out_of[:, t, None] @ state)
    return torch.cat(rows, 1)


def advantages_inputs(steps, environments):
    return normal(steps, environments), normal(steps + 1, environments), uniform(steps, environments) < 0.02


def advantages(reward, value, done):
    discount = np.float32(0.99) * ~done
    result, decay = reward + discount * value[1:] - value[:-1], discount * np.float32(0.95)
    for t in reversed(range(len(reward) - 1)):
        result[t] += decay[t] * result[t + 1]
    return result


def viterbi_inputs(batch, steps, labels):
    return normal(batch, steps, labels), normal(labels, labels)


def viterbi(emission, transition):
    emission, transition = torch.from_numpy(emission), torch.from_numpy(transition)
    best, pointers = emission[:, 0], []
    for scores in emission.unbind(1)[1:]:
        best, before = (best[:, :, None] + transition).max(1)
        best = best + scores
        pointers.append(before)
    path = [best.argmax(1, keepdim=True)]
    for before in reversed(pointers):
        path.append(before.gather(1, path[-1]))
    return torch.cat(path[::-1], 1)


def range_image_inputs(count, height, width):
    """Points keep away from the edges of pixels, where rounding would decide."""
    row, column = (RANDOM.integers(size, size=count) + 0.1 + 0.8 * uniform(count) for size in (height, width))
    elevation, azimuth = 0.05 - 0.49 * row / height, 2 * np.pi * (0.5 - column / width)
    rays = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    return (np.array(rays) * (2 + 80 * uniform(count))).astype(np.float32), height, width


def range_image(points, height, width):
    x, y, z = points
    distance = np.sqrt(x * x + y * y + z * z)
    row = ((0.05 - np.arcsin(z / distance)) / 0.49 * height).astype(np.int32).clip(0, height - 1)
    column = ((0.5 - np.arctan2(y, x) / (2 * np.pi)) * width).astype(np.int32).clip(0, width - 1)
    nearest = np.full(height * width, np.inf, np.float32)
    np.minimum.at(nearest, row * width + column, distance)
    return nearest.reshape(height, width)


def most_alike_inputs(queries, molecules, words):
    """One bit in eight is set."""
    bits = np.bitwise_and.reduce(RANDOM.integers(2**64, size=(3, queries + molecules, words), dtype=np.uint64))
    return bits[:queries], bits[queries:]


def most_alike(queries, library):
    def ones(bits):
        return np.bitwise_count(bits).sum(-1, dtype=np.int32)

    counts, best = ones(library), []
    for query in queries:
        shared = ones(library & query)
        best.append(np.argmax(shared / (ones(query) + counts - shared)))
    return np.array(best)


def asian_option_inputs(paths, steps):
    return 1, paths, steps, 1.0, 0.05, 0.2


def asian_option(seed, paths, steps, strike, rate, volatility, normal=torch.randn):
    moves = torch.as_tensor(normal(steps, paths)) * (volatility / steps**0.5) + (rate - volatility**2 / 2) / steps
    return np.exp(-rate) * (moves.cumsum_(0).exp_().mean(0) - strike).clamp(min=0).mean().item()
