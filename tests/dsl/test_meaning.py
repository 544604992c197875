"""What the front end desugars must mean the same as the source, on both backends."""

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


def f32(*values):
    return np.array(values, np.float32)


def test_returns_leave_branches_and_loops():
    mod = tw.compile("""
fn sign(v):
    if v < 0:
        return -1
    elif v > 0:
        return 1
    return 0

fn first_divisor(n):
    for a in range(2, n), b in range(2, n):
        if a * b == n:
            return a, b
    return 1, n

fn collatz(n):
    steps = 0
    while True:
        if n <= 1:
            return steps
        n = where(n % 2 == 0, n // 2, 3 * n + 1)
        steps += 1

kernel run(x: i64[N]) -> (y: i64[N, 4]):
    for n in range(N):
        y[n, 0] = sign(x[n])
        y[n, 1], y[n, 2] = first_divisor(x[n])
        y[n, 3] = collatz(x[n])
""")
    assert mod.run(np.array([-3, 0, 6, 7])).tolist() == [[-1, 1, -3, 0], [0, 1, 0, 0], [1, 2, 3, 8], [1, 1, 7, 16]]


def test_scalar_logic_short_circuits_and_chains():
    mod = tw.compile("""
kernel run(x: i32[N]) -> (y: bool[4, N + 1]):
    for n in range(N + 1):
        y[0, n] = n < N and x[n] > 0
        y[1, n] = n >= N or x[n] > 0
        y[2, n] = 0 <= n - 1 < x[n - 1] < 9
    i = axis(N)
    y[3, i] = N > 0 and not 0 < x[i] <= 3 or i == 0
""")
    assert mod.run(np.array([3, -1, 9], np.int32)).astype(int).tolist() == [
        [1, 0, 1, 0],
        [1, 0, 1, 1],
        [0, 1, 0, 0],
        [1, 1, 1, 0],
    ]


def test_tuples_are_evaluated_before_they_are_assigned():
    mod = tw.compile("""
kernel run(mut x: i64[2], n: int) -> (y: i64[2]):
    a, b = 0, 1
    for k in range(n):
        a, b = b, a + b
    y[0], y[1] = a, b
    x[0], x[1] = x[1], x[0]
""")
    x = np.array([1, 2])
    assert mod.run(x, 10).tolist() == [55, 89]
    assert x.tolist() == [2, 1]


def test_names_set_in_every_arm_live_on():
    mod = tw.compile("""
kernel run(x: f32[N], mode: int) -> (y: f32[N], total: f32[1]):
    i = axis(N)
    if mode == 0:
        v = 0
        part = axis(1)
    elif mode == 1:
        v = x[i]
        part = axis(1, N)
    else:
        v = x[0] * 2
        part = i
    y[i] = v
    total[0] = sum(x[part], part)
""")
    results = [[array.tolist() for array in mod.run(f32(1, 2, 4), mode)] for mode in range(3)]
    assert results == [[[0, 0, 0], [1]], [[1, 2, 4], [6]], [[2, 2, 2], [7]]]


def test_parameters_loop_variables_and_axes_can_be_assigned():
    mod = tw.compile("""
fn halve(v, times):
    while times > 0:
        v //= 2
        times -= 1
    return v

kernel run(n: int) -> (y: i64[3, 4]):
    n += 1
    for k in range(4):
        k *= n
        y[0, k // n] = k
    i = axis(4)
    j = i
    for k in range(3):
        j += j
    y[1, i] = j
    y[2, i] = halve(j, 2) + n
""")
    assert mod.run(2).tolist() == [[0, 3, 6, 9], [0, 8, 16, 24], [3, 5, 7, 9]]


def test_break_leaves_every_range_of_its_loop():
    mod = tw.compile("""
fn limit(x, a):
    v = x[a]
    return v + 1

kernel run(x: i64[N]) -> (y: i64[2]):
    for a in range(N), b in range(limit(x, a)):
        if a == 1 and b == 2:
            break
        y[0] += 1
    for a in range(N), b in range(a, 0, -1):
        y[1] += b
        if y[1] > 2:
            break
""")
    assert mod.run(np.array([1, 5, 7])).tolist() == [4, 3]


def test_a_conditional_update_reads_only_what_it_stores():
    mod = tw.compile("""
kernel run(mut y: f32[N]):
    parallel part in range(2):
        i = axis(-2, N + 2)
        y[i] += 10 * (part + 1) if 0 <= i < N and i % 2 == part
""")
    y = f32(1, 2, 3)
    mod.run(y)
    assert y.tolist() == [11, 22, 13]


@pytest.mark.filterwarnings("ignore::tilewright.TileWarning")
def test_constants_take_the_type_that_they_meet():
    mod = tw.compile("""
const TENTHS = [0.1, 0.2]
const KEYS = [0xFFFFFFFFFFFFFFFF, 3]
const ROOT = 1 / sqrt(2)

kernel run(x: f64[N], k: u64[N], small: i32[N]) -> (y: f64[6, N], z: u64[N], w: i64[N]):
    i = axis(N)
    single = 0.1
    y[0, i] = x[i] * TENTHS[i]
    y[1, i] = x[i] * (1 / (N + 1))
    y[2, i] = x[i] * single
    y[3, i] = x[i] * where(i > 0, 0.1, ROOT)
    y[4, i] = small[i] / 3
    y[5, i] = small[i + 1] else 0.5
    z[i] = k[i] ^ KEYS[i]
    w[i] = small[i - 1] else (N << 40)
""")
    y, z, w = mod.run(np.ones(2), np.array([1, 1], np.uint64), np.array([1, 2], np.int32))
    single, third = float(np.float32(0.1)), np.float32(1) / np.float32(3)
    assert y.tolist() == [[0.1, 0.2], [1 / 3] * 2, [single] * 2, [1 / np.sqrt(2), 0.1], [third, 2 * third], [2, 0.5]]
    assert z.tolist() == [2**64 - 2, 2]
    assert w.tolist() == [2 << 40, 1]


def test_folded_and_computed_integers_agree():
    cases = ["a // b", "a % b", "cdiv(a, b)", "a // 0", "a >> 1", "a << 62", "~a", "abs(a)", "a ** 2", "clamp(a, 0, b)"]
    cases += ["i8(a * 50)", "u8(a)", "i8(a * 50.0)", "u16(a * 1.5)", "fma(a, b, 1)", "floor(a)", "(a < b) + (a < b)"]
    expected = [-4, 1, -3, 0, -4, 2**62, 6, 7, 49, 0, -94, 249, -128, 0, -13, -7, 2]
    lines = "".join(f"    y[{n}, row] = {case}\n" for n, case in enumerate(cases))
    mod = tw.compile(
        f"kernel run(x: i64[2]) -> (y: i64[{len(cases)}, 2]):\n"
        f"    row, a, b = 0, -7, 2\n{lines}"
        f"    row, a, b = 1, x[0], x[1]\n{lines}"
    )
    assert mod.run(np.array([-7, 2])).T.tolist() == [expected, expected]


def test_cdiv_at_the_ends_of_a_type():
    mod = tw.compile("""
kernel run(a: u32[N], b: i32[N]) -> (y: i64[2, N]):
    i = axis(N)
    y[0, i] = cdiv(a[i], 2)
    y[1, i] = cdiv(b[i], 3)
""")
    y = mod.run(np.array([2**32 - 1, 4], np.uint32), np.array([-(2**31), 2**31 - 1], np.int32))
    assert y.tolist() == [[2**31, 2], [-715827882, 715827883]]


def test_sizes_are_solved_in_any_order():
    mod = tw.compile("""
fn windows(size, stride):
    if stride > 0:
        return cdiv(size, stride)
    return 0

kernel run(q: f32[KV * G, 2 * H + 1], k: f32[KV], stride: int) -> (y: i64[Q = P + 2], z: i64[P = windows(H, stride)]):
    y[0], y[1] = G, H
""")
    q, k = np.zeros((6, 11), np.float32), np.zeros(2, np.float32)
    y, z = mod.run(q, k, 2)
    assert (y.tolist(), z.shape) == ([3, 5, 0, 0, 0], (3,))
    assert mod.run(q, k, 0)[1].shape == (0,)
    for arguments, problem in [((q[:5], k), "multiple of 2"), ((q[:, :10], k), "for H"), ((q, k[:0]), "factor is 0")]:
        with pytest.raises(tw.ShapeError, match=problem):
            mod.run(*arguments, 1)


def test_a_callees_checks_come_before_any_write_unless_guarded():
    mod = tw.compile("""
kernel halves(x: f32[N]) -> (y: f32[N // 2]):
    require N % 2 == 0, "need pairs"
    i = axis(N // 2)
    y[i] = x[2 * i] + x[2 * i + 1]

kernel always(x: f32[N], mut log: f32[1]):
    log[0] = 1
    t = halves(x)

kernel sometimes(x: f32[N], mut log: f32[1]):
    if N % 2 == 0:
        log[0] = halves(x)[0]
""")
    log = f32(0)
    with pytest.raises(tw.ShapeError, match=r"need pairs \(N = 3\)"):
        mod.always(f32(1, 2, 3), log)
    mod.sometimes(f32(1, 2, 3), log)
    assert log[0] == 0
    mod.sometimes(f32(1, 2), log)
    assert log[0] == 3


def test_kernel_results_are_fresh_tensors():
    mod = tw.compile("""
kernel reverse(x: f32[*B, C]) -> (y: f32[*B, C]):
    b, c = axis(B), axis(C)
    y[b, c] += x[b, C - 1 - c] + 1

kernel run(x: f32[A, B, C]) -> (y: f32[A, B, C], z: f32[A, B, C]):
    y = reverse(x)
    y = reverse(y)
    t = reverse(x)
    for k in range(2):
        t = reverse(t)
        z = reverse(t)
    y, z = z, y
""")
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    y, z = mod.run(x)
    assert (y == x + 4).all()
    assert (z == x + 2).all()


def test_compile_time_branches_define_names_and_fns_take_fns():
    mod = tw.compile("""
layout Blocks[B](r, c) = [c // B, r, c % B]

fn twice(f, v): return f(f(v))
fn grow(v, by=2): return v * by
fn finish(v, i, bias, f):
    if bias is not None:
        v += bias[i]
    return twice(f, v)

kernel run[T: float](x: T[R, C], bias: T[C] | None = None, f: fn = grow, packed: const bool = True) -> (y: T[R, C]):
    if packed:
        source = relayout(x, Blocks[2 * lanes(T)])
        width = lanes(T)
    else:
        source = x
    for c in tiles(C, 3):
        r = axis(R)
        y[r, c] = finish(source[r, c], c, bias, f)
    if packed and T == f32:
        assert width >= 1
""")
    x = np.arange(10, dtype=np.float32).reshape(2, 5)
    assert (mod.run(x) == 4 * x).all()
    assert (mod.run(x, x[0], packed=False) == 4 * (x + x[0])).all()


def test_bitcasts_of_narrow_types():
    mod = tw.compile("""
kernel run(x: f16[N]) -> (bits: u16[N], back: f32[N], wide: u32[N]):
    i = axis(N)
    bits[i] = bitcast(x[i], u16)
    back[i] = bitcast(bits[i] ^ 0x8000, f16)
    wide[i] = bitcast(x[i], u32)
""")
    x = np.array([1.5, -0.1], np.float16)
    bits, back, wide = mod.run(x)
    assert (bits == x.view(np.uint16)).all()
    assert (back == -x).all()
    assert (wide == x.astype(np.float32).view(np.uint32)).all()


def test_a_bounds_error_in_a_fn_names_its_caller():
    mod = tw.compile("fn get(t, k):\n    return t[k]\nkernel run(x: f32[N]) -> (y: f32[1]):\n    y[0] = get(x, N)\n")
    with pytest.raises(tw.BoundsError, match="called from <string>:4") as error:
        mod.run(f32(1))
    assert error.value.line == 2


def test_a_group_is_one_axis_of_a_layout():
    mod = tw.compile("""
kernel scale[L: layout(n, c, b)](x: f32[N, C, *B] in L) -> (y: f32[N, C, *B] in L):
    n, c, b = axis(N), axis(C), axis(B)
    y[n, c, b] = x[n, c, b] * c + b

kernel run(x: f32[N, C, H, W]) -> (y: f32[N, C, H, W] in nChw8c):
    y = scale(relayout(x, nChw8c))
""")
    x = np.arange(120, dtype=np.float32).reshape(2, 10, 2, 3)
    assert (np.asarray(mod.run(x)) == x * np.arange(10).reshape(10, 1, 1) + np.arange(6).reshape(2, 3)).all()
