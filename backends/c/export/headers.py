"""The header of an export, which is also its documentation."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tilewright.backends.c.export.cpu import only_on_its_architecture, support_test
from tilewright.backends.c.export.interface import Interface, comment
from tilewright.backends.c.export.names import in_ascii
from tilewright.backends.c.machine import Target

# It is in the header so that it is built without the target's flags, and can itself run on any CPU.
_IS_SUPPORTED = """\
/* Whether this CPU can run the two functions above. */
static inline __attribute__((unused)) bool {prefix}_is_supported(void) {{
{body}
}}"""
_ASKS_ONCE = """\
    static int answer; /* 1 or -1, once it is known: asking is slow */
    if (!__atomic_load_n(&answer, __ATOMIC_RELAXED))
        __atomic_store_n(&answer, {test} ? 1 : -1, __ATOMIC_RELAXED);
    return __atomic_load_n(&answer, __ATOMIC_RELAXED) > 0;"""


def for_kernel(interface: Interface) -> str:
    name, target = interface.request.name, interface.request.target
    about = [*interface.about(f"the {target.name} target"), _how_to_build(name, target.flags)]
    if target.flags:
        body = only_on_its_architecture(target, _ASKS_ONCE.format(test=support_test(target)), "    return false;")
    else:
        body = only_on_its_architecture(target, "    return true;", "    return false;")
    declarations = [*interface.declarations(), _IS_SUPPORTED.format(prefix=interface.prefix, body=body)]
    return _header(name, about, declarations, asks_cpu=bool(target.flags))


def for_module(name: str, interfaces: Sequence[Interface], targets: Sequence[Target]) -> str:
    about = [
        f"The targets are {', '.join(target.name for target in targets)}.",
        "The first that the CPU can run is used. All kernels share one thread pool.",
        _how_to_build(name, ()),
    ]
    declarations = [f"/* The name of the target in use. */\nconst char *{in_ascii(name)}_target(void);"]
    for interface in interfaces:
        declarations += [comment(interface.about()), *interface.declarations()]
    return _header(name, about, declarations, asks_cpu=False)


def text_of(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _how_to_build(name: str, flags: Sequence[str]) -> str:
    return f"Build with `{' '.join(['cc -O2', *flags, '-c', f'{name}.c'])}`, and link with `-lm -pthread`."


def _header(name: str, about: Sequence[str], declarations: Sequence[str], asks_cpu: bool) -> str:
    guard = f"TILEWRIGHT_{in_ascii(name)}_H"
    included = ["common.h", "cpu.h"] if asks_cpu else ["common.h"]
    return "\n\n".join(
        [
            f"{comment(about)}\n#ifndef {guard}\n#define {guard}",
            *(text_of(file).strip() for file in included),
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *declarations,
            "#ifdef __cplusplus\n}\n#endif\n#endif\n",
        ]
    )
