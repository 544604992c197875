"""Measures the branch coverage of the compiler, over all the processes that judge cases."""

import os
from pathlib import Path

import coverage

from tilewright.backends import c

COMPILER = Path(c.__file__).resolve().parent
NOT_THE_COMPILER = "runtime", "export"


class Branches:
    """Make it before the compiler is imported, or its top-level lines count as missed."""

    def __init__(self, folder):
        omitted = [f"{COMPILER / name}/*" for name in NOT_THE_COMPILER]
        data = os.path.join(folder, "coverage")
        self.coverage = coverage.Coverage(
            data, True, branch=True, source=[str(COMPILER)], omit=omitted, config_file=False
        )
        self.coverage.start()

    def measured(self, judge):
        """For a forked process, which writes what it has seen to a file of its own."""

        def judge_and_save(case):
            verdict = judge(case)
            self.coverage.stop()
            self.coverage.save()
            return verdict

        return judge_and_save

    def report(self):
        """Prints what each file misses, and the totals."""
        self.coverage.stop()
        self.coverage.save()
        self.coverage.combine()
        self.coverage.report(show_missing=True, skip_covered=True, precision=1)
        files = self.coverage.get_data().measured_files()
        exits = [counts for file in files for counts in self.coverage.branch_stats(file).values()]
        total, taken = map(sum, zip(*exits))
        print(f"branches of the compiler taken: {taken} of {total} ({taken / total:.1%})")
