"""What compiled graphs did: which kernels they ran, and what they left to PyTorch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilewright.torch.compiler.execution.recording import SizedTask
    from tilewright.torch.compiler.steps import Task

OPEN: list[Report] = []


class Report:
    """Times are those spent in compiled graphs, without that of compiling."""

    def __init__(self) -> None:
        self.kernels: Counter[str] = Counter()  # how often each of ours ran
        self._own_seconds = 0.0
        self._seconds: dict[str, float] = {}
        self._sources: dict[str, None] = {}

    @property
    def seconds(self) -> float:
        return self._own_seconds + sum(self._seconds.values())

    @property
    def in_pytorch(self) -> dict[str, float]:
        """Each operator that ran in PyTorch, with its share of the time, from the costliest."""
        return {
            name: seconds / self.seconds for name, seconds in sorted(self._seconds.items(), key=lambda one: -one[1])
        }

    @property
    def source(self) -> str:
        """The generated kernels and activations, as the text of one `.tile` file."""
        from tilewright.torch.compiler.source.kernels import with_helpers

        return with_helpers("\n".join(self._sources))

    def __str__(self) -> str:
        shares, count = self.in_pytorch, self.kernels.total()
        lines = [f"{1 - sum(shares.values()):6.1%}  Tilewright: {count} {'kernel' if count == 1 else 'kernels'}"]
        return "\n".join([*lines, *(f"{share:6.1%}  PyTorch: {name}" for name, share in shares.items())])

    def add_run(self, tasks: Sequence[Task], calls: Sequence[SizedTask], seconds: float) -> None:
        self._own_seconds += seconds
        self._sources |= {task.source: None for task in tasks if task.source}
        self.kernels.update(call.function.__name__ for call in calls)

    def add_operator(self, name: str, seconds: float) -> None:
        self._seconds[name] = self._seconds.get(name, 0) + seconds


@contextmanager
def report() -> Iterator[Report]:
    """Records what the graphs of `torch.compile(backend="tilewright")` do in the block, on any thread."""
    OPEN.append(made := Report())
    try:
        yield made
    finally:
        OPEN.remove(made)


def reported(operator: Callable[..., Any]) -> Callable[..., Any]:
    def in_pytorch(*args: Any, **kwargs: Any) -> Any:
        start = perf_counter()
        result = operator(*args, **kwargs)
        for one in OPEN:
            one.add_operator(str(operator), perf_counter() - start)
        return result

    return in_pytorch
