"""Arguments: how they bind, and what a wrong one is told."""

import contextvars
import inspect
import pickle
import pydoc
import threading

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.calls import kernel as kernels
from tilewright.calls import settings

MOD = tw.compile('''
const SCALE = 3
const TABLE = [[1, 2], [3, 4]]

fn triple(v):
    return v * SCALE

kernel scale[T: float](x: T[*B, C], gain: T[C] | None = None, by: T = 1, f: fn = identity) -> (y: T[*B, C]):
    """Multiplies rows."""
    parallel b in tiles(B), c in tiles(C):
        v = x[b, c] * by
        if gain is not None:
            v *= gain[c]
        y[b, c] = f(v)

kernel add(a: f32[*B], b: f32[*B]) -> (y: f32[*B]):
    parallel i in tiles(B):
        y[i] = a[i] + b[i]

kernel numbers(n: int, small: u8 = 0, half: f16 = 0, flag: bool = False, k: const int = 1) -> (y: f64[4]):
    y[0] = f64(n * k)
    y[1] = f64(small)
    y[2] = f64(half)
    y[3] = f64(flag)

kernel ramp(n: int, step: int = 1) -> (y: i64[P = n * 4 // step]):
    p = axis(P)
    y[p] = p

kernel resized(x: f32[N], factor: f32) -> (y: f32[N]):
    require factor > 0, "factor must be positive"
    i = axis(N)
    y[i] = x[i] * factor

kernel spelt(lambda: f32, type: f32 = 2, class: f32 = 3) -> (y: f32[1]):
    y[0] = lambda * type + class

kernel racy(places: i64[N]) -> (y: f32[1]):
    parallel i in range(N):
        y[places[i]] = 1
''')
X = np.arange(6, dtype=np.float32).reshape(2, 3)
GAIN = np.array([1, 10, 100], np.float32)


@pytest.fixture
def interpreter():
    with tw.backend("numpy"):
        yield


def test_optional_scalar_and_fn_arguments(backend):
    class Op:
        __tile_fn__ = MOD.triple

    for _ in range(2):  # planned, then cached
        np.testing.assert_array_equal(MOD.scale(X), X)
        for by in (2, 2.0, 3.0, np.float32(4), np.int64(5)):
            np.testing.assert_array_equal(MOD.scale(X, GAIN, by), X * GAIN * by)
        np.testing.assert_array_equal(MOD.scale(f=MOD.triple, x=X), X * 3)
        np.testing.assert_array_equal(MOD.scale(X, f=Op()), X * 3)
        np.testing.assert_array_equal(MOD.scale(-X, f="abs"), X)


def test_scalars_take_their_declared_types(backend):
    assert MOD.numbers(-(2**40), np.uint8(255), 0.1, np.True_, k=2).tolist() == [-(2**41), 255, np.float16(0.1), 1]
    assert MOD.numbers(7, 1, 0.3, False, k=2).tolist() == [14, 1, np.float16(0.3), 0]


@pytest.mark.parametrize("shape", [(3,), (0, 3), (2, 1, 4, 3)])
def test_a_group_takes_any_number_of_axes(backend, shape):
    x = np.random.default_rng(0).standard_normal(shape[::-1], np.float32).T[..., ::-1]
    np.testing.assert_array_equal(MOD.scale(x, GAIN), x * GAIN, strict=True)


def test_numpy_scalars_are_tensors_without_axes(backend):
    result = MOD.add(np.float32(1), np.array(2, np.float32))
    assert isinstance(result, np.ndarray) and result.shape == () and result == 3


def test_awkward_memory(backend):
    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(X.shape)
    unaligned[...] = X
    record = np.zeros(X.shape, [("tag", "u1"), ("value", "f4")])
    record["value"] = X
    frozen = np.frombuffer(X.tobytes(), np.float32).reshape(X.shape)
    for x in (X, unaligned, X.astype(">f4"), record["value"], frozen, X.view(np.recarray), tw.tensor(unaligned, "ab")):
        np.testing.assert_array_equal(np.asarray(MOD.add(x, X)), 2 * X, strict=True)
    np.testing.assert_array_equal(MOD.add(np.broadcast_to(GAIN, X.shape), X), X + GAIN)
    for out in (unaligned, X.astype(">f4"), record["value"]):
        assert MOD.add(X, X, out=out) is out
        np.testing.assert_array_equal(out, 2 * X)


def test_bf16(backend):
    x = X.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(MOD.scale(x, by=0.5), (X / 2).astype(ml_dtypes.bfloat16), strict=True)


def test_arrays_are_never_remembered(backend):
    x = X.copy()
    before = MOD.add(x, x)
    x += 1
    np.testing.assert_array_equal(MOD.add(x, x), before + 2)


def test_a_condition_on_a_float_is_checked_at_every_call(backend):
    for _ in range(2):
        assert MOD.resized(GAIN, 2.0).tolist() == [2, 20, 200] and MOD.resized(GAIN, 3.0)[0] == 3
        with pytest.raises(tw.ShapeError, match="positive"):
            MOD.resized(GAIN, -2.0)


def test_parameters_named_like_python_keywords(interpreter):
    assert MOD.spelt(5.0)[0] == 13
    assert MOD.spelt(**{"lambda": 1.0, "class": 0.0}, type=7.0)[0] == MOD.spelt(lambda_=2.0)[0] == 7
    assert list(inspect.signature(MOD.spelt).parameters)[:3] == ["lambda_", "type", "class_"]


def test_torch_in_gives_torch_out(backend):
    x = torch.arange(6.0).reshape(2, 3)
    assert torch.equal(MOD.scale(x, by=2.0), x * 2)
    assert torch.equal(MOD.scale(x.bfloat16(), by=2.0), x.bfloat16() * 2)
    out = torch.zeros(2, 3)
    assert MOD.scale(X, out=out) is out and torch.equal(out, x)
    with torch.no_grad():
        assert torch.equal(MOD.scale(torch.nn.Parameter(x)), x)


def test_any_dlpack_tensor(interpreter):
    class Foreign:
        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    np.testing.assert_array_equal(MOD.add(Foreign(), X), 2 * X, strict=True)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: MOD.add(X), TypeError, "add needs a value for b"),
        (lambda: MOD.add(X, X, X), tw.TileTypeError, "takes 2 arguments, and got 3(?s:.*)out="),
        (lambda: MOD.add(X, a=X), tw.TileTypeError, "two values for a"),
        (lambda: MOD.scale(X, gian=GAIN), tw.TileTypeError, "did you mean `gain`"),
        (lambda: MOD.add(X, [1.0]), tw.TileTypeError, "b must be an array(?s:.*)np.asarray"),
        (lambda: MOD.add(X, None), tw.TileTypeError, "b must be an array.*None"),
        (lambda: MOD.add(X, np.ma.array(X)), tw.TileTypeError, "masked"),
        (lambda: MOD.add(X, X.astype(float)), tw.TileTypeError, r"f32, and got f64(?s:.*)b.astype\(np.float32\)"),
        (lambda: MOD.add(X, X.astype(complex)), tw.TileTypeError, "complex128"),
        (lambda: MOD.scale(X.astype(int)), tw.TileTypeError, "i64, and scale needs T: float"),
        (lambda: MOD.scale(X, GAIN.astype(float)), tw.TileTypeError, "f32 in x and f64 in gain"),
        (lambda: MOD.scale(GAIN, X), tw.ShapeError, "1 axis, and got 2(?s:.*)x and gain swapped"),
        (lambda: MOD.resized(2.0, GAIN), tw.TileTypeError, "x and factor swapped"),
        (lambda: MOD.scale(np.float32(1)), tw.ShapeError, "at least 1 axis"),
        (lambda: MOD.scale(X, GAIN[:2]), tw.ShapeError, "3 and 2"),
        (lambda: MOD.add(X, X.T), tw.ShapeError, r"\(2, 3\) in a and \(3, 2\) in b"),
        (lambda: MOD.scale(X, by="2"), tw.TileTypeError, "by must be a number"),
        (lambda: MOD.scale(X, by=GAIN), tw.TileTypeError, r"an array of shape \(3,\)"),
        (lambda: MOD.scale(X, by=10**400), tw.TileTypeError, "too large"),
        (lambda: MOD.scale(X, f=np.tanh), tw.TileTypeError, "Python code cannot be compiled"),
        (lambda: MOD.scale(X, f="tahn"), tw.TileTypeError, "did you mean `tanh`"),
        (lambda: MOD.scale(X, f=[]), tw.TileTypeError, "must be a fn"),
        (lambda: MOD.triple(X), tw.TileTypeError, "only tile code can call"),
        (lambda: (MOD.numbers(1), MOD.numbers(1.0)), tw.TileTypeError, "n must be an integer"),
        (lambda: MOD.numbers(2**63), tw.TileTypeError, "does not fit in i64"),
        (lambda: MOD.numbers(1, 256), tw.TileTypeError, "0 to 255"),
        (lambda: MOD.numbers(1, flag="no"), tw.TileTypeError, "True or False"),
        (lambda: MOD.numbers(1, k=[1]), tw.TileTypeError, "k must be an integer"),
        (lambda: MOD.ramp(-1), tw.ShapeError, "negative"),
        (lambda: MOD.ramp(1, 0), tw.ShapeError, "by zero"),
        (lambda: MOD.ramp(2**62, 2**62), tw.ShapeError, "overflows"),
        (lambda: MOD.ramp(2**60), tw.ShapeError, "overflows"),
        (lambda: MOD.ramp(2**55), MemoryError, "allocate"),
        (lambda: MOD.add(X, X, backend="gpu"), tw.TileTypeError, '"c".*"numpy".*gpu'),
        (lambda: MOD.scale(torch.ones(2, requires_grad=True)), tw.TileTypeError, r"\.detach\(\)"),
        (lambda: MOD.scale(torch.ones(2, device="meta")), tw.TileTypeError, r"\.cpu\(\)"),
        (lambda: MOD.scael, AttributeError, "did you mean `scale`"),
        (lambda: tw.compile("ops.tile"), tw.TileTypeError, "tw.load"),
        (lambda: tw.load("const A = 1\n"), tw.TileTypeError, "tw.compile"),
    ],
)
def test_wrong_calls(interpreter, call, error, message):
    with pytest.raises(error, match=message):
        call()


def uses_interpreter(**options):
    """Only the interpreter finds this race."""
    try:
        MOD.racy(np.zeros(2, np.int64), **options)
    except tw.RaceError:
        return True
    return False


def test_the_backend_comes_from_the_call_then_the_context_then_the_environment(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_BACKEND", raising=False)
    assert not uses_interpreter() and uses_interpreter(backend="numpy")
    with tw.backend("numpy"):
        assert uses_interpreter() and not uses_interpreter(backend="c")
        seen = []
        thread = threading.Thread(target=contextvars.Context().run, args=[lambda: seen.append(uses_interpreter())])
        thread.start()
        thread.join()
        assert seen == [False]
    monkeypatch.setenv("TILEWRIGHT_BACKEND", "numpy")
    assert uses_interpreter()
    with tw.backend("c"):
        assert not uses_interpreter()
    monkeypatch.setenv("TILEWRIGHT_BACKEND", "fortran")
    with pytest.raises(tw.TileTypeError, match="TILEWRIGHT_BACKEND"):
        uses_interpreter()


def test_lanes_follow_the_target_and_a_bad_one_does_not_stop_the_interpreter(monkeypatch):
    kernel = tw.compile("kernel k() -> (y: i64[1]):\n    y[0] = lanes(f32)").k
    for target, lanes in [("portable64", 16), ("generic", 4), ("z80", 8)]:
        monkeypatch.setenv("TILEWRIGHT_TARGET", target)
        assert kernel(backend="numpy")[0] == lanes
    with pytest.raises(tw.BuildError, match="z80"):
        kernel(backend="c")


def test_plans_are_reused_and_bounded(interpreter, monkeypatch):
    prepared, prepare = [], settings.prepare
    monkeypatch.setattr(settings, "prepare", lambda *arguments: prepared.append(1) or prepare(*arguments))
    monkeypatch.setattr(kernels, "MAX_PLANS", 4)
    kernel = tw.compile("kernel k(x: f32[N], s: f32) -> (y: f32[N]):\n    i = axis(N)\n    y[i] = x[i] * s").k
    for size in range(10):
        for factor in (1.0, 2.0):
            assert kernel(np.ones(size, np.float32), factor).sum() == size * factor
    assert len(prepared) == 10 and len(kernel._plans) == 4


def test_help_and_module_contents():
    signature = "(x: T[*B, C], gain: T[C] | None = None, by: T = 1, f: fn = 'identity', *, out=None, backend=None)"
    assert str(inspect.signature(MOD.scale)).replace("1.0", "1") == f"{signature} -> (y: T[*B, C])"
    assert "Multiplies rows." in (page := pydoc.render_doc(MOD.scale)) and "out=None" in page
    assert (MOD.SCALE, MOD.TABLE) == (3, ((1, 2), (3, 4))) and {"scale", "triple", "SCALE"} <= set(dir(MOD))
    assert MOD.scale is MOD.scale and isinstance(MOD.scale, tw.Kernel) and isinstance(MOD, tw.Module)


def test_pickles_need_no_files(interpreter, tmp_path):
    (tmp_path / "helper.tile").write_text("layout P[B](k, n) = [n // B, k, n % B]\nfn half(v): return v / 2\n")
    main = "from helper import half, P\nkernel k(x: f32[N]) -> (y: f32[N]):\n    i = axis(N)\n    y[i] = half(x[i])\n"
    (tmp_path / "main.tile").write_text(main)
    module = tw.load(tmp_path / "main.tile")
    saved = pickle.dumps((module, module.k, module.half, module.P, module.P[2], tw.NHWC))
    for file in tmp_path.glob("*.tile"):
        file.unlink()
    restored, kernel, half, family, layout, builtin = pickle.loads(saved)
    assert kernel is restored.k and kernel(GAIN).tolist() == [0.5, 5, 50]
    np.testing.assert_array_equal(MOD.scale(X, f=half), X / 2)
    assert family[2] == layout == module.P[2] and builtin == tw.NHWC
