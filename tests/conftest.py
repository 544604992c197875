import pytest

import tilewright as tw


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    with tw.backend(request.param):
        yield request.param
