"""The sample inputs with which PyTorch tests its own ops."""

from functools import cache

import pytest
import torch
from torch_reference import assert_close

import tilewright as tw
from tilewright import ops

NAMES = [
    "adaptive_avg_pool2d",
    "add",
    "avg_pool2d",
    "batch_norm",
    "cross_entropy",
    "embedding",
    "gelu",
    "group_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "max_pool2d",
    "mul",
    "pad",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "tanh",
]
TYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def samples(name, dtype):
    """Positional and keyword arguments, without the two options that ops refuse."""
    torch.manual_seed(0)
    for info in database():
        if info.name.removeprefix("nn.functional.") == name and info.supports_dtype(dtype, "cpu"):
            for sample in info.sample_inputs("cpu", dtype):
                arguments = [sample.input, *sample.args]
                if name == "embedding":  # its samples put the weight first
                    arguments.reverse()
                options = {key: value for key, value in sample.kwargs.items() if key != "return_indices"}
                if not options.get("dropout_p"):
                    yield arguments, options


def copied(value, widen):
    if not isinstance(value, torch.Tensor):
        return value
    return value.float() if widen and value.dtype in (torch.float16, torch.bfloat16) else value.clone()


def check(name, dtype, arguments, options):
    outcomes = []
    for function in (getattr(ops, name), getattr(torch.nn.functional, name, None) or getattr(torch, name)):
        widen = bool(outcomes)
        args = [copied(one, widen) for one in arguments]
        result = function(*args, **{key: copied(one, widen) for key, one in options.items()})
        outcomes.append([result, *args])  # some ops change their arguments
    assert outcomes[0][0].dtype == dtype
    description = f"{name} {[getattr(one, 'shape', one) for one in arguments]} {options}"
    for ours, theirs in zip(*outcomes):
        if isinstance(ours, torch.Tensor):
            array = tw.tensor(ours, [f"a{axis}" for axis in range(ours.ndim)])
            assert_close(array, theirs.numpy(), scale=5, message=description)


def check_some(name, dtype, most):
    cases = list(samples(name, dtype))
    assert cases
    # An odd step does not fall in with the period of the options.
    for arguments, options in cases[:: len(cases) // most | 1]:
        check(name, dtype, arguments, options)


@pytest.mark.parametrize("name", NAMES)
def test_samples_on_the_interpreter(name):
    with tw.backend("numpy"):
        check_some(name, torch.float32, most=150)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_sample_on_the_interpreter(name, dtype):
    with tw.backend("numpy"):
        check_some(name, dtype, most=10**6)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_samples_in_c(name):
    with tw.backend("c"):
        check_some(name, torch.float32, most=30)
