"""Type rules, what is rejected when, and the shape of the IR."""

import dataclasses
from pathlib import Path

import pytest

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import LayoutError, RaceError, ShapeError, TileTypeError
from tilewright.dsl.ir.printer import format_kernel
from tilewright.dsl.ir.verifier import InvalidIR, verify
from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.module import load_file, load_text
from tilewright.dsl.signature import Choice
from tilewright.dsl.types import DType

PROGRAMS = Path(__file__).parent.parent / "programs"
TENSORS = ", ".join(f"x_{dtype}: {dtype}[N]" for dtype in DType)
LOADS = "".join(f"    {dtype}_ = x_{dtype}[i]\n" for dtype in DType)

TYPES = {
    "f32": "0.0; 1 / N; f16_; bf16_ + 1; i64_ + f32_; i32_ / i32_; i64_ * 0.5; sqrt(i32_); f16(f64_); bool_ * 0.5",
    "f64": "f32_ + f64_; f64_ * (1 / N); where(bool_, f64_, 0); dot(f64_, i32_, i); u64_ + f64_",
    "i32": "u8_; i16_ * u16_; i32_ + 1; bool_ + bool_; -bool_; i8(f32_); sum(u8_, i); where(bool_, 1, 0) + i32_",
    "i64": "0; int(f32_); i32_ + N; u32_ + i64_; sum(bool_, i); cumsum(bool_, i); argmax(f32_, i); round(i64_)",
    "u32": "u32_ + 1; u32_ >> 3; bitcast(f32_, u32); u32_ * 0x9E3779B9; cdiv(u32_, 2)",
    "u64": "u32_ + u64_; u64_ ^ 0xFFFFFFFFFFFFFFFF; u64(-1)",
    "bool": "f32_ < 1; bool_ & bool_; ~bool_; isnan(f32_); any(bool_, i); bool(f32_); 0 < i < N; f32 == f64",
}


@pytest.mark.parametrize("dtype", TYPES)
def test_result_types(dtype, specialise):
    cases = TYPES[dtype].split("; ")
    body = "".join(f"    v{n} = {case}\n" for n, case in enumerate(cases))
    kernel = specialise(f"kernel f({TENSORS}):\n    i = axis(N)\n{LOADS}{body}")
    found = [str(step.var.dtype) for step in kernel.body if isinstance(step, ir.Assign) and step.var.name[:1] == "v"]
    assert dict(zip(cases, found)) == dict.fromkeys(cases, dtype)


@pytest.mark.parametrize(
    "case", ["u32_ + i32_", "u64_ < i64_", "u32_ + -1", "f32_ << 1", "not i", "i and bool_", "2**63"]
)
def test_type_errors(case):
    with pytest.raises(TileTypeError):
        load_text(f"kernel f({TENSORS}):\n    i = axis(N)\n{LOADS}    v = {case}\n")


GENERIC = """
kernel plain(x: f32[N, C, H, W] in NCHW):
    pass

kernel f[T: float, L: layout(n, c, h, w)](x: T[N, C, H, W] in L, bias: T[C] | None = None, k: const int = 1):
    {}
"""
GOOD = {"types": (("T", DType.f32),), "layouts": (("L", BUILTIN_LAYOUTS["NCHW"]),), "arguments": (("k", 7),)}


@pytest.mark.parametrize(
    ("body", "change", "error"),
    [
        ("v = bitcast(x[0, 0, 0, 0], u32)", {"types": (("T", DType.f64),)}, TileTypeError),
        ("plain(x)", {"layouts": (("L", BUILTIN_LAYOUTS["NHWC"]),)}, LayoutError),
        ("t = reshape(x, N, C * H * W)", {"layouts": (("L", BUILTIN_LAYOUTS["nChw8c"]),)}, LayoutError),
        ("v = bias[0]", {"absent": frozenset({"bias"})}, TileTypeError),
        ("if k == 7: v = 1\n    w = v", {"arguments": (("k", 1),)}, TileTypeError),
        ("if L == NHWC: v = N.start", {"layouts": (("L", BUILTIN_LAYOUTS["NHWC"]),)}, TileTypeError),
        ("for i in tiles(N, k): pass", {"arguments": (("k", 0),)}, ShapeError),
        ("require T == f32", {"types": (("T", DType.f16),)}, ShapeError),
    ],
)
def test_what_depends_on_the_call_is_checked_at_the_call(body, change, error, specialise):
    assert specialise(GENERIC.format(body), **GOOD).name == "f"
    kernel = load_text(GENERIC.format(body)).names["f"]
    with pytest.raises(error):
        kernel.specialise(Choice(**GOOD | change))


@pytest.mark.parametrize(
    "body",
    [
        "v = x[0, 0, 0, 0] & 1",
        "if k > 1: v = misspelt",
        "if k > 1: v = N.start\n    else: v = C.stop",
        "require bias is not None\n    v = bias[0.5]",
    ],
)
def test_what_is_wrong_for_every_call_is_rejected_at_load(body):
    with pytest.raises(TileTypeError):
        load_text(GENERIC.format(body))


def parallel(body, header="i in tiles(N)"):
    return f"kernel f(x: i64[N], mut y: i64[N], mut z: i64[M]):\n    parallel {header}:\n        {body}\n"


@pytest.mark.parametrize(
    ("body", "is_open"),
    [
        ("y[i] = x[i]", True),
        ("atomic z[x[i]] += 1", True),
        ("y[i] = i - i.start", False),
        ("y[i] = cumsum(x[i], i)", False),
        ("y[i] = dot(x[i], x[i], i)", False),
        ("scratch t: f32[i]", False),
        ("atomic y[0] += 1", False),
        ("for k in tiles(i, 4): y[k] = 1", False),
    ],
)
def test_the_compiler_picks_a_tile_size_only_where_nobody_can_tell(body, is_open, specialise):
    size = specialise(parallel(body)).body[0].ranges[0].size
    assert size is None if is_open else size.value == 64


@pytest.mark.parametrize(
    "body",
    [
        "y[0] = 1 if n == 0",
        "if n == 0: y[0] = 1",
        "for k in range(x[n]): y[k] = 1",
        "k = 0\n        while k < n: k += 1\n        y[k] = 1",
        "scratch t: i64[1]\n        t[0] = n\n        y[t[0]] = 1",
        "k = axis(n, n + 1)\n        y[k] = 1",
    ],
)
def test_a_store_that_may_not_race_is_left_to_the_interpreter(body, specialise):
    assert specialise(parallel(body, "n in range(N)")).body[0].parallel


@pytest.mark.parametrize(
    "body",
    ["y[x[0]] = n", "for k in range(N): y[k] = n", "scratch t: f32[1]\n        parallel m in range(N): t[0] = m"],
)
def test_certain_races(body):
    with pytest.raises(RaceError):
        load_text(parallel(body, "n in range(N)"))


def test_a_single_iteration_cannot_race(specialise):
    assert specialise(parallel("y[n] = 1", "n in range(N), m in range(1), i in tiles(8, 8)")).body[0].parallel
    with pytest.raises(RaceError, match="parallel i"):
        load_text(parallel("y[n] = 1", "n in range(N), i in tiles(9, 8)"))


def test_unchecked_covers_one_loop_and_the_parallel_loops_inside_it(specialise):
    source = """
    kernel f(at: i64[N], mut y: f32[M, M]):
        unchecked parallel n in range(N):
            for k in range(1):
                parallel m in range(M):
                    y[at[n], m] = 1
        parallel unchecked in range(M):
            y[unchecked, 0] = 2
    """
    outer, after = specialise(source).body
    (between,) = outer.body
    assert [loop.unchecked for loop in (outer, between, between.body[0], after)] == [True, False, True, False]


def test_unchecked_does_not_excuse_a_certain_race():
    with pytest.raises(RaceError):
        load_text(parallel("y[0] = n", "n in range(N)").replace("parallel", "unchecked parallel"))


def test_an_axis_may_index_another_size_only_where_that_is_excused(specialise):
    with pytest.raises(ShapeError, match="runs over N"):
        load_text(parallel("for k in tiles(i, 4): y[k] = z[k]"))
    for source in (parallel("y[i] = z[i] else 0"), parallel("z[i] = 1 if i < M"), parallel("z[i + 0] = 1")):
        assert specialise(source).name == "f"
    assert specialise(parallel("z[i] = 1") + "    require N <= M\n").prologue[-1].error is ShapeError


@pytest.mark.parametrize(
    ("before", "after", "groups"),
    [
        ("A, B, C]", "A * B, C", [(2, 1), (1, 1)]),
        ("A, 6, C] in Blocked", "A, 2, 3, 1, C", [(1, 1), (1, 2), (0, 1), (1, 1)]),
        ("A, B, C]", "A, 2, B // 2, C", [(1, 1), (1, 2), (1, 1)]),
        ("A, 1, B, C] in NHWC", "A, B * C", [(1, 1), (1, 0), (2, 1)]),
        ("A, B, C, D] in NHWC", "A, B, C * D", [(1, 1), (1, 1), (2, 1)]),
    ],
)
def test_reshape_finds_the_finest_groups(before, after, groups, specialise):
    source = f"layout Blocked(a, b, c) = [c // 4, a, b, c % 4]\nkernel f(x: f32[{before}):\n    t = reshape(x, {after})"
    assert list(specialise(source).body[0].groups) == groups


def test_a_view_of_a_group_still_knows_its_storage():
    with pytest.raises(LayoutError, match="NHWC"):
        load_text(
            "kernel flat(x: f32[*B, C]):\n    t = reshape(x, B * C)\n"
            "kernel f(x: f32[N, C, H, W]):\n    flat(relayout(x, NHWC))\n"
        )


def test_a_call_fills_an_untouched_output_directly():
    kernel = load_file(PROGRAMS / "pipeline.tile").names["classify"].specialise(Choice())
    assert [type(step) for step in kernel.body] == [ir.Alloc, ir.Copy, ir.View, ir.Loop]
    assert kernel.body[-1].body[-1].tensor is kernel.tensors[-1]


def test_a_kernels_own_require_comes_before_its_output_sizes(specialise):
    kernel = specialise('kernel f(x: f32[N], step: int) -> (y: f32[N // step]):\n    require step > 0, "too small"\n')
    assert kernel.prologue[1].message[0] == "too small"


def test_the_text_form():
    assert format_kernel(load_file(PROGRAMS / "rows.tile").names["swiglu"].specialise(Choice())).splitlines()[-4:] == [
        "  body:",
        "    parallel r in tiles(0, B, auto), h in tiles(0, H, auto):",
        "      v: f32[r, h] = x[r, h]",
        "      y[r, h] = (v / (1.0:f32 + exp(neg(v)))) * x[r, H + h]",
    ]


def test_the_verifier_catches_broken_ir(specialise):
    kernel = specialise("kernel f(x: f32[N]) -> (y: f32[N]):\n    i = axis(N)\n    v = x[i]\n    y[i] = v\n")
    axis, assign, store = kernel.body
    faults = {
        "before it is set": (axis, store),
        "not in scope": (assign, store),
        "two places": (axis, assign, assign),
        "read-only": (axis, assign, dataclasses.replace(store, tensor=kernel.tensors[0])),
        "is i64, not f32": (axis, dataclasses.replace(assign, value=store.indices[0])),
        "not in a sequential loop": (ir.Break(kernel.span),),
    }
    for message, body in faults.items():
        with pytest.raises(InvalidIR, match=message):
            verify(dataclasses.replace(kernel, body=body))
