"""What the rest of the package asks of the C backend."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from tilewright.backends.c import targets, winners
from tilewright.backends.c.memo import key_of, program_for
from tilewright.backends.c.runtime.launcher import launch, lock_for
from tilewright.backends.c.runtime.toolchain import NoCompiler, has_compiler, is_debugging
from tilewright.backends.geometry import Geometry, Runner
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BuildError

if TYPE_CHECKING:
    from tilewright.backends.c.graph.statements import Graph

Sizes = Mapping[ir.Var, ir.Number]

_program_for = lru_cache(maxsize=512)(program_for)


def prepare(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes) -> Runner:
    """From a prebuilt folder, from the cache, or by a build."""
    call = winners.Call(kernel, geometries, sizes, targets.chosen_target())
    if targets.RECORDING in os.environ:
        from tilewright.backends.c.prebuilt.recording import record

        call = record(call)
    build = winners.build_for(call)
    if paths := targets.prebuilt_paths():
        return _prebuilt_or_launched(paths, call, build)
    try:
        return _launched(call, build)
    except NoCompiler as error:
        raise _not_built(call, error) from None


def _launched(call: winners.Call, build: winners.Build) -> Runner:
    kernel, target = call.kernel, call.target
    with lock_for(key_of(kernel, build.variant, target)):  # threads that need the same C generate it once
        program = _program_for(kernel, build.variant, target, build.schedule)
    runner = launch(program, target, build.geometry, len(kernel.tensors), [scalar.dtype for scalar in kernel.scalars])
    targets.note_cached(target, os.environ.get("TILEWRIGHT_CACHE_DIR"))
    return runner


def _prebuilt_or_launched(paths: tuple[str, ...], call: winners.Call, build: winners.Build) -> Runner:
    """A folder's build for any sizes may be slower, so it serves only where no better one can be made."""
    from tilewright.backends.c.prebuilt.running import find_runner, why_not

    runner = find_runner(paths, call, any_sizes=False)
    if runner is None and not has_compiler():
        runner = find_runner(paths, call, any_sizes=True)
    if runner is not None and build.schedule is None and not is_debugging():
        return runner
    try:
        return _launched(call, build)
    except NoCompiler as error:
        if runner := runner or find_runner(paths, call, any_sizes=True):
            return runner
        raise _not_built(call, error, [why_not(path, call) for path in paths]) from None


def _not_built(call: winners.Call, error: NoCompiler, notes: Sequence[str] = ()) -> BuildError:
    """Names the variant by the call that needs it."""
    tensors = []
    for tensor, geometry in zip(call.kernel.tensors, call.geometries):
        strands = [strand for dim in geometry for strand in dim]
        sizes = ", ".join(str(strand.extent) for strand in strands)
        strides = ", ".join(str(stride) for strand in strands for stride in strand.strides)
        blocks = " and ".join(str(block) for strand in strands for block in strand.blocks)
        tensors.append(f"{tensor.name}: {tensor.dtype}[{sizes}] with strides ({strides})")
        if blocks:
            tensors[-1] += f" in blocks of {blocks}"
    wanted = f"this call's {call.target.name} build of `{call.kernel.name}`"
    given = f"it is for {'; '.join(tensors) or 'no tensors'}; and for this call's constants"
    return BuildError(
        f"{wanted} does not exist yet, and {error.message}", call.kernel.span, notes=[given, *notes, *error.notes]
    )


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

    target = targets.chosen_target()
    build = winners.build_for(winners.Call(kernel, geometries, sizes, target))
    draft = Draft(build.schedule)
    program = compile_kernel(kernel, build.variant, target, draft, observe)
    return texts | {"schedule": str(draft.schedule), "c": program.source}


def explain(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Sizes) -> str:
    from tilewright.backends.c.explain import explain_call

    return explain_call(winners.Call(kernel, geometries, sizes, targets.chosen_target()))
