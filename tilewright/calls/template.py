"""What a kernel needs of its source."""

from __future__ import annotations

from typing import Protocol

from tilewright.dsl import ir
from tilewright.dsl.signature import Choice, Signature


class Template(Protocol):
    """What a `Kernel` is made from: a definition in a file, or anything else that can give IR."""

    @property
    def signature(self) -> Signature: ...

    @property
    def identity(self) -> str:
        """The same in every process, and changes when the code does. No path or comment goes into it."""

    def specialise(self, choice: Choice) -> ir.Kernel: ...
