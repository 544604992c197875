"""Kernels around one large `dot`: matrix products, convolutions, small groups and stencils.

Each is drawn with one feature, whose sizes take it down one path of the compiler.
"""

from fuzz.expressions import EXACT
from fuzz.outline import LONG, MEDIUM, SHORT, THOUSANDS, TINY, Outline, listed, tile_axes
from fuzz.scope import ANY, Value

MOST_PRODUCTS = 30_000_000
MOST_IN_A_TENSOR = 400_000
USUAL = {
    "rows": (SHORT, MEDIUM, MEDIUM, LONG),
    "columns": (SHORT, MEDIUM, MEDIUM, LONG),
    "depth": (TINY, SHORT, MEDIUM, LONG),
}
FEATURES = {
    "none": {},
    "chunks": {"depth": [THOUSANDS], "rows": [SHORT, (16, 30)], "columns": [SHORT, (16, 40)]},
    "kept panels": {"rows": [(400, 1500)], "columns": [MEDIUM, LONG]},
    "several tiles of columns": {"columns": [(600, 2500)], "rows": [MEDIUM, LONG]},
    "few rows": {"rows": [TINY, TINY, SHORT], "columns": [LONG, (600, 2500)], "depth": [MEDIUM, LONG]},
    "narrow": {"columns": [TINY, TINY, SHORT], "depth": [TINY, TINY, SHORT]},
}


class Products(Outline):
    """`a` has the rows and `b` the columns. A group `g` of `n` members `m` is indexed `g * n + m`."""

    def kernel(self):
        self.main = self.pick("f32", "f32", "f32", "f32", "f32", "f64", "i32", "i64")
        self.rounded = self.main[0] == "f" and self.chance(0.12)  # so that the order of a sum shows in its bits
        self.draw_sizes()
        with self.loops(self.outer_sizes) as variables:
            self.at = dict(zip(self.outer_sizes, variables))
            self.store_product(variables)
        return self.case()

    def draw_sizes(self):
        form = self.pick("matrix", "matrix", "matrix", "windows", "windows", "groups", "groups", "stencil")
        feature = self.pick(*FEATURES, *["narrow"] * 6 * (form == "groups"))
        ranges = USUAL | FEATURES[feature]
        self.batch = [self.size(TINY, TINY, SHORT)] if self.chance(0.3) else []
        self.groups = [self.size(TINY, SHORT, SHORT, MEDIUM, MEDIUM)] if form in ("groups", "stencil") else []
        self.rows = [self.size(*ranges["rows"])]
        if self.chance(0.2 if form == "matrix" else 0.7):
            self.rows.append(self.size(TINY, SHORT, MEDIUM))
        self.columns, self.channels, self.taps = [], [], []
        if form != "stencil":
            self.columns = [self.size(*ranges["columns"]), *[self.size(TINY, SHORT) for _ in range(self.chance(0.08))]]
            self.channels = [self.size(*ranges["depth"]), *[self.size(TINY, MEDIUM) for _ in range(self.chance(0.15))]]
        if form == "stencil":
            self.taps = [self.size((3, 7), (4, 7), (16, 40) if len(self.rows) == 1 else (5, 9)) for _ in self.rows]
        elif form == "windows" or (form == "groups" and self.chance(0.7)):
            self.taps = [self.size((3, 3), (1, 7)) for _ in self.rows]
        self.outer_sizes = self.batch + self.groups + self.rows + self.columns

        first = {"rows": self.rows[:1], "columns": self.columns[:1], "depth": self.channels[:1]}
        spared = [name for role in list(FEATURES[feature])[:1] for name in first[role]]
        shared = self.batch + self.groups + self.channels
        self.fit(self.sizes, MOST_PRODUCTS // (10 if form == "stencil" else 1), spared)
        self.fit(shared + self.rows + self.taps, 8 * MOST_IN_A_TENSOR, spared)
        for names in (shared + self.rows, shared + self.columns + self.taps, self.outer_sizes):
            self.fit(names, MOST_IN_A_TENSOR, spared)
        if self.chance(0.02):
            self.sizes[self.pick(*self.channels + self.taps)] = 0

    def store_product(self, variables):
        axes = tile_axes(variables)
        summed = self.channels + self.taps
        if self.chance(0.25):
            total = self.name("v")
            self.line(
                f"{total}: {self.main}[{listed(a for a in variables if a in axes)}] = 0"
                if axes
                else f"{total} = {self.main}(0)"
            )
            with self.pieces(summed[0]) as piece:
                self.line(f"{total} += {self.product([piece, *map(self.whole, summed[1:])])}")
        else:
            total = self.product([self.whole(size) for size in summed])
        value = Value(total, self.main, axes)
        if self.rounded:
            self.new_store(axes, value._replace(text=f"f32({total})", type="f32"), role="rough")
        elif self.groups and self.columns and self.chance(0.7):
            places = [self.member(self.columns[0]), *map(self.bare, self.batch + self.rows + self.columns[1:])]
            dims, indices = zip(*self.shuffled(places))
            self.write(self.argument("out", self.main, dims, bound=ANY), indices, self.epilogue(value, axes), [])
        else:
            self.new_store(axes, self.epilogue(value, axes))

    def bare(self, size):
        return size, self.at[size].name

    def member(self, size):
        [group] = self.groups
        return f"{group} * {size}", f"{self.at[group].name} * {size} + {self.at[size].name}"

    def product(self, over):
        self.at |= {axis.size: axis for axis in over}
        a, b = self.decorated(self.left()), self.decorated(self.right())
        assert a.bound * b.bound * self.volume(over) < EXACT
        a, b = self.shuffled([a.text, b.text])
        forms = ["dot({a}, {b}, {over})"] * 6 + ["sum({a} * {b}, {over})"]
        if not self.columns:
            forms += ["max({a} + {b}, {over})", "sum({a} + {b}, {over})", "min({a} * {b}, {over})"] * 2
        return self.pick(*forms).format(a=a, b=b, over=listed(self.shuffled(over)))

    def operand(self, places, sizes, other=None):
        contents = "positive" if self.rounded else "small"
        return self.input(places, [self.at[size] for size in sizes], self.main, contents, other)

    def grouped(self, sizes):
        """The places of the groups and of these sizes, the first of which counts a group's members."""
        if self.groups and sizes and self.chance(0.85):
            return [self.member(sizes[0]), *map(self.bare, sizes[1:])]
        return [*map(self.bare, self.groups + sizes)]

    def left(self):
        places, other = [*map(self.bare, self.batch), *self.grouped(self.channels)], None
        if self.taps:
            edge = self.pick("else", "else", "else", "else", "inside", "inside", "clamp", "wrap")
            places += [self.window(row, tap, edge) for row, tap in zip(self.rows, self.taps)]
            other = self.pick(0, 0, 0, 1) if edge == "else" else None
        else:
            places += [self.gathered(row) if self.odd(0.15) else self.bare(row) for row in self.rows]
        return self.operand(places, self.batch + self.groups + self.channels + self.rows + self.taps, other)

    def right(self):
        batch = self.batch if self.chance(0.5) else []
        places = [*self.grouped(self.columns), *map(self.bare, batch + self.taps)]
        places += [self.gathered(size) if self.odd(0.1) else self.bare(size) for size in self.channels]
        return self.operand(places, batch + self.groups + self.columns + self.channels + self.taps)

    def window(self, row, tap, edge):
        stride, dilation = self.pick(1, 1, 1, 2, 3), self.pick(1, 1, 1, 2)
        index = f"{self.at[row].name} * {stride} + {self.at[tap].name} * {dilation}"
        if edge == "inside":
            return f"{stride} * {row} + {dilation} * {tap}", index
        dim, index = f"{stride} * {row}", f"{index} - {self.pick(0, 1, 1, 2, 3)}"
        forms = {"else": index, "clamp": f"clamp({index}, 0, {dim} - 1)", "wrap": f"({index}) % ({dim})"}
        return dim, forms[edge]

    def gathered(self, size):
        ids = self.argument("in", "i64", [size], f"below {size}", dtype=self.pick("i64", "i32"))
        return size, f"{ids.name}[{self.at[size].name}]"

    def decorated(self, operand):
        """An operand that is computed cannot be read in place."""
        if self.odd(0.2):
            return operand._replace(text=self.pick("abs({})", "maximum({}, 1)", "minimum({}, 2)").format(operand.text))
        return operand
