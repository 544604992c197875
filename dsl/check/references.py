"""Mistakes that the syntax alone shows: undefined names, calls with the wrong arguments, and recursion."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tilewright.dsl import limits
from tilewright.dsl.check import builtins, functions, names, shapes
from tilewright.dsl.definitions import Definition, FunctionDef, KernelDef, Routine
from tilewright.dsl.diagnostics import TileError, TileTypeError
from tilewright.dsl.primitives import PRIMITIVES
from tilewright.dsl.syntax import Node


def _declared_names(routine: Routine) -> set[str]:
    if not isinstance(routine, KernelDef):
        return {formal.identifier.name for formal in routine.node.formals}
    declared = set(routine.declared_names)
    for declaration in (*routine.node.parameters, *routine.node.outputs):
        for dimension in declaration.type.shape:
            declared.update(shapes.size_names(dimension, routine))
            if dimension.kind == "derived":
                declared.add(dimension.identifier.name)
    return declared


def name_errors(routine: Routine) -> Iterator[TileError]:
    """What is wrong whatever the types are. This covers arms that no trial takes, and a fn that nothing calls."""
    local = _declared_names(routine) | names.local_names(routine.node)
    parts = [routine.body]
    if isinstance(routine, FunctionDef):
        formals = [formal.identifier for formal in routine.node.formals]
        parts += [formal.default for formal in routine.node.formals]
        for position, formal in enumerate(formals):
            if any(other.name == formal.name for other in formals[:position]):
                yield TileTypeError(f"{routine.name} declares {formal.name} twice", formal.span)
    missing = (node for part in parts for node in names.used_names(part))
    missing = (node for node in missing if node.name not in local and not names.is_global(node.name, routine))
    for node in itertools.islice(missing, limits.REPORTED_ERRORS):
        yield names.undefined(node.name, node.span, routine, local)
    for node in routine.body.walk():
        if (called := names.called_name(node)) and called not in local:
            try:
                _check_call(routine, node)
            except TileError as error:
                yield error


def _check_call(routine: Routine, node: Node) -> None:
    name = node.callee.name
    callee = routine.module.definitions.get(name)
    if isinstance(callee, FunctionDef):
        functions.match_formals(callee, node.arguments.children, node.span)
    elif callee is None and name in PRIMITIVES:
        builtins.check_arguments(PRIMITIVES[name], node.arguments.children, node.span)


def recursion_errors(definitions: list[Definition]) -> Iterator[TileError]:
    """Calls that lead back to their caller, found by a depth-first search that needs no stack of Python's."""

    def calls(routine: Routine) -> Iterator[tuple[Routine, Node]]:
        local = _declared_names(routine) | names.local_names(routine.node)
        for node in routine.body.walk():
            called = names.called_name(node)
            callee = routine.module.definitions.get(called)
            if isinstance(callee, Routine) and called not in local and callee.module is routine.module:
                yield callee, node

    seen: set[Routine] = set()
    for root in definitions:
        if not isinstance(root, Routine) or root in seen:
            continue
        seen.add(root)
        path = {root: calls(root)}
        while path:
            innermost = next(reversed(path))
            callee, node = next(path[innermost], (None, None))
            if callee is None or node is None:
                path.popitem()
            elif callee in path:
                steps = list(path)
                cycle = " -> ".join(step.name for step in (*steps[steps.index(callee) :], callee))
                note = "calls are inlined, so there is no recursion; use `for` or `while`"
                if callee.name in PRIMITIVES:
                    note = f"your own {callee.name} hides the builtin; give it another name"
                yield TileTypeError(f"{callee.name} calls itself: {cycle}", node.span, notes=[note])
            elif callee not in seen:
                seen.add(callee)
                path[callee] = calls(callee)
