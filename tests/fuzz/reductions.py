"""Kernels that reduce, scan or accumulate thousands of elements."""

from fuzz.outline import LONG, MEDIUM, SHORT, THOUSANDS, TINY, Outline, listed, tile_axes
from fuzz.scope import Value

VERY_LONG = (20_000, 150_000)  # past several levels of a sum in blocks
MOST_ELEMENTS = 600_000
MOST_PAIRS = 4_000_000  # the interpreter may hold an element for each
MOST_ATOMICS = 100_000

# Of a positive value, of one between 0 and 1, or of a coordinate. None is negative, so that nothing cancels.
_ROUNDED_MATH = [f"{name}({{unit}})" for name in ["tan", "asin", "acos", "sinh", "cosh", "atanh", "erfinv"]]
_ROUNDED_MATH += [f"{name}({{v}})" for name in ["atan", "asinh", "cbrt", "erfc"]]
_ROUNDED_MATH += ["acosh({v} + 1)", "log10({v} + 1)", "atan2({v}, 1 - {v})", "abs(lgamma(9 * {v} - 4))"]
_ROUNDED_MATH += ["abs(randn(one, {at}))"]


class Reductions(Outline):
    def draw_sizes(self):
        """Those that are kept and those that are reduced. Either may be the long ones."""
        kept = [self.size(TINY, SHORT, MEDIUM, LONG, THOUSANDS) for _ in range(self.pick(0, 1, 1, 1, 1, 2))]
        reduced = [self.size(LONG, THOUSANDS, THOUSANDS, VERY_LONG)]
        if self.chance(0.3):
            reduced.insert(self.pick(0, 1), self.size(TINY, SHORT, MEDIUM))
        self.fit(kept + reduced, MOST_ELEMENTS, spared=self.pick(kept, reduced, reduced))
        return kept, reduced

    def long(self):
        """One to three reductions of one value, or a scan, exactly."""
        self.main = self.pick("f32", "f32", "f32", "f32", "f64", "i32", "i64")
        kept, reduced = self.draw_sizes()
        with self.loops(kept) as variables:
            over = [self.whole(size) for size in reduced]
            value = self.terms([*variables, *over])
            for _ in range(self.pick(1, 1, 2, 3)):
                self.reduce(value, tile_axes(variables), over)
        return self.case()

    def deep(self):
        """A few rows of results, down the columns of a tall matrix."""
        self.main = self.pick("f32", "f32", "f32", "f64", "i32")
        rows, columns = [self.size(TINY, SHORT)] * self.chance(0.6), self.size(TINY, SHORT, MEDIUM, LONG, LONG)
        depth = self.size(LONG, THOUSANDS, THOUSANDS, VERY_LONG)
        self.fit([depth, columns], MOST_ELEMENTS)
        self.fit([depth], MOST_ELEMENTS // 20)  # its rows may be wider than the columns
        with self.loops([*rows, columns]) as variables:
            down = self.whole(depth)
            matrix = self.argument("in", self.main, [depth, self.pick(columns, columns, f"{columns} + 70")]).name
            term = f"{matrix}[{down.name}, {variables[-1].name}]"
            if rows:
                term += f" {self.pick('*', '*', '-')} {self.plain_input([variables[0], down], self.main).text}"
            axes = tile_axes(variables)
            result = Value(f"{self.pick('sum', 'sum', 'sum', 'max')}({term}, {down.name})", self.main, axes)
            self.new_store(axes, self.epilogue(result, axes))
        return self.case()

    def terms(self, axes):
        if self.odd(0.4):
            return self.new_load(self.main, tile_axes(axes), small=True)
        value = self.plain_input(axes, self.main)
        if self.chance(0.5):
            return value
        other = self.plain_input(self.shuffled(axes)[: self.pick(1, 2, 3)], self.main)
        text = self.pick("{} * {}", "{} - {}", "where({} > 0, {}, 1)").format(value.text, other.text)
        return value._replace(text=f"({text})")

    def reduce(self, value, axes, over):
        name = self.pick("sum", "sum", "sum", "cumsum", "cumsum", "max", "min", "argmax", "argmin", "count", "centre")
        name = self.pick("cummax", "cummin", "sort", "argsort", "scan") if self.chance(0.3) else name
        along = self.pick(*over, max(over, key=lambda axis: self.count(axis.size)))
        # Small terms would all have the same extremes, at the first few places.
        varied = f"({value.text} + {self.main}({along.name} * 7919 % 1009))"
        backwards = self.chance(0.4)
        if name == "sum":
            result = Value(f"sum({value.text}, {listed(self.shuffled(over))})", self.main, axes)
        elif name == "cumsum":
            result = Value(f"cumsum({value.text}, {along.name}, reverse={backwards})", self.main, axes | set(over))
        elif name in ("cummax", "cummin"):
            result = Value(f"{name}({varied}, {along.name}, reverse={backwards})", self.main, axes | set(over))
        elif name == "scan":
            result = Value(f"scan({varied}, {along.name}, maximum, reverse={backwards})", self.main, axes | set(over))
        elif name in ("sort", "argsort"):
            type = self.main if name == "sort" else "i64"
            result = Value(f"{name}({varied}, {along.name}, descending={backwards})", type, axes | set(over))
        elif name == "centre":
            result = Value(f"({value.text} - sum({value.text}, {listed(over)}))", self.main, axes | set(over))
        elif name == "count":
            result = Value(f"sum({value.text} > 0, {listed(over)})", "i64", axes)
        elif name in ("max", "min"):
            result = Value(f"{name}({varied}, {listed(over)})", self.main, axes)
        else:
            result = Value(f"{name}({varied}, {along.name})", "i64", (axes | set(over)) - {along})
        self.new_store(result.axes, self.epilogue(result, result.axes))

    def rounded(self):
        """Sums whose order shows in their bits, and rows that take several passes, as a softmax does."""
        kept, reduced = self.draw_sizes()
        with self.loops(kept) as variables:
            over = [self.whole(size) for size in reduced]
            axes, x = tile_axes([*variables, *over]), self.name("v")
            self.line(f"{x} = {self.plain_input([*variables, *over], 'f32', 'positive').text}")
            form = self.pick("sum", "scan", "softmax", "softmax", "norm", "math", "math", "math")
            if form == "math":
                text = self.pick(*_ROUNDED_MATH).format(v=x, unit=f"{x} / ({x} + 1)", at=over[0].name)
                text = f"{text} + sum({x}, {listed(over)}) * {x}" if self.chance(0.3) else f"{text} * {x}"
            elif form == "sum":
                axes, text = tile_axes(variables), f"sum({self.pick(x, f'{x} * {x}', f'log1p({x})')}, {listed(over)})"
            elif form == "scan":
                text = f"cumsum({x}, {self.pick(*over).name})"
            elif form == "softmax":
                self.line(f"weight = exp({x} - max({x}, {listed(over)}))")
                text = f"weight / sum(weight, {listed(over)})"
            else:
                gain = self.plain_input(over, "f32", "positive").text
                text = f"tanh({x} * rsqrt(sum({x} * {x}, {listed(over)}))) * {gain}"
            self.new_store(axes, Value(text, "f32", axes), role="rough")
        return self.case()

    def nested(self):
        """A reduction, along a long axis, of reductions: the inner results should never all be in memory."""
        rows = [self.size(TINY, SHORT, MEDIUM, MEDIUM, LONG)] if self.chance(0.9) else []
        long, inner = self.size(LONG, THOUSANDS, THOUSANDS, VERY_LONG), self.size(TINY, SHORT, MEDIUM)
        self.fit([*rows, long, inner], MOST_PAIRS, spared=[long])
        self.fit([long, inner], MOST_ELEMENTS // 3)  # keeps sums of sums exact
        with self.loops(rows) as variables:
            j, k = self.whole(long), self.whole(inner)
            a, b = (self.plain_input(axes, self.main).text for axes in ([*variables, k], [j, k]))
            forms = ["dot({a}, {b}, {k})"] * 3 + ["sum(({a} - {b}) * ({a} - {b}), {k})", "sum(abs({a} - {b}), {k})"]
            score = self.pick(*forms, "max({a} + {b}, {k})").format(a=a, b=b, k=k.name)
            if self.chance(0.5):
                self.line(f"score = {score}")
                score = "score"
            for _ in range(self.pick(1, 1, 2)):
                self.reduce_scores(score, tile_axes(variables), j)
        return self.case()

    def reduce_scores(self, score, axes, j):
        name, type = self.pick("max", "min", "sum", "argmax", "argmin", "dot", "ties", "cumsum"), self.main
        if name == "dot":
            columns = self.whole(self.size(TINY, SHORT, (16, 24)))
            self.fit([columns.size], max(1, MOST_ELEMENTS // self.count(j.size)))
            text = f"dot(clamp({score}, -4, 4), {self.plain_input([j, columns], type).text}, {j.name})"
            axes |= {columns}
        elif name == "ties":
            text, type = f"sum({score} == max({score}, {j.name}), {j.name})", "i64"
        elif name == "cumsum":
            text = f"max(cumsum({score}, {j.name}), {j.name})"
        else:
            text = f"{name}({score}, {j.name})"
            type = "i64" if name.startswith("arg") else type
        self.new_store(axes, self.epilogue(Value(text, type, axes), axes))

    def atomics(self):
        """Into every element type. Sums into f16 and bf16 are exact in f32, and so have one right rounding."""
        dtype = self.pick("f16", "f16", "bf16", "bf16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "i64", "u32")
        type = {"f16": "f32", "bf16": "f32", "i8": "i32", "u8": "i32", "i16": "i32", "u16": "i32"}.get(dtype, dtype)
        operator = self.pick("+=", "+=", "-=", *(() if type[0] == "f" else ("+=", "*=", "&=", "|=", "^=")))
        many, bins = self.size(LONG, THOUSANDS, THOUSANDS), self.size(TINY, SHORT, MEDIUM, LONG)
        columns = [self.size(TINY, SHORT, MEDIUM, LONG)] if self.chance(0.6) else []
        self.fit([many, *columns], MOST_ATOMICS, spared=[many])
        with self.loops([many, *columns]) as (i, *rest):
            value = self.plain_input([i, *rest], type, self.pick("small", "below 4")).text
            if operator == "*=":
                value = f"{value} * 2 + 1"  # odd, or the product would soon be 0
            places, condition = [(axis.size, axis.name) for axis in rest], ""
            if not i.scalar and self.chance(0.3):
                value = f"sum(abs({value}), {i.name})" if operator in ("+=", "-=") else f"max({value}, {i.name})"
            else:
                ids = self.argument("in", "i64", [many], f"below {bins}", dtype=self.pick("i64", "i32", "i16"))
                places.append(
                    (bins, self.pick(f"{ids.name}[{i.name}]", f"{i.name} % {bins}", f"{i.name} * {bins} // {many}"))
                )
                condition = f" if {self.plain_input([i], 'bool').text}" * self.chance(0.25)
            places = self.shuffled(places)
            target = self.argument(self.pick("out", "mut"), type, [dim for dim, _ in places], dtype=dtype)
            self.line(f"atomic {target.name}[{', '.join(index for _, index in places)}] {operator} {value}{condition}")
        return self.case()
