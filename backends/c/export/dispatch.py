"""Puts several targets' code in one file that is built without their flags, and picks among them at run time."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilewright.backends.c.export.cpu import only_on_its_architecture, support_test
from tilewright.backends.c.export.sections import Section, with_suffix
from tilewright.backends.c.machine import Target

_REGION = """\
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("{features}"))), apply_to = function)
#else
#pragma GCC target("{features}")
#endif
{code}
#ifdef __clang__
#pragma clang attribute pop
#endif"""
_OWN_OPTIONS = """\
#ifndef __clang__
#pragma GCC push_options
#endif
{code}
#ifndef __clang__
#pragma GCC pop_options
#endif"""
_ALIGN_LOOPS = """\
#if __GNUC__ >= 12 && !defined __clang__ /* before, this pragma dropped other options */
#pragma GCC optimize("{option}")
#endif
"""
_CHOICE = """\
static const char *const tw_target_names[] = {{{names}}};
static pthread_once_t tw_target_found = PTHREAD_ONCE_INIT;
static int tw_target;

static void tw_find_target(void) {{
    const bool runs[] = {{
{tests}
    }};
    const char *wanted = getenv("TILEWRIGHT_TARGET");
    while (!runs[tw_target]) tw_target++;
    for (int i = 0; wanted && i < {count}; i++)
        if (runs[i] && !strcmp(wanted, tw_target_names[i])) tw_target = i;
}}

static int tw_chosen_target(void) {{
    pthread_once(&tw_target_found, tw_find_target);
    return tw_target;
}}"""

_IMPLIED_MACROS = {"__AVX2__": ("__AVX__", "__SSE4_2__", "__SSE4_1__", "__SSSE3__", "__SSE3__")}
_DIRECTIVE = re.compile(r"(?m)^#(?:if|elif) .*")
# From version 15, clang's `__has_builtin` denies what the file's flags do not allow, whatever a function's target is.
# These are in versions 14 and 22 alike. Other builtins, and later versions, get the portable forms.
_HIDDEN_BY_CLANG = "(defined(__clang__) && __clang_major__ >= 15 && __clang_major__ <= 22)"
_IN_CLANG_14_TO_22 = re.compile(
    r"TW_HAS_BUILTIN\(__builtin_ia32_("
    r"(round|movmsk|maskload|maskstore)p[sd](256)?|(max|min)p[sd](256|512)|sqrtp[sd]512|rndscalep[sd]_mask|"
    r"(vfmadd|cmp|scalef)p[sd]512_mask|(load|store)(up[sd]|dqu[qh]i)\d+_mask|gatherd_p[sd]256|gathersiv(16sf|8df)|"
    r"cvt[bwdq]2mask512|pmovmskb256|vcvtps2ph(256|512_mask)?|vcvtph2ps512_mask"
    r"), 1\)"
)


def serves(section: Section, other: Section) -> bool:
    """Whether a better target's section is the same as this one, as where it adds instructions that go unused."""
    own, others = set(section.target.features), set(other.target.features)
    unused = all(_is_only_a_macro(one.flag) and one.macro not in other.code for one in others - own)
    return own <= others and unused and (section.code, section.tables()) == (other.code, other.tables())


def region(section: Section, suffix: str) -> str:
    """The section's code, which pragmas tell what the target's flags would."""
    target = section.target
    code = with_suffix(_DIRECTIVE.sub(lambda line: _with_features(line[0], target), section.code), suffix)
    for flag in target.tuning_flags:
        if flag.startswith("-falign-loops"):
            code = _ALIGN_LOOPS.format(option=flag.removeprefix("-f")) + code
    flags = [one.flag for one in target.features if one.flag and not _is_only_a_macro(one.flag)]
    if flags:
        code = _REGION.format(features=",".join(flag.removeprefix("-m") for flag in flags), code=code)
    return only_on_its_architecture(target, _OWN_OPTIONS.format(code=code))


def choice(targets: Sequence[Target]) -> str:
    """Defines `tw_chosen_target`, which gives a position in `targets`. The last of them must run anywhere."""
    tests = [only_on_its_architecture(one, f"        {support_test(one)},", "        0,") for one in targets]
    names = ", ".join(f'"{target.name}"' for target in targets)
    return _CHOICE.format(names=names, tests="\n".join(tests), count=len(targets))


def builds_table(name: str, targets: Sequence[Target], suffixes: Sequence[str]) -> str:
    """For each target, the `tw_exported` of one kernel."""
    rows = [only_on_its_architecture(one, f"    &tw_this{suffix},", "    0,") for one, suffix in zip(targets, suffixes)]
    return "\n".join([f"static const tw_exported *const {name}[] = {{", *rows, "};"])


def _with_features(directive: str, target: Target) -> str:
    """A pragma does not reach the preprocessor, so this answers its questions about the target."""
    for feature in target.features:
        for macro in (feature.macro, *_IMPLIED_MACROS.get(feature.macro, ())):
            directive = directive.replace(f"defined({macro})", "1")
    return _IN_CLANG_14_TO_22.sub(lambda test: f"({_HIDDEN_BY_CLANG} || {test[0]})", directive)


def _is_only_a_macro(flag: str | None) -> bool:
    return flag is not None and flag.startswith("-D")
