"""The operands of a dot as a dot unit takes them: a few neighbours along a reduced axis, side by side in one word."""

from __future__ import annotations

import functools
from typing import NamedTuple

from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.algebra import Rewrite, apply, blocks_in, compare, constant, convert, integer, value_of
from tilewright.backends.c.graph.memory import Dim, Load, Memory, Strand
from tilewright.backends.c.graph.prove import multiple
from tilewright.backends.c.graph.values import ONE, ZERO, Apply, Axis, Constant, Poly, Symbol, Value, product
from tilewright.backends.c.machine import DotUnit
from tilewright.dsl.types import DType

# A bf16 of at least this magnitude has no bit below 2^-63, so no product or sum of such numbers is subnormal.
_LEAST_SAFE_BF16 = (127 - 56) << 7


def word_axis(axis: Axis, steps: int) -> Axis:
    most = None if axis.longest == float("inf") else -(-int(axis.longest) // steps)
    words = Axis(f"{axis.name}_words", ZERO, blocks_in(axis.extent, steps), max(axis.hint // steps, 1), most)
    words.place, words.picked = axis.place, axis.picked
    return words


class Words(NamedTuple):
    """One operand's side of a unit. `number` counts words from the start of `axis`."""

    axis: Axis
    number: Poly
    element: DType
    steps: int
    shift: int = 0  # is added to each element, to bring it into the range of `element`

    @staticmethod
    def of_both(unit: DotUnit, axis: Axis, number: Poly, shift: int) -> tuple[Words, Words]:
        """The broadcast operand's, and the vector operand's."""
        return Words(axis, number, unit.broadcast, unit.steps), Words(axis, number, unit.vector, unit.steps, shift)

    @property
    def dtype(self) -> DType:
        return DType[f"i{self.element.bits * self.steps}"]

    @property
    def is_whole(self) -> bool:
        """Whether the axis ends with a word."""
        return multiple(self.axis.extent) % self.steps == 0

    def pack(self, load: Load) -> Value:
        """Elements past the end of the axis are zero, before any shift."""
        words = self.lifted(load)
        if words is not None:
            return words
        parts = (self._placed(self._element(load, step), step) for step in range(self.steps))
        return self._shifted(functools.reduce(lambda a, b: apply("or", a, b), parts))

    def lifted(self, value: Value) -> Value | None:
        """The words, if they can be computed from whole words in memory: by shifts and masks with constants."""
        words = self._lifted(value) if self.is_whole else None
        return words and self._shifted(words)

    def _lifted(self, value: Value) -> Value | None:
        if isinstance(value, Load):
            return self._loaded(value)
        if not (isinstance(value, Apply) and value.dtype is DType.i32 and isinstance(value.args[-1], Constant)):
            return None
        source, number, ones = value.args[0], int(value.args[-1].value), (1 << self.element.bits) - 1
        if value.op == "and" and 0 <= number <= ones and (words := self._lifted(source)):
            return apply("and", words, self._in_each(number))
        is_unsigned = isinstance(source, Load) and source.memory.dtype.kind == "u"
        if value.op == "shr" and is_unsigned and 0 <= number < self.element.bits and (words := self._lifted(source)):
            return apply("and", apply("shr", words, value.args[1]), self._in_each(ones >> number))
        return None

    def _loaded(self, load: Load) -> Load | None:
        memory = load.memory
        dims = [d for d, index in enumerate(load.indices) if self.axis in index.axes]
        is_alike = memory.dtype.bits == self.element.bits and memory.dtype.is_float == self.element.is_float
        if not is_alike or memory.dtype in (DType.bool, DType.f16) or len(dims) != 1 or not memory.is_arranged:
            return None
        if load.fallback not in (None, constant(0, load.dtype)) or any(self.axis in g.axes for g in load.guards):
            return None
        [d] = dims
        at_first = self._at(0)
        first = load.indices[d].map(at_first) - memory.dims[d].origin
        if load.indices[d].slope(self.axis) != ONE or not first.bounded or multiple(first) % self.steps:
            return None
        if (d, self.steps) not in memory.word_views:
            memory.word_views[d, self.steps] = _word_view(memory, d, self.steps, self.dtype)
        view = memory.word_views[d, self.steps]
        if view is None:
            return None
        indices = (*load.indices[:d], _quotient(first, self.steps), *load.indices[d + 1 :])
        anchors = tuple(leaf for anchor in (*load.anchors, *load.axes) for leaf in at_first(anchor).leaves)
        return algebra.load(view, indices, load.guards, constant(0, self.dtype), anchors, load.place)

    def _at(self, step: int) -> Rewrite:
        return algebra.substitution({self.axis: value_of(self.axis.start + self.number * self.steps + step)})

    def _element(self, load: Load, step: int) -> Value:
        rewrite = self._at(step)
        element = rewrite(load)
        assert isinstance(element, Load)
        if self.is_whole or step == 0:
            return element
        room, zero = self.axis.extent - 1 - (self.number * self.steps + step), constant(0, load.dtype)
        guarded = algebra.load(
            element.memory, element.indices, (*element.guards, room), element.fallback or zero, element.anchors
        )
        return guarded if element.fallback in (None, zero) else apply("where", compare("ge", room, 0), guarded, zero)

    def _placed(self, element: Value, step: int) -> Value:
        """An element's bits, at their place in the word."""
        bits, dtype = self.element.bits, self.dtype
        if self.element.is_float:
            element = convert(element, DType.i32, DType.f32)
        if self.element is DType.bf16 and step == 1:
            return element  # it is the high half of an f32 already
        if self.element is DType.bf16:
            element = apply("shr", element, constant(bits, dtype))
        element = convert(element, dtype)
        if step < self.steps - 1:
            element = apply("and", element, constant((1 << bits) - 1, dtype))
        return apply("shl", element, constant(bits * step, dtype)) if step else element

    def _shifted(self, words: Value) -> Value:
        """Adding half of a type's range to each element only flips its top bit."""
        return apply("xor", words, self._in_each(abs(self.shift))) if self.shift else words

    def _in_each(self, number: int) -> Value:
        return _i32(sum(number << self.element.bits * step for step in range(self.steps)))


def _i32(bits: int) -> Value:
    return constant((bits + 2**31) % 2**32 - 2**31, DType.i32)


def _word_view(memory: Memory, d: int, steps: int, dtype: DType) -> Memory | None:
    """The same memory as words, if they lie along dimension `d`, and every other stride is a whole number of them."""
    if len(memory.dims[d].strands) != 1:
        return None
    [along] = memory.dims[d].strands
    others = [stride for dim in memory.dims if dim is not memory.dims[d] for s in dim.strands for stride in s.strides]
    if along.strides[-1] != ONE or (along.blocks and along.blocks[-1] % steps):
        return None
    if any(multiple(stride) % steps for stride in (*others, *along.strides[:-1])):
        return None

    def in_words(strides: tuple[Poly, ...]) -> tuple[Poly, ...]:
        return tuple(_quotient(stride, steps) for stride in strides)

    dims = [
        dim._replace(strands=tuple(s._replace(strides=in_words(s.strides)) for s in dim.strands)) for dim in memory.dims
    ]
    extent, strides, blocks = blocks_in(along.extent, steps), in_words(along.strides[:-1]), along.blocks[:-1]
    if not along.blocks:
        strides = (ONE,)
    elif along.blocks[-1] > steps:
        strides, blocks = (*strides, ONE), (*blocks, along.blocks[-1] // steps)
    dims[d] = Dim(ZERO, extent, (Strand(extent, strides, blocks),))
    view = Memory(memory.name, dtype, memory.kind, dims, memory)
    view.private, view.fits_i32 = memory.private, memory.fits_i32
    return view


def _quotient(poly: Poly, divisor: int) -> Poly:
    """Of a multiple of the divisor. Each term stays a product, so that strides still show which dimensions merge."""
    total = ZERO
    for atoms, factor in poly.terms.items():
        whole = next((atom for atom in atoms if isinstance(atom, Symbol) and atom.multiple % divisor == 0), None)
        if factor % divisor == 0:
            total += product(atoms, factor // divisor)
        elif whole is not None:
            rest = list(atoms)
            rest.remove(whole)
            total += product(rest, factor) * integer("floordiv", Poly.of(whole), divisor)
        else:
            total += integer("floordiv", product(atoms, factor), divisor)
    return total


def tiny_halves(words: Value) -> Value:
    """A u32 that is not 0 where a pair of bf16 holds one that is not zero, and so small that a unit might flush."""
    magnitudes = apply("and", words, _i32(0x7FFF7FFF))
    is_not_zero = apply("add", magnitudes, _i32(0x7FFF7FFF))  # in the top bit of each half
    is_safe = apply("add", magnitudes, _i32((0x8000 - _LEAST_SAFE_BF16) * 0x10001))
    return convert(apply("and", apply("xor", is_not_zero, is_safe), _i32(0x80008000)), DType.u32)
