"""Random chains of cuts and reshapes name the elements that NumPy's do."""

import math
import random

import numpy as np
import pytest
from language.support import same

import tilewright as tw


def random_chain(rng, shape):
    """Tile source for a part of x, and the numbers of the elements that it names."""
    text, numbers = "x", np.arange(math.prod(shape)).reshape(shape)
    for _ in range(rng.randint(1, 4)):
        if rng.random() < 0.35:
            sizes, at = list(numbers.shape), rng.randrange(numbers.ndim)
            merged = math.prod(sizes[at : at + 2])
            sizes[at : at + 2] = rng.choice([[merged], [1, merged], [merged // 2, 2] if merged % 2 == 0 else [merged]])
            text, numbers = f"reshape({text}, {', '.join(map(str, sizes))})", numbers.reshape(sizes)
            continue
        cuts = []
        for size in numbers.shape[: rng.randint(1, numbers.ndim)]:
            start = rng.randrange(size)
            stop = rng.randint(start + 1, size)
            cuts.append(rng.choice([":", ":", f"{start} * one", f"{start}:", f"{start} * one:{stop}"]))
        if sum(":" not in cut for cut in cuts) < numbers.ndim:
            text, numbers = f"{text}[{', '.join(cuts)}]", eval(f"numbers[{', '.join(cuts)}]", {"one": 1}, locals())
    return text, numbers


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_each_chain_writes_its_own_elements(seed, backend):
    rng, shape = random.Random(seed), (3, 4, 5, 6)
    chains = [random_chain(rng, shape) for _ in range(10 if backend == "c" else 60)]
    source = """
kernel mark(mut y: i64[*B], by: int):
    parallel b in tiles(B):
        y[b] = 3 * y[b] + b + by

kernel f(mut x: i64[3, 4, 5, 6], one: int):
"""
    source += "".join(f"    mark({text}, {n})\n" for n, (text, _) in enumerate(chains))
    x, expected = np.zeros(shape, np.int64), np.zeros(math.prod(shape), np.int64)
    tw.compile(source).f(x, 1)
    for n, (_, numbers) in enumerate(chains):
        expected[numbers.ravel()] = 3 * expected[numbers.ravel()] + np.arange(numbers.size) + n
    same(x.ravel(), expected)
