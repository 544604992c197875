"""Each operator of the table, on the sample inputs with which PyTorch tests its own, against eager PyTorch.

The names are those of PyTorch's tests, which lead to the table's operators by decomposition.
"""

import random
from functools import cache

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tilewright.torch.compiler.table import TABLE

POINTWISE = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor ceil clamp copysign cos cosh div eq erf erfc erfinv exp exp2 expm1 floor fmax
    floor_divide fmin fmod ge gt hypot isinf isnan le lgamma log log10 log1p log2 logical_and logical_not logical_or
    logical_xor lt maximum minimum mul ne neg pow reciprocal remainder round rsqrt sigmoid sign signbit sin sinh sqrt
    sub tan tanh trunc where bool byte double half long clone fill full full_like scalar_tensor arange linspace eye
    masked_fill lerp nan_to_num tril .relu .gelu .elu .silu .hardswish .leaky_relu .softplus .glu .prelu
"""
VIEWS = """
    cat stack constant_pad_nd diagonal diagonal_scatter expand flip permute repeat reshape roll select select_scatter
    slice slice_scatter as_strided split_with_sizes squeeze unbind unfold unsqueeze view .pad .pixel_shuffle .unfold
"""
REDUCTIONS = """
    all amax amin any argmax argmin cumprod cumsum logsumexp max mean min prod sort sum topk std var var_mean softmax
    log_softmax linalg.vector_norm .layer_norm .group_norm .batch_norm .instance_norm .rms_norm .cross_entropy
"""
INDEXING = """
    __getitem__ gather index_add index_copy index_fill index_put index_select scatter scatter_add scatter_reduce
    take_along_dim .embedding .interpolate .grid_sample
"""
LIBRARY = """
    addmm baddbmm bmm einsum matmul mm .linear .scaled_dot_product_attention .conv1d .conv2d .conv3d .conv_transpose1d
    .conv_transpose2d .max_pool1d .max_pool2d .max_pool3d .avg_pool1d .avg_pool2d .avg_pool3d .adaptive_avg_pool2d
    .adaptive_max_pool2d
"""
NAMES = [
    f"nn.functional{name}" if name[0] == "." else name
    for name in (POINTWISE + VIEWS + REDUCTIONS + INDEXING + LIBRARY).split()
]
TYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-9, torch.float16: 1e-2, torch.bfloat16: 4e-2}


@cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def samples(name, dtype, most, gradients=False):
    """Calls of every variant of the name, with some of PyTorch's samples."""
    if name == "topk" and dtype not in (torch.float32, torch.float64):  # PyTorch gives ties in no particular order
        return
    if name == "nn.functional.interpolate" and dtype is torch.uint8:  # PyTorch's tracer already rounds otherwise
        return
    torch.manual_seed(0)
    for info in [info for info in database() if info.name == name and info.supports_dtype(dtype, "cpu")]:
        if gradients and not info.supports_autograd:
            continue
        found = list(info.sample_inputs_func(info, "cpu", dtype, gradients))
        found = [one for one in found if not one.kwargs.get("dropout_p") and not one.kwargs.get("sparse")]
        for sample in random.Random(f"{name} {dtype}").sample(found, min(most, len(found))):
            yield info.op, (sample.input, *sample.args), sample.kwargs


def check(calls, gradients=False):
    """Compiles all the calls as one graph, which is quicker than one for each."""
    leaves, tree = tree_flatten([(args, kwargs) for _, args, kwargs in calls])
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    inputs, copies = ([fresh(leaves[at]) for at in places] for _ in range(2))

    def function(*tensors):
        given = dict(zip(places, tensors))
        arguments = tree_unflatten([given.get(at, leaf) for at, leaf in enumerate(leaves)], tree)
        return tree_leaves([op(*args, **kwargs) for (op, _, _), (args, kwargs) in zip(calls, arguments)])

    want = function(*copies)
    torch.compiler.reset()
    torch.compiler.allow_in_graph(function)  # Dynamo would refuse the wrappers of some samples
    got = torch.compile(lambda *given: function(*given), backend="tilewright", dynamic=False, fullgraph=True)(*inputs)
    compare([*got, *inputs], [*want, *copies])
    assert list(map(steps, got)) == list(map(steps, want))
    if gradients and any(one.requires_grad for one in want):
        compare(gradient_of(got, inputs), gradient_of(want, copies))


def fresh(tensor):
    """A copy with the same strides."""
    storage = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().clone())
    return (
        storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        .detach()
        .requires_grad_(tensor.requires_grad)
    )


def steps(tensor):
    """The strides that count."""
    return [stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1 and tensor.numel()]


def gradient_of(results, inputs):
    torch.manual_seed(1)
    results = [one for one in results if one.requires_grad]
    weights = [torch.randn(one.shape, dtype=one.dtype) for one in results]
    return torch.autograd.grad(results, [one for one in inputs if one.requires_grad], weights, materialize_grads=True)


def compare(got, want):
    for ours, theirs in zip(got, want, strict=True):
        tolerance = TOLERANCES.get(theirs.dtype, 0)
        scale = float(theirs.detach().nan_to_num(0, 0, 0).abs().max()) if tolerance and theirs.numel() else 0
        scale = min(max(scale, 0.01), 100)  # where the true result is 0, PyTorch's is its rounding error
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("name", ["div", "cat", "var_mean", "index_put", "nn.functional.max_pool2d"])
def test_a_few_samples(name):
    check([call for dtype in (torch.float32, torch.int64) for call in samples(name, dtype, 2)])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_values_and_strides(name, backend):
    """Fewer in C, where each is a build."""
    calls = [call for dtype in TYPES for call in samples(name, dtype, 4 if backend == "numpy" else 1)]
    assert calls
    check(calls)


@pytest.mark.slow
@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("name", NAMES)
def test_gradients(name):
    if not (calls := list(samples(name, torch.float64, 6, gradients=True))):
        pytest.skip("it has no gradient")
    check(calls, gradients=True)


@pytest.mark.slow
def test_the_names_cover_the_table():
    """The others are the forms that decompositions use, and the gradients, which the tests above reach."""
    indirect = """
        _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _scaled_dot_product_flash_attention_for_cpu _to_copy
        _unsafe_index _unsafe_index_put alias avg_pool2d_backward avg_pool3d_backward convolution convolution_backward
        copy detach empty empty_permuted empty_strided index lift_fresh lift_fresh_copy max_pool2d_with_indices
        max_pool2d_with_indices_backward max_pool3d_with_indices max_pool3d_with_indices_backward new_empty_strided
        true_divide __lshift__ __rshift__
    """
    tested = {name.rpartition(".")[2] for name in NAMES} | set(indirect.split())
    assert {one.overloadpacket.__name__ for one in TABLE if one.namespace == "aten"} <= tested
