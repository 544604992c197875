"""What a run of operators becomes: steps, each of which is a kernel. They are in an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tilewright.torch.compiler.indices import Axis
from tilewright.torch.compiler.nodes import Node, find_all
from tilewright.torch.compiler.sizes import Shape, Size
from tilewright.torch.compiler.values import Buffer, Load, Value


class Store(NamedTuple):
    target: Load
    value: Node


@dataclass(eq=False)
class Nest:
    """Stores at every point of some axes, for which a kernel is generated."""

    axes: tuple[Axis, ...]
    stores: list[Store]
    reduced: tuple[Axis, ...] = ()  # those of `axes` that the `Reduce` nodes run along
    is_ordered: bool = False  # a reduction sees the coordinates of its one axis, as `argmax` and `cumsum` do
    is_scatter: bool = False  # it changes some elements of a buffer that an earlier step has filled

    @property
    def loads(self) -> list[Load]:
        targets = [index for store in self.stores for index in store.target.index]
        return find_all([*(store.value for store in self.stores), *targets], Load)

    @property
    def reads(self) -> list[Buffer]:
        return [load.buffer for load in self.loads] + (self.writes if self.is_scatter else [])

    @property
    def writes(self) -> list[Buffer]:
        return [store.target.buffer for store in self.stores]


@dataclass(eq=False)
class Packed:
    """A frozen weight in the form that an op of the library reads fastest."""


@dataclass(eq=False)
class Call:
    """`function(**operands, **options, out=results)`, for an op of the library or a generated kernel."""

    function: Callable[..., Any]
    operands: dict[str, Value | Packed]  # the values are strided
    results: list[Value]
    options: dict[str, Any] = field(default_factory=dict)  # constants and sizes, or tuples of them
    channels: int | None = None  # if the op takes a bias, a residual and an activation: the bias's dimension
    activation: Node | None = None

    @property
    def reads(self) -> list[Buffer]:
        return [one.load.buffer for one in self.operands.values() if isinstance(one, Value)]

    @property
    def writes(self) -> list[Buffer]:
        return [one.load.buffer for one in self.results]


@dataclass(eq=False)
class Join:
    """Runs nothing. It says that a concatenation is complete once its pieces are."""

    reads: list[Buffer]
    writes: list[Buffer]


Step: TypeAlias = Nest | Call | Join


class View(NamedTuple):
    """In elements."""

    buffer: Buffer
    offset: Size
    shape: Shape
    strides: Shape


class Task(NamedTuple):
    """A step as a call: `function(**operands, **options, out=results)`."""

    function: Callable[..., Any]
    operands: Mapping[str, View | Packed]
    results: tuple[View, ...]
    options: Mapping[str, Any]
    source: str = ""  # of the kernel or the activation, if that is generated

    @property
    def tensors(self) -> list[View | Packed]:
        return [*self.operands.values(), *self.results]


def readers_of(steps: list[Step]) -> dict[Buffer, list[Step]]:
    readers: dict[Buffer, list[Step]] = {}
    for step in steps:
        for buffer in dict.fromkeys(step.reads):
            readers.setdefault(buffer, []).append(step)
    return readers


def without_dead(steps: list[Step]) -> list[Step]:
    """Drops the stores and the steps whose results nobody reads."""
    live: set[Buffer] = set()
    kept: list[Step] = []
    for step in reversed(steps):
        needed = [buffer for buffer in step.writes if buffer in live or buffer.role != "temporary"]
        if needed:
            if isinstance(step, Nest):
                step.stores = [store for store in step.stores if store.target.buffer in needed]
            live.update(step.reads)
            kept.append(step)
    return kept[::-1]
