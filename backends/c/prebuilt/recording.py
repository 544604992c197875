"""Inside the program that `tilewright prebuild` runs: writes down the C of each call."""

from __future__ import annotations

import os
from pathlib import Path

from tilewright.backends.c import memo, targets
from tilewright.backends.c.machine import can_run, current_target
from tilewright.backends.c.variant import classify
from tilewright.backends.c.winners import Call


def record(call: Call) -> Call:
    """Gives the call to make here. If this CPU lacks the target, the same IR runs on its own."""
    kernel, geometries, sizes, target = call
    folder = Path(os.environ[targets.RECORDING].partition(" ")[2])
    for any_sizes in False, True:
        variant, _ = classify(kernel, geometries, sizes, any_sizes=any_sizes)
        file = folder / f"{memo.key_of(kernel, variant, target)}.c"
        if not file.exists():
            # Other threads and processes may be writing the same, and any may be ended half way.
            temporary = file.with_suffix(f".{os.urandom(8).hex()}")
            temporary.write_text(memo.program_for(kernel, variant, target).source, encoding="utf-8")
            temporary.replace(file)
    return call if can_run(target) else call._replace(target=current_target())
