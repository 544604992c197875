"""Warns of an output that is never stored, and of a value that is never used.

It reads only the syntax, and takes every arm of every `if` as possible. So what it finds holds for every call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.dsl import limits
from tilewright.dsl.check import names
from tilewright.dsl.definitions import FunctionDef, KernelDef, Routine
from tilewright.dsl.diagnostics import Label, TileWarning
from tilewright.dsl.syntax import Node

_TARGETED = ("assign", "update", "atomic", "declare", "scratch")
_ON_PURPOSE = "if that is meant, start its name with `_`"


class _Step(NamedTuple):
    """A simple statement, or the header of a compound one."""

    node: Node
    block: Node
    outer_loop: Node | None
    assigns: list[Node]  # bare names
    stores: set[str]  # names that are indexed on the left
    reads: set[str]


def warnings(routine: Routine) -> list[TileWarning]:
    steps = list(_steps(routine.body, None))
    found = [*_discarded_results(routine, steps)]
    if isinstance(routine, KernelDef):
        found += _unstored_outputs(routine, steps)
    if not any(names.called_name(node) == "breakpoint" for node in routine.body.walk()):  # which shows every name
        found += _unread_scratch(steps)
        found += _unused_values(routine, steps)
    found.sort(key=lambda warning: (warning.span.line, warning.span.column))
    return found[: limits.REPORTED_ERRORS]


def _steps(block: Node, outer_loop: Node | None) -> Iterator[_Step]:
    for node in block:
        if node.kind not in ("if", "while", "for", "parallel"):
            yield _simple_step(node, block, outer_loop)
            continue
        loop = outer_loop if node.kind == "if" else outer_loop or node
        for child in node:
            if child.kind == "block":
                yield from _steps(child, loop)
            else:
                yield _Step(child, node, loop, [], set(), _names_in(child))


def _simple_step(node: Node, block: Node, outer_loop: Node | None) -> _Step:
    if node.kind not in _TARGETED:
        return _Step(node, block, outer_loop, [], set(), _names_in(node))
    step = _Step(node, block, outer_loop, [], set(), _names_in(*(part for part in node if part is not node.target)))
    for target in names.leaves(node.target):
        if target.name:
            step.assigns.append(target)
            continue
        while target.kind == "index":
            step.reads.update(_names_in(target.indices))
            target = target.base
        if target.name:
            step.stores.add(target.name)
        else:
            step.reads.update(_names_in(target))
    return step


def _names_in(*nodes: Node) -> set[str]:
    return {name.name for node in nodes for name in names.used_names(node)}


def _unstored_outputs(kernel: KernelDef, steps: list[_Step]) -> Iterator[TileWarning]:
    stored = {name for step in steps for name in (*step.stores, *(target.name for target in step.assigns))}
    for output in kernel.node.outputs:
        name, shape = output.identifier, output.type.shape
        if name.name in stored or name.name.startswith("_") or (shape and _is_handed_on(kernel, output)):
            continue
        store = f"{name.name}[...] = v" if shape else f"{name.name} = v"
        message = f"the output {name.name} is never stored, so it is always zero"
        yield TileWarning(message, name.span, notes=[f"store it with {store}; {_ON_PURPOSE}"])


def _is_handed_on(kernel: KernelDef, output: Node) -> bool:
    """Whether a tensor, or a part of it, gets another name or goes to a call, either of which may store into it."""
    rank = len(output.type.shape.children)
    harmless: set[Node] = set()
    passed: set[Node] = set()
    for node in kernel.body.walk():
        if isinstance(kernel.module.definitions.get(names.called_name(node)), KernelDef):
            passed.update(one.source if one.kind == "keyword" else one for one in node.arguments)
        is_element = node.kind == "index" and sum(index.kind != "slice" for index in node.indices) == rank
        if node.kind == "attribute" or (is_element and node not in passed):
            harmless.add(node.base)
    return any(node.name == output.identifier.name and node not in harmless for node in names.used_names(kernel.body))


def _unread_scratch(steps: list[_Step]) -> Iterator[TileWarning]:
    read = {name for step in steps for name in step.reads}
    for name in (step.node.target for step in steps if step.node.kind == "scratch"):
        if name.name not in read and not name.name.startswith("_"):
            yield TileWarning(f"the scratch {name.name} is never read", name.span, notes=[f"delete it; {_ON_PURPOSE}"])


def _unused_values(routine: Routine, steps: list[_Step]) -> Iterator[TileWarning]:
    tensors = {step.node.target.name for step in steps if step.node.kind == "scratch"}  # assigning one is a store
    if isinstance(routine, KernelDef):
        tensors |= {one.identifier.name for one in routine.node.parameters if one.mutable}
        tensors |= {one.identifier.name for one in routine.node.outputs}
    uses: defaultdict[str, list[int]] = defaultdict(list)  # the positions of the steps that need each name's value
    for at, step in enumerate(steps):
        updated = [target.name for target in step.assigns if step.node.kind == "update"]
        for name in {*step.reads, *step.stores, *updated}:
            uses[name].append(at)

    for at, step in enumerate(steps):
        targets = [one for one in step.assigns if one.name not in tensors and not one.name.startswith("_")]
        unused = [one for one in targets if not _is_used(routine, steps, at, uses[one.name])]
        if step.node.kind == "assign" and step.node.source.kind != "tuple":
            # Whoever unpacks a tuple has to name all of it.
            others = [one for one in names.leaves(step.node.target) if not one.name.startswith("_")]
            unused = unused if len(unused) == len(others) else []
        for target in unused:
            notes = [f"store it, or delete it; {_ON_PURPOSE}"]
            yield TileWarning(f"this value of {target.name} is never used", target.span, notes=notes)
        if targets and not unused and (later := _replacement(steps, at)):
            labels = [Label(targets[0].span, ""), Label(later.span, "it is replaced here")]
            yield TileWarning(f"this value of {targets[0].name} is never used", targets[0].span, labels)


def _is_used(routine: Routine, steps: list[_Step], at: int, uses: list[int]) -> bool:
    """By a later step, or by an earlier one in the next iteration. `total += v` alone is no use of `total`."""
    step = steps[at]
    if uses and uses[-1] > at:
        return True
    calls = (routine.module.definitions.get(names.called_name(node)) for node in step.node.walk())
    feeds_only_itself = len(step.assigns) == 1 and not step.stores and not any(calls)
    others = (steps[use] for use in reversed(uses) if use != at or not feeds_only_itself)
    nearest = next(others, None)
    return nearest is not None and step.outer_loop is not None and nearest.outer_loop is step.outer_loop


def _replacement(steps: list[_Step], at: int) -> Node | None:
    """The name in the next statement, if that assigns it again without reading it.

    A value without a load is left alone: it may be there to give the variable its type.
    """
    pair = steps[at : at + 2]
    if len(pair) < 2 or not all(one.node.kind == "assign" and one.node.target.name for one in pair):
        return None
    first, second = pair
    name = first.node.target.name
    is_replaced = second.block is first.block and second.node.target.name == name and name not in second.reads
    loads = any(node.kind == "index" for node in first.node.source.walk())
    return second.node.target if is_replaced and loads else None


def _discarded_results(routine: Routine, steps: list[_Step]) -> Iterator[TileWarning]:
    local = names.local_names(routine.node)
    for call in (step.node.expression for step in steps if step.node.kind == "effect"):
        name = names.called_name(call)
        callee = routine.module.definitions.get(name)
        if isinstance(callee, Routine) and name not in local and _only_gives_a_result(callee):
            note = f"{name} changes none of its arguments; assign its result: v = {name}(...)"
            yield TileWarning(f"the result of {name} is never used", call.span, notes=[note])


def _only_gives_a_result(callee: Routine) -> bool:
    body = callee.body.walk()
    if any(node.kind == "assert" or (node.kind == "effect" and node.expression.kind == "call") for node in body):
        return False
    if isinstance(callee, FunctionDef):
        checks = any(node.kind == "require" for node in body)
        return not checks and any(node.kind == "return" and node.result for node in body)
    return bool(callee.node.outputs.children) and not any(one.mutable for one in callee.node.parameters)
