"""The random choices that all generators make: layouts, targets and the sizes of later calls."""

import itertools
import math

# Portable code is slower to build, and the CPU's own target is the one that people run.
TARGETS = [""] * 6 + ["portable64", "portable64", "portable16", "generic"]
CALLS = 4  # sets of sizes for each program. A build costs far more than a call
MOST_CONSTANT = 7  # the compiler may take an extent up to this as a constant
LEAST_LONG = 16  # and tells those from here on from shorter ones


class Dice:
    def __init__(self, random):
        self.random = random
        self.serial = itertools.count()
        self.sizes = {}  # of the first call
        self.tidy = self.chance(0.4)  # mostly dense tensors and bare indices, which take the fast paths

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def odd(self, probability):
        return self.chance(probability / 3 if self.tidy else probability)

    def between(self, *ranges):
        """A number from one of the ranges, both ends included."""
        return self.random.randint(*self.pick(*ranges))

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def name(self, stem):
        return f"{stem}{next(self.serial)}"

    def order(self, rank, blocked):
        """A layout's digits: axes in any order, perhaps in blocks, and blocks of blocks."""
        axes = self.shuffled(range(rank)) if self.chance(0.5) else range(rank)
        cut = self.shuffled(range(rank))[: self.pick(1, 1, 2)] if blocked else []
        outer, inner = {axis: 1 for axis in axes}, []
        for axis in cut:
            blocks = self.pick([2], [3], [4], [8], [8], [16], [16], [32], [5], [4, 2], [8, 2], [2, 3])
            for block in blocks:
                inner.insert(self.random.randint(0, len(inner)) if self.odd(0.3) else 0, (axis, outer[axis], block))
                outer[axis] *= block
        digits = [(axis, divisor, None) for axis, divisor in outer.items()] + inner
        return tuple(self.shuffled(digits) if self.odd(0.1) else digits)

    def storage(self, rank, may_broadcast):
        """An argument's `order` and `steps`."""
        order = self.order(rank, self.chance(0.2)) if rank and self.chance(0.7) else ()
        if len(order) > rank or not self.odd(0.4):
            return order, ()
        unusual = (2, -1, -2, 3, 0) if may_broadcast else (2, -1, -2)
        return order, tuple(self.pick(*unusual) if self.chance(0.5) else 1 for _ in order)

    def fit(self, names, most, spared=()):
        """Halves the largest of these sizes, sparing some while it can, until their product is at most `most`."""
        while math.prod(self.sizes[name] for name in names) > most:
            others = [name for name in names if name not in spared and self.sizes[name] > MOST_CONSTANT]
            self.sizes[max(others or names, key=self.sizes.get)] //= 2

    def all_sizes(self):
        """The first call's sizes, and smaller ones. Those mostly stay in their class, so that they need no build."""

        def smaller(n):
            if isinstance(n, tuple) or n <= MOST_CONSTANT:
                return n
            least = LEAST_LONG if n >= LEAST_LONG else MOST_CONSTANT + 1
            size = self.random.randint(max(n // 3, least), n)
            return size - size % 4 if n % 4 == 0 else size  # whole words of bytes are a class too

        return [self.sizes, *({name: smaller(n) for name, n in self.sizes.items()} for _ in range(CALLS - 1))]

    def target(self):
        return self.pick(*TARGETS)
