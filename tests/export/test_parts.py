"""Parts of tensors, scalar outputs and `const float` in exported C."""

import numpy as np
from export.exporting import BOUNDS, LAYOUT, OK, Library, export, floats

SOURCE = """
kernel add_to(mut y: f32[*B], x: f32[*B]):
    parallel b in tiles(B):
        y[b] += x[b]

kernel f(mut x: f32[L, R, C], a: int, b: int, skip: int, by: const float = 1) -> (top: f32):
    add_to(x[a, :, skip:], x[b, :, :C - skip])
    parallel r in range(x.shape[1]):
        if r == 0:
            continue
        atomic top max= by * x[a][r, 0]
"""


def test_parts_and_a_scalar_output(tmp_path):
    library = Library(export(tmp_path, SOURCE, "f", "by=-0.5"))
    x, top = floats(3, 9, 21), np.full((), np.nan, np.float32)
    expected = x.copy()
    expected[2, :, 4:] += x[0, :, :-4]
    assert library.run(x, *np.int64([2, 0, 4]), top) == OK
    assert top == (-0.5 * x[2, 1:, 0]).max()

    assert library.run(x, *np.int64([3, 0, 4]), top) == BOUNDS
    assert "the index 3 is outside dimension 0 of x, whose size is 3" in library.message
    assert library.run(x, *np.int64([1, 1, 4]), top) == LAYOUT
    np.testing.assert_array_equal(x, expected)
