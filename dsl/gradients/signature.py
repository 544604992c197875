"""The parameters and outputs of a gradient."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.signature import GRADIENT_PREFIXES, Parameter, Signature
from tilewright.dsl.types import DType


def may_be_float(signature: Signature, parameter: Parameter) -> bool:
    """Whether this is a tensor that some call fills with floats."""
    if parameter.kind != "tensor":
        return False
    if isinstance(parameter.dtype, DType):
        return parameter.dtype.is_float
    return dict(signature.type_variables)[parameter.dtype or ""] != "integer"


def gradient_signature(forward: Signature, wrt: Sequence[str] | None) -> Signature:
    """Each new parameter and output says in `gradient_of` whose gradient it is."""
    results = [one for one in (*forward.outputs, *forward.parameters) if one in forward.outputs or one.mutable]
    results = [one for one in results if may_be_float(forward, one)]
    targets = _targets(forward, wrt)
    if not results:
        names = ", ".join(one.name for one in forward.outputs)
        notes = [f"{names} holds no floats"] if names else []
        raise TileTypeError(f"{forward.name} has no float output, so it has no gradient", forward.span, notes=notes)

    taken = {one.name for one in (*forward.parameters, *forward.outputs)}
    seeds = []
    for result in results:
        seed = _gradient_of(result, taken)
        seeds.append(seed._replace(text=f"{seed.text} | None", optional=True, required=False))
        taken.add(seed.name)
    taken -= {one.name for one in forward.outputs}
    outputs = []
    for target in targets:
        outputs.append(_gradient_of(target, taken))
        taken.add(outputs[-1].name)

    name = f"{forward.name}_grad"
    parameters = (*(one._replace(mutable=False) for one in forward.parameters), *seeds)
    doc = f"The gradient of {forward.name} by {', '.join(one.name for one in targets)}."
    signature = forward._replace(name=name, doc=doc, parameters=parameters, outputs=tuple(outputs))
    return signature._replace(text=_text(signature))


def _targets(forward: Signature, wrt: Sequence[str] | None) -> list[Parameter]:
    floats = {one.name: one for one in forward.parameters if may_be_float(forward, one)}
    advice = f"its float tensors are {', '.join(floats)}" if floats else "it takes no float tensor"
    for at, name in enumerate(wrt or ()):
        parameter = next((one for one in forward.parameters if one.name == name), None)
        if parameter is None:
            notes = [*did_you_mean(name, floats), advice]
            raise TileTypeError(f"{forward.name} has no parameter {name}", forward.span, notes=notes)
        if name not in floats:
            raise no_float_tensor(parameter, parameter.text, advice)
        if wrt and name in wrt[:at]:
            raise TileTypeError(f"wrt names {name} twice", parameter.span)
    chosen = list(floats) if wrt is None else wrt
    if not chosen:
        raise TileTypeError(f"{forward.name} has nothing to be differentiated by", forward.span, notes=[advice])
    return [floats[name] for name in chosen]


def no_float_tensor(parameter: Parameter, given: object, *notes: str) -> TileTypeError:
    if parameter.kind == "scalar":
        notes += (f"for a gradient by a number, declare it as a tensor with no axes: {parameter.name}: f32[]",)
    message = f"{parameter.name} has no gradient: it is {given}, and not a float tensor"
    return TileTypeError(message, parameter.span, notes=notes)


def _gradient_of(tensor: Parameter, taken: Collection[str]) -> Parameter:
    short, long = GRADIENT_PREFIXES
    name = long + tensor.name if short + tensor.name in taken else short + tensor.name
    while name in taken:
        name = long + name
    text = f"{tensor.text}[]" if tensor.is_scalar else tensor.text.removesuffix(" | None")
    plain = Parameter(name, tensor.span, text, "tensor", tensor.dtype, tensor.dims, tensor.layout_axes)
    return plain._replace(gradient_of=tensor.name)


def _text(signature: Signature) -> str:
    def entry(one: Parameter) -> str:
        default = "" if one.required else f" = {getattr(one.default, 'name', one.default)}"
        return f"{one.name}: {one.text}{default}"

    generics = [f"{name}: {kind}" for name, kind in signature.type_variables]
    generics += [f"{name}: layout({', '.join(axes)})" for name, axes in signature.layout_variables]
    head = f"{signature.name}[{', '.join(generics)}]" if generics else signature.name
    return f"{head}({', '.join(map(entry, signature.parameters))}) -> ({', '.join(map(entry, signature.outputs))})"
