"""Tries random kernels and op calls on the C backend for as long as you like. It honours CC and TILEWRIGHT_TARGET.

    PYTHONPATH=tests python -m fuzz.run --seconds 3600 --sanitize --coverage

Each failing case is saved as a script that runs it again. The first of each kind is shrunk.
"""

import argparse
import functools
import itertools
import os
import runpy
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from fuzz import families, gradients, sanitizers
from fuzz.judge import judge, judge_apart
from fuzz.paths import PATHS
from fuzz.shrink import shrink

import tilewright as tw

SCRIPT = '''"""{title}"""

import sys

sys.path.insert(0, {tests!r})
from fuzz.cases import Argument, {kind}
from fuzz.judge import judge

case = {kind}(
{fields})

if __name__ == "__main__":
    verdict = judge(case)
    print(verdict.kind, verdict.detail)
    sys.exit(verdict.is_fault)
'''


def save(path, title, case):
    def spelt(value):
        if isinstance(value, list):
            return "[\n" + "".join(f"        {one!r},\n" for one in value) + "    ]"
        if isinstance(value, str) and "\n" in value:
            return f'"""\\\n{value}"""'
        return repr(value)

    fields = "".join(f"    {name}={spelt(value)},\n" for name, value in case._asdict().items())
    tests = str(Path(__file__).resolve().parents[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(SCRIPT.format(title=title, tests=tests, kind=type(case).__name__, fields=fields))


def warm_up(lower_only):
    """Imports and builds what every child would."""
    kernel = tw.compile("kernel k(x: f32[N]) -> (y: f32[N]):\n    parallel i in tiles(N):\n        y[i] = x[i]\n").k
    x = np.ones(3, np.float32)
    kernel.emit(x)
    kernel.explain(x)
    kernel(x, backend="numpy")
    if not lower_only:
        kernel(x, backend="c")


class Run:
    def __init__(self, options):
        self.options = options
        self.start = time.monotonic()
        self.verdicts, self.paths, self.programs, self.seconds = Counter(), Counter(), Counter(), Counter()
        self.calls = self.faults = 0

    def try_all(self, judge):
        for seed in itertools.islice(itertools.count(self.options.seed), self.options.programs):
            start = time.monotonic()
            if start - self.start > self.options.seconds:
                break
            family = families.choose(seed, self.options.only)
            case = (gradients if self.options.gradients else families).generate(family, seed)
            with sanitizers.checks_for(seed):
                verdict = judge_apart(case, judge=judge)
                self.seconds[family] += time.monotonic() - start
                if verdict.is_fault:
                    self.record(family, seed, case, verdict, judge)
            self.verdicts[verdict.kind] += 1
            self.programs[family] += 1
            self.calls += verdict.calls
            self.paths.update(verdict.paths)

    def record(self, family, seed, case, verdict, judge):
        self.faults += 1
        path = self.options.save / f"{family.replace('.', '_')}_{seed}.py"
        title = f"Seed {seed} of the family {family}, with CC={os.environ.get('CC', '')}: {verdict.kind}."
        save(path, title, case)
        print(f"{path}: {verdict.kind}: {verdict.detail}", flush=True)
        if verdict.kind not in self.verdicts:
            save(path, title, shrink(case, verdict, self.options.shrink, judge))

    def summarise(self):
        seconds = time.monotonic() - self.start
        verdicts = ", ".join(f"{count} {kind}" for kind, count in self.verdicts.most_common())
        programs = self.programs.total()
        print(
            f"{programs} programs and {self.calls} calls from seed {self.options.seed} in {seconds:.0f} s: {verdicts}"
        )
        print(f"\n{'family':28}programs   seconds")
        for family in self.options.only:
            print(f"{family:28}{self.programs[family]:8}{self.seconds[family]:10.0f}")
        print(f"\n{'path':28}programs")
        for path in dict.fromkeys([*PATHS, *sorted(self.paths)]):
            print(f"{path:28}{self.paths[path]:8}")


def fuzz(options, folder):
    os.environ["TILEWRIGHT_CACHE_DIR"] = os.path.join(folder, "cache")  # a warm one would keep the compiler idle
    judge_one, branches = functools.partial(judge, lower_only=options.lower_only), None
    if options.coverage:
        from fuzz.branches import Branches

        branches = Branches(folder)
        judge_one = branches.measured(judge_one)
    warm_up(options.lower_only)
    if options.again:
        verdict = judge_apart(runpy.run_path(options.again)["case"], judge=judge_one)
        print(verdict.kind, verdict.detail)
        return verdict.is_fault
    run = Run(options)
    with suppress(KeyboardInterrupt):
        run.try_all(judge_one)
    run.summarise()
    if branches:
        print()
        branches.report()
    return run.faults > 0


def family_names(text):
    names = [name for name in families.FAMILIES if {name, name.split(".")[0]} & set(text.split(","))]
    if not names:
        raise argparse.ArgumentTypeError(f"the families are {', '.join(families.FAMILIES)}")
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, everything = parser.add_argument, list(families.FAMILIES)
    add("--seconds", type=float, default=60, help="start no program after this long")
    add("--programs", type=int, help="stop after this many")
    add("--seed", type=int, default=0, help="of the first program; each next one adds 1")
    add("--only", type=family_names, default=everything, help=f"some of ops, {', '.join(everything)}, with commas")
    add("--shrink", type=float, default=30, help="seconds to spend on making a failure smaller")
    add("--save", type=Path, default=Path(tempfile.gettempdir(), "tilewright-fuzz"), help="a folder for failures")
    add("--again", metavar="SCRIPT", help="try a saved failure, and nothing else")
    add("--sanitize", action="store_true", help="build with AddressSanitizer and UBSan")
    add("--coverage", action="store_true", help="measure which branches of the compiler are taken")
    add("--lower-only", action="store_true", help="only generate C, which is far quicker than building it")
    add("--gradients", action="store_true", help="check the kernels' gradients, in f64, by finite differences")
    options = parser.parse_args()
    if options.gradients:
        options.only = [name for name in options.only if name in gradients.FAMILIES]

    # Both must be settled before Python starts. Idle threads of BLAS would spin against the runtime's.
    environment = {} if os.environ.get("OPENBLAS_NUM_THREADS") == "1" else {"OPENBLAS_NUM_THREADS": "1"}
    if options.sanitize and not sanitizers.LOADED:
        environment |= sanitizers.environment()
    if environment:
        os.execve(sys.executable, sys.orig_argv, os.environ | environment)
    if options.sanitize:
        os.environ.pop("LD_PRELOAD", None)  # or the C compiler too would run on the sanitizer's allocator
    with tempfile.TemporaryDirectory(prefix="tilewright-fuzz-") as folder:
        return fuzz(options, folder)


if __name__ == "__main__":
    sys.exit(main())
