"""Calls an op and PyTorch's function of the same name with the same arguments, and compares the results."""

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

from tilewright import ops

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
# Relative to the largest expected element.
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-5, "float64": 1e-12}


def rand(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def to_torch(value):
    """A copy of an array as a torch tensor, in float32 if it has 16-bit floats. Other values pass."""
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(np.array(value, np.float32 if "float16" in value.dtype.name else value.dtype, order="C"))


def expected_from_torch(name, *args, **kwargs):
    function = getattr(F, name, None) or getattr(torch, name)
    return function(*map(to_torch, args), **{key: to_torch(value) for key, value in kwargs.items()}).numpy()


def assert_close(result, expected, scale=1, message=""):
    result, expected = np.asarray(result), np.asarray(expected)
    assert result.shape == expected.shape, message
    tolerance = TOLERANCES.get(result.dtype.name, 0) * scale
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * max(largest, 1e-2), err_msg=message)


def matches_torch(name, *args, **kwargs):
    expected = expected_from_torch(name, *args, **kwargs)
    result = getattr(ops, name)(*args, **kwargs)
    options = [getattr(one, "shape", one) for one in (*args, *kwargs.items())]
    assert_close(result, expected, message=f"{name}{options}"[:500])
    return result
