"""What the generator knows at a point in the kernel that it is writing: sizes, tensors, axes and variables."""

import math
from contextlib import contextmanager
from typing import NamedTuple

from fuzz.cases import SMALL, Argument, Case, size_holders
from fuzz.dice import Dice

ANY = math.inf  # the bound of a value that may be anything
MOST_ELEMENTS = 400_000  # in one statement, over all its trips
MOST_TRIPS = 50  # the interpreter is slow at loops
# A call whose tensors are all smaller than this one gets code that assumes nothing of its sizes.
BALLAST = Argument("ballast", "in", "u8", ("2048",))
STORED_AS = {
    "f32": ["f32"] * 8 + ["f16", "bf16"],
    "i32": ["i32"] * 4 + ["i8", "u8", "i16", "u16"],
    **{name: [name] for name in ("f64", "i64", "u32", "u64", "bool")},
}


class Axis(NamedTuple):
    """An axis, or with `scalar` a `range` variable."""

    name: str
    size: str  # it has about this many coordinates over all trips
    inside: bool = True  # whether they all lie in range(size)
    scalar: bool = False


class Dim(NamedTuple):
    size: str
    scale: int = 1
    extra: int = 0

    def __str__(self):
        return f"{self.scale} * " * (self.scale > 1) + self.size + f" + {self.extra}" * (self.extra > 0)


class Value(NamedTuple):
    text: str
    type: str
    axes: frozenset = frozenset()
    bound: float = ANY  # if finite, each element is NaN or a whole number of at most this magnitude


class Tensor(NamedTuple):
    name: str
    type: str
    dims: tuple  # each a Dim, or the Axis that sizes scratch
    bound: float
    writable: bool


class Scope(Dice):
    def __init__(self, random):
        super().__init__(random)
        self.header, self.lines, self.arguments = [], [], []
        self.depth = self.trips = 1
        self.axes, self.variables, self.tensors = [], [], []
        self.owners = []  # the variables of the `parallel` that we are in
        self.outer = set()  # the names from outside it
        self.owned = {}  # for each shared tensor that it writes: which owner indexes which dimension, and how
        self.main = self.pick("f32", "f32", "f32", "f32", "f64", "i32")
        self.most_products = MOST_ELEMENTS  # in a dot

    def count(self, size):
        value = self.sizes.get(size) if size in self.sizes else int(size)
        return math.prod(value) if isinstance(value, tuple) else value

    def volume(self, axes):
        return math.prod(max(1, self.count(axis.size)) for axis in axes)

    def more_axes(self, axes, wanted, among=None, most=MOST_ELEMENTS):
        """Up to `wanted` further axes, which leave the work affordable. Recent ones are likelier."""
        chosen = []
        pool = [axis for axis in (self.axes if among is None else among) if not axis.scalar]
        for axis in self.shuffled(pool + pool[-2:] * 2):
            every = {*axes, *chosen, axis, *self.owners}
            work = self.volume(every) * self.trips / self.volume(owner for owner in self.owners if owner.scalar)
            if len(chosen) < wanted and axis not in (*axes, *chosen) and max(work, self.volume(every)) <= most:
                chosen.append(axis)
        return chosen

    def any_type(self):
        return self.main if self.chance(0.75) else self.pick(*STORED_AS)

    def line(self, text):
        self.lines.append("    " * self.depth + text + "\n")

    @contextmanager
    def block(self, heading, trips=1):
        self.line(heading)
        saved = self.depth, self.trips, self.axes[:], self.variables[:], self.owners, self.outer, self.owned
        self.depth, self.trips, length = self.depth + 1, self.trips * max(1, trips), len(self.lines)
        before = len(self.tensors)
        yield
        if len(self.lines) == length:
            self.line("pass")
        self.depth, self.trips, self.axes, self.variables, self.owners, self.outer, self.owned = saved
        arguments = {one.name for one in self.arguments}
        self.tensors[before:] = [tensor for tensor in self.tensors[before:] if tensor.name in arguments]

    def layout(self, rank):
        """Declares a layout, and gives its name."""
        digits = (
            f"d{a}" + f" // {d}" * (d > 1) + f" % {m}" * bool(m) for a, d, m in self.order(rank, self.chance(0.7))
        )
        name = self.name("L")
        self.header.append(f"layout {name}({', '.join(f'd{a}' for a in range(rank))}) = [{', '.join(digits)}]\n")
        return name

    def argument(self, role, type, dims, contents="small", bound=SMALL, dtype=None):
        name, shape = self.name({"in": "x", "mut": "m"}.get(role, "y")), list(map(str, dims))
        if "G" in shape:
            shape[shape.index("G")] = "*G"
        rank = len(shape) + (len(self.sizes["G"]) - 1 if "*G" in shape else 0)
        order, steps = self.storage(rank, may_broadcast=role == "in" and contents != "permutation")
        dtype = dtype or self.pick(*STORED_AS[type])
        self.arguments.append(Argument(name, role, dtype, tuple(shape), contents, order, steps))
        wraps = role != "in" and dtype[0] == "u"
        return Tensor(name, type, tuple(dims), ANY if wraps else bound, role != "in")

    def case(self):
        arguments = self.arguments + size_holders(self.arguments, self.sizes) + [BALLAST] * self.chance(0.8)
        return Case("".join(self.header), "".join(self.lines), arguments, self.all_sizes(), self.target())
