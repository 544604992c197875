"""Products whose operands fit the dot units, on every target that this CPU can run."""

from fuzz.outline import LONG, MEDIUM, SHORT, THOUSANDS, TINY, tile_axes
from fuzz.products import MOST_PRODUCTS, Products
from fuzz.scope import Value

from tilewright.backends.c.machine import all_targets, can_run


class InTerms(Products):
    """f32 products that are large enough to be split into bf16 terms."""

    def target(self):
        return next(row.name for row in all_targets().values() if row.terms_unit and can_run(row))

    def kernel(self):
        self.main, self.rounded = "f32", self.chance(0.3)
        self.batch, self.groups, self.taps = [self.size(TINY)] * self.chance(0.2), [], []
        self.rows = [self.size((128, 200), (128, 200), (400, 450)), *[self.size(TINY)] * self.chance(0.2)]
        self.columns, self.channels = [self.size((128, 200), (128, 200), (520, 600))], [self.size((120, 300))]
        self.outer_sizes = self.batch + self.rows + self.columns
        with self.loops(self.outer_sizes) as variables:
            self.at = dict(zip(self.outer_sizes, variables))
            self.store_product(variables)
        return self.case()


class Narrow(Products):
    def target(self):
        rows = [row for row in all_targets().values() if can_run(row)]
        takes_it = [
            row
            for row in rows
            if any(unit.speed > 1 and unit.vector.is_float == (self.main == "f32") for unit in row.dot_units)
        ]
        return self.pick(*takes_it, *takes_it, *takes_it, self.pick(*rows)).name

    def kernel(self):
        self.main, self.rounded = self.pick("i32", "i32", "f32"), False
        self.draw_sizes()
        for size in self.rows[-1:] + self.columns[:1] + self.channels[:1]:  # mostly enough for a microkernel
            if self.sizes[size] < 16 and self.chance(0.75):
                self.sizes[size] = self.between((16, 40))
        self.fit(self.sizes, MOST_PRODUCTS, self.rows[-1:] + self.columns[:1] + self.channels[:1])
        for size in self.channels:
            if self.sizes[size] > 8 and self.chance(0.6):
                self.sizes[size] -= self.sizes[size] % 4
        with self.loops(self.outer_sizes) as variables:
            self.at = dict(zip(self.outer_sizes, variables))
            self.store_product(variables)
        return self.case()

    def operand(self, places, sizes, other=None):
        """Integers take their whole range, since their sums are exact in any order."""
        value = super().operand(places, sizes, other)
        made = self.arguments[-1]
        if self.main == "f32":
            made = made._replace(dtype=self.pick("bf16", "bf16", "bf16", "bf16", "f32"))
        else:
            made = made._replace(dtype=self.pick("i8", "i8", "u8", "u8", "i16"), contents="awkward")
        summed = [d for d, size in enumerate(made.shape) if size in self.channels]
        kept = [d for d, size in enumerate(made.shape) if size in self.columns]
        if summed and kept and self.chance(0.4):
            made = made._replace(order=self.in_words(len(made.shape), kept[0], summed[0]), steps=())
        self.arguments[-1] = made
        return value

    def in_words(self, rank, across, along):
        """A layout in panels, with a few steps of the sum side by side."""
        width, steps = self.pick(16, 64, 64), self.pick(2, 4, 4)
        others = [(d, 1, None) for d in range(rank) if d not in (across, along)]
        return ((across, width, None), *others, (along, steps, None), (across, 1, width), (along, 1, steps))

    def quantised(self):
        """Weights that are unpacked in the operand: in groups with a scale each, or in one long sum of a few rows."""
        self.main = "i32"
        rows, columns = self.size(TINY, SHORT, MEDIUM, LONG), self.size(SHORT, MEDIUM, LONG)
        groups, size = self.size(TINY, SHORT, MEDIUM), self.pick(8, 16, 32, 64)
        is_grouped = self.chance(0.6)
        if not is_grouped:
            self.sizes[rows], self.sizes[groups] = self.between(TINY, SHORT), self.between(LONG, THOUSANDS) // size
        depth = f"{size} * {groups}"
        x = self.argument("in", "i32", [rows, depth], "awkward", dtype=self.pick("i8", "i8", "u8")).name
        w = self.argument("in", "i32", [columns, depth], "awkward", dtype=self.pick("i8", "u8")).name
        self.arguments[-2] = self.arguments[-2]._replace(order=(), steps=())
        self.arguments[-1] = self.arguments[-1]._replace(order=self.in_words(2, 0, 1) if is_grouped else (), steps=())
        unpacked = self.pick("{}", "{} + 128", "{} - 128", "{} & 15", "({} >> 4) - 8", "({} >> 2) & 3")
        with self.loops([rows, columns]) as (i, j):
            if is_grouped:
                g, k = self.whole(groups), self.whole(str(size))
                at, scale = f"{g.name} * {size} + {k.name}", self.plain_input([j, g], "i32").text
            else:
                k = self.whole(groups)._replace(name=self.name("k"))
                self.line(f"{k.name} = axis({depth})")
                at = k.name
            total = f"dot({x}[{i.name}, {at}], {unpacked.format(f'{w}[{j.name}, {at}]')}, {k.name})"
            if is_grouped:
                total = f"sum(({total} + i32({g.name})) * {scale}, {g.name})"
            self.new_store(tile_axes([i, j]), Value(total, "i32", tile_axes([i, j])))
        return self.case()
