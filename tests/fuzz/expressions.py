"""Random expressions on which the backends must agree exactly.

Floats are summed only as whole numbers that are small enough for any order to be exact. The sign of a zero that comes
from a reduction is open, so nothing here depends on one.
"""

from fuzz.cases import SMALL
from fuzz.scope import ANY, MOST_ELEMENTS, Axis, Dim, Scope, Value

EXACT = 2**24  # f32 holds every whole number up to this


def axes_of(*parts):
    return frozenset().union(*(part.axes for part in parts))


def position(axis):
    return Value(axis.name, "i64", frozenset() if axis.scalar else frozenset([axis]))


KEEP_THEIR_AXIS = ("cumsum", "cumprod", "cummax", "cummin", "scan", "sort", "argsort")


class Expressions(Scope):
    def usable(self, axes):
        return [axis for axis in self.axes if axis.scalar or axis in axes]

    def affine(self, axes):
        """An index that may lie anywhere."""
        terms = self.shuffled(self.usable(axes))[: self.pick(1, 1, 2)]
        text = "".join(f"{self.pick('', '', '', '', '2 * ', '3 * ', '-', 'one * ')}{axis.name} + " for axis in terms)
        return Value(
            text + self.pick("0", "1", "2", "-1", "-1", "-3", "one", "9"), "i64", axes_of(*map(position, terms))
        )

    def arithmetic(self, axes, depth):
        """Integer arithmetic on coordinates and sizes, which the compiler simplifies and proves things of."""
        if not depth or self.chance(0.15):
            if self.usable(axes) and self.chance(0.7):
                return position(self.pick(*self.usable(axes)))
            ends = [f"{a.name}.{self.pick('start', 'stop')}" for a in self.axes[-2:] if not a.scalar]
            rare = ["huge", "(-huge)", "i64(4611686018427387904)", "i64(4294967296)", "(one - 1)", "(-one)"]
            return Value(self.pick(*rare) if self.chance(0.15) else self.pick(*self.sizes, *ends, "one"), "i64")
        a, b = self.arithmetic(axes, depth - 1), self.arithmetic(axes, depth - 1)
        n, m = self.pick(2, 2, 3, 4, 8, 16, -2), self.pick(0, 1, 2, 3, 4, 7, 8, -1)
        single = ["{a} // {n}", "{a} % {n}", "({a} + {m}) // {n}", "({a} - {m}) % {n}", "{a} * {n} + {m}", "{m} - {a}"]
        single += ["cdiv({a}, {n})", "{a} & {m}", "{a} >> 1", "abs({a} - {m})", "minimum({a}, {n})", "i64(i32({a}))"]
        double = ["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} // {b}", "{a} % {b}", "cdiv({a}, {b})", "{a} * {n} + {b}"]
        double += ["minimum({a}, {b})", "maximum({a}, {b})", "where({a} < {b}, {a}, {m})", "({a} * {n} + {b}) // {n}"]
        form = self.pick(*single, *double)
        text = form.format(a=a.text, b=b.text, n=n, m=m)
        return Value(f"({text})", "i64", axes_of(a, b) if form in double else a.axes)

    def within(self, dim, axis, others=()):
        """An index that stays in `dim`, and differs wherever `axis` does, given an axis over the dimension's size."""
        text, used = axis.name, [axis]
        if self.odd(0.1):
            text = f"({dim.size} - 1 - {text})"
        if dim.scale > 1:
            text = f"{dim.scale} * {text}"
        room = dim.scale + dim.extra
        taps = [a for a in others if a.inside and a.size.isdigit() and int(a.size) <= room and a != axis]
        if taps and self.chance(0.7):
            used.append(self.pick(*taps))
            text += f" + {used[-1].name}"
        elif room > 1:
            text += f" + {self.random.randrange(room)}"
        return Value(text, "i64", axes_of(*map(position, used)))

    def index(self, dim, axes, depth):
        """An index to load from, and whether it may be outside."""
        if isinstance(dim, Axis):
            return (position(dim), False) if dim in axes and self.chance(0.8) else (self.affine(axes), True)
        fitting = [axis for axis in self.usable(axes) if axis.inside and axis.size == dim.size]
        if fitting and not self.odd(0.35):
            return self.within(dim, self.pick(*fitting), self.usable(axes)), False
        kind = self.pick("outside", "outside", "clamp", "clamp", "wrap", "gather", "part", "first")
        index = self.arithmetic(axes, 2) if self.chance(0.3) else self.affine(axes)
        if kind == "gather" and depth:
            index = self.expression(self.pick("i64", "i32"), axes, depth - 1)
            kind = self.pick("outside", "clamp", "wrap")
        elif kind == "part" and fitting:
            axis = self.pick(*fitting)
            return position(axis)._replace(text=f"{axis.name} {self.pick('//', '%')} {self.pick(2, 3, 4, 8)}"), False
        if kind == "outside" or not self.count(dim.size):
            return index, True
        if kind == "first":
            return Value(self.pick("0", f"{dim} - 1"), "i64"), False
        text = f"clamp({index.text}, 0, {dim} - 1)" if kind == "clamp" else f"({index.text}) % ({dim})"
        return index._replace(text=text), False

    def read(self, tensor, indices, outside, axes, small=False):
        value = Value(
            f"{tensor.name}[{', '.join(i.text for i in indices)}]", tensor.type, axes_of(*indices), tensor.bound
        )
        if not outside or self.chance(0.01):
            return value
        other = self.leaf(tensor.type, axes) if self.odd(0.2) else self.literal(tensor.type, zero=0.6)
        # Of other numbers, the order of a sum would show.
        if small and other.bound > SMALL and not other.text.endswith("inf)"):
            other = Value(f"{tensor.type}(2)", tensor.type, bound=2)
        text = f"({value.text} else ({other.text}))"
        return Value(text, tensor.type, axes_of(value, other), max(value.bound, other.bound))

    def reload(self, tensor, axes, depth):
        """A load from a tensor that exists, unless that would race."""
        slots = self.owned.get(tensor.name, {})
        if not all(owner.scalar or owner in axes for owner, _ in slots.values()):
            return None
        found = [
            (self.slot(dim, *slots[at]), False) if at in slots else self.index(dim, axes, depth)
            for at, dim in enumerate(tensor.dims)
        ]
        return self.read(tensor, [index for index, _ in found], any(outside for _, outside in found), axes)

    def slot(self, dim, owner, pattern):
        """An index that no other iteration has."""
        text = pattern if dim.scale == 1 else f"{dim.scale} * ({pattern}) + {self.random.randrange(dim.scale)}"
        return position(owner)._replace(text=text)

    def new_load(self, type, axes, small=False):
        """A load from a new input, with all of these axes."""
        left = self.shuffled([axis for axis in self.axes if axis in axes])
        left += [a for a in self.axes if a.scalar and self.chance(0.4) and self.volume([*left, a]) < 50_000][:1]
        dims, indices, outside = [], [], False
        while left:
            axis = left.pop()
            dim, index = Dim(axis.size), position(axis)
            if left and self.chance(0.2):
                tap = left.pop()
                stride, dilation, pad = self.pick(1, 1, 2, 3), self.pick(1, 1, 2, -1), self.pick(0, 1, 2)
                text = f"{axis.name} * {stride} + {tap.name} * {dilation} - {pad}"
                dim, index = Dim(axis.size, self.pick(1, 2)), Value(text, "i64", axes_of(index, position(tap)))
                if self.chance(0.2) and self.count(axis.size):
                    index = index._replace(text=f"clamp({text}, 0, {dim} - 1)")
                else:
                    outside = True
            elif not axis.inside or self.odd(0.1):
                index, outside = index._replace(text=f"{axis.name} + {self.pick(-2, -1, 0, 1, 5)}"), True
            elif self.odd(0.1):
                ids = self.argument("in", "i64", [dim], f"below {dim}", dtype=self.pick("i64", "i32"))
                index = index._replace(text=f"{ids.name}[{axis.name}]")
            elif self.odd(0.2):
                dim = Dim(axis.size, self.pick(1, 2, 2, 3, 4), self.pick(0, 0, 1, 2))
                index = self.within(dim, axis)
            dims.append(dim)
            indices.append(index)
        awkward = not small and self.chance(0.25)
        self.tensors.append(self.argument("in", type, dims, *(("awkward", ANY) if awkward else ())))
        return self.read(self.tensors[-1], indices, outside, axes, small)

    def literal(self, type, zero=0.1):
        if type == "bool":
            return Value(self.pick("True", "False", "yes", "(not yes)"), type, bound=1)
        if type[0] == "f" and self.chance(0.15):
            return Value(f"{type}({self.pick('0.1', '-inf', 'inf', '1e-40', '-2.5', '1e30')})", type)
        return Value(f"{type}({0 if self.chance(zero) else self.pick(1, 2, 3, 'one', -1)})", type, bound=3)

    def cast(self, value, type):
        if value.type == type:
            return value
        wraps = "u" in (type[0], value.type[0])
        return Value(f"{type}({value.text})", type, value.axes, ANY if wraps or value.bound > EXACT else value.bound)

    def leaf(self, type, axes, depth=0):
        variables = [v for v in self.variables if v.axes <= axes and (v.type == type or self.chance(0.3))]
        tensors = [t for t in self.tensors if t.type == type or self.chance(0.2)]
        tensors += [t for t in tensors if t.writable] * 3
        if variables and self.chance(0.45):
            return self.cast(self.pick(*variables, variables[-1]), type)
        if tensors and self.chance(0.6) and (value := self.reload(self.pick(*tensors), axes, depth)):
            return self.cast(value, type)
        if self.chance(0.15):
            return self.literal(type)
        if self.chance(0.03):
            name, index = self.name("TABLE"), self.affine(axes)
            self.header.append(f"const {name} = {[self.random.randint(0, SMALL) for _ in range(5)]}\n")
            return Value(f"{type}({name}[{index.text}] else 1)", type, index.axes, SMALL)
        if self.chance(0.15):
            index = self.arithmetic(axes, 3) if self.chance(0.6) else self.affine(axes)
            return self.cast(index._replace(text=f"({index.text})"), type)
        return self.new_load(type, {axis for axis in self.axes if axis in axes and self.chance(0.8)})

    def covering(self, type, axes, needed, depth):
        """An expression that has at least the needed axes."""
        if self.chance(0.5 if depth else 0.3):
            return self.new_load(type, axes if self.chance(0.8) else needed, small=self.chance(0.8))
        value = self.expression(type, axes, depth)
        if needed <= value.axes:
            return value
        other = self.new_load(type, needed - value.axes, small=True)
        text = f"({value.text} {'^' if type == 'bool' else '+'} {other.text})"
        return Value(text, type, axes_of(value, other), value.bound + other.bound)

    def limited(self, value, bound):
        if value.bound <= bound or value.type == "bool":
            return value
        text = f"round({value.text})" if value.bound == ANY and value.type[0] == "f" else value.text
        return value._replace(text=f"clamp({text}, {0 if value.type[0] == 'u' else -SMALL}, {SMALL})", bound=SMALL)

    def summable(self, value, bound):
        return self.limited(value, bound) if value.type[0] == "f" else value

    def condition(self, axes, depth):
        kind = self.pick("coordinate", "coordinate", "compare", "compare", "logic", "leaf", "reduce")
        operator = self.pick("<", "<", "<=", ">", ">=", "==", "!=")
        if kind == "coordinate" and self.chance(0.3):
            a, b = self.arithmetic(axes, 2), self.arithmetic(axes, 1)
            return Value(f"({a.text} {operator} {b.text})", "bool", axes_of(a, b), 1)
        if kind == "coordinate":
            a, b = (
                self.affine(axes),
                self.affine(axes) if self.chance(0.4) else Value(self.pick(*self.sizes, "2"), "i64"),
            )
            text = f"({a.text}) % {self.pick(2, 3)} == 1" if self.chance(0.2) else f"{a.text} {operator} {b.text}"
            return Value(f"({text})", "bool", axes_of(a, b), 1)
        if kind == "logic" and depth:
            a, b = self.condition(axes, depth - 1), self.condition(axes, depth - 1)
            return Value(
                f"({a.text} {self.pick('and', 'or', 'and not', '^', '==')} {b.text})", "bool", axes_of(a, b), 1
            )
        if kind == "reduce" and depth and (over := self.more_axes(axes, 1)):
            a = self.covering("bool", axes | set(over), set(over), depth - 1)
            return Value(f"{self.pick('any', 'all')}({a.text}, {over[0].name})", "bool", a.axes - set(over), 1)
        if kind == "leaf" and self.chance(0.3):
            a = self.leaf(self.pick("f32", "f64"), axes)
            return Value(f"{self.pick('isnan', 'isinf', 'isfinite')}({a.text})", "bool", a.axes, 1)
        if kind == "leaf":
            return self.leaf("bool", axes)
        type = self.pick(self.main, self.main, "i32", "i64", "f32", "u32")
        a, b = self.expression(type, axes, max(0, depth - 1)), self.leaf(type, axes)
        return Value(f"({a.text} {operator} {b.text})", "bool", axes_of(a, b), 1)

    def expression(self, type, axes, depth):
        axes = frozenset(axes)
        if type == "bool":
            return self.condition(axes, depth)
        if not depth or self.chance(0.15):
            return self.leaf(type, axes, depth)
        make = self.pick(*[self.binary] * 4, self.unary, self.choice, self.reduction, self.reduction, self.dot)
        value = make(type, axes, depth - 1) or self.leaf(type, axes, depth)
        return value._replace(bound=ANY) if value.bound > EXACT or type[0] == "u" else value

    def binary(self, type, axes, depth):
        a = self.expression(type, axes, depth)
        b = self.literal(type) if self.chance(0.2) else self.expression(type, axes, depth)
        rare = (
            ("/", "/", "//", "%", "fma", "hypot", "copysign")
            if type[0] == "f"
            else ("//", "%", "&", "|", "^", "<<", ">>")
        )
        operator = self.pick(*rare) if self.chance(0.25) else self.pick("+", "+", "-", "*", "*", "minimum", "maximum")
        bounds = {"+": a.bound + b.bound, "-": a.bound + b.bound, "*": a.bound * b.bound}
        if operator == "fma":
            return Value(f"fma({a.text}, {b.text}, {type}(0.1))", type, axes_of(a, b))
        if operator == "hypot":
            return Value(f"hypot({a.text}, {b.text})", type, axes_of(a, b))
        if operator == "copysign":  # the sign of a zero or a NaN may be open
            return Value(f"copysign({a.text}, where({b.text} < 0, -0.0, pi))", type, axes_of(a, b), a.bound)
        if operator.isalpha():
            return Value(f"{operator}({a.text}, {b.text})", type, axes_of(a, b), max(a.bound, b.bound))
        right = f"abs({b.text})" if operator == "/" else b.text
        return Value(f"({a.text} {operator} {right})", type, axes_of(a, b), bounds.get(operator, ANY))

    def from_bits(self, type, axes, depth):
        """The builtins that take integers of any width."""
        name = self.pick("popcount", "randint", "rand")
        integers = "i32", "u32", "i64", "u64"
        operands = [self.expression(self.pick(*integers), axes, depth)]
        if name != "popcount":
            operands.insert(0, self.leaf(self.pick(*integers), self.pick(axes, frozenset())))
        result = {"popcount": "i32", "randint": "u32", "rand": "f32"}[name]
        text = f"{name}({', '.join(operand.text for operand in operands)})"
        return self.cast(Value(text, result, axes_of(*operands)), type)

    def unary(self, type, axes, depth):
        if self.chance(0.15):
            return self.from_bits(type, axes, depth)
        if self.chance(0.4):
            value = self.expression(self.any_type(), axes, depth)
            if self.chance(0.3):
                narrow = self.pick("f16", "bf16", "i8", "u8", "i16")
                value = Value(f"{narrow}({value.text})", "f32" if "f" in narrow else "i32", value.axes)
            return self.cast(value, type)
        a = self.expression(type, axes, depth)
        name = self.pick(
            "-", "abs", "sign", *(("floor", "ceil", "round", "trunc", "sqrt") if type[0] == "f" else ("~",))
        )
        return Value(f"({name}({a.text}))", type, a.axes, ANY if name == "sqrt" else a.bound + 1)

    def choice(self, type, axes, depth):
        test, a, b = self.condition(axes, depth), self.expression(type, axes, depth), self.leaf(type, axes)
        return Value(f"where({test.text}, {a.text}, {b.text})", type, axes_of(test, a, b), max(a.bound, b.bound))

    def reduction(self, type, axes, depth):
        name = self.pick("sum", "sum", "sum", "max", "max", "min", "prod", "argmax", "argmin", "cumsum", "cumsum")
        if self.chance(0.2):
            name = self.pick(*KEEP_THEIR_AXIS)
        single = name in ("argmax", "argmin", *KEEP_THEIR_AXIS)
        own = [axis for axis in self.axes if axis in axes]
        again = own and (name in KEEP_THEIR_AXIS or self.chance(0.25))  # as in `v - max(v, c)`
        over = [self.pick(*own)] if again else self.more_axes(axes, 1 if single else self.pick(1, 1, 2))
        if not over or (name in KEEP_THEIR_AXIS and not again):
            return None
        terms = self.volume(over) + 50
        a = self.covering(self.main if name.startswith("arg") else type, axes | set(over), set(over), depth)
        bound = ANY
        if name in ("sum", "cumsum"):
            a = self.summable(a, EXACT / terms)
            bound = a.bound * terms
        elif name in ("prod", "cumprod") and type[0] == "f":
            a = a._replace(text=f"where({a.text} < 0, {type}(-1), 1)")
        arguments = [a.text, *(axis.name for axis in over)]
        if name == "scan":
            arguments.append(self.pick("maximum", "minimum"))
        if name in KEEP_THEIR_AXIS and self.chance(0.5):
            arguments.append("descending=True" if "sort" in name else "reverse=True")
        text = f"{name}({', '.join(arguments)})"
        kept = a.axes if name in KEEP_THEIR_AXIS else a.axes - set(over)
        return self.cast(Value(text, "i64" if name.startswith("arg") else type, kept, bound), type)

    def dot(self, type, axes, depth, over=None):
        over = over or self.more_axes(axes, self.pick(1, 1, 1, 2, 3), most=self.most_products)
        if not over:
            return None
        left, right = set(over), set(over)
        for at, axis in enumerate(self.shuffled([axis for axis in self.axes if axis in axes])):
            for side in (
                (left, right) if self.chance(0.15) else [(left, right)[at % 2] if at < 2 else self.pick(left, right)]
            ):
                side.add(axis)
        if max(map(self.volume, (left, right))) > 3 * MOST_ELEMENTS:
            return None
        terms = self.volume(over) + 50
        a, b = (self.covering(type, frozenset(side), set(over), self.pick(0, depth)) for side in (left, right))
        a = self.summable(a, EXACT / terms / SMALL)
        b = self.summable(b, EXACT / terms / max(1, a.bound))
        text = f"dot({a.text}, {b.text}, {', '.join(axis.name for axis in over)})"
        return Value(text, type, axes_of(a, b) - set(over), a.bound * b.bound * terms)
