"""C that asks whether the CPU can run a target. It calls the functions of `cpu.h`.

`__builtin_cpu_supports` will not do: older compilers lack names for newer features, and not every linker has its data.
"""

from __future__ import annotations

from tilewright.backends.c.emit import c
from tilewright.backends.c.machine import Target
from tilewright.backends.c.machine.target import Feature
from tilewright.backends.c.targets import architecture

_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, _ZMM, _TILES = 0x6, 0xE6, 0x60000  # the bits of XCR0 for these registers
_AT_HWCAP, _AT_HWCAP2 = 16, 26

# By Linux's name: CPUID's leaf, subleaf, register and bit, and the registers that the system must save.
_X86 = {
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512_vnni": (7, 0, _ECX, 11, _ZMM),
    "amx_bf16": (7, 0, _EDX, 22, _TILES),
    "amx_tile": (7, 0, _EDX, 24, _TILES),
    "amx_int8": (7, 0, _EDX, 25, _TILES),
    "avx_vnni": (7, 1, _EAX, 4, _YMM),
    "avx512_bf16": (7, 1, _EAX, 5, _ZMM),
    "sse4a": (0x80000001, 0, _ECX, 6, 0),
}
# Linux's auxiliary word and bit, and the name in macOS.
_ARM = {
    "asimddp": (_AT_HWCAP, 20, "hw.optional.arm.FEAT_DotProd"),
    "i8mm": (_AT_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM"),
}


def support_test(target: Target) -> str:
    """An expression, for a compiler of the target's architecture."""
    return c.show(c.chain("&&", [test for test in map(_test, target.features) if test is not None], 1))


def only_on_its_architecture(target: Target, code: str, otherwise: str = "") -> str:
    if not (name := architecture(target)):
        return code
    return "\n".join([f"#ifdef __{name}__", code, *(["#else", otherwise] if otherwise else []), "#endif"])


def _test(feature: Feature) -> c.Expr | None:
    if feature.flag is None:  # the architecture always has it
        return None
    if feature.linux in _X86:
        leaf, subleaf, register, bit, state = _X86[feature.linux]
        return c.call("tilewright_x86_has", c.Token(hex(leaf)), subleaf, register, bit, c.Token(hex(state)))
    if feature.linux in _ARM:
        word, bit, name = _ARM[feature.linux]
        return c.call("tilewright_arm_has", word, bit, c.Token(f'"{name}"'))
    assert feature.cpu_supports, f"{feature.linux} needs a row here, or a name for `__builtin_cpu_supports`"
    return c.call("__builtin_cpu_supports", c.Token(f'"{feature.cpu_supports}"'))
