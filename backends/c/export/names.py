"""The user's names, spelt so that a C or C++ program can include them after headers of its own."""

from __future__ import annotations

import re
import unicodedata

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
co_yield compl concept const const_cast consteval constexpr constinit continue decltype default defined delete do double
dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace new
noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq"""
_MACROS = """I complex errno i386 imaginary linux math_errhandling noreturn sa_handler sched_priority si_pid stderr
stdin stdout unix"""
_OURS = "threads error tilewright_error"
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS} {_OURS}".split())
_LIKE_A_MACRO_OR_TYPE = re.compile(r"[A-Z0-9_]{3,}|\w*_t")


def in_ascii(name: str) -> str:
    """Letters lose their accents, and other characters are spelt by their numbers."""
    bare = "".join(one for one in unicodedata.normalize("NFKD", name) if not unicodedata.combining(one))
    return "".join(one if one.isascii() else f"u{ord(one):04x}" for one in bare)


class ParameterNames:
    """Gives out identifiers that differ from each other."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", in_ascii(wanted)).strip("_")  # C keeps leading underscores for itself
        if not name[:1].isalpha():
            name = f"v{name}"
        if name in _RESERVED or _LIKE_A_MACRO_OR_TYPE.fullmatch(name):
            name += "_"
        stem, count = name.rstrip("_"), 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name
