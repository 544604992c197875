"""Kernels that race, may race, or only look as if they might. Each is written twice: as tile source, and in Python."""

from fuzz.in_order import MOST_AXES
from fuzz.outline import MEDIUM, SHORT, TINY, Outline
from fuzz.scope import Axis

MOST_ITERATIONS = 1500  # Python runs them one by one
MOST_ELEMENTS = 60_000

# Indices of a variable {i} over {N}. R is a size from 1 to 4, and {at} an input. None leaves the dimension beside them.
ONE_VARIABLE = "(R + 2) * {N} + R + 2", [
    *["{i}", "{i}", "{i} + 1", "{i} + R", "{i} + {N}", "2 * {i}", "2 * {i} + 1", "{N} - 1 - {i}", "{i} ^ 1"],
    *["({i} + 1) % {N}", "{i} * one", "{i} * (R - 1)", "{i} * R % {N}", "{i} * {i} % {N}", "abs({i} - R)"],
    *["{i} // 2", "{i} // R", "{i} % 7", "{i} % 256", "u8({i})", "minimum({i}, {N} - 3 + R)"],
    *["{i} // 4 * 8 + {i} % 4", "{i} // 4 * 3 + {i} % 4", "{at}[{i}]", "{at}[{i}]", "{at}[{i}]", "{at}[{i}] + {i}"],
]  # fmt: skip
TWO_VARIABLES = "({N} + 4) * ({M} + R + 1)", [
    *["{i} * {M} + {j}", "{i} * {M} + {j}", "{i} * {M} + {j} + 1", "{i} + {j} * {N}", "{i} * ({M} + 1) + {j}"],
    *["{i} + {j}", "{i} - {j} + {M}", "{i} * ({M} - 1) + {j}", "{i} * R + {j}", "{i} * 4 + {j}", "{i} * {j}"],
    *["{at}[{i}] * {M} + {j}", "{at}[{i}] + {j}"],
]  # fmt: skip


class Races(Outline):
    def kernel(self):
        self.python = []
        self.sizes["R"] = self.between((1, 4), (1, 2))
        sizes = [self.size(SHORT, MEDIUM, (300, 1500), (300, 1500))]
        sizes += [self.size(TINY, TINY, SHORT, MEDIUM) for _ in range(self.pick(0, 0, 1, 1, 2))]
        self.fit(sizes, MOST_ITERATIONS)
        row = [self.size(SHORT, MEDIUM, (100, 300))] if self.chance(0.4) else []  # enough work for threads
        self.fit(sizes + row, MOST_ELEMENTS, spared=sizes)

        variables = self.open_loops(sizes)
        self.draw_dimensions(variables, [self.open_axis(size) for size in row])
        self.dtype = self.pick("i32", "i32", "i64", "u8", "i16", "f32", "f32", "f64")
        dims = [dim for dim, _ in self.dimensions]
        self.shared = self.argument(self.pick("out", "mut"), self.dtype, dims, dtype=self.dtype).name
        self.store_shared()
        for _ in range(self.pick(0, 0, 1, 1, 2)):
            self.pick(self.store_shared, self.copy_out)()
        return self.case()._replace(in_order="".join(self.python))

    def python_line(self, text):
        self.python.append("    " * sum(line.endswith(":\n") for line in self.python) + text + "\n")

    def open_loops(self, sizes):
        """A variable for each size: those of loops first, then whole axes."""
        looped = self.shuffled(sizes)[: self.pick(0, 1, 1, 1, 2, 2, 3)]
        keyword = None
        for size in looped:
            previous, keyword = keyword, self.pick("parallel", "parallel", "parallel", "parallel", "for")
            text = self.open_range(size, keyword)
            if keyword == previous and self.chance(0.8):
                self.lines[-1] = f"{self.lines[-1][:-2]}, {text}:\n"
            else:
                self.line(f"{keyword} {text}:")
                self.depth += 1
        for size in sizes:
            if size not in looped:
                self.open_axis(size)
        return list(self.axes)

    def open_range(self, size, keyword):
        name, style = self.name("j"), self.pick("picked", "picked", "picked", "sized", "range")
        scalar = style == "range" and self.count(size) * self.trips <= 100
        self.axes.append(Axis(name, size, scalar=scalar))
        if scalar:
            self.trips *= self.count(size)
            self.python_line(f"for {name} in range({size}):")
            return f"{name} in range({size})"
        if style != "sized" and keyword == "parallel":
            self.python_line(f"for {name} in range({size}):")
            return f"{name} in tiles({size})"
        step, position = self.step(size), self.position(keyword == "parallel")
        self.trips *= -(-self.count(size) // step)
        self.python_line(f"for {name}_start in range(0, {size}, {step}):")
        self.python_line(f"{name} = tile({name}_start, min({name}_start + {step}, {size}), {position})")
        return f"{name} in tiles({size}, {step})"

    def position(self, parallel):
        """Of the latest axis among a store's. Those of a `parallel` come first, and then the others as defined."""
        return len(self.axes) - 1 + (0 if parallel else MOST_AXES // 2)

    def open_axis(self, size):
        axis = self.whole(size)
        self.python_line(f"{axis.name} = tile(0, {size}, {self.position(False)})")
        return axis

    def draw_dimensions(self, variables, plain):
        """Shares the variables out among the dimensions of the tensor that is raced for. Each gets a few indices."""
        self.dimensions = [(axis.size, [axis.name]) for axis in plain]
        left, wild = self.shuffled(variables), True
        while left:
            i = left.pop()
            if not wild:
                self.dimensions.append((i.size, [i.name]))
                continue
            contents = self.pick("permutation", "permutation", "one_repeat", f"below {i.size}")
            names = {"i": i.name, "N": i.size, "at": self.argument("in", "i64", [i.size], contents).name}
            dim, forms = ONE_VARIABLE
            if left and self.chance(0.6):
                j = left.pop()
                names |= {"j": j.name, "M": j.size}
                dim, forms = TWO_VARIABLES
            usual, other = (self.pick(*forms).format(**names) for _ in range(2))
            self.dimensions.append((dim.format(**names), [usual, usual, other]))
            wild = False
        self.dimensions = self.shuffled(self.dimensions)

    def place(self):
        return ", ".join(self.pick(*indices) for _, indices in self.dimensions)

    def fresh(self):
        """A small value that differs from one iteration to the next."""
        return self.argument("in", "i32", [axis.size for axis in self.axes], dtype="i32").name + self.own_place()

    def own_place(self):
        return f"[{', '.join(axis.name for axis in self.axes)}]"

    def read_shared(self, place):
        """In both languages."""
        return f"i64({self.shared}[{place}] else 0)", f"load({self.shared}, [{place}])"

    def store_shared(self):
        is_float, place = self.dtype[0] == "f", self.place()
        operator = self.pick("=", "=", "=", "+=", "+=", "+=", "-=", *(() if is_float else ("^=", "*=")))
        value = python = self.fresh()
        if not is_float and self.chance(0.35):  # a recurrence would soon outgrow exact floats
            source = self.place()
            if source == place:  # `y[at] = y[at] + v` could be taken for an update
                source += self.pick(" - 1", " + 1", " - 16")
            value, python = (f"{read} + {value}" for read in self.read_shared(source))
        first = self.pick(*self.axes).name
        condition = self.pick(*[""] * 5, f"{first} % 2 == 0", f"{first} < R", f"{self.fresh()} > 0")
        atomic = "atomic " * (operator != "=" and self.chance(0.15))
        self.line(f"{atomic}{self.shared}[{place}] {operator} {value}" + f" if {condition}" * bool(condition))
        self.python_line(f"store({self.shared}, [{place}], {operator!r}, {python}, {condition or True})")

    def copy_out(self):
        seen = self.argument("out", "i64", [axis.size for axis in self.axes]).name
        value, python = self.read_shared(self.place())
        self.line(f"{seen}{self.own_place()} = {value}")
        self.python_line(f"store({seen}, {self.own_place()}, '=', {python})")
