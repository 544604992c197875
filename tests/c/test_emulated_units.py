"""What only emulators can show of the dot units. test_dot_units.py runs under them too."""

import ctypes
import itertools
import platform
import re
import shutil

import numpy as np
import pytest
from c.emulators import ARM_COMPILERS, MACHINES, PORTABLE
from c.test_dot_units import BF16, SOURCE, extremes, module_for, product
from export.exporting import OK, STRICT, Library, export, need, run

from tilewright import ops
from tilewright.backends.c.machine import TARGETS, all_targets, can_run
from tilewright.backends.c.machine.table import AMX

slow = pytest.mark.slow
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for x86")
ON_ARM = [name for name in MACHINES if name.startswith("neon")]
ON_AMX = [name for name in MACHINES if name.startswith("avx512amx")]
SIGNS = {"i1": "s", "u1": "u"}


def exact(a, b):
    return (a.astype(int) @ b.astype(int)).astype(np.int32)


def test_mixed_signs_on_arm(switch_to, launcher):
    switch_to("neoni8mm_gcc")
    a, b = extremes("u1", 67, 131), extremes("i1", 131, 85)
    np.testing.assert_array_equal(product(module_for("neoni8mm_gcc"), a, b, np.int32), exact(a, b))
    assert "usdot" in launcher.instructions()


@slow
@pytest.mark.parametrize("name", ON_ARM + ON_AMX)
@pytest.mark.parametrize("left", SIGNS)
@pytest.mark.parametrize("right", SIGNS)
def test_each_pairing_of_signs_has_its_instruction(switch_to, launcher, name, left, right):
    """The widths leave a last panel of each size, and the depths each remainder of a word."""
    switch_to(name)
    for rows, depth, columns in (64, 128, 128), (65, 129, 70), (79, 190, 95), (80, 255, 110), (66, 324, 127):
        a, b = extremes(left, rows, depth), extremes(right, depth, columns)
        np.testing.assert_array_equal(product(module_for(name), a, b, np.int32), exact(a, b))
    found = {one for one in launcher.instructions() if re.fullmatch(r"\w+dot|tdp\w+", one)}
    if name in ON_AMX:
        assert found == {f"tdpb{SIGNS[left]}{SIGNS[right]}d"}
        assert launcher.was_granted_tiles == MACHINES[name].grants_tiles
    elif left != right and name.startswith("neoni8mm"):
        assert found == {"usdot"}
    else:
        assert found in ({"sdot"}, {"udot"})


@slow
@pytest.mark.parametrize(("dtype", "steps"), [("i1", 64), (BF16, 32)])
def test_every_remainder_of_a_tile(switch_to, launcher, dtype, steps):
    switch_to("avx512amx_gcc")
    for depth in range(192, 192 + steps):
        a, b = extremes("i1", 65, depth), extremes("i1", depth, 65)
        total = np.int32 if dtype == "i1" else np.float32
        got = product(module_for("avx512amx_gcc"), a.astype(dtype), b.astype(dtype), total)
        np.testing.assert_array_equal(got, exact(a, b))
        assert launcher.was_granted_tiles


@slow
@pytest.mark.parametrize("depth", [97, 2100])
def test_amx_gives_the_bits_of_its_form_in_vectors(switch_to, launcher, depth):
    """Both under the emulator, and in plain C on this CPU. Some panels have numbers that AMX would flush."""
    if not can_run(all_targets()["avx2"]):
        pytest.skip("the portable form needs FMA to round as AMX does")
    rng = np.random.default_rng(depth)
    a, b = (rng.standard_normal(size) * 2.0 ** rng.integers(-20, 20, size) for size in [(70, depth), (depth, 150)])
    b[:, 70] *= 1e-39
    results = []
    with pytest.MonkeyPatch.context() as patch:
        with_fma = PORTABLE["avx512amx"]._replace(name="with_fma", features=all_targets()["avx2"].features)
        patch.setitem(PORTABLE, "with_fma", with_fma)
        for name in ("with_fma", "avx512amx_refused", "avx512amx_gcc"):
            switch_to(name)
            results.append(product(module_for(name), a.astype(BF16), b.astype(BF16), np.float32).view(np.uint32))
    assert launcher.was_granted_tiles and "tdpbf16ps" in launcher.instructions()
    np.testing.assert_array_equal(results[2], results[0])
    np.testing.assert_array_equal(results[2], results[1])


def on_grid(values, scale_of, low, high):
    groups = values.reshape(len(values), -1, 32)
    scale = scale_of(groups)
    return (np.clip(np.round(groups / scale), low, high) * scale.astype(float)).reshape(values.shape)


def by_magnitude(groups):
    return np.abs(groups).max(2, keepdims=True) / np.float32(127)


def by_extreme(groups):
    return np.take_along_axis(groups, np.abs(groups).argmax(2, keepdims=True), 2) / np.float32(-8)


@slow
@pytest.mark.parametrize("name", [*ON_ARM, "avx512amx_gcc"])
@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_linear(switch_to, launcher, name, bits):
    switch_to(name)
    rng = np.random.default_rng(bits)
    weight = rng.standard_normal((70, 160), np.float32)
    rounded = on_grid(weight, by_magnitude, -127, 127) if bits == 8 else on_grid(weight, by_extreme, -8, 7)
    quantised = ops.quantize_linear(weight, bits)
    for rows in (1, 67):
        x = rng.standard_normal((rows, 160), np.float32)
        np.testing.assert_allclose(ops.linear(x, quantised), on_grid(x, by_magnitude, -127, 127) @ rounded.T, atol=1e-4)
        assert launcher.instructions() & {"sdot", "udot", "usdot", "vpdpbusd"}


@slow
def test_bf16_ops_on_amx(switch_to, launcher):
    """Whole numbers keep the sums exact, so only the last rounding is left."""
    switch_to("avx512amx_gcc")
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-9, 9, shape).astype(BF16) for shape in [(70, 131), (150, 131)])
    for given in (weight, ops.prepack_linear(weight)):
        np.testing.assert_array_equal(ops.linear(x, given), (x.astype(float) @ weight.T.astype(float)).astype(BF16))
        assert launcher.was_granted_tiles


NEWER_INSTRUCTION = '__attribute__((used)) static void newer(void) { __asm__("cntb x0" ::: "x0"); }'


@slow
@pytest.mark.parametrize("compiler", ARM_COMPILERS)
def test_arms_units_leave_the_assembler_as_it_was(tmp_path, compiler):
    """What follows them in a file may use all that the flags allow."""
    need("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-objdump")
    types = ("--type", "A=u8", "--type", "B=i8", "--type", "C=i32")
    source = export(tmp_path, SOURCE, "product", "--target", "neoni8mm,neondot,neon", *types)
    source.write_text(f"{source.read_text()}\n{NEWER_INSTRUCTION}\n")
    in_order = ["-fno-toplevel-reorder"] if compiler == "gcc" else []
    run(*ARM_COMPILERS[compiler], *STRICT, *in_order, "-march=armv8.4-a+sve", "-c", source, "-o", tmp_path / "all.o")
    code = run("aarch64-linux-gnu-objdump", "-d", tmp_path / "all.o").decode()
    assert "\tusdot\t" in code and "\tudot\t" in code


@slow
@on_x86
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("types", ["u8 i8 i32", "i8 i8 i32", "u8 u8 i32", "i16 i16 i32", "bf16 bf16 f32"])
def test_x86s_units_in_one_exported_file(tmp_path, monkeypatch, compiler, types):
    options = [word for name, dtype in zip("ABC", types.split()) for word in ("--type", f"{name}={dtype}")]
    source = export(tmp_path, SOURCE, "product", "--target", "all", *options)
    dtypes = {"u8": "u1", "i8": "i1", "i16": "i2", "bf16": BF16, "i32": "i4", "f32": "f4"}
    left, right, total = (dtypes[name] for name in types.split())
    a, b = extremes("i1" if left is BF16 else left, 67, 131), extremes("i1" if left is BF16 else right, 131, 85)
    library = Library(source, compiler)
    for row in (row for row in TARGETS if can_run(row)):
        monkeypatch.setenv("TILEWRIGHT_TARGET", row.name)  # a library reads it once, so each row gets a copy
        library.library = ctypes.CDLL(shutil.copy(library.path, tmp_path / f"{row.name}.so"))
        c = np.empty((67, 85), total)
        assert library.run(a.astype(left), b.astype(right), c) == OK, library.message
        np.testing.assert_array_equal(c, exact(a, b), row.name)


@slow
@pytest.mark.skipif(not can_run(all_targets()["avx512vnni"]), reason="needs AVX-512 VNNI")
def test_a_process_that_linux_refuses_the_tiles_does_without(switch_to, monkeypatch):
    row = all_targets()["avx512amx"]
    if can_run(row):
        pytest.skip("Linux refuses only where the CPU has no AMX")
    flags = (*row.tuning_flags, *(one.flag for one in AMX))
    refused = row._replace(name="refused", features=all_targets()["avx512vnni"].features, tuning_flags=flags)
    monkeypatch.setitem(PORTABLE, "refused", refused)
    switch_to("refused")
    module = module_for("refused")
    for left, right in itertools.product(SIGNS, SIGNS):
        a, b = extremes(left, 67, 197), extremes(right, 197, 85)
        np.testing.assert_array_equal(product(module, a, b, np.int32), exact(a, b))
        assert "on the dot unit tdpb" in module.product.explain(a, b, out=np.empty((67, 85), np.int32))
    a, b = extremes("i1", 67, 197), extremes("i1", 197, 85)
    np.testing.assert_array_equal(product(module, a.astype(BF16), b.astype(BF16), np.float32), exact(a, b))
