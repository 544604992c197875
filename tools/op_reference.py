"""Writes docs/ops.md from the docstrings of the ops and from their tile source. Run `make reference`."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from tilewright import ops

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
LIBRARY = Path(ops.__file__).parent

INTRODUCTION = """\
<!-- Written by `make reference`. Edit the docstrings and tile files in ops/, not this page. -->

# Op reference

{doc}

```python
import numpy as np
import tilewright as tw
from tilewright import ops

x, weight = np.ones((2, 8), np.float32), np.ones((4, 8), np.float32)
y = ops.layer_norm(ops.linear(x, weight, activation=ops.relu), (4,))

# The same from tile code. The library's names that start with `_` are private, and may change.
mod = tw.compile(\"""
from ops.activations import relu
from ops.matmul import linear
from ops.norms import layer_norm

kernel block(x: f32[N, K], weight: f32[M, K]) -> (y: f32[N, M]):
    y = layer_norm(linear(x, weight, activation=relu))
\""")
assert (mod.block(x, weight) == y).all()
```

Ops take `float16`, `bfloat16`, `float32` and `float64`, and compute on the 16-bit types in `float32`. Each is shown
with its kernel, followed by those definitions that the kernel uses and that no earlier op has shown.
"""

Place = tuple[str, str]  # a tile file's stem, and a name in it


@cache
def definitions(file: str) -> dict[str, str]:
    """The source of each top-level definition, by name."""
    pattern = r"^(?:kernel|fn|const|layout) (\w+).*\n(?:(?:[ )].*)?\n)*"
    text = (LIBRARY / f"{file}.tile").read_text()
    return {found[1]: found[0].rstrip() for found in re.finditer(pattern, text, re.MULTILINE)}


@cache
def scope(file: str) -> dict[str, Place]:
    """Where each name that a file defines or imports comes from."""
    places = {name: (file, name) for name in definitions(file)}
    text = (LIBRARY / f"{file}.tile").read_text()
    for source, names in re.findall(r"^from (?:ops\.)?(\w+) import (\([^)]*\)|.*)", text, re.MULTILINE):
        places |= {alias or name: (source, name) for name, alias in re.findall(r"(\w+)(?: as (\w+))?", names)}
    return places


def public_kernels() -> dict[str, str]:
    """The file of each kernel that users may import."""
    return {
        name: path.stem
        for path in sorted(LIBRARY.glob("*.tile"))
        for name, text in definitions(path.stem).items()
        if text.startswith("kernel") and not name.startswith("_")
    }


def _sources(place: Place, shown: set[Place]) -> Iterator[str]:
    file, name = place
    shown.add(place)
    text = definitions(file)[name]
    yield text
    for word in re.findall(r"\w+", re.sub(r'(?s)""".*?"""|#[^\n]*', "", text)):
        used = scope(file).get(word)
        if used and used not in shown and public_kernels().get(used[1]) != used[0]:
            yield from _sources(used, shown)


def _signature(name: str, function: Callable[..., Any]) -> str:
    bare = [one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values()]
    return textwrap.fill(f"ops.{name}{inspect.Signature(bare)}", 100, subsequent_indent="    ")


def _description(function: Callable[..., Any]) -> Iterator[str]:
    prose, *arguments = (inspect.getdoc(function) or "").split("\nArgs:\n")
    yield prose.strip()
    for section in arguments:
        rows = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", section, re.MULTILINE)
        cells = [(name, " ".join(text.split()).replace("|", r"\|")) for name, text in rows]
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *(f"| `{name}` | {text} |" for name, text in cells)])


def _entry(name: str, kernels: dict[str, str], shown: set[Place]) -> Iterator[str]:
    function = getattr(ops, name)
    yield f"## {name}"
    yield f"```text\n{_signature(name, function)}\n```"
    yield from _description(function)
    kernel = f"{name}_rows" if f"{name}_rows" in kernels else name  # or it would hide the builtin
    if file := kernels.get(kernel):
        yield f"In tile code: `from ops.{file} import {kernel}`"
        yield "```tile\n" + "\n\n".join(_sources((file, kernel), shown)) + "\n```"


def page() -> str:
    kernels = public_kernels()
    families: dict[str, list[str]] = {}
    for name in ops.__all__:
        families.setdefault(getattr(ops, name).__module__.rpartition("._")[2], []).append(name)
    families = dict(sorted(families.items()))
    index = [
        f"| {family.replace('_', ' ')} | {', '.join(f'[`{name}`](#{name})' for name in names)} |"
        for family, names in families.items()
    ]
    blocks = [
        INTRODUCTION.format(doc=inspect.getdoc(ops)).rstrip(),
        "\n".join(["| Family | Ops |", "|---|---|", *index]),
    ]
    shown: set[Place] = set()
    for names in families.values():
        for name in names:
            blocks += _entry(name, kernels, shown)
    blocks += [
        "## Activations as fns",
        "`ops.activations` has these for your own kernels and for `activation=`.",
        "```tile\n" + "\n\n".join(definitions("activations").values()) + "\n```",
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
