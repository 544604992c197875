"""Compares the backends on random kernels for as long as you like. It honours CC and TILEWRIGHT_TARGET.

    PYTHONPATH=tests python -m fuzz.run --seconds 3600 --seed 0 [--sanitize]

Each tensor lies against a guard page, at its end and at its start in turn. Each failing program is shrunk, and saved as
a script that runs it again.
"""

import argparse
import itertools
import os
import platform
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from fuzz.judge import judge_apart
from fuzz.shrink import shrink
from fuzz.statements import generate

import tilewright as tw

SCRIPT = '''"""Seed {seed}, with {setting}: {verdict.kind}."""

import sys

sys.path.insert(0, {tests!r})
from fuzz.cases import Argument, Case
from fuzz.judge import judge

header = """\\
{case.header}"""
body = """\\
{case.body}"""
arguments = [
{arguments}]
case = Case(header, body, arguments, {case.sizes})

if __name__ == "__main__":
    verdict = judge(case)
    print(verdict.kind, verdict.detail)
    sys.exit(verdict.is_fault)
'''


def save(path, seed, case, verdict):
    setting = " ".join(f"{name}={os.environ.get(name, '')}" for name in ("CC", "TILEWRIGHT_TARGET"))
    arguments = "".join(f"    Argument{tuple(one)},\n" for one in case.arguments)
    tests = str(Path(__file__).resolve().parents[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        SCRIPT.format(seed=seed, setting=setting, verdict=verdict, tests=tests, case=case, arguments=arguments)
    )


def sanitizer_environment():
    """Python is not built with AddressSanitizer, so its runtime has to be loaded first."""
    compiler = shlex.split(os.environ.get("CC") or "cc")

    def ask(option):
        return subprocess.run([*compiler, option], capture_output=True, text=True, check=True).stdout.strip()

    clang = "clang" in ask("--version")
    runtime = ask(f"-print-file-name={f'libclang_rt.asan-{platform.machine()}.so' if clang else 'libasan.so'}")
    if not os.path.isfile(runtime):
        sys.exit(f"{compiler[0]} has no {runtime}: install its sanitizer runtime")
    flags = ["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", *["-shared-libasan"] * clang]
    return {"CC": shlex.join(compiler + flags), "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}


def warm_up():
    """Imports and builds what every child would."""
    kernel = tw.compile("kernel k(x: f32[N]) -> (y: f32[N]):\n    parallel i in tiles(N):\n        y[i] = x[i]\n").k
    x = np.ones(3, np.float32)
    kernel.emit(x)
    for backend in ("numpy", "c"):
        kernel(x, backend=backend)


def fuzz(options):
    warm_up()
    start, counts = time.monotonic(), Counter()
    for seed in itertools.islice(itertools.count(options.seed), options.programs):
        if time.monotonic() - start > options.seconds:
            break
        case = generate(random.Random(seed))
        verdict = judge_apart(case)
        counts[verdict.kind] += 1
        if verdict.is_fault:
            case, verdict = shrink(case, verdict, options.shrink)
            save(path := options.save / f"seed_{seed}.py", seed, case, verdict)
            print(f"{path}: {verdict.kind}: {verdict.detail}", flush=True)
    summary = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    print(f"{counts.total()} programs from seed {options.seed} in {time.monotonic() - start:.0f} s: {summary}")
    return counts.total() > counts["agreed"] + counts["refused"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="start no program after this long")
    parser.add_argument("--programs", type=int, help="stop after this many")
    parser.add_argument("--seed", type=int, default=0, help="of the first program; each next one adds 1")
    parser.add_argument("--shrink", type=float, default=30, help="seconds to spend on making each failure smaller")
    parser.add_argument("--save", type=Path, default=Path(tempfile.gettempdir(), "tilewright-fuzz"), help="a folder")
    parser.add_argument("--sanitize", action="store_true", help="build with AddressSanitizer and UBSan")
    options = parser.parse_args()
    if options.sanitize and "-fsanitize=address" not in os.environ.get("CC", ""):
        os.execve(sys.executable, sys.orig_argv, os.environ | sanitizer_environment())
    with tempfile.TemporaryDirectory(prefix="tilewright-fuzz-") as cache:
        os.environ["TILEWRIGHT_CACHE_DIR"] = cache
        return fuzz(options)


if __name__ == "__main__":
    sys.exit(main())
