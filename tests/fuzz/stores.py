"""Kernels whose point is where they store: transposes, and outputs that they cover or nearly cover."""

from fuzz.outline import LONG, MEDIUM, SHORT, TINY, Outline, tile_axes
from fuzz.scope import STORED_AS, Value

MOST_ELEMENTS = 300_000
# Each is the extent of a loop over a size {n}, less a size {r}. All are negative for some calls.
EXTENTS = ["{n} - {r} + 1", "{n} - {r} + 1", "{n} - {r}", "{n} - 2 * {r}", "({n} - {r}) // 2 + 1"]


class Stores(Outline):
    def transposes(self):
        """Copies, and arithmetic, between tensors whose axes are stored in different orders."""
        sizes = [self.size(SHORT, MEDIUM, MEDIUM, LONG), self.size(MEDIUM, LONG)]
        sizes += [self.size(TINY, SHORT, MEDIUM) for _ in range(self.pick(0, 0, 1, 1, 2))]
        self.fit(sizes, MOST_ELEMENTS)
        with self.loops(sizes) as variables:
            axes = tile_axes(variables)
            for _ in range(self.pick(1, 2, 3)):
                type = self.pick("f32", "f32", "f32", "i32", *STORED_AS)
                value = self.plain_input(variables, type, "awkward")
                source = self.arguments[-1]
                if self.chance(0.4) and type != "bool":
                    other = self.plain_input(self.shuffled(variables)[: self.pick(2, 3, 4)], type)
                    value = value._replace(text=f"{value.text} + {other.text}")
                if self.odd(0.4):
                    self.new_store(axes, Value(value.text, type, axes))
                    continue
                stored = self.shuffled(variables)
                target = self.argument("out", type, [axis.size for axis in stored], dtype=source.dtype)
                self.line(f"{target.name}[{', '.join(axis.name for axis in stored)}] = {value.text}")
        return self.case()

    def fills(self):
        """Outputs and scratch start as zeros, which the compiler leaves out where it proves that stores cover them."""
        self.sizes = {"H": self.between((33, 70)), "W": self.between((33, 70)), "R": 16}  # no extent is negative
        for _ in range(self.pick(1, 2, 3)):
            self.nearly_cover()
        sizes = [self.sizes]
        for _ in range(3):
            height = self.between((16, 70))
            # Equal sides keep a product of two extents from being negative, which would be a ShapeError.
            sizes.append({"H": height, "W": height, "R": self.between((height, height + 2), (height + 3, 2 * height))})
        return self.case()._replace(sizes=sizes)

    def nearly_cover(self):
        form = self.pick(*EXTENTS)
        rows, columns = (f"({form.format(n=n, r='R')})" for n in "HW")
        shapes = [
            ([f"{rows} * {columns}"], [rows, columns], [f"{{0}} * {columns} + {{1}}"]),
            ([f"{rows} * {columns}"], [rows, columns], [f"{{0}} + {{1}} * {rows}"]),
            ([f"{rows} * {columns}", "W"], [rows, columns, "W"], [f"{{0}} * {columns} + {{1}}", "{2}"]),
            ([f"{rows} * {columns} + 1"], [rows, columns], [f"{{0}} * {columns} + {{1}} + {self.pick(0, 1)}"]),
            ([f"{rows} * {rows}"], [f"{rows} * {rows}"], ["{0}"]),
            (["H", "W"], ["H", "W", rows], ["{0}", "{1}"]),  # a loop that moves no index, and may have no trips
            (["H", "W"], [rows, "W"], ["{0}", "{1}"]),
            (["H * W"], ["H", "W"], ["{0} * W + {1}"]),
            (["H", "W"], ["H * W"], ["{0} // W", "{0} % W"]),
            (["H", "W"], ["H * W"], ["{0} % H", "{0} // H"]),
            (["H", "W"], ["H * W - 1"], ["{0} // W", "{0} % W"]),
            (["H", "W"], ["H", "W"], ["H - 1 - {0}", "{1}"]),
            (["H", "H"], ["H"], ["{0}", "{0}"]),
            (["H", "2 * W"], ["H", "W"], ["{0}", "2 * {1}"]),
        ]
        dims, extents, indices = self.pick(*shapes[:2], *shapes)
        output = target = self.argument("out", self.main, dims).name
        if self.chance(0.25):
            target = self.name("t")
            self.line(f"scratch {target}: {self.main}[{', '.join(dims)}]")
        self.store_over(target, extents, indices)
        if target != output:
            names = [self.name("j") for _ in dims]
            with self.block(f"parallel {', '.join(f'{name} in tiles({dim})' for name, dim in zip(names, dims))}:"):
                self.line(f"{output}[{', '.join(names)}] = {target}[{', '.join(names)}]")

    def store_over(self, target, extents, indices):
        names, depth = [self.name("j") for _ in extents], self.depth
        used = [at for at in range(len(extents)) if f"{{{at}}}" in "".join(indices)]
        for at in set(range(len(extents))) - set(used):
            self.line(f"for {names[at]} in range(({extents[at]}) // 8):")
            self.depth += 1
        looped = self.shuffled(used)[: self.pick(0, 1, 2, 3, 3)]
        if looped:
            ranges = (f"{names[at]} in tiles({extents[at]}{self.pick('', '', ', 50')})" for at in looped)
            self.line(f"{self.pick('parallel', 'parallel', 'for')} {', '.join(ranges)}:")
            self.depth += 1
        for at in used:
            if at not in looped and self.chance(0.25):
                self.line(
                    f"for {names[at]} in range(({extents[at]}) - {self.pick(1, 1, 2)}, {self.pick(-1, -1, 0)}, -1):"
                )
                self.depth += 1
            elif at not in looped:
                self.line(f"{names[at]} = axis({extents[at]})")
        place, first = ", ".join(indices).format(*names), names[used[0]]
        condition = self.pick(*[""] * 6, f" if {first} >= 0", f" if {first} != 3", f" if {first} < H")
        value = f"{self.main}(({' + '.join(names[at] for at in used)}) % 7 + 1)"
        self.line(f"{target}[{place}] {self.pick('=', '=', '=', '=', '+=')} {value}{condition}")
        self.depth = depth
