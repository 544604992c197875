"""Moves what follows a library kernel into its store: a bias, a residual, an activation, and a copy elsewhere."""

from __future__ import annotations

from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.fusion.matching import innermost, solve
from tilewright.torch.compiler.indices import Axis, Index
from tilewright.torch.compiler.nodes import Node, rewriter
from tilewright.torch.compiler.steps import Call, Nest, Step, readers_of
from tilewright.torch.compiler.values import Apply, Buffer, Load, Parameter, Value, apply, cast, rounded

ARGUMENT = apply("v")  # of an activation


def fuse_epilogues(steps: list[Step], builder: Builder) -> list[Step]:
    readers = readers_of(steps)
    producers: dict[Buffer, Call] = {}
    kept: dict[Step, None] = {}
    for step in steps:
        if isinstance(step, Nest) and not step.reduced and not step.is_scatter:
            # The latest first, since its operand is the likelier to be in the cache.
            for load in [load for buffer in reversed(producers) for load in step.loads if load.buffer is buffer]:
                call = producers[load.buffer]
                if _absorb(call, step, load, builder):
                    del kept[call], producers[load.buffer]
                    step = call
                    break
        kept[step] = None
        if isinstance(step, Call) and len(step.results) == 1:
            (buffer,) = step.writes
            if buffer.role == "temporary" and len(readers.get(buffer, ())) == 1:
                producers[buffer] = step
    return list(kept)


def _absorb(call: Call, nest: Nest, load: Load, builder: Builder) -> bool:
    """Makes the call do the nest's work, if it can. `load` is where the nest reads the call's result."""
    (result,), (store,) = call.results, nest.stores
    moved = solve(load, result.load)
    if moved is None or set(moved) != set(nest.axes) or store.target.buffer.dtype != result.dtype:
        return False
    target = rewriter(moved.get)(store.target)
    if not target.is_strided or innermost(target, builder) is not innermost(result.load, builder):
        return False
    formula = rewriter({load: ARGUMENT, cast(load, result.dtype): ARGUMENT}.get)(store.value)
    formula = rewriter(moved.get)(formula)

    operands = dict(call.operands)
    while call.channels is not None and call.activation is None and "residual" not in operands:
        if (found := _addend(formula, result)) is None:
            break
        total, addend = found
        count = result.shape[call.channels]
        if "bias" not in operands and addend.offset.children == (Axis(call.channels, count),):
            along = rewriter({Axis(call.channels, count): Index.of(Axis(0, count))}.get)(addend)
            operands["bias"] = Value((count,), result.dtype, along)
        else:
            operands["residual"] = result._replace(formula=addend)
        formula = rewriter({total: ARGUMENT, cast(total, result.dtype): ARGUMENT}.get)(formula)

    if formula is not ARGUMENT:
        if call.channels is None or any(formula.find(kind) for kind in (Load, Index, Parameter)):
            return False
        if ARGUMENT not in formula.parts:
            return False
        # The op gives its accumulator. A float may keep those digits, but an integer must wrap first.
        given = ARGUMENT if result.dtype.is_floating_point else rounded(ARGUMENT, result.dtype)
        call.activation = rewriter({ARGUMENT: call.activation or given}.get)(formula)
    call.operands, call.results = operands, [result._replace(formula=target)]
    return True


def _addend(formula: Node, result: Value) -> tuple[Apply, Load] | None:
    """The sum, and what it adds to the result, if that is the result's only use."""
    users = [node for node in formula.find(Apply) if ARGUMENT in node.operands]
    if len(users) != 1 or users[0].form != "{0} + {1}":
        return None
    left, right = users[0].operands
    other = right if left is ARGUMENT else left
    if not isinstance(other, Load) or not other.is_strided or other.buffer.dtype != result.dtype:
        return None
    return None if other.buffer is result.load.buffer else (users[0], other)
