"""Kernels that work through parts of tensors, with `continue`, `atomic max=`, scalar outputs and `const float`."""

import re

from fuzz.cases import SMALL, evaluate, size_holders
from fuzz.dice import Dice
from fuzz.expressions import axes_of
from fuzz.scope import Dim
from fuzz.statements import Statements

MOST_ELEMENTS = 500_000  # of a tensor that is made larger
_WHOLE_CONTENTS = ("permutation", "one_repeat", "few_nans")  # a part of these would not have their property


class Embedding(Dice):
    """Turns another family's case into one whose tensors are parts of larger ones."""

    def embedded(self, case):
        self.sizes = case.sizes[0]
        arguments, cuts = [], ""
        for one in case.arguments:
            is_filled = re.search(rf"^ *{one.name} = ", case.body, re.MULTILINE)
            is_used = re.search(rf"\b{one.name}\b", case.body)
            if is_used and one.shape and not is_filled and one.contents not in _WHOLE_CONTENTS and self.chance(0.7):
                one, cut = self.holder(one)
                cuts += cut
            arguments.append(one)
        body = "".join(f"    {line}\n" for line in cuts.splitlines()) + case.body
        arguments += size_holders(arguments, self.sizes)
        return case._replace(body=body, arguments=arguments, in_order=case.in_order and cuts + case.in_order)

    def holder(self, argument):
        """A larger argument, and the line that gives a part of it the old name."""
        dims, indices, room = [], [], MOST_ELEMENTS
        for dim in argument.shape:
            room /= max(1, evaluate(dim.lstrip("*"), self.sizes))
        for dim in argument.shape:
            if room > 3 and self.chance(0.3):
                dims.append("3")
                indices.append(self.pick("0", "2", "one"))
                room /= 3
            start, after = self.pick("0", "1", "3", "8", "one"), self.pick(0, 0, 1, 5)
            margin = after + (1 if start == "one" else int(start))
            growth = 1 + margin / max(1, evaluate(dim.lstrip("*"), self.sizes))
            if dim[0] != "*" and room > growth and self.chance(0.5):
                dims.append(f"{dim} + {margin}")
                indices.append(f"{start}:{start} + {dim}" if after or self.chance(0.3) else f"{start}:")
                room /= growth
            else:
                dims.append(dim)
                indices.append(":")
        rank = sum(len(self.sizes[dim[1:]]) if dim[0] == "*" else 1 for dim in dims)
        order, steps = self.storage(rank, may_broadcast=argument.role == "in")
        larger = argument._replace(name=f"all_{argument.name}", shape=tuple(dims), order=order, steps=steps)
        return larger, f"{argument.name} = {larger.name}[{', '.join(indices)}]\n"


class Forms(Statements):
    def statements(self, count):
        for _ in range(count):
            if len(self.lines) < 32 and self.chance(0.45):
                self.pick(self.cut, self.cut, self.fill, self.layers, self.total, self.extreme, self.skip)()
            else:
                super().statements(1)

    def loop_body(self):
        self.skip()
        super().loop_body()

    def skip(self):
        headings = [line for line in self.lines if line.endswith(":\n")]
        around = {len(line) - len(line.lstrip()): line.split()[0] for line in headings}
        if not any(word in ("for", "while", "parallel") for at, word in around.items() if at < 4 * self.depth):
            return
        with self.block(f"if {self.condition(frozenset(), 1).text}:"):
            self.update()
            if self.chance(0.6):
                self.line("continue")
                return
            with self.block(f"if {self.condition(frozenset(), 1).text}:"):
                self.line("continue")

    def plain_dims(self, most):
        dims = [Dim(size) for size in self.shuffled([size for size in self.sizes if size != "G"])]
        dims = dims[: self.pick(1, 2, 2, 3)]
        while self.volume(dims) * self.trips > most and dims:
            dims.pop()
        return dims

    def layer(self):
        """An index below 3, which may change with a loop."""
        return self.pick("1", "one", *(f"{axis.name} % 3" for axis in self.axes if axis.scalar))

    def cut(self):
        """A part of a new input, with bounds that are known only as it runs."""
        dims, name = self.plain_dims(100_000), self.name("t")
        whole = self.argument("in", self.any_type(), [Dim("3"), *(dim._replace(extra=2) for dim in dims)])
        starts = [self.layer() for _ in dims]
        slices = [f"{at}:{at} + {whole.name}.shape[{n + 1}] - 2" for n, at in enumerate(starts)]
        if not dims:
            return
        self.line(f"{name} = {whole.name}[{self.layer()}, {', '.join(slices)}]")
        if self.chance(0.3):
            dims = self.shuffled(dims)
            self.line(f"{name} = reshape({name}[:{name}.shape[0] * one], {', '.join(map(str, dims))})")
        part, axes = whole._replace(name=name, dims=tuple(dims)), self.destination()
        self.new_store(axes, self.reload(part, axes, 1))

    def fill(self):
        """Assignments to parts: from another tensor, from a part that overlaps, and from a scalar."""
        dims = self.plain_dims(50_000)
        if self.owners or not dims:
            return
        source = self.argument("in", self.main, dims, dtype=self.main).name
        larger = [Dim("3"), dims[0]._replace(extra=2), *dims[1:]]
        target, size = self.argument(self.pick("out", "mut"), self.main, larger, dtype=self.main).name, dims[0]
        forms = [f"[{self.layer()}, one:one + {size}] = {source}", f"[{self.layer()}, :2] = 3"]
        forms += [f"[{self.layer()}, 2:] = {target}[{self.layer()}, :{size}]", f"[:2] = {target}[1:]"]
        for form in self.shuffled(forms)[: self.pick(1, 2, 4)]:
            self.line(target + form)

    def layers(self):
        """A callee that takes parts as `*B`, a `const float` and a type by keyword, and gives a scalar."""
        dims = self.plain_dims(20_000)
        if self.owners or not dims:
            return
        callee, dims = self.name("callee"), [Dim("3"), *dims]
        self.header.append(
            f"kernel {callee}[T: float, U: float](x: T[*B], mut y: T[*B], by: const float) -> (count: U):\n"
            f"    parallel b in tiles(B):\n"
            f"        y[b] = x[b] * by\n"
            f"    count = B\n"
        )
        stack, name = self.argument("mut", "f32", [*dims[:-1], dims[-1]._replace(extra=1)]).name, self.name("v")
        layer, rest = self.layer(), ":, " * (len(dims) - 2) + self.pick(":", "1:")
        parts = f"{stack}[{layer}, {rest}], {stack}[({layer} + 1) % 3, {rest}]"
        self.line(f"{name} = {callee}({parts}, {self.pick(-1, 0.5)}, U=f64)")
        self.line(f"{self.scalar_output('f64')} = {name}")

    def scalar_output(self, type):
        name = self.argument("out", type, [], dtype=type).name
        self.arguments[-1] = self.arguments[-1]._replace(is_scalar=True)
        return name

    def total(self):
        type = self.pick("i32", "i64")
        name, value = self.scalar_output(type), self.expression(type, frozenset(), 1).text
        if self.owners:
            self.line(f"atomic {name} {self.pick('max=', 'min=')} {value}")
        else:
            self.line(f"{name} {self.pick('=', '+=')} {value}")

    def extreme(self):
        axes, type, dims = (
            self.destination(),
            self.pick("i32", "i64", "u32", "f32", "f64", "bool"),
            self.plain_dims(9999),
        )
        if not dims or self.volume(axes) * self.trips > 2_000_000:
            return
        tensor = self.argument(self.pick("out", "mut"), type, dims)
        found = [self.index(dim, axes, 1) for dim in dims]
        conditions = [f"0 <= {index.text} < {dim}" for dim, (index, outside) in zip(dims, found) if outside]
        value = self.expression(type, axes_of(*(index for index, _ in found)), 1)
        if type[0] == "f":  # the sign of a zero would depend on the order
            value = value._replace(text=f"({self.limited(value, SMALL).text}) + 0.5")
        tail = f" if {' and '.join(conditions)}" if conditions else ""
        place = ", ".join(index.text for index, _ in found)
        self.line(f"atomic {tensor.name}[{place}] {self.pick('max=', 'min=')} {value.text}{tail}")
