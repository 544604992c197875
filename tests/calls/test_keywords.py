"""Constants at load, type variables by keyword, and 0-d arrays as scalars."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from language.support import floats, module, same

import tilewright as tw
from tilewright.torch import custom_op

SCALED = """
const BY = 2
const TWICE = 2 * BY
const TAPS = [1, 1]
const FLIP = False

kernel f(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        k = axis(TAPS.shape[0])
        y[i] = where(FLIP, -1, 1) * TWICE * x[i] * sum(TAPS[k], k)
"""


@pytest.mark.usefixtures("backend")
def test_constants_are_as_if_the_text_had_them(tmp_path):
    path, x = tmp_path / "scaled.tile", np.float32([1, -2, 3])
    path.write_text(SCALED)
    changed = {"BY": np.float32(-0.25), "TAPS": np.array([1, 2, 4]), "FLIP": True}
    for mod in (tw.load(path, constants=changed), tw.compile(SCALED, constants=changed)):
        assert (mod.BY, mod.TWICE, mod.TAPS, mod.FLIP) == (-0.25, -0.5, (1, 2, 4), True)
        same(mod.f(x), 3.5 * x)
        same(pickle.loads(pickle.dumps(mod.f))(x), 3.5 * x)
    same(tw.load(path, lazy=True, constants={"BY": 3}).f(x), 12 * x)
    same(tw.load(path).f(x), 8 * x)


def test_constants_are_part_of_a_kernels_identity_and_of_its_pickle():
    modules = [tw.compile(SCALED, constants={"BY": by}) for by in (2, 1, 1.0, True)]
    identities = [mod.f._template.identity for mod in modules]
    assert identities[0] == tw.compile(SCALED).f._template.identity and len(set(identities)) == 4
    assert [type(pickle.loads(pickle.dumps(mod)).BY) for mod in modules] == [int, int, float, bool]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"TAP": 1}, "has no constant TAP\nnote: did you mean `TAPS`"),
        ({"f": 1}, "has no constant f"),
        ({"BY": "3"}, "BY must be a number, a bool or a table"),
        ({"BY": 2**2000}, "over the limit"),
        ({"TAPS": [[1], [2, 3]]}, "should have 1 item"),
        ({"TAPS": 3}, "has no .shape"),
        ([("BY", 1)], "must be a dict"),
    ],
)
def test_wrong_constants(constants, message):
    with pytest.raises(tw.TileError, match=message):
        tw.compile(SCALED, constants=constants)


CASTS = """
kernel cast[T: number, U: float](x: T[N], by: f32 = 1, shift: const int = 0) -> (y: U[N]):
    parallel i in tiles(N):
        y[i] = x[i] * by + shift

kernel rounded(x: f32[N]) -> (y: f32[N]):
    y = cast(cast(x, U=f16))
"""


@pytest.mark.usefixtures("backend")
def test_a_type_variable_by_keyword():
    mod, x = module(CASTS), floats(9)
    for dtype in (np.float16, ml_dtypes.bfloat16) * 4:  # the later calls are replayed
        same(mod.cast(x, U=dtype), x.astype(dtype), dtype)
    assert mod.cast(x, U="f16", T=None).dtype == np.float16
    assert mod.cast(torch.from_numpy(x), U=torch.bfloat16).dtype == torch.bfloat16
    same(mod.rounded(x), x.astype(np.float16), np.float32)


def test_a_type_variable_reaches_the_tools():
    cast, x = module(CASTS).cast, floats(9)
    assert "y: f16" in cast.emit(x, U=np.float16, stage="ir")
    assert tw.compare(cast, x, U=np.float16).difference == 0
    op = pickle.loads(pickle.dumps(custom_op(cast, U=torch.float16)))
    same(op(torch.from_numpy(x)), x.astype(np.float16), np.float16)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "as in U=np.float32"),
        ({"U": np.int8}, "U: float cannot be i8"),
        ({"U": 3}, "U must be an element type"),
        ({"U": "f32", "T": "f64"}, "x must have elements of type f64"),
        ({"U": "f32", "out": np.empty(9)}, "out must have elements of type f32"),
    ],
)
def test_wrong_type_variables(keywords, message):
    with pytest.raises(tw.TileTypeError, match=message):
        module(CASTS).cast(floats(9), **keywords)


@pytest.mark.usefixtures("backend")
def test_a_0d_array_is_a_scalar():
    cast, x, by = module(CASTS).cast, np.float32([1, 2]), np.array(0.0)
    for n in range(6):  # no recording may keep an earlier value
        by[()] = n
        same(cast(x, by, np.array(1), U="f32"), x * n + 1)
        same(cast(x, torch.tensor(n), shift=1, U="f32"), x * n + 1)
    with pytest.raises(tw.TileTypeError, match="shift must be an integer"):
        cast(x, shift=np.array(0.5), U="f32")
    with pytest.raises(tw.TileTypeError, match="requires grad"):
        cast(x, torch.ones((), requires_grad=True), U="f32")
