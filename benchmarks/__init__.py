"""Times Tilewright beside the fastest peer on each workload. Run `python -m benchmarks --help`."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[1]

# These two pin OpenBLAS to an older kernel on some machines, which would flatter us. NumPy reads them on import.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
