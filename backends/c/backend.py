"""What the rest of the package asks of the C backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from tilewright.backends.c import winners
from tilewright.backends.c.machine import current_target
from tilewright.backends.c.memo import program_for
from tilewright.backends.c.runtime.launcher import launch
from tilewright.backends.geometry import Geometry, Runner
from tilewright.dsl import ir

if TYPE_CHECKING:
    from tilewright.backends.c.graph.statements import Graph

Sizes = Mapping[ir.Var, ir.Number]

_program_for = lru_cache(maxsize=512)(program_for)


def prepare(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes) -> Runner:
    target = current_target()
    variant, geometry, schedule = winners.build_for(winners.Call(kernel, geometries, sizes, target))
    scalar_types = [scalar.dtype for scalar in kernel.scalars]
    return launch(_program_for(kernel, variant, target, schedule), target, geometry, len(kernel.tensors), scalar_types)


def stages(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes, wanted: str) -> dict[str, str]:
    """Every stage by name, with the text of the `wanted` one. The graph is verified after each pass."""
    from tilewright.backends.c.graph import verifier
    from tilewright.backends.c.graph.printer import format_graph
    from tilewright.backends.c.pipeline import compile_kernel
    from tilewright.backends.c.schedule.value import Draft

    texts: dict[str, str] = {}

    def observe(name: str, graph: Graph) -> None:
        texts[name] = format_graph(graph) if name == wanted else ""
        verifier.verify(graph, list(texts))

    target = current_target()
    build = winners.build_for(winners.Call(kernel, geometries, sizes, target))
    draft = Draft(build.schedule)
    program = compile_kernel(kernel, build.variant, target, draft, observe)
    return texts | {"schedule": str(draft.schedule), "c": program.source}


def explain(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes) -> str:
    from tilewright.backends.c.explain import explain_call

    return explain_call(winners.Call(kernel, geometries, sizes, current_target()))
