"""What the generators of kernels of one shape share: sizes chosen for a purpose, and loops over given sizes."""

from contextlib import ExitStack, contextmanager

from fuzz.cases import SMALL
from fuzz.expressions import axes_of
from fuzz.scope import MOST_TRIPS, Axis, Value
from fuzz.statements import Statements

TINY, SHORT, MEDIUM, LONG = (1, 4), (5, 15), (16, 70), (100, 400)  # ranges of sizes
THOUSANDS = (2100, 9000)  # past a chunk of a product, a block of a sum and a tile


def listed(axes):
    return ", ".join(axis.name for axis in axes)


def tile_axes(axes):
    return frozenset(axis for axis in axes if not axis.scalar)


class Outline(Statements):
    def size(self, *ranges):
        """A new size from one of the ranges. Gives its name."""
        name = self.name("N")
        self.sizes[name] = self.between(*ranges)
        return name

    def whole(self, size):
        self.declare_axis(f"axis({size})", size)
        return self.axes[-1]

    def step(self, size):
        """A tile size that leaves the interpreter few trips."""
        most = max(1, min(6, MOST_TRIPS // self.trips))
        return max(self.pick(1, 3, 4, 8, 16, 24, 32, 64, 96, 100, 256), -(-self.count(size) // most))

    @contextmanager
    def loops(self, sizes):
        """Gives a variable for each size: mostly of one `parallel`, but also of a `for`, or a whole axis."""
        ranges, variables, trips = [], {}, 1
        for size in self.shuffled(sizes) if self.chance(0.93) else ():
            style, name, n = (
                self.pick(*["picked"] * 7, "sized", "range", "range", "whole"),
                self.name("j"),
                self.count(size),
            )
            if style == "whole":
                continue
            scalar = style == "range" and n * trips * self.trips <= 16
            variables[size] = Axis(name, size, scalar=scalar)
            if scalar:
                ranges.append(f"{name} in range({size})")
                trips *= max(1, n)
            elif style == "sized" and trips < 8:
                step = self.step(size)
                ranges.append(f"{name} in tiles({size}, {step})")
                trips *= max(1, -(-n // step))
            else:
                ranges.append(f"{name} in tiles({size})")
        with ExitStack() as stack:
            if ranges and self.chance(0.95):
                stack.enter_context(self.parallel_block(", ".join(ranges), list(variables.values()), trips))
            elif ranges:
                stack.enter_context(self.block(f"for {', '.join(ranges)}:", trips))
                self.axes += variables.values()
            yield [variables.get(size) or self.whole(size) for size in sizes]

    @contextmanager
    def pieces(self, size):
        """Gives the axis of a `for` that cuts up a size."""
        axis, step = Axis(self.name("j"), size), self.step(size)
        with self.block(f"for {axis.name} in tiles({size}, {step}):", -(-self.count(size) // step)):
            self.axes.append(axis)
            yield axis

    def input(self, places, axes, type, contents="small", other=None):
        """A load from a new input. `places` has each dimension's size and index; `other` stands in for the outside."""
        dims, indices = zip(*self.shuffled(places))
        text = f"{self.argument('in', type, dims, contents).name}[{', '.join(indices)}]"
        if other is not None:
            text = f"({text} else {other})"
        return Value(text, type, tile_axes(axes), SMALL)

    def plain_input(self, axes, type, contents="small"):
        return self.input([(axis.size, axis.name) for axis in axes], axes, type, contents)

    def epilogue(self, value, axes):
        """The value, often with something applied to it that keeps a wrong element wrong."""
        if self.chance(0.45):
            return value
        other = self.expression(value.type, axes, self.pick(0, 0, 1))
        form = self.pick("{} + {}", "{} - {}", "maximum({} + {}, -9)", "{} * 2 + {}")
        return Value(f"({form.format(value.text, other.text)})", value.type, axes_of(value, other))
