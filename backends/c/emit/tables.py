"""Run-time storage: buffers, and tables of offsets that flatten several axes into one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from tilewright.backends.c.emit.nest import addressed
from tilewright.backends.c.emit.values import Values
from tilewright.backends.c.graph.algebra import substitution, value_of
from tilewright.backends.c.graph.memory import Memory, element_count
from tilewright.backends.c.graph.values import Axis, Poly, Value

_STACK_BUFFER, _STACK_TOTAL = 4 << 10, 48 << 10  # bytes
_COUNTABLE = 1 << 46  # elements, as in `tw_elements`

Bindings = Mapping[Value, Value]


def reserve(code: Values, element: str, name: str, count: str, most: int | None = None, size: int = 8) -> str:
    """Room for `count` elements, and for a vector more: on the stack if it is known to be small."""
    if most is not None and most * size <= _STACK_BUFFER and code.stack_bytes + most * size <= _STACK_TOTAL:
        code.stack_bytes += most * size + 64
        return code.array(element, name, most + 64 // size)
    pointer = code.declare(f"{element} *", name, f"tw_reserve(worker, {code.new_slot()}, {count}, sizeof({element}))")
    code.line(f"if (!{pointer}) {code.leave}")
    return pointer


def measure(code: Values, memory: Memory) -> str:
    """Defines a memory's strides, and gives its number of elements."""
    for symbol, poly in memory.definitions:
        code.define(symbol, code.poly(poly))
    size = code.poly(memory.size)
    if memory.most is not None and memory.most < _COUNTABLE:
        return size
    extents = []
    for dim in memory.dims:
        extent, block = f"(double){code.operand(dim.extent)}", math.prod(dim.strands[0].blocks)
        extents.append(f"({extent} + {block - 1})" if block > 1 else extent)
    return f"tw_elements({size}, {' * '.join(extents)})"


def allocate(code: Values, memory: Memory) -> None:
    element = code.vectors.element(memory.dtype)
    code.pointers[memory] = reserve(code, element, memory.name, measure(code, memory), memory.most, memory.dtype.size)


def unit_bindings(axes: Sequence[Axis]) -> dict[Value, Value]:
    return {axis: value_of(axis.start) for axis in axes if axis.fixed == 1}


@contextmanager
def scalar_loops(code: Values, axes: Sequence[Axis], bindings: Bindings) -> Iterator[dict[Value, Value]]:
    bound = {**bindings, **unit_bindings(axes)}
    with ExitStack() as stack:
        for axis in axes:
            if axis.fixed != 1:
                position = stack.enter_context(code.counting(axis.name, code.poly(axis.extent)))
                bound[axis] = value_of(axis.start + position)
        yield bound


def at(poly: Poly, bindings: Bindings) -> Poly:
    return poly.map(addressed()).map(substitution(bindings))


def distance(offset: Poly, axes: Sequence[Axis]) -> Poly:
    """The part of an offset that `axes` add to that of their first point. Pointers stay inside their memory by it."""
    part = offset.part(axes)
    # An index that is loaded stays whole: if an axis is empty, there is no first one to read.
    computed = Poly({atoms: factor for atoms, factor in part.terms.items() if not any(atom.reads for atom in atoms)})
    return part - computed.map(substitution({axis: value_of(axis.start) for axis in axes}))


def tabulate(
    code: Values, axes: Sequence[Axis], columns: Mapping[str, Poly], bindings: Bindings, spare: int = 0
) -> list[str]:
    """For each column, a table of its values over the flattened axes. The last is repeated `spare` more times."""
    most: int | None = 1
    for axis in axes:
        most = None if most is None or axis.most is None else most * axis.most
    roughly = " * ".join(f"(double){code.operand(axis.extent)}" for axis in axes)
    count = code.poly(element_count(axes) + spare)
    count = f"tw_elements({count}, {roughly})" if most is None or most >= _COUNTABLE else count
    tables = [reserve(code, "int64_t", name, count, None if most is None else most + spare) for name in columns]
    filled = code.declare("int64_t", "filled", "0", mutable=True)
    with code.fenced(), scalar_loops(code, axes, bindings) as bound:
        for table, poly in zip(tables, columns.values()):
            code.line(f"{table}[{filled}] = {code.poly(at(poly, bound))};")
        code.line(f"{filled}++;")
    if spare:
        with code.counting("spare", str(spare)) as extra:
            for table in tables:
                code.line(f"{table}[{filled} + {code.text(extra)}] = {table}[{filled} - 1];")
    return tables
