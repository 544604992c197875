"""Random kernels that are well typed and free of races."""

from contextlib import contextmanager

from fuzz.cases import SMALL
from fuzz.expressions import Expressions, axes_of, position
from fuzz.scope import ANY, MOST_ELEMENTS, MOST_TRIPS, STORED_AS, Axis, Dim, Tensor, Value

MEDIUM = 100  # whole numbers up to this survive a store to any signed type


class Statements(Expressions):
    def kernel(self):
        self.sizes = {name: self.extent() for name in "ABCD"}
        if self.chance(0.2):
            self.sizes["D"] = self.between((2049, 9000))
        if self.chance(0.15):  # enough work for panels and threads
            self.sizes |= {name: self.between((17, 200)) for name in "AB"}
            self.most_products *= 50
        if self.chance(0.3):
            self.sizes["G"] = tuple(self.pick(1, 2, 3, 5, 8, 11, 17) for _ in range(self.pick(0, 1, 2, 2, 3, 3)))
        for size in [*self.sizes, self.pick(*self.sizes), self.pick("2", "3")]:
            self.declare_axis(f"axis({size})", size)
        for _ in range(self.pick(1, 1, 2, 2, 3)):
            self.parallel() if self.chance(0.6) else self.statements(self.pick(1, 2, 3))
        self.reveal(self.variables)
        return self.case()

    def extent(self):
        if self.chance(0.02):
            return 0
        if self.chance(0.1):
            return self.pick(8, 16, 32, 64)
        return self.between((1, 4), (1, 4), (5, 15), (5, 15), (16, 40), (16, 40), (16, 80), (60, 300))

    def statements(self, count):
        simple = [self.define] * 4 + [self.update] * 3 + [self.store] * 7 + [self.product] * 2
        simple += [self.part, self.scratch, self.atomic, self.accumulate, self.rough, self.relayout]
        simple += [self.coordinates, self.regroup, self.call]
        simple += [self.product] * 10 * (self.most_products > MOST_ELEMENTS)
        compound = [self.loop, self.loop, self.branch, self.repeat, self.parallel]
        for _ in range(count):
            if len(self.lines) < 32:
                self.pick(*simple, *compound * (self.depth < 4))()

    def body(self, *counts):
        known = len(self.variables)
        self.statements(self.pick(*counts))
        self.reveal(self.variables[known:])

    def reveal(self, variables):
        """Stores variables long after they were set, when what they were loaded from may have changed."""
        for variable in variables[-2:]:
            self.new_store(self.destination(variable.axes), variable)

    def destination(self, axes=None):
        """The axes of a store, which in a `parallel` include its own."""
        own = [owner for owner in self.owners if not owner.scalar]
        if axes is None:
            axes = self.more_axes(own, self.pick(0, 1, 1, 2) if own else self.pick(0, 1, 2, 2, 3))
        return frozenset([*own, *axes])

    def declare_axis(self, text, size, inside=True):
        self.axes.append(Axis(self.name("a"), size, inside))
        self.line(f"{self.axes[-1].name} = {text}")

    def part(self):
        """An axis that starts late, is empty, or depends on a loop."""
        base = self.pick(*self.axes, *self.axes[-2:] * 3)
        name, size = base.name, base.size
        if base.scalar:
            self.declare_axis(
                self.pick(f"axis({name})", f"axis({name}, {size})", f"axis({name} + 1)"), size, base.inside
            )
        elif self.chance(0.5):
            self.declare_axis(f"axis({name}.start - {self.pick(1, 2)}, {name}.stop + {self.pick(0, 1)})", size, False)
        else:
            self.declare_axis(f"axis({self.pick(1, 3, 'one', 8)}, {size} - {self.pick(0, 0, 1, 4)})", size)

    def ranges(self, count, parallel):
        """A loop's heading, its variables and its number of trips."""
        texts, variables, trips = [], [], 1
        for size in self.shuffled([*self.sizes, *self.sizes, "3"])[:count]:
            n, name = max(1, self.count(size)), self.name("j")
            room = MOST_TRIPS // (self.trips * trips)
            if self.volume([*self.owners, *variables]) * n > 30_000 or room < 1:
                continue
            earlier = [a.name for a in self.axes + variables if a.scalar and a.size == size]
            if room >= 3 and self.chance(0.12):  # a bound that the body may overwrite
                texts.append(f"{name} in range(clamp({self.leaf('i64', frozenset()).text}, 0, 2) + 1)")
                variables.append(Axis(name, "3", scalar=True))
                trips *= 3
                continue
            if n <= min(room, 20) and self.chance(0.4):
                forms = [size] * 5 + [f"1, {size}", f"0, {size}, 2", f"{size} - 1, -1, -1"]
                forms += [f"{start}, {size}" for start in earlier] * 3
                texts.append(f"{name} in range({self.pick(*forms)})")
                variables.append(Axis(name, size, scalar=True))
                trips *= n
                continue
            step = max(self.pick(1, 2, 3, 4, 7, 8, 16, 24, 32, 50, 96, 256), -(-n // min(room, 8)))
            whole = [axis.name for axis in self.axes if axis.size == size and axis.inside and not axis.scalar]
            whole += [f"{stop} + 1" for stop in earlier] * 3
            extent = self.pick(*whole) if whole and self.chance(0.2) else size
            if self.chance(0.65 if parallel else 0.1):
                texts.append(f"{name} in tiles({extent})")
                step = 64
            else:
                texts.append(f"{name} in tiles({extent}, {step}{' * one' * self.chance(0.1)})")
            variables.append(Axis(name, size))
            trips *= -(-n // step)
        return ", ".join(texts), variables, trips

    def parallel(self):
        heading, variables, trips = self.ranges(self.pick(1, 1, 2, 2, 3), parallel=True)
        if variables and len(self.owners) < 2:
            with self.parallel_block(heading, variables, trips):
                self.body(1, 2, 3, 4, 5)

    @contextmanager
    def parallel_block(self, heading, variables, trips):
        known = len(self.tensors)
        with self.block(f"parallel {heading}:", trips):
            self.axes += variables
            shared = self.owned if self.owners else {tensor.name: {} for tensor in self.tensors}
            mine = {tensor.name: {} for tensor in self.tensors if tensor.name not in self.outer}
            self.owners, self.owned, allowed = self.owners + variables, dict(self.owned), mine | shared
            self.outer = {v.text for v in self.variables} | {tensor.name for tensor in self.tensors}
            for tensor in self.tensors:
                slots = dict(allowed.get(tensor.name, {}))
                wanted = len(slots) + len(variables)
                for owner in variables:
                    fitting = [at for at, d in enumerate(tensor.dims) if d[0] == owner.size and at not in slots]
                    slots |= {self.pick(*fitting): (owner, owner.name)} if fitting else {}
                if tensor.writable and tensor.name in allowed and len(slots) == wanted and self.chance(0.7):
                    self.owned[tensor.name] = slots
            yield
        if self.owners:  # other iterations may still be writing what the inner loop made
            del self.tensors[known:]

    def loop(self):
        heading, variables, trips = self.ranges(self.pick(1, 1, 2), parallel=False)
        if variables:
            with self.block(f"for {heading}:", trips):
                self.axes += variables
                self.loop_body()

    def repeat(self):
        if self.trips * 3 <= MOST_TRIPS:
            counter = self.name("n")
            self.line(f"{counter} = 0")
            also = f" and {self.condition(frozenset(), 1).text}" if self.chance(0.3) else ""
            with self.block(f"while {counter} < {self.pick(2, 3, 'one + 1')}{also}:", 3):
                self.line(f"{counter} += 1  # ends the loop")
                self.axes.append(Axis(counter, "4", scalar=True))
                self.loop_body()

    def loop_body(self):
        self.update()
        if self.chance(0.25):
            self.statements(self.pick(0, 1))
            with self.block(f"if {self.condition(frozenset(), 1).text}:"):
                self.line("break")
        self.body(1, 1, 2, 3)

    def branch(self):
        for heading in [f"if {self.condition(frozenset(), 1).text}:", "else:"][: self.pick(1, 2)]:
            with self.block(heading):
                self.update()
                self.body(0, 1, 2)

    def define(self):
        type, axes, name = self.any_type(), self.destination(), self.name("v")
        written = [tensor for tensor in self.tensors if tensor.writable]
        value = self.reload(self.pick(*written), axes, 0) if written and self.chance(0.4) else None
        value = value or self.expression(type, axes, self.pick(0, 1, 2))
        if axes and self.chance(0.3):
            self.line(f"{name}: {value.type}[{', '.join(a.name for a in self.axes if a in axes)}] = {value.text}")
            value = value._replace(axes=axes)
        else:
            self.line(f"{name} = {value.text}")
        self.variables.append(value._replace(text=name, bound=self.pick(ANY, max(value.bound, MEDIUM))))

    def update(self):
        mine = [variable for variable in self.variables if variable.text not in self.outer]
        if not mine:
            return
        targets = self.shuffled(mine)[: self.pick(1, 1, 1, 2)]
        values = [self.limited(self.expression(v.type, v.axes, self.pick(0, 1, 2)), v.bound) for v in targets]
        grows = len(targets) == 1 and targets[0].bound == ANY and targets[0].type != "bool"
        operator = self.pick("=", "+=", "+=", "-=", "*=") if grows else "="
        self.line(f"{', '.join(v.text for v in targets)} {operator} {', '.join(v.text for v in values)}")

    def accumulate(self):
        """A product whose reduction the kernel cuts up itself."""
        axes, name = self.destination(), self.name("v")
        heading, variables, trips = self.ranges(1, parallel=False)
        if axes and variables and self.volume([*axes, *variables]) * self.trips < 2_000_000:
            self.line(f"{name}: {self.main}[{', '.join(a.name for a in self.axes if a in axes)}] = 0")
            self.variables.append(Value(name, self.main, axes))
            with self.block(f"for {heading}:", trips):
                self.axes += variables
                value = self.dot(self.main, axes, 1, [axis for axis in variables if not axis.scalar])
                start = self.pick(f"{name} +=", f"{name} = {name} * 2 +")
                self.line(f"{start} {(value or self.leaf(self.main, axes)).text}")

    def product(self):
        own = self.destination([])
        axes = self.destination(self.more_axes(own, max(0, self.pick(2, 2, 3) - len(own))))
        if value := self.dot(self.main, axes, self.pick(0, 0, 1)):
            if self.chance(0.5):
                other = self.expression(self.main, axes, 1)
                value = Value(f"maximum({value.text} + {other.text}, 1)", self.main, axes_of(value, other))
            self.new_store(axes, value)

    def rough(self):
        """Math functions, into an output that is compared loosely and never read."""
        axes = self.destination()
        value = self.covering("f32", axes, axes, 1)
        text = f"{self.pick('exp', 'tanh', 'sigmoid', 'log1p', 'erf', 'sin')}({value.text})"
        if free := [axis for axis in self.axes if axis in axes and axis not in self.owners]:
            over = self.pick(*free).name
            weight = f"exp({value.text} - max({value.text}, {over}))"
            text = self.pick(text, f"{weight} / sum({weight}, {over})")
        self.new_store(axes, Value(text, "f32", axes), role="rough")

    def new_store(self, axes, value, role=None):
        """Stores into a new tensor: all of it, or all but some part that must stay as it was."""
        dims, indices, conditions, slots = [], [], [], {}
        scalars = [a for a in self.axes if a.scalar and (a in self.owners or self.chance(0.7))]
        for axis in self.shuffled([a for a in self.axes if a in axes] + scalars):
            if axis.scalar and axis not in self.owners and self.volume([*axes, *scalars]) > 200_000:
                continue
            dim, text = Dim(axis.size), axis.name
            if not axis.inside or (axis not in self.owners and self.odd(0.1)):
                text += f" + {self.pick(0, 1, -1, 2)}"
                conditions.append(f"0 <= {text} < {dim}")
            elif self.odd(0.1):
                text = f"{dim} - 1 - {text}"
            elif self.odd(0.08):
                text = f"{self.argument('in', 'i64', [dim], 'permutation').name}[{text}]"
            elif self.odd(0.1):
                dim, text = Dim(axis.size, 1, self.pick(1, 2)), f"{text} + {self.pick(0, 1)}"
            elif self.chance(0.15) and all(d.scale == 1 for d in dims):
                dim = Dim(axis.size, self.pick(2, 2, 3, 4), self.pick(0, 0, 0, 1))
            if axis in self.owners:
                slots[len(dims)] = axis, text
            dims.append(dim)
            indices.append(text)
        role = role or self.pick("out", "out", "out", "mut")
        bound = MEDIUM if value.bound <= MEDIUM and self.chance(0.7) else ANY
        tensor = self.argument(role, value.type, dims, bound=bound, dtype="f32" if role == "rough" else None)
        if role != "rough":
            self.tensors.append(tensor)
            self.owned[tensor.name] = slots
        if self.chance(0.12):
            conditions.append(self.condition(axes, 1).text)
        phases = self.shuffled(range(max([1] + [dim.scale for dim in dims])))
        for at, phase in enumerate(phases[: -1 if len(phases) > 1 and self.chance(0.3) else None]):
            places = (text if d.scale == 1 else f"{d.scale} * ({text}) + {phase}" for d, text in zip(dims, indices))
            value = self.expression(value.type, axes, 1) if at and role != "rough" else value
            self.write(tensor, places, value, conditions)

    def write(self, tensor, indices, value, conditions):
        adds = tensor.bound == ANY and tensor.type != "bool" and self.chance(0.2)
        tail = f" if {' and '.join(conditions)}" if conditions else ""
        self.line(f"{tensor.name}[{', '.join(indices)}] {'+' * adds}= {self.limited(value, tensor.bound).text}{tail}")

    def store(self):
        claimed = {
            name for name, slots in self.owned.items() if set(self.owners[-1:]) <= {o for o, _ in slots.values()}
        }
        mine = [t for t in self.tensors if t.writable and (t.name not in self.outer or t.name in claimed)]
        if mine and self.chance(0.65):
            self.overwrite(self.pick(*mine, mine[-1]))
        else:
            axes = self.destination()
            self.new_store(axes, self.expression(self.any_type(), axes, self.pick(0, 1, 2, 3)))

    def overwrite(self, tensor):
        slots = self.owned.get(tensor.name, {})
        used, indices, conditions = [owner for owner, _ in slots.values()], [], []
        for at, dim in enumerate(tensor.dims):
            free = [axis for axis in self.axes if axis not in used]
            fitting = [axis for axis in free if axis.inside and axis.size == dim.size]
            if at in slots:
                index = self.slot(dim, *slots[at])
            elif isinstance(dim, Axis) and dim not in used:
                index = position(dim)
            elif isinstance(dim, Dim) and fitting and not self.odd(0.3):
                taps = [a for a in free if a.size == str(dim.scale)] if not dim.extra else []
                index = self.within(dim, self.pick(*fitting, fitting[-1]), taps)
            else:
                index = self.affine(self.more_axes([a for a in used if not a.scalar], 1, free))
                low, high = (f"{dim.name}.start", f"{dim.name}.stop") if isinstance(dim, Axis) else (0, dim)
                conditions += [f"{low} <= {index.text} < {high}"] * self.chance(0.98)
            used += index.axes
            indices.append(index)
        axes = axes_of(*indices)
        if self.chance(0.2):
            conditions.append(self.condition(axes, 1).text)
        value = self.expression(tensor.type, axes, self.pick(0, 1, 2))
        if tensor.type != "bool" and self.chance(0.4) and (old := self.reload(tensor, axes, 0)):
            value = Value(f"{old.text} - {value.text}", tensor.type, axes_of(old, value), old.bound + value.bound)
        self.write(tensor, (index.text for index in indices), value, conditions)

    def scratch(self):
        axes = self.destination()
        dims = [axis if not axis.inside or self.chance(0.5) else Dim(axis.size) for axis in self.axes if axis in axes]
        dims, type = self.shuffled(dims), self.any_type()
        if not dims or self.volume(axes) * self.trips > 1_000_000:
            return
        dtype = self.pick(*STORED_AS[type])
        tensor = Tensor(self.name("t"), type, tuple(dims), ANY if dtype[0] == "u" else self.pick(MEDIUM, ANY), True)
        shape = ", ".join(dim.name if isinstance(dim, Axis) else str(dim) for dim in dims)
        layout = f" in {self.layout(len(dims))}" if self.chance(0.4) else ""
        self.line(f"scratch {tensor.name}: {dtype}[{shape}]{layout}")
        self.tensors.append(tensor)
        self.overwrite(tensor)
        self.statements(self.pick(0, 1))
        self.new_store(axes, self.reload(tensor, axes, 1))

    def relayout(self):
        plain = [t for t in self.tensors if t.dims and all(isinstance(d, Dim) and d.size != "G" for d in t.dims)]
        if plain and not self.owners:
            tensor = self.pick(*plain)
            copy = tensor._replace(name=self.name("t"), writable=False)
            self.line(f"{copy.name} = relayout({tensor.name}, {self.layout(len(tensor.dims))})")
            self.tensors.append(copy)
            axes = self.destination()
            self.new_store(axes, self.reload(copy, axes, 1))

    def call(self):
        """A callee's result, perhaps reshaped, or copied back over its argument."""
        plain = [t for t in self.tensors if t.dims and all(isinstance(d, Dim) and d.size != "G" for d in t.dims)]
        dtypes = {one.name: one.dtype for one in self.arguments}
        plain = [tensor for tensor in plain if dtypes.get(tensor.name) == tensor.type != "bool"]
        if not plain or self.owners:
            return
        tensor, callee, name = self.pick(*plain), self.name("callee"), self.name("t")
        index = self.pick("c", "C - 1 - c", "(c + 1) % C")
        self.header.append(
            f"kernel {callee}[T: number](x: T[*B, C]) -> (y: T[*B, C]):\n"
            f"    parallel b in tiles(B), c in tiles(C):\n"
            f"        y[b, c] = x[b, {index}]{self.pick('', '', ' if c != 2')}\n"
        )
        if tensor.writable and self.chance(0.5):
            self.line(f"{tensor.name} = {callee}({tensor.name})")
            return
        dims = tuple(self.shuffled(tensor.dims))
        self.line(f"{name} = reshape({callee}({tensor.name}), {', '.join(map(str, dims))})")
        self.tensors.append(tensor._replace(name=name, dims=dims, writable=False))
        axes = self.destination()
        self.new_store(axes, self.reload(self.tensors[-1], axes, 1))

    def coordinates(self):
        axes = self.destination()
        self.new_store(axes, self.arithmetic(axes, 3))

    def regroup(self):
        """Stores two axes in one dimension, or one in two. Some of these cover their tensor, and some nearly do."""
        axes = self.destination()
        used = self.shuffled([a for a in self.axes if a in axes or a in self.owners or (a.scalar and self.chance(0.5))])
        if not used or not all(axis.inside for axis in used) or self.volume(used) > 200_000:
            return
        dims, indices = [axis.size for axis in used], [axis.name for axis in used]
        if len(used) > 1 and self.chance(0.6):
            pitch = self.pick(dims[1], dims[1], f"({dims[1]} + 1)")
            dims[:2] = [f"{dims[0]} * {pitch}{self.pick('', '', ' + 1')}"]
            indices[:2] = [f"{indices[0]} * {pitch} + {indices[1]}"]
        else:
            block = self.pick(2, 3, 4, 8)
            dims[:1] = [f"({dims[0]} + {block - 1}) // {block}", str(block)][:: (way := self.pick(1, -1))]
            indices[:1] = [f"{indices[0]} // {block}", f"{indices[0]} % {block}"][::way]
        value = self.expression(self.any_type(), axes, 1)
        self.write(self.argument("out", value.type, dims, bound=ANY), indices, value, [])

    def atomic(self):
        """Into an output that nothing else touches. Floats are too small, and too few, to be rounded."""
        axes, type = self.destination(), self.pick("i32", "i64", "f32", "f64")
        dims = [Dim(self.pick(*self.sizes)) for _ in range(self.pick(1, 1, 2))]
        if self.volume(dims) > 100_000 or self.volume(axes) * self.trips > 2_000_000:
            return
        tensor = self.argument("out", type, dims, dtype=type if type[0] == "f" else None)
        found = [self.index(dim, axes, 1) for dim in dims]
        conditions = [f"0 <= {index.text} < {dim}" for dim, (index, outside) in zip(dims, found) if outside]
        value = self.summable(self.expression(type, axes_of(*(index for index, _ in found)), 1), SMALL)
        tail = f" if {' and '.join(conditions)}" if conditions else ""
        self.line(f"atomic {tensor.name}[{', '.join(index.text for index, _ in found)}] += {value.text}{tail}")
