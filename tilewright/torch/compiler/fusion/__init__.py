"""Joins steps, so that fewer values go through memory."""

from tilewright.torch.compiler.builder import Builder
from tilewright.torch.compiler.fusion.epilogues import fuse_epilogues
from tilewright.torch.compiler.fusion.nests import fuse_nests
from tilewright.torch.compiler.fusion.repeats import repeat_cheap_values
from tilewright.torch.compiler.steps import Step, without_dead


def fuse(builder: Builder) -> list[Step]:
    steps = without_dead(builder.steps)  # a dead reader would keep a product from taking its epilogue
    steps = fuse_epilogues(steps, builder)
    steps = without_dead(fuse_nests(steps, builder))
    repeat_cheap_values(steps)
    return without_dead(steps)
