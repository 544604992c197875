"""Calls of the library's ops, with random options, sizes and layouts, each beside its reference."""

import math

from fuzz.cases import Argument, OpCase
from fuzz.dice import Dice
from fuzz.outline import LONG, MEDIUM, SHORT, THOUSANDS, TINY

MOST_PRODUCTS = 40_000_000
MOST_ELEMENTS = 300_000
ANY_SIZE = TINY, SHORT, MEDIUM, MEDIUM, LONG
# The ranges of the number of groups, and of each one's channels in and out.
GROUPINGS = {
    "dense": ([(1, 1)], [TINY, SHORT, MEDIUM], [TINY, SHORT, MEDIUM, LONG]),
    "deep": ([(1, 1)], [(250, 600)], [SHORT, MEDIUM]),
    "small groups": ([(2, 4), SHORT, (16, 32)], [(2, 4), (2, 4), (5, 9)], [TINY, TINY, (5, 9)]),
    "large groups": ([(2, 4)], [SHORT, MEDIUM], [SHORT, MEDIUM]),
    "depthwise": ([SHORT, MEDIUM, LONG], [(1, 1)], [(1, 1), (1, 1), (2, 3)]),
}
# The layouts that images usually have, as orders of (n, c, h, w): channels last, and channels in blocks.
CHANNELS_LAST = ((0, 1, None), (2, 1, None), (3, 1, None), (1, 1, None))
IMAGE_ORDERS = [(), CHANNELS_LAST, CHANNELS_LAST]
IMAGE_ORDERS += [((0, 1, None), (1, block, None), (2, 1, None), (3, 1, None), (1, 1, block)) for block in (8, 16)]


class Library(Dice):
    def __init__(self, random):
        super().__init__(random)
        self.arguments = []
        self.dtype = self.pick(*["f32"] * 7, "f64", "f16", "bf16")
        self.image_order = self.pick(*IMAGE_ORDERS) if self.chance(0.5) else None

    def draw(self, **ranges):
        self.sizes |= {name: self.between(*choices) for name, choices in ranges.items()}

    def tensor(self, name, shape, axes, contents="normal", role="in", dtype=None):
        order, steps = self.storage(len(shape), may_broadcast=False)
        if axes == "nchw" and self.image_order is not None:
            order, steps = self.image_order, ()
        self.arguments.append(Argument(name, role, dtype or self.dtype, tuple(shape), contents, order, steps, axes))
        return name

    def out(self, shape, axes):
        """The `out=` of a call. Some kernels are taken only without one."""
        return f"out={self.tensor('y', shape, axes, role='out') if self.chance(0.5) else None}"

    def case(self, call, reference):
        return OpCase(call, reference, self.arguments, self.all_sizes(), self.target())

    def finished(self, reference, bias, shape, axes):
        """Options that add a bias and a residual and apply an activation, and the reference with them."""
        options = ""
        if self.chance(0.6):
            options += f"bias={self.tensor('bias', [shape[axes.index(bias)]], bias)}, "
            reference += f" + per_channel(bias, {len(axes) - 1 - axes.index(bias)})"
        if axes in ("nchw", "bmo") and self.chance(0.3):
            options += f"residual={self.tensor('residual', shape, axes)}, activation=ops.relu, "
            reference = f"relu({reference} + residual)"
        return options + self.out(shape, axes), reference

    def windows(self, rank, taps, strides, dilations):
        """Draws `window` and `taps`, for a result of the sizes P0, P1... and an image of the sizes `image`."""
        self.window, self.taps, self.image, self.extra = [], [], [], []
        for axis in range(rank):
            n, stride, dilation = self.pick(*taps), self.pick(*strides), self.pick(*dilations)
            reach = dilation * (n - 1) + 1
            before = self.pick(0, reach // 2, reach // 2, self.between((0, reach // 2)))
            after = min(self.pick(before, before, self.between((0, 2))), reach - 1 - before)
            self.extra.append(self.between((0, stride - 1)))
            self.window.append((stride, dilation, before, after))
            self.taps.append(n)
            self.image.append(f"(P{axis} - 1) * {stride} + {reach + self.extra[-1] - before - after}")

    def convolution(self, rank, winograd=False):
        """Draws the options and the shapes that a convolution, its transpose and their gradients share."""
        groups, inputs, outputs = GROUPINGS[self.pick(*GROUPINGS, "dense", "small groups", "small groups")]
        if winograd:
            groups, inputs, outputs = [(1, 1)], [MEDIUM], [MEDIUM, MEDIUM, (65, 140)]
            self.windows(rank, taps=[3], strides=[1], dilations=[1, 1, 1, 2, 3])
        elif self.chance(0.15):
            self.windows(rank, taps=[1], strides=self.pick([1], [2]), dilations=[1])
        else:
            taps = [1, 2, 3, 3, 3, 3] + [5, 7] * (rank < 3)
            self.windows(rank, taps, strides=self.pick([1], [1], [2], [1, 2, 3]), dilations=[1, 1, 1, 2])
        self.groups, counts = self.between(*groups), [f"P{axis}" for axis in range(rank)]
        self.draw(N=[(1, 1), (1, 3)], I=inputs, O=outputs)
        self.draw(**dict.fromkeys(counts, [(16, 40)] if winograd else [TINY, SHORT, SHORT, MEDIUM, MEDIUM]))
        if rank == 1:
            self.draw(P0=[SHORT, MEDIUM, LONG, THOUSANDS])
        work = self.groups * math.prod(self.taps)
        self.fit(["N", "I", "O", *counts], MOST_PRODUCTS // work, spared=["I", "O"])
        for channels in "IO":
            self.fit(["N", channels, *counts], MOST_ELEMENTS // self.groups, spared=[channels])

        self.axes = "nc" + "dhw"[-rank:]
        self.input_shape = ["N", f"{self.groups} * I", *self.image]
        self.result_shape = ["N", f"{self.groups} * O", *counts]
        self.weight_shape = [f"{self.groups} * O", "I", *map(str, self.taps)]
        strides, dilations, befores, afters = zip(*self.window)
        padding = tuple(zip(befores, afters))
        self.options = f"stride={strides}, padding={padding}, dilation={dilations}, groups={self.groups}"

    def forward(self, winograd=False):
        rank = 2 if winograd else self.pick(1, 2, 2, 2, 2, 2, 2, 3)
        self.dtype = "f32" if winograd else self.dtype
        self.convolution(rank, winograd)
        self.tensor("x", self.input_shape, self.axes, "few_nans" if winograd and self.chance(0.4) else "normal")
        weight = self.tensor("w", self.weight_shape, "oi" + self.axes[2:])
        if rank == 2 and self.chance(0.35):
            weight = f"ops.prepack_conv2d(w, {self.options})"
        rest, reference = self.finished(f"conv(x, w, {self.window}, {self.groups})", "c", self.result_shape, self.axes)
        return self.case(f"ops.conv{rank}d(x, {weight}, {self.options}, {rest})", reference)

    def winograd(self):
        return self.forward(winograd=True)

    def backward(self):
        """Transposed convolutions, and the gradients of both kinds. Each is one of three references."""
        name = self.pick(*["conv_transpose"] * 3, "conv2d_grad_input", "conv2d_grad_weight", "conv2d_grad_weight")
        if name == "conv_transpose":
            name += self.pick("1d", "2d", "2d", "2d", "2d_grad_input", "2d_grad_weight")
        self.convolution(1 if "1d" in name else 2)
        weight_axes = ("io" if "transpose" in name else "oi") + self.axes[2:]
        tensors = {
            "x": (self.input_shape, self.axes),
            "w": (self.weight_shape, weight_axes),
            "z": (self.result_shape, self.axes),
        }
        # The op's arguments, and which tensor it gives. `x` is the wide side of a convolution and `z` its result.
        arguments, result = {
            "conv2d_grad_input": ("{shape}, w, z", "x"),
            "conv2d_grad_weight": ("x, {shape}, z", "w"),
            "conv_transpose2d_grad_input": ("{shape}, w, x", "z"),
            "conv_transpose2d_grad_weight": ("z, {shape}, x", "w"),
        }.get(name, ("z, w", "x"))
        for given in sorted(set(tensors) - {result}):
            self.tensor(given, *tensors[given])
        shape = f"({', '.join(tensors[result][0])})"
        function = {"x": f"conv_grad_input({shape}, w, z", "w": f"conv_grad_weight(x, {shape}, z", "z": "conv(x, w"}
        options = self.options + f", output_padding={tuple(self.extra)}" * ("transpose" in name)
        call = f"ops.{name}({arguments.format(shape=shape)}, {options}, {self.out(*tensors[result])})"
        return self.case(call, f"{function[result]}, {self.window}, {self.groups})")

    def matrices(self):
        """Draws M, K and N. One may be in the thousands."""
        self.draw(B=[TINY], M=ANY_SIZE, K=ANY_SIZE, N=ANY_SIZE)
        featured = self.pick("M", "K", "K", "N", None)
        if featured:
            self.draw(**{featured: [(500, 2000), THOUSANDS]})
        self.fit("BMKN", MOST_PRODUCTS, spared=[featured])
        for names in ("BMK", "BKN", "BMN"):
            self.fit(names, 2 * MOST_ELEMENTS, spared=[featured])

    def matmul(self):
        self.dtype = self.pick(*[self.dtype] * 8, "i32", "i8")
        self.matrices()
        left, right = self.pick(
            *[("mk", "kn")] * 5, ("bmk", "bkn"), ("bmk", "kn"), ("mk", "bkn"), ("mk", "k"), ("k", "kn")
        )
        for name, axes in (("a", left), ("b", right)):
            self.tensor(name, axes.upper(), axes, "small" if self.dtype[0] == "i" else "normal")
        axes = "".join(axis for axis in "bmn" if axis in left + right)
        return self.case(f"ops.matmul(a, b, {self.out(axes.upper(), axes)})", "a @ b")

    def linear(self):
        self.matrices()
        self.tensor("x", "BMK", "bmk")
        self.tensor("w", "NK", "ok")
        rest, reference = self.finished("x @ w.T", "o", "BMN", "bmo")
        return self.case(f"ops.linear(x, {self.pick('w', 'ops.prepack_linear(w)')}, {rest})", reference)

    def attention(self):
        self.draw(B=[(1, 2)], H=[TINY], L=ANY_SIZE, S=[*ANY_SIZE, (600, 1500)], D=[SHORT, MEDIUM], E=[SHORT, MEDIUM])
        sharing, masking = self.pick(1, 1, 2, 3), self.pick(None, None, "causal", "causal", "bool", "float")
        self.fit("BHLS", MOST_ELEMENTS // sharing, spared="S")
        heads = f"{sharing} * H"
        self.tensor("q", ["B", heads, "L", "D"], "bhld")
        self.tensor("k", "BHSD", "bhsd")
        self.tensor("v", "BHSE", "bhse")
        mask, causal = None, masking == "causal"
        if masking in ("bool", "float"):
            shape = [self.pick("B", "1"), self.pick(heads, "1"), "L", "S"]
            mask = self.tensor("mask", shape, "bhls", dtype="bool" if masking == "bool" else None)
        options = f"is_causal={causal}, enable_gqa=True, {self.out(['B', heads, 'L', 'E'], 'bhld')}"
        call = f"ops.scaled_dot_product_attention(q, k, v, {mask}, {options})"
        return self.case(call, f"attention(q, k, v, {mask}, {causal})")

    def pool(self):
        name = self.pick("max", "max", "avg", "avg", "adaptive_avg")
        self.draw(N=[(1, 3)], C=ANY_SIZE, P0=ANY_SIZE, P1=ANY_SIZE)
        self.fit(self.sizes, MOST_ELEMENTS // 3, spared=[self.pick("C", "P1")])
        if name == "adaptive_avg":
            sizes = self.pick((1, 1), (1, 1), (self.between((1, 9)), self.between((1, 9))))
            self.tensor("x", ["N", "C", "P0", "P1"], "nchw", "positive")
            out = self.out(["N", "C", *map(str, sizes)], "nchw")
            return self.case(f"ops.adaptive_avg_pool2d(x, {sizes}, {out})", f"adaptive_avg_pool(x, {sizes})")
        taps, strides = (tuple(self.pick(*values) for _ in "hw") for values in ((1, 2, 3, 3, 5, 9), (1, 1, 2, 2, 3)))
        padding = tuple(self.between((0, (n - 1) // 2)) for n in taps)
        window = [(stride, 1, pad, pad) for stride, pad in zip(strides, padding)]
        image = [f"(P{at} - 1) * {strides[at]} + {taps[at] - 2 * padding[at]}" for at in range(2)]
        self.tensor("x", ["N", "C", *image], "nchw")
        call = f"ops.{name}_pool2d(x, {taps}, {strides}, {padding}, {self.out(['N', 'C', 'P0', 'P1'], 'nchw')}"
        if name == "max":
            return self.case(f"{call})", f"max_pool(x, {taps}, {window})")
        counted = self.chance(0.5)
        return self.case(f"{call}, count_include_pad={counted})", f"avg_pool(x, {taps}, {window}, {counted})")

    def norm(self):
        """Norms and softmax, over axes of any length and place."""
        name = self.pick("layer_norm", "layer_norm", "rms_norm", "group_norm", "batch_norm", "softmax", "log_softmax")
        # The variance of a few elements may be as small as its rounding.
        self.draw(N=ANY_SIZE, C=ANY_SIZE, H=ANY_SIZE, W=[(8, 15), MEDIUM, LONG])
        long = self.pick(*"NCHW")
        self.draw(**{long: [MEDIUM, LONG, THOUSANDS]})
        groups = self.pick(1, 2, 3, 8) if name == "group_norm" else 1
        self.fit("NCHW", MOST_ELEMENTS // groups, spared=[long, "W"])
        shape = ["N", f"{groups} * C", "H", "W"]
        self.tensor("x", shape, "nchw", self.pick("normal", "positive"))
        out = self.out(shape, "nchw")
        if "softmax" in name:
            axis = self.pick("NCHW".index(long), self.between((0, 3)))
            return self.case(f"ops.{name}(x, {axis}, {out})", f"{name}(x, {axis})")
        if name in ("layer_norm", "rms_norm"):
            first = self.pick(3, 3, 2, 1)
            self.tensor("gain", shape[first:], "nchw"[first:])
            call = f"ops.{name}(x, gain.shape, gain, eps=1e-5, {out})"
            function = "standardised" if name == "layer_norm" else name
            return self.case(call, f"{function}(x, {tuple(range(first, 4))}) * gain")
        self.tensor("gain", shape[1:2], "c")
        self.tensor("bias", shape[1:2], "c")
        affine = "* per_channel(gain, 2) + per_channel(bias, 2)"
        if name == "group_norm":
            return self.case(f"ops.group_norm(x, {groups}, gain, bias, {out})", f"group_norm(x, {groups}) {affine}")
        call = f"ops.batch_norm(x, None, None, gain, bias, training=True, {out})"
        return self.case(call, f"standardised(x, (0, 2, 3)) {affine}")
