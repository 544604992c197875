"""Runs a case on both backends, and says how they disagree."""

import multiprocessing
import signal
import traceback
from typing import NamedTuple

import numpy as np
from fuzz.cases import SCALARS, Placed

import tilewright as tw


class Verdict(NamedTuple):
    kind: str  # "agreed", "refused" if the program is wrong, or else a short name for the fault
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind not in ("agreed", "refused")


def judge(case):
    try:
        kernel = tw.compile(case.source).k
        verdicts = [_judge_call(kernel, case, sizes) for sizes in case.sizes]
    except tw.TileError as error:
        return Verdict("refused", str(error))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Verdict(f"{type(error).__name__} in {place.name}", traceback.format_exc(-6))
    return next((verdict for verdict in verdicts if verdict.is_fault), verdicts[0])


def judge_apart(case, seconds=120):
    """As `judge`, in a process that may crash or hang."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(judge(case)))
    child.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(seconds) else Verdict("timeout")
    except EOFError:
        child.join()
        return Verdict("crash", signal.strsignal(-child.exitcode) if child.exitcode < 0 else f"status {child.exitcode}")
    finally:
        child.kill()
        child.join()
        reader.close()


def _judge_call(kernel, case, sizes):
    expected = _run(kernel, case, sizes, "numpy", at_end=True)
    if isinstance(expected, tw.TileError) and not isinstance(expected, tw.BoundsError):
        return Verdict("refused", str(expected))
    before, first = tw.get_num_threads(), None
    try:
        for threads in (1, 2, 3):
            tw.set_num_threads(threads)
            actual = _run(kernel, case, sizes, "c", at_end=threads != 2)
            if isinstance(actual, Verdict):
                return actual
            if type(actual) is not type(expected):
                said = [one if isinstance(one, Exception) else "no error" for one in (expected, actual)]
                return Verdict(f"C gives {type(actual).__name__}", f"{sizes}\nnumpy: {said[0]}\nc: {said[1]}")
            if isinstance(actual, dict):
                first = first or actual
                for one, values in actual.items():
                    if where := _difference(expected[one], values, rough=one.role == "rough"):
                        return Verdict("wrong value", f"{one.name}{where} with {sizes} and {threads} threads")
                    if _bits(first[one]) != _bits(values):
                        return Verdict("bits vary", f"{one.name} with {sizes} and {threads} threads")
    finally:
        tw.set_num_threads(before)
    return Verdict("agreed", "on a BoundsError" if isinstance(expected, Exception) else "")


def _run(kernel, case, sizes, backend, at_end):
    """What the kernel writes, or its error."""
    placed = [Placed(one, sizes, at_end) for one in case.arguments]
    inputs = [one.value() for one in placed if one.argument.role in ("in", "mut")]
    out = tuple(one.value() for one in placed if one.argument.role in ("out", "rough"))
    try:
        if backend == "c" and not at_end and sizes is case.sizes[0]:
            kernel.emit(*inputs, *SCALARS, out=out or None)  # verifies each stage
        kernel(*inputs, *SCALARS, out=out or None, backend=backend)
    except tw.TileError as error:
        return error
    results = {one.argument: one.elements() for one in placed if one.argument.role != "in"}
    strays = [one.argument.name for one in placed if one.strayed()]
    return Verdict("stray write", f"in or around {strays} with {sizes}") if strays else results


def _bits(values):
    with np.errstate(all="ignore"):
        return np.where(values != values, np.ones((), values.dtype), values).tobytes()  # a NaN's payload is open


def _difference(expected, actual, rough):
    with np.errstate(all="ignore"):
        wrong = (expected != actual) & ((expected == expected) | (actual == actual))
        if rough:
            wrong &= ~np.isclose(actual, expected, rtol=1e-3, atol=1e-30)
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{list(at)} is {actual[at]} in C and {expected[at]} in NumPy ({wrong.sum()} of {wrong.size} differ)"
