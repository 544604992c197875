"""Which kernels and targets the `export` command takes, and which of its options go to each kernel."""

from __future__ import annotations

import argparse
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tilewright.backends.c import export as c_export
from tilewright.backends.c.machine import TARGETS, Target, all_targets
from tilewright.calls.gradient import grad
from tilewright.calls.kernel import Kernel
from tilewright.calls.module import Module, checked_module, load
from tilewright.cli.export import request_for
from tilewright.cli.samples import Sample
from tilewright.dsl.diagnostics import TileTypeError

# By the name under which argparse keeps it, each option's spelling.
_OPTIONS = {"values": "", "present": "--with "} | {name: f"--{name} " for name in ("shape", "size", "type", "layout")}


def export(options: argparse.Namespace) -> list[Path]:
    """Writes the C file and the header, and gives their paths."""
    module = load(options.file)
    kernels = {name: one for name in dir(module) if isinstance(one := getattr(module, name), Kernel)}
    given = [*filter(None, [options.kernel]), *options.values]
    for name in (name for word in given for name in word.split(",")):
        if name not in kernels and name.removesuffix("_grad") in kernels:
            kernels[name] = grad(kernels[name.removesuffix("_grad")])
    named, values = _split(options.file, given, kernels)
    is_single = len(named) == 1
    chosen = {name: kernels[name] for name in named or _public(options.file, module, kernels)}
    words = _route(module, chosen, {key: getattr(options, key) for key in _OPTIONS} | {"values": values})

    if options.name is not None:
        name = options.name
    elif is_single:
        name = chosen[named[0]]._signature.name
    else:
        name = re.sub(r"\W", "_", Path(options.file).stem)
    if not name.isidentifier():
        raise TileTypeError(f"--name takes letters, digits and underscores, and got {name!r}")

    def request(kernel: str, target: Target) -> c_export.Request:
        own = words[kernel]
        sample = Sample(chosen[kernel], module, own["values"], own["shape"], own["size"], own["type"], own["layout"])
        return request_for(sample, name if is_single else f"{name}_{kernel}", target, own["present"])

    wanted = [word for listed in options.target for word in listed.split(",")]
    if is_single and len(wanted) <= 1 and wanted != ["all"]:
        return c_export.export(request(named[0], _target(wanted[0] if wanted else "generic")), Path(options.output))
    requests = [[request(kernel, target) for target in _targets(wanted or ["all"])] for kernel in chosen]
    return c_export.export_module(name, _with_one_interface(requests), Path(options.output))


def _split(file: str, words: Sequence[str], kernels: dict[str, Kernel]) -> tuple[list[str], list[str]]:
    """The kernels that the first words name, and the other words."""
    count = 0
    while count < len(words) and all(name in kernels for name in words[count].split(",")):
        count += 1
    names, rest = list(dict.fromkeys(name for word in words[:count] for name in word.split(","))), list(words[count:])
    # Values may go in order only to one kernel, and no value is for a tensor.
    first = kernels[names[0]]._signature.parameters[:1] if len(names) == 1 else ()
    takes_values_in_order = any(one.kind != "tensor" or one.optional for one in first)
    if not takes_values_in_order and (unnamed := [word for word in rest if "=" not in word]):
        notes = ["give values as NAME=VALUE"] if names else []
        raise TileTypeError(f"{file} has no kernel {unnamed[0]}: it has {', '.join(kernels) or 'none'}", notes=notes)
    return names, rest


def _public(file: str, module: Module, kernels: Collection[str]) -> list[str]:
    """Those that the file defines; or else those that it imports, as a file that picks from the library does."""
    checked = checked_module(module)
    public = [name for name in checked.definitions if name in kernels and not name.startswith("_")]
    if not public:
        raise TileTypeError(f"{file} has no kernel to export")
    return [name for name in public if checked.definitions[name].module is checked] or public


def _route(module: Module, kernels: dict[str, Kernel], given: dict[str, list[str]]) -> dict[str, dict[str, list[str]]]:
    """Each kernel's words for each option. `T=f64` goes to all that have a T, and `conv.T=f32` overrules it."""
    routed: dict[str, dict[str, list[str]]] = {name: {option: [] for option in given} for name in kernels}
    known = {name: _known_names(Sample(kernel, module)) for name, kernel in kernels.items()}
    for option, words in given.items():
        for_one = [word for word in words if "." in word and word.partition(".")[0] in kernels]
        for word in (word for word in words if word not in for_one):
            subject = word.partition("=")[0]
            takers = [name for name in kernels if len(kernels) == 1 or subject in known[name][option]]
            if not takers:
                raise TileTypeError(f"{_OPTIONS[option]}{word} fits none of the kernels ({', '.join(kernels)})")
            for name in takers:
                routed[name][option].append(word)
        for owner, _, rest in (word.partition(".") for word in for_one):
            subject = rest.partition("=")[0]
            kept = [word for word in routed[owner][option] if word.partition("=")[0] != subject]
            routed[owner][option] = [*kept, rest]
    return routed


def _known_names(sample: Sample) -> dict[str, Collection[str]]:
    signature = sample.signature
    return {
        "values": [one.name for one in signature.parameters if one.kind != "tensor" or one.optional],
        "shape": sample.tensors,
        "size": [size for one in sample.tensors.values() for size in sample.size_names(one)],
        "type": [*dict(signature.type_variables), *sample.tensors],
        "layout": [*dict(signature.layout_variables), *sample.tensors],
        "present": [one.name for one in signature.parameters if one.optional],
    }


def _target(name: str) -> Target:
    targets = all_targets()
    if name not in targets:
        raise TileTypeError(f"there is no target {name!r}: use one of {', '.join(targets)}, or all")
    return targets[name]


def _targets(names: Sequence[str]) -> list[Target]:
    """Best first. `generic` is always there, and last, so that every CPU has one."""
    wanted = {_target(name).name for name in names if name != "all"}
    if "all" in names:
        wanted |= {target.name for target in TARGETS}
    return [*(one for name, one in all_targets().items() if name in wanted - {"generic"}), _target("generic")]


def _with_one_interface(kernels: list[list[c_export.Request]]) -> list[list[c_export.Request]]:
    """A layout may depend on the target, as panels do. Then all kernels mean by it what the first target does."""
    if all(request.layouts == requests[0].layouts for requests in kernels for request in requests):
        return kernels
    return [[requests[0]._replace(target=request.target) for request in requests] for requests in kernels]
