"""Which paths through the compiler a call takes, as far as `explain` and the generated C show."""

import re
from contextlib import contextmanager
from unittest import mock

import tilewright as tw

# What each path leaves in the text of `explain` or of the C. The suite fails if the fuzzer no longer reaches one.
PATHS = {
    "microkernel": r"register tile",
    "stores from registers": r"straight from registers",
    "packed panels": r"packs vectors",
    "panels kept across tiles": r"keeps it for the next tiles",
    "sums in chunks": r"partial_sums",
    "padded windows": r"_window\b",
    "transposes": r"transposes \w+ into",
    "prefetches": r"__builtin_prefetch",
    "gathers": r"a lane at a time",
    "bounds checks": r"checks the bounds",
    "zero fills": r"with zeros first",
    "atomics": r"__atomic",
    "private copies": r"own copy",
    "reductions in parts": r"in parts of",
    "parallel loops in parts": r"runs over parts of",
    "narrow runs of a sum": r"tw_[iu]32x\d+ sum_total",
    "shuffled loads": r"load_shuffled",
    "narrow lanes": r", (32|64) lanes",
    "folded channels": r"which run through",
    "shared neighbours": r"_box\b",
    "vector gathers": r"gather_indexed",
    "tables in registers": r"look_up",
    "dot units": r"on the dot unit",
    "three terms": r"three_terms",
    "sorts": r"sort along",
    "random schedules": r", tuned\n",
}


@contextmanager
def watching(paths, lower_only):
    """Adds to `paths` those of each kernel that is called in the block, an op's too. `emit` also verifies each stage.

    With `lower_only` no C is built: a call leaves `out` as it is, or else has the interpreter make its result.
    """
    call = tw.Kernel.__call__

    def watched(kernel, *arguments, backend=None, **options):
        text = kernel.emit(*arguments, **options) + kernel.explain(*arguments, **options)
        paths.update(name for name, pattern in PATHS.items() if re.search(pattern, text))
        if not lower_only:
            return call(kernel, *arguments, backend=backend, **options)
        if options.get("out") is not None:
            return options["out"]
        return call(kernel, *arguments, backend="numpy", **options)

    with mock.patch.object(tw.Kernel, "__call__", watched):
        yield
