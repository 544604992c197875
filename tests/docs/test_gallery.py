"""Each kernel of docs/gallery.md against the NumPy or PyTorch code that it stands in for."""

import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from language.test_random import as_uniform, philox

# Importing it would import the benchmarks, which change the environment.
USUAL = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gallery/alternatives.py"))

SIZES = {
    "log_mel": (160 * 110 + 37, 400, 20),
    "suppress": (300,),
    "top_p": (40, 301),
    "paged_attention": (3, 2, 3, 24, 16, 80),
    "selective_scan": (2, 19, 70, 5),
    "advantages": (150, 67),
    "viterbi": (3, 21, 19),
    "range_image": (3000, 16, 100),
    "most_alike": (5, 203, 3),
    "asian_option": (300, 7),
}


def our_uniform(*shape, word=0):
    return as_uniform(np.array([philox(1, counter)[word] for counter in range(math.prod(shape))])).reshape(shape)


def our_normal(*shape):
    return np.sqrt(-2 * np.log(our_uniform(*shape))) * np.cos(2 * np.pi * our_uniform(*shape, word=1))


def test_every_kernel_of_the_page_is_tested():
    assert re.findall(r"^kernel (\w+)", USUAL["PAGE"].read_text(encoding="utf-8"), re.MULTILINE) == list(SIZES)


@pytest.mark.parametrize("name", SIZES)
def test_kernel(name):
    inputs = USUAL[f"{name}_inputs"](*SIZES[name])
    numbers = {"top_p": {"uniform": our_uniform}, "asian_option": {"normal": our_normal}}.get(name, {})
    expected, kernel = np.asarray(USUAL[name](*inputs, **numbers)), USUAL["kernel"](name)
    for backend in ("numpy", "c"):
        result = kernel(*inputs, backend=backend)
        if name == "suppress":
            result = result[0][: result[1]]
        np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-5, err_msg=backend)
