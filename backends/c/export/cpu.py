"""C that asks whether the CPU can run a target. It calls the functions of `cpu.h`.

`__builtin_cpu_supports` will not do: older compilers lack names for newer features, and not every linker has its data.
"""

from __future__ import annotations

from tilewright.backends.c.emit import c
from tilewright.backends.c.machine import Target
from tilewright.backends.c.machine.target import Feature
from tilewright.backends.c.targets import architecture

# By the start of a feature's name, the bits of XCR0 for the registers that the system must save.
_X86_STATE = {"avx512": 0xE6, "amx": 0x60000, "avx": 0x6, "fma": 0x6, "f16c": 0x6}
_NAMES_IN_MACOS = {"asimddp": "hw.optional.arm.FEAT_DotProd", "i8mm": "hw.optional.arm.FEAT_I8MM"}


def support_test(target: Target) -> str:
    """An expression, for a compiler of the target's architecture."""
    return c.show(c.chain("&&", [test for test in map(_test, target.features) if test is not None], 1))


def only_on_its_architecture(target: Target, code: str, otherwise: str = "") -> str:
    if not (name := architecture(target)):
        return code
    return "\n".join([f"#ifdef __{name}__", code, *(["#else", otherwise] if otherwise else []), "#endif"])


def _test(feature: Feature) -> c.Expr | None:
    if feature.cpuid:
        leaf, subleaf, register, bit = feature.cpuid
        state = next((bits for start, bits in _X86_STATE.items() if feature.linux.startswith(start)), 0)
        return c.call("tilewright_x86_has", c.Token(hex(leaf)), subleaf, register, bit, c.Token(hex(state)))
    if feature.hwcap:
        return c.call("tilewright_arm_has", *feature.hwcap, c.Token(f'"{_NAMES_IN_MACOS.get(feature.linux, "")}"'))
    return None  # the architecture always has it
