"""The gradient of each part of the language, against finite differences."""

from pathlib import Path

import numpy as np
import pytest
from gradients.differences import check_gradient

import tilewright as tw

KERNELS = tw.load(Path(__file__).with_name("language.tile"), lazy=True)

# A tuple is the shape of a random tensor, and a list holds integers.
CASES = {
    "loads": [(70,), (), (4, 70), [3, 0, 3, 1, 0]],
    "reductions": [(3, 5), (5,)],
    "scans": [(3, 6), (3, 6)],
    "stores": [(9,), [0, 3, 3, 1, 0, 0, 3, 1, 3]],
    "permuted": [(7,), (7,)],
    "in_place": [(5,), (5,), (5,)],
    "branches": [(12, 4)],
    "carried": [(3, 7), (7,)],
    "until": [(7,), 2],
    "recurrent": [(4, 2, 3), (3, 3)],
    "cholesky": [(2, 4, 4)],
    "alignment": [(2, 3), (2, 4)],
    "shrink": [(6,)],
    "diffusion": [(6,), 3],
    "views": [(3, 2, 4), (3, 4)],
    "ragged": [[0, 2, 2, 7], (7,), (7, 3)],
    "halo": [(5, 4)],
    "shared": [(3, 5), (5,)],
}


def arguments_of(name):
    random = np.random.default_rng(0)
    made = {tuple: random.standard_normal, list: np.array, int: int}
    return [made[type(value)](value) for value in CASES[name]]


def runs(**quick):
    """Each case on each backend. Those that are not listed for it are slow tests."""
    return [
        pytest.param(backend, name, marks=() if name in names else pytest.mark.slow)
        for backend, names in quick.items()
        for name in CASES
    ]


@pytest.mark.parametrize(("backend", "name"), runs(numpy=CASES, c=["stores", "until", "recurrent", "views"]))
def test_a_gradient_agrees_with_finite_differences(backend, name):
    with tw.backend(backend):
        check_gradient(getattr(KERNELS, name), *arguments_of(name))


@pytest.mark.parametrize(("backend", "name"), runs(numpy=["loads", "carried", "cholesky", "shrink", "views"], c=[]))
def test_a_gradient_has_a_gradient(backend, name):
    kernel = getattr(KERNELS, name)
    with tw.backend(backend):
        check_gradient(tw.grad(kernel), *check_gradient(kernel, *arguments_of(name), directions=0), directions=1)
