"""Kernels of image and signal processing: narrow integers, stencils, tables, and recurrences along rows."""

from fuzz.outline import LONG, MEDIUM, SHORT, THOUSANDS, TINY, Outline, listed, tile_axes
from fuzz.scope import Value

MOST_ELEMENTS = 60_000
NARROW = ["u8"] * 5 + ["i8", "u16", "i16"]
# Each has an instruction of its own somewhere, or is one step away from one that has.
INTEGER_FORMS = [
    "{0} + {1}",
    "{0} - {1}",
    "{0} * {1}",
    "{0} * {n}",
    "{0} ^ {1}",
    "{0} & {n}",
    "{0} | {1}",
    "{0} >> {shift}",
    "{0} << {shift}",
    "{0} // {n}",
    "{0} % {n}",
    "({0} + {1} + 1) >> 1",
    "({0} * {1}) >> {high}",
    "({0} * {n} + {1} * {m} + 16384) >> 15",
    "abs({0} - {1})",
    "minimum({0} + {1}, {top})",
    "maximum({0} - {1}, 0)",
    "clamp({0} - {1} * 2, {bottom}, {top})",
    "minimum({0}, {1})",
    "maximum({0}, {1})",
    "where({0} > {1}, {0}, {n})",
    "where({0} <= {n}, {1}, -{0})",
    "popcount({0} ^ {1})",
    "i32((u64({0} * {1} * 40503) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56)",
    "i32(u8({0}))",
    "i32(i16({0}))",
    "i32((i64({0}) * i64({1}) * 65537) >> 32)",
    "i32((u64(u32({0})) * u64(u32({1}))) >> 32)",
]
FLOAT_FORMS = ["{0} + {1}", "{0} - {1} * 2", "maximum({0}, {1})", "abs({0} - {1})", "minimum({0} * {1}, 9)"]


class Images(Outline):
    def draw_image(self):
        """Its sizes, perhaps with channels, and the type in which it is computed."""
        sizes = [self.size(TINY, SHORT, MEDIUM, MEDIUM), self.size(SHORT, MEDIUM, LONG, LONG)][self.pick(0, 0, 0, 1) :]
        self.fit(sizes, MOST_ELEMENTS // 4)
        self.main = self.pick("i32", "i32", "f32")
        return sizes, [str(self.pick(2, 3, 3, 4))] * self.chance(0.35)

    def image(self, dims):
        if self.main == "f32":
            return self.argument("in", "f32", dims).name
        return self.argument("in", "i32", dims, "awkward", dtype=self.pick(*NARROW)).name

    def mixed(self, terms):
        """One expression of them all."""
        terms = list(terms)
        for _ in range(len(terms) - 1 + self.pick(0, 0, 1)):
            numbers = {name: self.pick(1, 3, 7, 16, 127, 255, 256, 9798, 40000) for name in "nm"}
            numbers |= {"shift": self.pick(1, 2, 4, 7, 8, 15), "high": self.pick(8, 15, 16, 16)}
            numbers |= {"bottom": self.pick(0, -128, -32768), "top": self.pick(127, 254, 255, 255, 32767, 65535)}
            form = self.pick(*(FLOAT_FORMS if self.main == "f32" else INTEGER_FORMS))
            first = terms.pop(0)
            terms.append(f"({form.format(first, terms.pop(0) if terms else first, **numbers)})")
        return terms[0]

    def store(self, axes, text):
        dtype = "f32" if self.main == "f32" else self.pick(*NARROW, "i32", "i32")
        target = self.argument("out", self.main, [axis.size for axis in axes], dtype=dtype).name
        update = f" if {text} > 1" if self.odd(0.15) else ""
        self.line(f"{target}[{listed(axes)}] {self.pick('=', '+=') if update else '='} {text}{update}")

    def pixels(self):
        """Arithmetic on each pixel, across its channels, or along a row."""
        sizes, channels = self.draw_image()
        self.main = "i32"
        with self.loops(sizes) as axes:
            images = [self.image(sizes + channels) for _ in range(self.pick(1, 2, 3))]
            if channels and self.chance(0.4):
                terms = [f"{images[0]}[{listed(axes)}, {c}]" for c in range(int(channels[0]))]
            else:
                axes += [self.whole(size) for size in channels]
                terms = [f"{image}[{listed(axes)}]" for image in images]
            if self.chance(0.3):
                terms.append(f"{self.image([axes[-1].size])}[{axes[-1].name}]")
            value = self.mixed(terms)
            if self.chance(0.3):
                size = self.size(TINY, SHORT, MEDIUM, MEDIUM, LONG)
                self.fit([*sizes, size], 10 * MOST_ELEMENTS, spared=[size])
                over = self.whole(size)
                term = self.mixed([value, f"{self.image([axes[-1].size, size])}[{axes[-1].name}, {over.name}]"])
                value = f"i32({self.pick('sum', 'max', 'min')}({term} + i32({over.name} & 1), {over.name}))"
            self.store(axes, value)
        return self.case()

    def resampled(self):
        """Pixels whose channels are reordered, dropped or repeated, at another scale."""
        sizes, _ = self.draw_image()
        step, own, given = self.pick(1, 1, 2, 2, 3), self.pick(2, 3, 3, 4), self.pick(2, 3, 3, 4)
        with self.loops(sizes) as [*rows, column]:
            channel = self.whole(str(own))
            image = self.image([*sizes[:-1], f"{step} * {sizes[-1]}", str(max(own, given))])

            def pixel():
                across = self.pick(
                    *(f"{step} * {column.name} + {at}" for at in range(step)), f"{column.name} // {step}"
                )
                within = self.pick(channel.name, channel.name, f"{own - 1} - {channel.name}", given - 1)
                return f"{image}[{', '.join([*(row.name for row in rows), across])}, {within}]"

            self.store([*rows, column, channel], self.mixed(pixel() for _ in range(self.pick(1, 2, 4))))
        return self.case()

    def totals(self):
        """Long sums of small integers, along either axis of an image, whose runs fit in narrow lanes."""
        kept, reduced = self.size(TINY, SHORT, MEDIUM, LONG), self.size(LONG, THOUSANDS, (5_000, 20_000))
        self.fit([kept, reduced], 10 * MOST_ELEMENTS, spared=[self.pick(kept, reduced)])
        self.main = "i32"
        with self.loops([kept]) as [result]:
            over = [self.whole(reduced), *(self.whole("2") for _ in range(self.pick(0, 0, 0, 1)))]
            axes = self.shuffled([result, *over])
            a, b = (f"{self.image([axis.size for axis in axes])}[{listed(axes)}]" for _ in range(2))
            term = self.pick(a, f"({a} | 240)", f"({a} > {b})", f"({a} - {b})", f"abs({a} - {b})", self.mixed([a, b]))
            self.store([result], f"i32(sum({term}, {listed(over)}))")
        return self.case()

    def stencils(self):
        sizes, channels = self.draw_image()
        edges = [self.pick("clamp", "clamp", "else", "periodic", "margin", "margin", "lower") for _ in sizes]
        radius = self.pick(1, 1, 2)
        dims = [f"{size} + {2 * radius}" if edge in ("margin", "lower") else size for size, edge in zip(sizes, edges)]
        with self.loops(sizes) as axes:
            inner = [self.whole(size) for size in channels]
            image, state = self.image(dims + channels), self.random.getstate()

            def at(shifts):
                places = [_index(*parts, radius) for parts in zip(axes, shifts, edges)] + [a.name for a in inner]
                text = f"{image}[{', '.join(places)}]"
                return f"({text} else 1)" if "else" in edges else text

            def feature(shifts):
                """The same function of the pixels near any point."""
                resume = self.random.getstate()
                self.random.setstate(state)
                rows = ["0"] if len(axes) == 1 or shifts[0] != "0" else ["-1", "0", "1"]
                text = self.mixed([at([f"{shifts[0]} + {row}", *shifts[1:]]) for row in rows] * self.pick(1, 2))
                self.random.setstate(resume)
                return text

            self.store(axes + inner, self.window(axes, radius, feature))
        return self.case()

    def window(self, axes, radius, feature):
        if self.chance(0.5):
            rows = ["0"] if len(axes) == 1 or self.chance(0.6) else ["-1", "0", "1"]
            columns = [str(column) for column in range(-radius, radius + 1) if not self.odd(0.2)] or ["1"]
            return self.mixed(feature([row, column][-len(axes) :]) for row in rows for column in columns)
        taps = [self.whole(str(2 * radius + 1)) for _ in axes]
        value = feature([f"{tap.name} - {radius}" if self.chance(0.8) else f"{radius} - {tap.name}" for tap in taps])
        if self.chance(0.25):  # a tap is then reduced twice, one reduction inside the other
            value = f"({value} - {self.pick('max', 'min')}({value}, {listed(taps[self.pick(0, -1) :])}))"
        name = self.pick("sum", "sum", "sum", "max", "min")
        if self.main == "i32" and name == "sum" and self.chance(0.5):
            value = f"({value} & 255)"
        weights = self.name("W")
        self.header.append(f"const {weights} = {[self.pick(1, 2, 4, 6, -1) for _ in range(2 * radius + 1)]}\n")
        weighted = name == "sum" and self.chance(0.6)
        if self.chance(0.5):
            factors = "".join(f" * {weights}[{tap.name}]" for tap in taps) * weighted
            return f"{self.main}({name}({value}{factors}, {listed(taps)}))"
        for tap in taps:
            value = f"{name}({value}{f' * {weights}[{tap.name}]' * weighted}, {tap.name})"
        return f"{self.main}({value})"

    def lookups(self):
        """Loads through a table, a map of coordinates, or a quotient and a remainder."""
        sizes, _ = self.draw_image()
        with self.loops(sizes) as axes:
            last, form = axes[-1], self.pick("table", "table", "map", "rows", "digits")
            if form == "table":
                keys = f"{self.argument('in', 'i32', sizes, 'awkward', dtype='u8').name}[{listed(axes)}]"
                table = self.image([self.pick("256", "256", "256", "128", "64", "48", "16", "10")])
                length = self.arguments[-1].shape[0]
                index = self.pick(f"{keys} % {length}", f"minimum({keys}, {length} - 1)", f"{keys} - 3", keys, keys)
                may_fail = index in (keys, f"{keys} - 3") and self.chance(0.8)
                value = f"({table}[{index}] else 5)" if may_fail and self.chance(0.6) else f"{table}[{index}]"
            elif form == "map":
                image = self.image(sizes)
                places = [f"{a.name} + {self.argument('in', 'i32', sizes).name}[{listed(axes)}] * 2" for a in axes]
                value = self.mixed(f"({image}[{', '.join(places)} + {shift}] else 0)" for shift in range(2))
            elif form == "rows":
                count, bag = self.size(SHORT, LONG, (17_000, 18_000)), self.whole(self.size(TINY, SHORT, MEDIUM))
                self.fit([count, last.size], 10 * MOST_ELEMENTS, spared=[count])
                owners = [*axes[:-1], bag]
                ids = self.argument("in", self.pick("i32", "i64"), [a.size for a in owners], f"below {count}").name
                rows = f"{self.image([count, last.size])}[{ids}[{listed(owners)}], {last.name}]"
                value = f"{self.main}(sum({rows}, {bag.name}))"
            else:
                block = self.pick(2, 2, 3, 4, 8, 32)
                image = self.image([f"{last.size} // {block} + 1", block][: self.pick(1, 2)])
                digits = [f"{last.name} // {block}", f"{last.name} % {block}"][: len(self.arguments[-1].shape)]
                value = f"{image}[{', '.join(digits)}]"
                if self.main == "i32":
                    value = f"(({value} >> i32({last.name} % {block})) & 15)"
            self.store(axes, self.mixed([value]))
        return self.case()

    def recurrences(self):
        """A `for` along the rows, with state in a variable or in the output; or a scan."""
        rows, steps = self.size(TINY, SHORT, MEDIUM), self.size(SHORT, MEDIUM, (60, 140))
        self.main = self.pick("i32", "f32")
        with self.loops([rows]) as [row]:
            image = self.image([rows, steps])
            if self.chance(0.3):
                along = self.whole(steps)
                scan = f"cumsum({image}[{row.name}, {along.name}], {along.name})"
                self.new_store(tile_axes([row, along]), Value(scan, self.main, tile_axes([row, along])))
                return self.case()
            target = self.argument("out", self.main, [rows, steps], dtype=self.main).name
            state, t = self.name("v"), self.name("j")
            self.line(f"{state} = {image}[{row.name}, 0]")
            order = self.pick(steps, steps, f"1, {steps}", f"{steps} - 1, -1, -1")
            with self.block(f"for {t} in range({order}):"):
                earlier = self.pick(state, state, f"({target}[{row.name}, {t} - 1] else 1)")
                mixed = self.mixed([earlier, f"{image}[{row.name}, {t}]"])
                self.line(f"{state} = {mixed}" if self.main == "i32" else f"{state} = clamp({mixed}, -99, 99)")
                self.line(f"{target}[{row.name}, {t}] = {state}")
        return self.case()


def _index(axis, shift, edge, radius):
    line = f"{axis.name} + {shift}"
    if edge == "clamp":
        return f"clamp({line}, 0, {axis.size} - 1)"
    if edge == "periodic":
        return f"({line}) % {axis.size}"
    if edge == "lower":
        return f"maximum({line}, 0)"
    return f"{line} + {radius}" if edge == "margin" else line
