"""`randint`, `rand` and `randn`, against Philox in Python's integers and against its published test vectors."""

import numpy as np
import pytest
import scipy.stats
from language.support import kernel, same

pytestmark = pytest.mark.usefixtures("backend")

DRAW = """
    kernel draw[S: integer, C: integer](seed: S[], at: C[N]) -> (bits: u32[N], uniform: f32[N], normal: f32[N]):
        parallel i in tiles(N):
            bits[i] = randint(seed[], at[i])
            uniform[i] = rand(seed[], at[i])
            normal[i] = randn(seed[], at[i])
"""


def philox(key, counter):
    """Philox4x32-10, of a 64-bit key and a 128-bit counter whose first words are the lowest."""
    words, keys = [counter >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)], [key & 0xFFFFFFFF, key >> 32]
    for _ in range(10):
        first, second = divmod(0xD2511F53 * words[0], 2**32), divmod(0xCD9E8D57 * words[2], 2**32)
        words = [second[0] ^ words[1] ^ keys[0], second[1], first[0] ^ words[3] ^ keys[1], first[1]]
        keys = [(keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32]
    return words


def as_uniform(words):
    signed = words.astype(np.uint32).view(np.int32)
    return np.where(signed < 0, ~signed, signed).astype(np.float32) * np.float32(4.6566127342e-10)


def test_the_reference_gives_the_vectors_of_random123():
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox(2**64 - 1, 2**128 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    of_pi = philox(0x299F31D0_A4093822, 0x03707344_13198A2E_85A308D3_243F6A88)
    assert of_pi == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]
    assert as_uniform(np.array([2**31 - 1, 2**31])).max() < 1


@pytest.mark.parametrize(
    ("seed", "counter_type"),
    [(np.int64(-(2**40) - 5), np.int64), (np.int32(-7), np.int32), (np.uint64(2**64 - 3), np.uint32)],
)
def test_seeds_and_counters_of_each_width(seed, counter_type):
    info = np.iinfo(counter_type)
    at = np.random.default_rng(0).integers(info.min, info.max, 203, counter_type)
    at[:4] = 0, 1, info.min, info.max
    words = np.array([philox(int(seed) % 2**64, int(counter) % 2**info.bits) for counter in at])
    bits, uniform, normal = kernel(DRAW)(np.array(seed), at)
    same(bits, words[:, 0])
    same(uniform, as_uniform(words[:, 0]))
    radius = np.sqrt(-2 * np.log(np.maximum(uniform.astype(float), 1e-7)))
    angle = np.float32(2 * np.pi) * as_uniform(words[:, 1])
    np.testing.assert_allclose(normal, radius * np.cos(angle.astype(float)), rtol=1e-6)


def test_scalars_literals_and_tiles_of_seeds():
    draw = kernel("""
        kernel draw(start: int, R: int, C: int) -> (grid: u32[R, C], one: u32[2]):
            parallel r in tiles(R), c in tiles(C):
                grid[r, c] = randint(r, start + c)
            one[0] = randint(0xFFFFFFFFFFFFFFFF, start)
            one[1] = randint(-2, R > 0)
    """)
    start = 2**32 - 20
    grid, one = draw(start, 3, 41)
    same(grid, [[philox(r, start + c)[0] for c in range(41)] for r in range(3)])
    same(one, [philox(2**64 - 1, start)[0], philox(2**64 - 2, 1)[0]])


def test_distributions():
    _, uniform, normal = kernel(DRAW)(np.array(3), np.arange(200_000))
    assert scipy.stats.kstest(uniform, "uniform").pvalue > 0.01
    assert scipy.stats.kstest(normal, "norm").pvalue > 0.01
