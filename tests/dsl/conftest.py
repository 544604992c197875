import pytest

from tilewright.dsl.ir.verifier import verify
from tilewright.dsl.module import load_text
from tilewright.dsl.signature import Choice


@pytest.fixture
def specialise():
    """The verified IR of the kernel `f` in some source."""

    def run(source, **choice):
        kernel = load_text(source).names["f"].specialise(Choice(**choice))
        verify(kernel)
        return kernel

    return run
