"""What differs between CPUs. A new CPU is one row of `table.py`."""

from tilewright.backends.c.machine.detection import can_run, current_target
from tilewright.backends.c.machine.table import TARGETS, UNIT_OPS, all_targets
from tilewright.backends.c.machine.target import DotUnit, Target

__all__ = ["TARGETS", "UNIT_OPS", "DotUnit", "Target", "all_targets", "can_run", "current_target"]
