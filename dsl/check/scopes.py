"""Finds where each name in a file is defined. It needs only the syntax, so it covers code that no trial reaches."""

from __future__ import annotations

from collections import ChainMap

from tilewright.dsl.check import names, shapes, signatures
from tilewright.dsl.definitions import Definition, FunctionDef, KernelDef, LayoutDef, Namespace
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.syntax import Node


def resolve(module: Namespace) -> dict[Node, Span]:
    """For each name in the tree, the place of the name that defines it. Builtins have none."""
    resolver = _Resolver(module)
    imports = [node for node in module.tree if node.kind == "import"]
    for node in imports:
        for item in node.imported:
            # In an editor, an import may have failed.
            if definition := module.definitions.get((item.alias or item.identifier).name):
                resolver.places |= {name: definition.span for name in item if name}
    for definition in module.own_definitions:
        resolver.definition(definition)
    return resolver.places


class _Resolver:
    def __init__(self, module: Namespace) -> None:
        self.module = module
        self.places: dict[Node, Span] = {}
        self.locals: ChainMap[str, Span] = ChainMap()

    def definition(self, definition: Definition) -> None:
        node = definition.node
        self.places[node.identifier] = definition.span
        self.locals = ChainMap()
        if isinstance(definition, KernelDef):
            self._kernel_header(definition)
            self._visit(node.body)
        elif isinstance(definition, FunctionDef):
            for formal in node.formals:
                self._visit(formal.default)
            for formal in node.formals:
                self._define(formal.identifier)
            self._visit(node.body)
        elif isinstance(definition, LayoutDef):
            for name in (*node.parameters, *node.axes):
                self._define(name)
            self._visit(node.order)
        else:
            self._visit(node.source)

    def _kernel_header(self, kernel: KernelDef) -> None:
        declarations = kernel.declarations.values()
        for declared in (*kernel.node.generics, *declarations):
            self._define(declared.identifier)
        dimensions = [dimension for declared in declarations for dimension in declared.type.shape]
        for dimension in dimensions:
            if dimension.kind == "derived":
                self._define(dimension.identifier)
        for dimension in dimensions:
            sizes = shapes.size_names(dimension, kernel)
            for name in names.used_names(dimension):
                if name.name in sizes:
                    self.locals.setdefault(name.name, name.span)
        for declared in declarations:
            for part in (declared.type.element, declared.type.shape, declared.default):
                self._visit(part)
            if not signatures.is_open_layout(declared.type.layout):
                self._visit(declared.type.layout)

    def _visit(self, node: Node) -> None:
        if node.name:
            self._use(node)
        elif node.kind in ("for", "parallel", "while"):
            self.locals = self.locals.new_child()
            for child in node:
                self._visit(child)
            self.locals = self.locals.parents
        elif node.kind == "range":
            self._visit(node.source)
            self._define(node.identifier)
        elif node.kind in ("assign", "declare", "scratch"):
            self._assignment(node)
        elif node.kind == "call":
            self._call(node)
        elif node.kind == "attribute":
            self._visit(node.base)
        elif node.kind != "extreme":
            for child in node:
                self._visit(child)

    def _assignment(self, node: Node) -> None:
        for child in node:
            if child is not node.target:
                self._visit(child)
        for target in names.leaves(node.target):
            if target.name and target.name not in self.locals:
                self._define(target)
            else:
                self._visit(target)

    def _call(self, node: Node) -> None:
        self._visit(node.callee)
        callee = None if node.callee.name in self.locals else self.module.definitions.get(node.callee.name)
        parameters = _parameter_places(callee)
        for argument in node.arguments:
            if argument.kind != "keyword":
                self._visit(argument)
                continue
            self._visit(argument.source)
            if argument.identifier.name in parameters:
                self.places[argument.identifier] = parameters[argument.identifier.name]

    def _define(self, name: Node) -> None:
        self.places[name] = self.locals[name.name] = name.span

    def _use(self, name: Node) -> None:
        if name.name in self.locals:
            self.places[name] = self.locals[name.name]
        elif definition := self.module.definitions.get(name.name):
            self.places[name] = definition.span


def _parameter_places(callee: Definition | None) -> dict[str, Span]:
    if isinstance(callee, KernelDef):
        return {one.identifier.name: one.identifier.span for one in callee.node.parameters}
    if isinstance(callee, FunctionDef):
        return {one.identifier.name: one.identifier.span for one in callee.node.formals}
    return {}
