"""Finds what a name means, and what can be told from the syntax alone about a definition's names."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tilewright.dsl.check import constants
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import LayoutValue, Meaning, TensorRef, Undecided, Unusable, Value, Variable, literal
from tilewright.dsl.definitions import ConstantDef, Definition, KernelDef, Routine
from tilewright.dsl.diagnostics import Span, TileTypeError, did_you_mean
from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.primitives import APPLY_OPS, PRIMITIVES
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

TYPES = {**DType.__members__, "int": DType.i64}
_FLOATS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
BUILTINS: dict[str, Meaning] = {
    **PRIMITIVES,
    **TYPES,
    **{name: LayoutValue(layout, layout.axes) for name, layout in BUILTIN_LAYOUTS.items()},
}
BUILTIN_NAMES = (*BUILTINS, *_FLOATS)

_ADVICE = {
    "tl triton": "there is no `tl`: x[i] loads, y[i] = v stores, and `parallel i in tiles(N):` replaces program ids",
    "np numpy torch math F tw": "builtins need no prefix: write exp(v), not np.exp(v)",
    "load": "index a tensor to load it: x[i], or `x[i] else 0` in place of a mask",
    "store": "assign to store: y[i] = v",
    "program_id": "`parallel i in tiles(N):` runs its body once for each tile",
    "arange": "an axis is the tile of its own coordinates: i = axis(N)",
    "zeros zeros_like ones full empty": "declare a tile, `acc: f32[i, j] = 0`, or a tensor, `scratch t: f32[M, N]`",
    "len shape size": "sizes are named in the signature: with x: f32[N], write N; or ask for x.shape[0]",
    "mean": "divide a sum by the size: sum(v, c) / C",
    "matmul einsum": "name the axis to sum over: dot(a[i, k], b[k, j], k)",
    "transpose permute": "tiles combine by axis, so swap the indices: x[j, i]",
    "pow power": "write a ** b",
    "clip": "write clamp(v, low, high)",
    "float float32 single": "the float types are f16, bf16, f32 and f64",
    "float64 double": "write f64",
    "float16 half": "write f16",
    "int8 int16 int32 int64 long uint8 uint32": "the integer types are i8, i16, i32, i64, u8, u16, u32 and u64",
    "true false": "write True and False",
    "arcsin arccos arctan arctan2 arcsinh arccosh arctanh": "inverse functions are asin, acos, atan, atan2 and so on",
    "random uniform normal": "rand(seed, i) is uniform, and randn(seed, i) is normal",
    "atomic_add": "write atomic y[i] += v",
}


def lookup(cx: Context, name: str, span: Span) -> Meaning:
    binding = cx.frame.find(name)
    if binding is None:
        return _lookup_global(cx, name, span)
    meaning = binding.meaning
    if isinstance(meaning, Unusable):
        if not meaning.message:
            raise Undecided
        raise TileTypeError(meaning.message, span, notes=[meaning.note])
    if isinstance(meaning, TensorRef):
        meaning.root.touched = True
    meaning = meaning.value if isinstance(meaning, Variable) else meaning
    return meaning.at(span) if isinstance(meaning, Value) else meaning


def _lookup_global(cx: Context, name: str, span: Span) -> Meaning:
    owner = cx.frame.definition
    if definition := owner.module.definitions.get(name):
        meaning = constants.evaluate(cx, definition) if isinstance(definition, ConstantDef) else definition
        return meaning.at(span) if isinstance(meaning, Value) else meaning
    if name in BUILTINS:
        return BUILTINS[name]
    if cx.frame.is_builtin and name in APPLY_OPS:
        return APPLY_OPS[name]
    if name in _FLOATS:
        return literal(_FLOATS[name], span)
    if isinstance(owner, Routine) and name in local_names(owner.node):
        note = "a name lives from its first assignment to the end of that loop body; set it earlier, or further out"
        raise TileTypeError(f"{name} has no value here", span, notes=[note])
    if isinstance(owner, KernelDef) and name in owner.declarations:
        note = "parameters share a size by its name, as in x: f32[N], w: f32[N]"
        raise TileTypeError(f"{name} has no value yet in the signature", span, notes=[note])
    raise undefined(name, span, owner, [known for scope in cx.frame.scopes for known in scope])


def is_global(name: str, owner: Definition) -> bool:
    return name in owner.module.definitions or name in BUILTINS or name in _FLOATS


def undefined(name: str, span: Span, owner: Definition, local: Iterable[str]) -> TileTypeError:
    notes = [advice for habits, advice in _ADVICE.items() if name in habits.split()]
    if not notes and len(name) == 1 and owner.node.kind == "kernel":
        upper = f"a size gets its name in a parameter's shape, as in x: f32[{name}]"
        notes = [upper if name.isupper() else f"an axis must be made first, as in {name} = axis(N)"]
    notes = notes or did_you_mean(name, [*BUILTINS, *owner.module.definitions, *sorted(local)])
    return TileTypeError(f"{name} is not defined", span, notes=notes)


def used_names(node: Node) -> Iterator[Node]:
    """The names that are looked up, as opposed to those of attributes and keywords."""
    skipped = set()
    for part in node.walk():
        if part.kind in ("attribute", "keyword"):
            skipped.add(part.identifier)
        elif part.kind == "extreme":
            skipped.add(part.first)
        elif part.name and part not in skipped:
            yield part


def assignments(node: Node) -> Iterator[tuple[str, Node | None]]:
    """Each name that is assigned in a statement, with the expression that `=` sets it to, if there is one."""
    if node.kind in ("block", "if", "while", "for", "parallel"):
        for child in node:
            yield from assignments(child)
    elif node.kind in ("update", "declare", "scratch"):
        yield from ((target.name, None) for target in leaves(node.target) if target.name)
    elif node.kind == "assign":
        targets, sources = leaves(node.target), leaves(node.source)
        if node.target.kind != "tuple" or len(sources) != len(targets):
            sources = [node.source] * len(targets)
        yield from ((target.name, source) for target, source in zip(targets, sources) if target.name)


def leaves(node: Node) -> list[Node]:
    """The items of a tuple and of the tuples in it. Any other node is its own only leaf."""
    if node.kind != "tuple":
        return [node]
    return [leaf for item in node for leaf in leaves(item)]


def called_name(node: Node | None) -> str:
    """`f`, if this is `f(...)`."""
    return node.callee.name if node and node.kind == "call" else ""


@lru_cache(maxsize=64)
def local_names(definition: Node) -> frozenset[str]:
    """Every name that a definition's body binds anywhere."""
    loops = {node.identifier.name for node in definition.body.walk() if node.kind == "range"}
    return frozenset(loops | {name for name, _ in assignments(definition.body)})


@lru_cache(maxsize=64)
def required_together(definition: Node) -> list[frozenset[str]]:
    """The names in each `require`."""
    conditions = (node.condition for node in definition.body.walk() if node.kind == "require")
    return [frozenset(name.name for name in used_names(condition)) for condition in conditions]
