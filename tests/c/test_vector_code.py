"""What is emitted: only the definitions in use, and the intended instructions, also for CPUs that cannot run here."""

import platform
import re
import shutil
import subprocess

import pytest
from c.vector_harness import AT, TARGET, Build, N, Program, X, Y, fitting

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.dsl.types import DType

F32 = DType.f32
ROWS = [c.cast("int64_t *", c.Token("arrays")[index]) for index in (2, 3)]


def loaded(v, lanes, count, dtype=F32):
    return [v.load(X + index * lanes, dtype, lanes) for index in range(count)]


def applied(op, count=1):
    return F32, lambda v, lanes: v.store(Y, v.apply(op, F32, lanes, loaded(v, lanes, count)), F32, lanes)


def widened(dtype):
    return dtype, lambda v, lanes: v.store(Y, v.cast(v.load(X, dtype, lanes), dtype.compute, F32, lanes), F32, lanes)


# The type of x and a statement; then a pattern for avx2, avx512 and neon.
CASES = [
    (*applied("muladd", 3), r"vfmadd\d+ps.*ymm", r"vfmadd\d+ps.*zmm", r"fmla\sv\d+\.4s"),
    (*applied("maximum", 2), r"vmaxps.*ymm", r"vmaxps.*zmm", r"fmax\sv\d+\.4s"),
    (*applied("sqrt"), r"vsqrtps.*ymm", r"vsqrtps.*zmm", r"fsqrt\sv\d+\.4s"),
    (*applied("floor"), r"vroundps\s\$9", r"vrndscaleps\s\$9", r"frintm\sv\d+\.4s"),
    (*applied("exp"), r"vpslld.*ymm", r"vscalefps.*zmm", r"shl\sv\d+\.4s"),
    (*widened(DType.u8), r"vpmovzxbd.*ymm", r"vpmovzxbd.*zmm", r"cvtf\sv\d+\.4s"),
    (*widened(DType.f16), r"vcvtph2ps.*ymm", r"vcvtph2ps.*zmm", r"v\d+\.4s"),
    (
        F32,
        lambda v, lanes: v.store(Y, v.load(X, F32, lanes, N), F32, lanes, N),
        r"vmaskmovps.*ymm",
        r"vmovups\s%zmm\d+, \(%\w+\) ?\{%k",
        r"str\sq",
    ),
    (
        F32,
        lambda v, lanes: c.call(v.transposer(F32, F32, lanes), Y, ROWS[0], X, ROWS[1], lanes, N),
        r"vunpck.*ymm",
        r"vunpck.*zmm",
        r"zip1\sv\d+\.4s",
    ),
]


def compilers():
    x86 = ("gcc", "clang") if platform.machine() == "x86_64" else ()
    wanted = [(compiler, target) for compiler in x86 for target in ("avx2", "avx512")]
    wanted.append(("gcc" if platform.machine() == "aarch64" else "aarch64-linux-gnu-gcc", "neon"))
    return [(compiler, target) for compiler, target in wanted if shutil.which(compiler)]


def assembled(program):
    """The assembly of each snippet, which the assembler has accepted."""
    assembly = program.compile("-S", "-o", "-")
    command = [
        *program.build.compiler,
        *program.build.target.flags,
        "-c",
        "-xassembler",
        "-",
        "-o",
        program.folder / "o",
    ]
    subprocess.run(command, input=assembly, text=True, check=True)
    bodies = re.findall(r"^snippet(\d+):(.*?)\.cfi_endproc", assembly, re.DOTALL | re.MULTILINE)
    return {int(number): body for number, body in bodies}


@pytest.mark.parametrize(("compiler", "target"), compilers())
def test_instructions(compiler, target, tmp_path):
    program = Program(Build((compiler,), TARGET[target]), tmp_path)
    for dtype, statement, *_ in CASES:
        program.add(statement(program.vectors, program.lanes(F32)), y=F32, x=dtype)
    bodies = assembled(program)
    for number, (_, _, *patterns) in enumerate(CASES):
        assert re.search(patterns[("avx2", "avx512", "neon").index(target)], bodies[number]), bodies[number]


ONE_LANE = re.compile(r"pextr|pinsr|cvt\w*s[sd]|mov[zs][bw]|imul|div[lq]|[us]mov|[us]div|(ld|st)r[bh]")
INTEGER_OPS = (
    "mul",
    "minimum",
    "add_saturated",
    "subtract_saturated",
    "average",
    "absolute_difference",
    "multiply_high",
)


def narrow_statements(v, dtype, dtypes, lanes):
    """Each with the type that it stores."""
    a, b, *others = loaded(v, lanes, 4, dtype)
    values = [v.apply("where", dtype, lanes, [v.apply("lt", dtype, lanes, [a, b]), *others])]
    if dtype.bits < 32:
        three = v.splat(v.constant(3, dtype), dtype, lanes)
        values += [v.apply(op, dtype, lanes, [a, b]) for op in INTEGER_OPS]
        values += [v.apply(op, dtype, lanes, [a, three]) for op in ("shl", "shr")]
        values += [v.divide_by_constant("mod", a, 7, dtype, lanes)]
        values += [v.load_strided(X, stride, dtype, lanes) for stride in (2, 3, 4)]
        yield from ((dtype, v.store_interleaved(Y, [a, b, *others][:count], dtype, lanes)) for count in (2, 3, 4))
    yield from ((dtype, v.store(Y, value, dtype, lanes)) for value in values)
    total = v.apply("add", dtype, lanes, [a, b])
    for to in dtypes:
        yield to, v.store(Y, v.cast(total, dtype, to, lanes), to, lanes)
        if dtype.is_integer and to.is_integer:
            yield to, v.store(Y, v.cast_saturated(total, dtype, to, lanes), to, lanes)


@pytest.mark.parametrize(("compiler", "target"), compilers())
def test_narrow_and_wide_vectors_are_not_scalarised(compiler, target, tmp_path):
    build = Build((compiler,), TARGET[target])
    lanes = build.target.vector_bytes // 2
    program = Program(build, tmp_path, lanes)
    dtypes = fitting([DType.u8, DType.i16, DType.u32, DType.i64, F32], build, lanes)
    for dtype in dtypes:
        for to, statement in narrow_statements(program.vectors, dtype, dtypes, lanes):
            program.add(statement, y=to, x=dtype)
    for number, body in assembled(program).items():
        assert not ONE_LANE.search(body), program.snippets[number] + body


@pytest.mark.parametrize(("compiler", "target"), [pair for pair in compilers() if pair[1] != "neon"])
def test_gathers_and_partial_bytes(compiler, target, tmp_path):
    build = Build((compiler,), TARGET[target])
    lanes = build.target.vector_bytes // 2
    program = Program(build, tmp_path, lanes)
    v = program.vectors
    for dtype in (DType.u8, F32, DType.f64):
        gathered = v.gather_indexed(X, v.load(AT, DType.i32, lanes), dtype, lanes, v.lanes_between(0, N, lanes), True)
        program.add(v.store(Y, gathered, dtype, lanes), y=dtype, x=dtype, at=DType.i32)
    program.add(v.store(Y, v.load(X, DType.u8, lanes, N), DType.u8, lanes, N), y=DType.u8, x=DType.u8)
    bodies = assembled(program)
    assert all("gather" in bodies[number] for number in range(3))
    assert target != "avx512" or re.search(r"vmovdqu8.*\{%k\d\} ?\{z\}", bodies[3])


def test_only_what_is_used_is_rendered():
    v = Vectors(TARGET["avx2"])
    assert "tw_" not in v.render()
    for _ in range(2):
        v.apply("add", DType.i32, 8, [X, Y])
    assert re.findall(r"TW_INLINE \w+ (tw_\w+)", v.render()) == ["tw_add_i32x8"]


def test_operands_keep_their_meaning():
    v = Vectors(TARGET["generic"])
    assert c.show(v.apply("mul", F32, 1, [X + Y, v.constant(-2, F32)])) == "(x + y) * -2.0f"
    assert c.show(v.lane(X + Y, N, DType.bool) + 1) == "((x + y)[n] & 1) + 1"
