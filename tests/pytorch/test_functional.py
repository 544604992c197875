"""The differentiable ops against PyTorch's own. The kernels' arithmetic has its tests under ops/."""

import pytest
import torch
import torch.nn.functional as F
import train_digits
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw
import tilewright.torch as twt

IMAGE = (2, 4, 7, 6)
CASES = [
    ("conv2d", [IMAGE, (6, 4, 3, 2), (6,)], {"stride": (2, 1), "padding": [1, 2], "dilation": (1, 2)}),
    ("conv2d", [IMAGE, (8, 1, 3, 3)], {"groups": 4, "padding": "same"}),
    ("conv2d", [IMAGE[1:], (6, 2, 1, 1), (6,)], {"groups": 2, "padding": "valid"}),
    ("conv2d", [(0, 4, 7, 6), (3, 4, 3, 3), (3,)], {}),
    (
        "conv_transpose2d",
        [IMAGE, (4, 3, 3, 2), (6,)],
        {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2},
    ),
    ("conv_transpose2d", [IMAGE[1:], (4, 2, 2, 2)], {"dilation": 3, "output_padding": 2}),
    *(("linear", [x, (3, 5), (3,)], {}) for x in [(5,), (4, 5), (2, 4, 5), (0, 5)]),
    *(("linear", [(4, 5), (3, 5), bias], {}) for bias in [(), (1,), (4, 1), (4, 3)]),
    ("linear", [(2, 4, 5), (5,)], {}),
    *(("matmul", [a, b], {}) for a in [(5,), (4, 5), (2, 1, 4, 5)] for b in [(5,), (5, 3), (3, 5, 2)]),
    ("matmul", [(2, 1, 3, 4, 5), (1, 2, 1, 5, 2)], {}),
    ("matmul", [(1, 4, 0), (0, 0, 2)], {}),
    *(
        (name, [x], {"dim": dim})
        for name in ("softmax", "log_softmax")
        for x, dim in [(IMAGE, 1), ((3, 4), -1), ((), 0)]
    ),
]


def name_of(case):
    return f"{case[0]}{case[1]}"


def leaves(shapes, layout=torch.contiguous_format, dtype=torch.float64):
    torch.manual_seed(0)
    made = [torch.randn(shape, dtype=dtype) for shape in shapes]
    return [(one.to(memory_format=layout) if one.ndim == 4 else one).requires_grad_() for one in made]


def both_directions(function, inputs, options):
    y = function(*inputs, **options)
    dy = torch.arange(y.numel(), dtype=y.dtype).reshape(y.shape).cos()
    return y, *torch.autograd.grad(y, [one for one in inputs if one.requires_grad], dy)


def reference(name):
    return torch.matmul if name == "matmul" else getattr(F, name)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_results_and_gradients(interpreter, case, layout):
    name, shapes, options = case
    inputs = leaves(shapes, layout)
    found = both_directions(getattr(twt, name), inputs, options)
    assert_close(found, both_directions(reference(name), inputs, options))
    if name != "matmul" and found[0].ndim == 4:
        assert found[0].is_contiguous(memory_format=layout) and found[1].is_contiguous(memory_format=layout)


def test_padding_that_pytorch_lacks(interpreter):
    inputs = leaves([IMAGE, (3, 4, 3, 3), (3,)])
    expected = both_directions(lambda x, *rest: F.conv2d(F.pad(x, (0, 1, 1, 1)), *rest, stride=2), inputs, {})
    for padding in "same", ((1, 1), (0, 1)):
        assert_close(both_directions(twt.conv2d, inputs, {"stride": 2, "padding": padding}), expected)


def loss(library, x, filters, bias, weight):
    x = library.conv2d(x, filters, bias, stride=2, padding=1)
    x = library.softmax(library.conv_transpose2d(x, filters, stride=2), dim=1)
    x = (torch if library is F else library).matmul(x.mT, x[0])
    return library.log_softmax(library.linear(x[..., :3], weight, bias), dim=-1).sin().mean()


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.name())
        return function(*args, **kwargs or {})


SHAPES = [IMAGE, (5, 4, 3, 3), (5,), (5, 3)]


def test_pytorch_does_none_of_the_arithmetic(interpreter):
    for name, shapes, options in CASES:
        with Recorder() as recorder:
            both_directions(getattr(twt, name), leaves(shapes), options)
        theirs = [one for one in recorder.names if not one.startswith("tilewright::")]
        assert len(theirs) < len(recorder.names)
        assert not [one for one in theirs if any(word in one for word in ("conv", "mm", "mv", "dot", "sum", "softmax"))]


def test_only_the_gradients_that_are_needed_are_computed(interpreter):
    x, weight, bias = leaves(SHAPES[:3])
    with Recorder() as recorder:
        both_directions(twt.conv2d, [x.detach(), weight, bias.detach()], {})
    assert {one for one in recorder.names if "tilewright" in one} == {
        "tilewright::conv",
        "tilewright::conv_grad_weight",
    }


@pytest.mark.parametrize("layout, dynamic", [(torch.contiguous_format, False), (torch.channels_last, True)])
def test_all_of_them_compile_as_one_graph(interpreter, layout, dynamic):
    compiled = torch.compile(lambda *inputs: loss(twt, *inputs), backend="aot_eager", fullgraph=True, dynamic=dynamic)
    inputs = leaves(SHAPES, layout)
    assert_close(both_directions(compiled, inputs, {}), both_directions(lambda *inputs: loss(F, *inputs), inputs, {}))


def test_traced_shapes_and_strides_are_the_real_ones(interpreter):
    with torch._subclasses.CrossRefFakeMode():
        for name, shapes, options in CASES:
            found = both_directions(getattr(twt, name), leaves(shapes, torch.channels_last), options)
            assert [one.shape for one in found[1:]] == shapes


def test_bfloat16_bias_gradients_are_summed_in_f32(backend):
    bias = torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
    twt.linear(torch.ones(4096, 1).bfloat16(), torch.ones(2, 1).bfloat16(), bias).sum().backward()
    assert bias.grad.tolist() == [4096, 4096]


@pytest.mark.parametrize(
    "name, shapes, options, text",
    [
        ("conv2d", [IMAGE, (3, 5, 3, 3)], {}, "input has 4 channels"),
        ("conv2d", [IMAGE, (3, 4, 9, 9)], {}, "the filter covers"),
        ("conv2d", [(7, 6), (3, 4, 3, 3)], {}, "input must have the axes"),
        ("conv_transpose2d", [IMAGE, (4, 4, 3, 3)], {"output_padding": 1}, "smaller than stride"),
        ("linear", [(2, 3), (3, 2)], {}, "in_features"),
        ("matmul", [(2, 3), (2, 3)], {}, "one size for K"),
        ("softmax", [(2, 3)], {"dim": 2}, "no axis 2"),
    ],
)
def test_mistakes(name, shapes, options, text):
    with pytest.raises(tw.ShapeError, match=text):
        getattr(twt, name)(*leaves(shapes), **options)


@pytest.mark.parametrize("layout", ["channels-last", pytest.param("NCHW", marks=pytest.mark.slow)])
def test_training_tracks_pytorch(layout):
    with tw.backend("c"):
        ours, theirs = (train_digits.train(library, train_digits.LAYOUTS[layout], epochs=3) for library in (twt, F))
    assert_close(ours.losses, theirs.losses, rtol=0, atol=1e-3)
    assert ours.losses[0, 0] > 2 and ours.accuracy > 0.9


@pytest.mark.parametrize("name, shapes", [("linear", [(2, 3), (2, 3), (2,)]), ("matmul", [(2, 1, 2, 3), (2, 3, 1)])])
def test_products_have_second_derivatives(interpreter, name, shapes):
    assert torch.autograd.gradgradcheck(getattr(twt, name), leaves(shapes), fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", [CASES[0], CASES[4], CASES[7], ("matmul", [(4, 5), (5,)], {}), CASES[-2]], ids=name_of)
def test_autocast_gives_the_types_that_pytorch_gives(interpreter, case, dtype):
    name, shapes, options = case
    inputs = leaves(shapes, dtype=torch.float32)
    with torch.autocast("cpu", dtype):
        found, expected = (both_directions(one, inputs, options) for one in (getattr(twt, name), reference(name)))
        assert getattr(twt, name)(*leaves(shapes), **options).dtype == torch.float64
    assert_close(found, expected, rtol=0.03, atol=0.06)


@pytest.mark.parametrize("case", [CASES[0], CASES[4], CASES[-2]], ids=name_of)
def test_convolutions_and_softmax_have_second_derivatives(interpreter, case):
    name, shapes, options = case
    function = getattr(twt, name)
    assert torch.autograd.gradgradcheck(lambda *inputs: function(*inputs, **options), leaves(shapes), fast_mode=True)


@pytest.mark.parametrize(
    "options, error, text",
    [
        ({"stride": 1.5}, tw.TileTypeError, "stride must be an integer"),
        ({"stride": 0}, tw.ShapeError, "stride must be at least 1"),
        ({"stride": 2**70}, tw.ShapeError, "stride must fit"),
        ({"groups": torch.tensor(1)}, tw.TileTypeError, "groups must be an integer"),
        ({"padding": "full"}, tw.TileTypeError, "padding must be"),
        ({"padding": (1, 2, 3)}, tw.ShapeError, "padding must be"),
        ({"padding": ((1, 2, 3), 1)}, tw.ShapeError, "a pair"),
    ],
)
def test_bad_options(options, error, text):
    with pytest.raises(error, match=text):
        twt.conv2d(*leaves(SHAPES[:2]), **options)
