"""From the IR of a kernel to the IR of its gradient."""

from __future__ import annotations

from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import ShapeError
from tilewright.dsl.gradients import finishing
from tilewright.dsl.gradients.activity import Activity
from tilewright.dsl.gradients.expansions import expand
from tilewright.dsl.gradients.gathers import inline_stages, split_off_gathers
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.liveness import without_dead_code
from tilewright.dsl.gradients.normal_form import flatten, normalise
from tilewright.dsl.gradients.reverse import Task, reverse
from tilewright.dsl.gradients.rewriting import Names, with_blocks
from tilewright.dsl.gradients.shifts import detach_shifts
from tilewright.dsl.gradients.terms import Terms, scratch_like
from tilewright.dsl.gradients.threads import order_additions
from tilewright.dsl.signature import Choice, Parameter, Signature
from tilewright.dsl.types import DType


def differentiate(forward: ir.Kernel, signature: Signature, seeds: list[Parameter], choice: Choice) -> ir.Kernel:
    """`signature` is the gradient's, and `seeds` are those of its parameters that bring the results' gradients."""
    terms = Terms(forward.span)
    inputs, results, prologue, body = _with_results_in_scratch(forward)
    given: dict[ir.Tensor, ir.Tensor] = {}
    tensors = list(inputs.values())
    for seed in seeds:
        result = results.get(seed.gradient_of)
        tensors.append(_seed_tensor(seed, result, choice, prologue))
        if result is not None and result.dtype.is_float:
            given[result] = tensors[-1]

    outputs = [_output_tensor(one, inputs.get(one.gradient_of), choice, terms) for one in signature.outputs]
    gradients: dict[ir.Tensor, ir.Tensor] = {}
    before: list[ir.Stmt] = []
    after: list[ir.Stmt] = []
    for parameter, output in zip(signature.outputs, outputs):
        if parameter.gradient_of in inputs and output.dtype.is_float:
            total = output
            if output.dtype is not output.dtype.compute:  # it is summed in f32, and rounded once
                total = scratch_like(output, output.name, output.dtype.compute, keeps_layout=not _reshapes(body))
                before.append(ir.Alloc(forward.span, total))
                after.append(terms.copy(output, total))
            gradients[inputs[parameter.gradient_of]] = total

    body = (*before, *_backward(tuple(prologue), body, gradients, given), *after)
    if choice.gradient_order:
        body = finishing.with_conditions(without_dead_code(body, outputs))
    else:
        body = _optimised(tuple(prologue), body, outputs)
    all_tensors = (*tensors, *outputs)
    return ir.Kernel(
        signature.name, forward.span, all_tensors, forward.scalars, ir.rewrite(tuple(prologue)), ir.rewrite(body)
    )


def _backward(
    prologue: ir.Block, body: ir.Block, gradients: dict[ir.Tensor, ir.Tensor], seeds: dict[ir.Tensor, ir.Tensor]
) -> ir.Block:
    body = normalise(body)
    body = flatten(detach_shifts(flatten(inline_stages(body, Indices(prologue, body)))))
    activity = Activity(body, gradients, seeds)
    activity.refuse_what_has_no_gradient()
    body = flatten(expand(body, activity, Indices(prologue, body)))
    task = Task(Activity(body, gradients, seeds), Indices(prologue, body), seeds, set())
    return reverse(task, body, gradients)


def _optimised(prologue: ir.Block, body: ir.Block, outputs: list[ir.Tensor]) -> ir.Block:
    body = finishing.with_joined_loops(without_dead_code(finishing.without_markers(body), outputs))
    body = without_dead_code(split_off_gathers(body, Indices(prologue, body)), outputs)
    body = order_additions(body, Indices(prologue, body))
    return finishing.finish(prologue, body)


def _with_results_in_scratch(
    forward: ir.Kernel,
) -> tuple[dict[str, ir.Tensor], dict[str, ir.Tensor], list[ir.Stmt], ir.Block]:
    """A gradient changes none of its arguments. Gives the inputs and the results by name, the prologue and the body."""
    terms = Terms(forward.span)
    inputs: dict[str, ir.Tensor] = {}
    results: dict[str, ir.Tensor] = {}
    in_prologue, in_body = Names(), Names()
    start: list[ir.Stmt] = []
    for tensor in forward.tensors:
        if tensor.role != "output":
            inputs[tensor.name] = in_prologue[tensor] = (
                replace(tensor, role="input") if tensor.role == "mut" else tensor
            )
        if tensor.role != "input":
            # An argument's layout is only a guess at its strides, and row-major allows every reshape.
            keeps_layout = not _reshapes(forward.body)
            results[tensor.name] = in_body[tensor] = scratch_like(tensor, tensor.name, tensor.dtype, keeps_layout)
            start.append(ir.Alloc(forward.span, results[tensor.name]))
        if tensor.role == "mut":
            start.append(terms.copy(results[tensor.name], inputs[tensor.name]))

    def renamed(block: ir.Block, names: Names) -> ir.Block:
        return tuple(with_blocks(names.node(one), lambda inner: renamed(inner, names)) for one in block)

    return inputs, results, list(renamed(forward.prologue, in_prologue)), (*start, *renamed(forward.body, in_body))


def _reshapes(body: ir.Block) -> bool:
    return any(isinstance(statement, ir.View) and statement.strict for statement in ir.statements(body))


def _element_type(parameter: Parameter, choice: Choice) -> DType:
    return parameter.dtype if isinstance(parameter.dtype, DType) else dict(choice.types)[parameter.dtype or ""]


def _seed_tensor(seed: Parameter, result: ir.Tensor | None, choice: Choice, prologue: list[ir.Stmt]) -> ir.Tensor:
    """Adds to the prologue the checks that it has its result's shape."""
    terms = Terms(seed.span)
    if result is None:
        raise ShapeError(f"{seed.name} was given, and {seed.gradient_of} was not", seed.span)
    tensor = ir.Tensor(seed.name, result.dtype, result.shape, "input", dict(choice.argument_layouts).get(seed.name))
    for dim, size in enumerate(result.shape):
        assert isinstance(size, ir.Expr)
        extent = ir.Var("", DType.i64)
        message = (
            f"{seed.name} must have the shape of {result.name}, but its dimension {dim} ({seed.dims[dim].text}) is ",
            terms.read(extent),
            ", and not ",
            size,
        )
        prologue += [
            ir.Size(seed.span, extent, ir.Extent(DType.i64, (), seed.span, tensor, dim)),
            ir.Require(seed.span, terms.apply("eq", terms.read(extent), size), ShapeError, message),
        ]
    return tensor


def _output_tensor(output: Parameter, like: ir.Tensor | None, choice: Choice, terms: Terms) -> ir.Tensor:
    """It has no elements if its argument is absent, or holds integers in this call."""
    dtype = _element_type(output, choice)
    if like is None or not dtype.is_float:
        return ir.Tensor(output.name, dtype, tuple(terms.const(0) for _ in output.dims), "output")
    return replace(like, name=output.name, role="output")
