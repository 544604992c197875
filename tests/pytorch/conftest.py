import pytest
import torch

import tilewright as tw


@pytest.fixture
def interpreter():
    """For tests of what lies above the backends."""
    torch.manual_seed(0)
    torch.compiler.reset()
    with tw.backend("numpy"):
        yield
