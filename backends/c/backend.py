"""What the rest of the package asks of the C backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.launcher import launch
from tilewright.backends.c.pipeline import lower
from tilewright.backends.c.program import Program
from tilewright.backends.c.target import Target, current_target
from tilewright.backends.c.variant import Variant, classify
from tilewright.backends.geometry import Geometry, Runner
from tilewright.dsl import ir

Sizes = Mapping[ir.Var, ir.Number]

_programs: WeakKeyDictionary[ir.Kernel, dict[tuple[Variant, Target], Program]] = WeakKeyDictionary()


def prepare(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes) -> Runner:
    variant, geometry = classify(kernel, geometries, sizes)
    target = current_target()
    programs = _programs.setdefault(kernel, {})
    if (variant, target) not in programs:
        programs[variant, target] = lower(kernel, variant, target)
    scalar_types = [scalar.dtype for scalar in kernel.scalars]
    return launch(programs[variant, target], target, geometry, len(kernel.tensors), scalar_types)


def stages(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes) -> dict[str, str]:
    """The text of the graph after each pass, each verified, and last the C."""
    from tilewright.backends.c.graph.printer import format_graph
    from tilewright.backends.c.graph.verifier import verify

    texts = {}

    def observe(name: str, graph: Graph) -> None:
        verify(graph, name)
        texts[name] = format_graph(graph)

    program = lower(kernel, classify(kernel, geometries, sizes)[0], current_target(), observe)
    return texts | {"c": program.source}


def explain(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes) -> str:
    from tilewright.backends.c.explain import describe

    texts = []
    variant = classify(kernel, geometries, sizes)[0]
    lower(
        kernel, variant, current_target(), lambda name, graph: texts.append(describe(graph) if name == "stage" else "")
    )
    return texts[-1]
