import warnings

import pytest

import tilewright as tw


@pytest.fixture(autouse=True)
def library_gives_no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tw.TileWarning)
        yield
