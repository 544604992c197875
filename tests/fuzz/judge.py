"""Runs a case on the C backend, and says what is wrong with what it gives."""

import math
import multiprocessing
import os
import signal
import tempfile
import traceback
import warnings
from contextlib import nullcontext, suppress
from typing import NamedTuple
from unittest import mock

import numpy as np
from fuzz import gradients, sanitizers
from fuzz.cases import OpCase, contents_of, shape_of
from fuzz.memory import Placed
from fuzz.paths import watching
from fuzz.schedules import random_schedules
from fuzz.subjects import KernelSubject, OpSubject

import tilewright as tw
from tilewright.tensors import pool

THREADS = 1, 2, 3
# The time includes the builds, and with all of the sanitizers' checks gcc takes minutes over the largest kernels.
_HUNG_SECONDS = 1200 if sanitizers.LOADED else 300
_REPORT_LINES = 25  # of what a crashed process printed: a sanitizer's finding and its stack


class Verdict(NamedTuple):
    kind: str  # "agreed", "lowered", "refused" if the program is wrong, or else a short name for the fault
    detail: str = ""
    calls: int = 0  # of the C backend
    paths: frozenset = frozenset()

    @property
    def is_fault(self):
        return self.kind not in ("agreed", "lowered", "refused")


class Fault(Exception):
    """Its arguments are a verdict's kind and detail."""


def judge(case, lower_only=False):
    """With `lower_only`, the compiler only has to write C, which is not built."""
    trial = _Trial(case)
    target = {"TILEWRIGHT_TARGET": case.target} if case.target and "TILEWRIGHT_TARGET" not in os.environ else {}
    threads = tw.get_num_threads()
    # Outputs that the pool recycles have room to spare, in which an overrun would go unseen.
    exact_outputs = mock.patch.object(pool, "SMALL_BYTES", math.inf)
    try:
        quiet = warnings.catch_warnings(action="ignore")
        with mock.patch.dict(os.environ, target), exact_outputs, quiet, random_schedules(case.schedule):
            kind, detail = trial.lower() if lower_only else trial.run()
    except Fault as fault:
        kind, detail = fault.args
    except Exception as error:
        if isinstance(error, tw.TileError) and not isinstance(error, tw.BuildError) and not isinstance(case, OpCase):
            kind, detail = "refused", str(error)
        else:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind, detail = f"{type(error).__name__} in {place.name}", traceback.format_exc(-6)
    finally:
        tw.set_num_threads(threads)
    return Verdict(kind, detail, trial.calls, frozenset(trial.paths))


def judge_apart(case, seconds=_HUNG_SECONDS, judge=judge):
    """As `judge`, in a process that may crash or hang."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def work():
        os.setpgid(0, 0)
        os.dup2(log.fileno(), 2)
        writer.send(judge(case))

    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = context.Process(target=work)
        child.start()
        writer.close()
        try:
            return reader.recv() if reader.poll(seconds) else Verdict("timeout")
        except EOFError:
            child.join()
            log.seek(0)
            ending = signal.strsignal(-child.exitcode) if child.exitcode < 0 else f"status {child.exitcode}"
            return Verdict("crash", f"{ending}\n{''.join(log.readlines()[:_REPORT_LINES])}")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # with any compiler that it has started
            child.join()
            reader.close()


def _thread_count():
    return len(os.listdir("/proc/self/task"))


class _Trial:
    def __init__(self, case):
        self.case = case
        self.calls = 0
        self.paths = set()

    def subject(self):
        return OpSubject(self.case) if isinstance(self.case, OpCase) else KernelSubject(self.case)

    def inputs(self, sizes):
        return {one.name: contents_of(one, sizes) for one in self.case.arguments if one.is_input}

    def place(self, inputs, sizes, at_end):
        return {
            one.name: Placed(one, shape_of(one, sizes), inputs.get(one.name), at_end) for one in self.case.arguments
        }

    def lower(self):
        sizes = self.case.sizes[0]
        placed = self.place(self.inputs(sizes), sizes, at_end=True)
        with watching(self.paths, lower_only=True):
            self.subject().call({name: one.value() for name, one in placed.items()}, sizes)
        return "lowered", ""

    def run(self):
        if getattr(self.case, "gradient_order", 0):
            self.calls = len(THREADS)
            return gradients.find_fault(self.case, THREADS)
        subject, threads_before = self.subject(), _thread_count()
        for sizes in self.case.sizes:
            self.run_sizes(subject, sizes)
        if _thread_count() >= threads_before + 2:  # one may be only the runtime's timer
            self.paths.add("several threads")
        return "agreed", ""

    def run_sizes(self, subject, sizes):
        inputs = self.inputs(sizes)
        expected, error = subject.expected(inputs, sizes)
        first = None
        for threads in THREADS:
            tw.set_num_threads(threads)
            setting = f"with {sizes} and {threads} threads"
            try:
                actual = self.call(subject, inputs, sizes, at_end=threads != 2)
            except tw.TileError as raised:
                if type(raised) is not type(error):
                    detail = f"{setting}\nexpected: {error or 'no error'}\nC: {raised}"
                    raise Fault(f"C raises {type(raised).__name__}", detail) from None
                self.paths.add(f"{type(error).__name__}s")
                continue
            if expected is None:
                raise Fault(f"C misses a {type(error).__name__}", f"{setting}\nexpected: {error}")
            first = first or actual
            for name, values in actual.items():
                if where := _difference(subject, name, expected[name], values):
                    raise Fault("silent race" if error else "wrong value", f"{name}{where} {setting}")
                if subject.repeats_its_bits and _bits(first[name]) != _bits(values):
                    raise Fault("bits vary", f"{name} {setting}")
            if error:
                self.paths.add("races run in order")

    def call(self, subject, inputs, sizes, at_end):
        """What the call writes."""
        placed = self.place(inputs, sizes, at_end)
        self.calls += 1
        with watching(self.paths, lower_only=False) if self.calls == 1 else nullcontext():
            results = subject.call({name: one.value() for name, one in placed.items()}, sizes)
        results |= {name: one.elements() for name, one in placed.items() if one.argument.role != "in"}
        if strays := [name for name, one in placed.items() if one.strayed()]:
            raise Fault("stray write", f"in or around {strays} with {sizes}")
        return results


def _bits(values):
    return np.where(values != values, np.ones((), values.dtype), values).tobytes()  # a NaN's payload is open


def _difference(subject, name, expected, actual):
    if expected.shape != actual.shape:
        return f" has the shape {actual.shape}, not {expected.shape},"
    wrong = ~subject.agree(name, expected, actual) & ((expected == expected) | (actual == actual))
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{list(at)} is {actual[at]}, not {expected[at]} ({wrong.sum()} of {wrong.size} differ),"
