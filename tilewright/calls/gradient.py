"""`tw.grad`: the gradient of a kernel, as another kernel."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from functools import cached_property

from tilewright.calls.kernel import Kernel
from tilewright.calls.template import Template
from tilewright.dsl import gradients, ir
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.signature import Choice


def grad(kernel: Kernel, wrt: str | Iterable[str] | None = None) -> Kernel:
    """The kernel that gives the gradients of `kernel`'s float tensors, each in that tensor's layout.

    It takes the same arguments, and `dy=` for each float output `y`: the gradient of the loss by that output. One that
    is left out counts as zero. `wrt` names the parameters to differentiate by, in the order of the results.
    """
    if not isinstance(kernel, Kernel):
        notes = ['such as tw.load("my_ops.tile").rms_norm; for the library\'s functions, use tilewright.torch']
        raise TileTypeError(f"tw.grad takes a kernel, and got {kernel!r:.80}", notes=notes)
    names = None
    if wrt is not None:
        names = tuple(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str) else (wrt,)
        if not all(isinstance(name, str) for name in names):
            raise TileTypeError(f"wrt takes a parameter's name, or several, and got {wrt!r:.80}")
    # Asking twice gives one kernel, which keeps its plans.
    known: dict[object, Kernel] = vars(kernel).setdefault("_gradients", {})
    if names not in known:
        template = _GradientTemplate(kernel._template, names)
        known[names] = Kernel(template, f"{kernel.__name__}_grad", pickled_as=(grad, (kernel, names)))
    return known[names]


class _GradientTemplate:
    def __init__(self, forward: Template, wrt: tuple[str, ...] | None) -> None:
        self.forward = forward
        self.wrt = wrt
        self.signature = gradients.gradient_signature(forward.signature, wrt)

    @cached_property
    def identity(self) -> str:
        return hashlib.sha256(ascii(("gradient", self.forward.identity, self.wrt)).encode()).hexdigest()

    def specialise(self, choice: Choice) -> ir.Kernel:
        own = self.forward.signature.parameters
        types = dict(choice.types)
        targets = [one for one in own if any(output.gradient_of == one.name for output in self.signature.outputs)]
        integers = {
            one: types[one.dtype] for one in targets if isinstance(one.dtype, str) and not types[one.dtype].is_float
        }
        if integers and (self.wrt or len(integers) == len(targets)):
            parameter, dtype = next(iter(integers.items()))
            raise gradients.no_float_tensor(parameter, f"a tensor of {dtype}")

        seeds = self.signature.parameters[len(own) :]
        names = {seed.name for seed in seeds}
        forward_choice = choice._replace(
            argument_layouts=tuple(pair for pair in choice.argument_layouts if pair[0] not in names),
            absent=choice.absent - names,
            gradient_order=choice.gradient_order + 1,
        )
        forward = self.forward.specialise(forward_choice)
        try:
            given = [seed for seed in seeds if seed.name not in choice.absent]
            return gradients.differentiate(forward, self.signature, given, choice)
        except RecursionError:
            raise TileTypeError(f"{forward.name} nests too deeply to be differentiated", forward.span) from None
