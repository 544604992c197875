"""Sends the C backend's calls to an emulator: the kernel's own C, built for another CPU, with the call's own memory."""

import ctypes
import os
import platform
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from export.exporting import need, run

import tilewright as tw
from tilewright.backends.c.machine import TARGETS, all_targets
from tilewright.backends.c.runtime.launcher import runtime_source
from tilewright.backends.c.runtime.toolchain import FLAGS

GUEST = Path(__file__).with_name("guest")
PAGE, BLOCK = 4096, 64  # the second as in guest.c
CHANGE = np.dtype([("at", "i8"), ("bytes", "u1", BLOCK)])
WARNINGS = ("-Wall", "-Werror", "-Wno-unused")  # generated code names all that it might need
ARM_COMPILERS = {"gcc": ("aarch64-linux-gnu-gcc",), "clang": ("clang", "--target=aarch64-linux-gnu")}

BOCHS = os.environ.get("TILEWRIGHT_TEST_BOCHS")  # the program that guest/build_bochs.sh makes
REQUEST = 16 << 20  # its address on the bare machine; the stack grows down from there
MOST_BYTES = 8 << 20  # of a request: Bochs loads a file rightly only within one block of its memory
JUMP_TO_BOOT = b"\xea\x00\x80\x00\x00"
BOCHS_SETTINGS = f"""
cpu: model=sapphire_rapids, reset_on_triple_fault=0
memory: guest=256, host=256, block_size={MOST_BYTES >> 10}
romimage: file=rom
vgaromimage: file=video
optramimage1: file=program, address=0x8000
optramimage2: file=request, address={REQUEST:#x}
parport1: enabled=1, file=reply
display_library: nogui
panic: action=fatal
log: log
"""


class Qemu(NamedTuple):
    target: str
    compiler: str
    cpu: str

    def need(self):
        need("qemu-aarch64", "aarch64-linux-gnu-gcc", ARM_COMPILERS[self.compiler][0])

    def build(self, source, flags, program):
        run(*ARM_COMPILERS[self.compiler], *flags, "-static", source, "-o", program, "-lm")

    def disassemble(self, program):
        return run("aarch64-linux-gnu-objdump", "-d", program).decode()

    def run(self, program, request):
        return run("qemu-aarch64", "-cpu", self.cpu, program, input=request)


class Bochs(NamedTuple):
    target: str
    compiler: str
    grants_tiles: bool = True

    def need(self):
        need(self.compiler)
        if not BOCHS or platform.machine() != "x86_64":
            pytest.skip("needs an x86 host, and TILEWRIGHT_TEST_BOCHS: see docs/contributing.md")

    def build(self, source, flags, program):
        bare = ("-DBARE_METAL", f"-DREQUEST={REQUEST}L", "-mno-red-zone", "-fno-stack-protector", "-fno-pie", "-c")
        run(self.compiler, *flags, *bare, source, "-o", program.with_name("kernel.o"))
        run("gcc", f"-DREQUEST={REQUEST}", "-c", GUEST / "boot.S", "-o", program.with_name("boot.o"))
        run("ld", "-T", GUEST / "bare.ld", "boot.o", "kernel.o", "-o", program, cwd=program.parent)

    def disassemble(self, program):
        return run("objdump", "-d", program.with_name("kernel.o")).decode()

    def run(self, program, request):
        """The machine always ends by a fault, which its log describes. Only the reply shows if it finished first."""
        folder = program.parent
        rom = JUMP_TO_BOOT.ljust(16).rjust(1 << 16)  # the CPU starts at the last 16 bytes
        files = {"rom": rom, "video": bytes(512), "request": request, "reply": b"", "bochsrc": BOCHS_SETTINGS.encode()}
        for name, data in files.items():
            (folder / name).write_bytes(data)
        command = [os.path.abspath(BOCHS), "-q", "-f", "bochsrc"]
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=600)
        reply = (folder / "reply").read_bytes()
        assert len(reply) % CHANGE.itemsize == 8, f"{done.stderr.decode()[-300:]}The log is in {folder}"
        return reply


# A Neoverse N1 has no I8MM.
MACHINES = {
    "neondot_gcc": Qemu("neondot", "gcc", "neoverse-n1"),
    "neondot_clang": Qemu("neondot", "clang", "neoverse-n1"),
    "neoni8mm_gcc": Qemu("neoni8mm", "gcc", "max"),
    "neoni8mm_clang": Qemu("neoni8mm", "clang", "max"),
    "avx512amx_gcc": Bochs("avx512amx", "gcc"),
    "avx512amx_clang": Bochs("avx512amx", "clang"),
    "avx512amx_refused": Bochs("avx512amx", "gcc", grants_tiles=False),
}
# Under their own names, so that nothing that is kept for one of them serves another, or the real CPU.
EMULATED = {name: all_targets()[one.target]._replace(name=name, features=()) for name, one in MACHINES.items()}
PORTABLE = {row.name: row.portable()._replace(name=f"portable_{row.name}") for row in TARGETS}


class Launcher:
    """Stands in for the backend's `launch`, and records the last call."""

    def __init__(self, launch, new_folder):
        self.native, self.new_folder = launch, new_folder
        self.programs = {}
        self.last, self.was_granted_tiles = None, False

    def __call__(self, program, target, geometry, tensor_count, scalar_types):
        if target.name not in MACHINES:
            return self.native(program, target, geometry, tensor_count, scalar_types)
        machine = MACHINES[target.name]
        built = self.built(machine, program.source)
        formats = "".join({"f": "d", "u": "Q"}.get(dtype.kind, "q") for dtype in scalar_types)

        def runner(arrays, scalars):
            self.call(machine, built, arrays, geometry, struct.pack(f"={formats}", *scalars))

        return runner

    def built(self, machine, source):
        if (machine, source) not in self.programs:
            folder = self.new_folder()
            (folder / "kernel.c").write_text(runtime_source("runtime.h") + source + (GUEST / "guest.c").read_text())
            usual = [flag for flag in FLAGS if flag not in ("-fPIC", "-shared")]
            flags = (*usual, *WARNINGS, *all_targets()[machine.target].flags)
            machine.build(folder / "kernel.c", flags, folder / "program")
            self.programs[machine, source] = folder / "program"
        return self.programs[machine, source]

    def call(self, machine, program, arrays, geometry, scalars):
        """Each array is copied apart, so none may overlap one that is written. Around them lie NaNs."""
        spans = [_bytes_of(array) for array in arrays]
        starts, end = [], PAGE
        for span in spans:
            starts.append(end + span.ctypes.data % PAGE)
            end = (starts[-1] + span.size) // PAGE * PAGE + 2 * PAGE
        offsets = [start + array.ctypes.data - span.ctypes.data for start, array, span in zip(starts, arrays, spans)]
        header = [end, tw.get_num_threads(), len(arrays), len(geometry), getattr(machine, "grants_tiles", 0)]
        words = np.array([*header, *offsets, *geometry], np.int64).tobytes() + scalars
        memory = np.frombuffer(bytearray(words.ljust(end, b"\xff")), np.uint8)
        for start, span in zip(starts, spans):
            memory[start : start + span.size] = span
        assert end <= MOST_BYTES
        reply = machine.run(program, memory.tobytes())
        self.last, self.was_granted_tiles = (machine, program), reply.endswith(b"with AMX")

        after, changes = memory.copy(), np.frombuffer(reply[:-8], CHANGE)
        after.reshape(-1, BLOCK)[changes["at"] // BLOCK] = changes["bytes"]
        is_stray = after != memory
        for start, span in zip(starts, spans):
            place = slice(start, start + span.size)
            if is_stray[place].any():
                span[:], is_stray[place] = after[place], False
        assert not is_stray.any(), "the kernel wrote outside its tensors"

    def instructions(self):
        machine, program = self.last
        lines = (line.split("\t") for line in machine.disassemble(program).splitlines())
        return {fields[2].split()[0] for fields in lines if len(fields) > 2}


def _bytes_of(array):
    """From its lowest address to its highest."""
    if not array.size:
        return np.empty(0, np.uint8)
    low, high = np.lib.array_utils.byte_bounds(array)
    return np.frombuffer((ctypes.c_char * (high - low)).from_address(low), np.uint8)
