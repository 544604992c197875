"""`tilewright lsp`: starts the language server, and lends it `explain`."""

from __future__ import annotations

from importlib.metadata import version
from importlib.util import find_spec

from tilewright.calls.module import Module
from tilewright.cli.inventing import complete_call
from tilewright.cli.samples import Sample
from tilewright.dsl.diagnostics import TileError
from tilewright.dsl.module import CheckedModule


def serve() -> None:
    if find_spec("pygls") is None:
        raise TileError("the language server needs pygls", notes=['pip install "tilewright[lsp]"'])
    from tilewright.editor.server import protocol

    protocol.serve(version("tilewright"), _explain)


def _explain(checked: CheckedModule, name: str) -> str:
    module = Module(checked)
    sample = Sample(getattr(module, name), module)
    arguments = complete_call(sample, filled=False)
    return f"{sample.describe(arguments)}\n{sample.kernel.explain(*arguments)}"
