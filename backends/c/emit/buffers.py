"""Pointers to what a kernel allocates: arrays on the stack, the worker's buffers, and kept panels."""

from __future__ import annotations

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.function import WORKER, Function
from tilewright.backends.c.graph.loops import Alias, FindPanel
from tilewright.backends.c.graph.memory import SLACK_BYTES, Memory
from tilewright.backends.c.graph.statements import Allocate

_COUNTABLE = 1 << 46  # elements, as in `tw_elements`


def allocate(code: Function, s: Allocate) -> None:
    memory, element = s.memory, code.vectors.element(s.memory.dtype)
    count = _element_count(code, memory)
    if s.on_stack:
        assert memory.most is not None
        code.pointers[memory] = code.array(element, memory.name, memory.most + SLACK_BYTES // memory.dtype.size)
    else:
        _take(code, memory, c.call("tw_reserve", WORKER, code.new_slot(), count, memory.dtype.size))


def find_panel(code: Function, s: FindPanel) -> None:
    assert code.task is not None
    size = _element_count(code, s.memory) * s.memory.dtype.size
    changing = [key for key in s.keys if code.home([key]).depth >= code.task.iteration.depth]
    outer = [key for key in changing if key in code.task.counters]
    keys = c.braces(map(code.value, [*outer, *(key for key in changing if key not in outer)]), "int64_t[]")
    with code.at(code.task.scope):
        kept = code.declare("tw_panels", f"{s.memory.name}_kept", mutable=True)
        code.assign(c.Member(kept, "count"), 0)
    found = code.define(s.found, None, mutable=True)
    arguments = (code.new_slot(2), c.unary("&", kept), keys, len(outer), len(changing), size, c.unary("&", found))
    _take(code, s.memory, c.call("tw_panel", WORKER, *arguments))


def alias(code: Function, s: Alias) -> None:
    ctype = pointer_type(code, s.memory)
    pointer = code.address(*s.at)
    if s.at.memory.dtype is not s.memory.dtype:
        pointer = c.cast(ctype, pointer)
    if s.unless:
        condition, other = s.unless
        pointer = c.conditional(code.value(condition), pointer, code.address(*other))
    code.pointers[s.memory] = code.declare(ctype, s.memory.name, pointer)


def pointer_type(code: Function, memory: Memory) -> str:
    return f"{'const ' if memory.kind == 'input' else ''}{code.vectors.element(memory.dtype)} *"


def _take(code: Function, memory: Memory, room: c.Expr) -> None:
    code.pointers[memory] = pointer = code.declare(pointer_type(code, memory), memory.name, room)
    code.leave_if(c.unary("!", pointer))


def _element_count(code: Function, memory: Memory) -> c.Expr:
    """It defines the memory's strides too."""
    for symbol, poly in memory.definitions:
        code.define(symbol, code.poly(poly))
    size = code.poly(memory.size)
    if not memory.factors or (memory.most is not None and memory.most < _COUNTABLE):
        return size
    roughly = c.chain("*", (c.cast("double", code.poly(factor)) for factor in memory.factors), 1)
    return c.call("tw_elements", size, roughly)
