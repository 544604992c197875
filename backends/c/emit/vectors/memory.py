"""Rules for loads, stores and atomics. Those that rearrange whole vectors are in `rearrange.py`."""

from __future__ import annotations

from tilewright.backends.c.emit.vectors.instructions import choices, guarded
from tilewright.backends.c.emit.vectors.unit import Unit, Vec, from_lanes, function, rule

_FETCH_OPS = ("add", "sub", "and", "or", "xor")


def _lane(vec: Vec, name: str) -> str:
    return f"{name}[@]" if vec.lanes > 1 else name


def _widened(vec: Vec, raw: str) -> str:
    return raw if vec.dtype.bits >= 32 else f"$widen({raw})"


def _narrowed(vec: Vec) -> str:
    return "v" if vec.dtype.bits >= 32 else "$narrow(v)"


def _read(vec: Vec, element: str, condition: str | None = None) -> str:
    lane = f"{condition} ? {element} : 0" if condition else element
    return f"return {_widened(vec, from_lanes(vec, lane, '$R'))};"


def _write(vec: Vec, element: str, condition: str | None = None) -> list[str]:
    statement = f"{f'if ({condition}) ' if condition else ''}{element} = {_lane(vec, 'raw')};"
    return [f"$R raw = {_narrowed(vec)};", *(statement.replace("@", str(lane)) for lane in range(vec.lanes))]


@rule
def unaligned(unit: Unit, vec: Vec) -> str:
    """A type, for gcc turns a `memcpy` into an integer access and then loses sight of the lanes."""
    return "typedef $R $self __attribute__((aligned(1), may_alias));"


@rule
def load(unit: Unit, vec: Vec) -> str:
    raw = "*(const $unaligned.R *)p" if vec.lanes > 1 else "*p"
    return function("$V", "const $E *p", f"return {_widened(vec, raw)};")


@rule
def store(unit: Unit, vec: Vec) -> str:
    return function("void", "$E *p, $V v", f"{'*($unaligned.R *)p' if vec.lanes > 1 else '*p'} = {_narrowed(vec)};")


@rule
def load_lanes(unit: Unit, vec: Vec) -> str:
    """The portable form of a partial load."""
    line = _read(vec, "p[@]", "low <= @ && @ < high")
    return function("$V", "const $E *p, int64_t low, int64_t high", line, inline=vec.lanes <= 4)


@rule
def load_first(unit: Unit, vec: Vec) -> str:
    options = choices("load", vec, bits="(1u << count) - 1", mask="$iota.I() < $splat.I(count)")
    whole = f"count == {vec.lanes} ? $load(p)"
    return function(
        "$V", "const $E *p, int64_t count", *guarded(options, f"return {whole} : $load_lanes(p, 0, count);")
    )


@rule
def load_between(unit: Unit, vec: Vec) -> str:
    bits = "((1u << $lane_bound.i32(high)) - 1) & -(1u << $lane_bound.i32(low))"
    options = choices("load", vec, bits=bits, mask="$between.I(low, high)")
    portable = f"return low <= 0 && high >= {vec.lanes} ? $load(p) : $load_lanes(p, low, high);"
    return function("$V", "const $E *p, int64_t low, int64_t high", *guarded(options, portable))


@rule
def store_first(unit: Unit, vec: Vec) -> str:
    """Stores a piece for each bit of the count, since AVX's masked store is slow on AMD."""
    part = vec.raw
    lines = [f"if (count == {part.lanes}) {{ $store(p, v); return; }}", f"$R v{part.lanes} = {_narrowed(vec)};"]
    while part.lanes > 1:
        low, high = (f"{unit.use('half', part, which)}(v{part.lanes})" for which in (0, 1))
        part = part.by(part.lanes // 2)
        name = f"v{part.lanes}"
        if part.lanes == 1:
            lines.append(f"if (count & 1) *p = {low};")
        else:
            put = f"*({unit.use('unaligned', part)} *)p = {name};"
            lines.append(f"{unit.ctype(part)} {name} = {low};")
            lines.append(f"if (count & {part.lanes}) {{ {put} p += {part.lanes}; {name} = {high}; }}")
    options = choices("store", vec, "@;", bits="(1u << count) - 1")
    return function("void", "$E *p, $V v, int64_t count", *guarded(options, *lines))


@rule
def store_masked(unit: Unit, vec: Vec) -> str:
    wide = "$convert.i32:i64(mask)" if vec.dtype.bits == 64 else "mask"
    options = choices("store", vec, "@;", bits="$sign_bits.i32(mask)") + choices("slow_store", vec, "@;", mask=wide)
    return function("void", "$E *p, $V v, $M mask", *guarded(options, *_write(vec, "p[@]", _lane(vec, "mask"))))


@rule
def load_strided(unit: Unit, vec: Vec) -> str:
    return function("$V", "const $E *p, int64_t stride", _read(vec, "p[@ * stride]"))


@rule
def load_strided_first(unit: Unit, vec: Vec) -> str:
    return function("$V", "const $E *p, int64_t stride, int64_t count", _read(vec, "p[@ * stride]", "@ < count"))


@rule
def store_strided(unit: Unit, vec: Vec) -> str:
    return function("void", "$E *p, int64_t stride, $V v", *_write(vec, "p[@ * stride]"))


@rule
def store_strided_first(unit: Unit, vec: Vec) -> str:
    return function("void", "$E *p, int64_t stride, $V v, int64_t count", *_write(vec, "p[@ * stride]", "@ < count"))


@rule
def gather(unit: Unit, vec: Vec) -> str:
    return function("$V", "const $E *p, const int64_t *offsets", _read(vec, "p[offsets[@]]"))


@rule
def gather_masked(unit: Unit, vec: Vec) -> str:
    line = _read(vec, "p[offsets[@]]", _lane(vec, "mask"))
    return function("$V", "const $E *p, const int64_t *offsets, $M mask", line)


@rule
def scatter(unit: Unit, vec: Vec) -> str:
    return function("void", "$E *p, const int64_t *offsets, $V v", *_write(vec, "p[offsets[@]]"))


@rule
def scatter_masked(unit: Unit, vec: Vec) -> str:
    lines = _write(vec, "p[offsets[@]]", _lane(vec, "mask"))
    return function("void", "$E *p, const int64_t *offsets, $V v, $M mask", *lines)


@rule
def atomic(unit: Unit, vec: Vec, op: str) -> str:
    if vec.dtype.is_integer and op in _FETCH_OPS:
        return function("void", "$E *p, $V v", f"__atomic_fetch_{op}(p, ($E)v, __ATOMIC_RELAXED);")
    return function(
        "void",
        "$E *p, $V v",
        "$E before, after;",
        "__atomic_load(p, &before, __ATOMIC_RELAXED);",
        f"do after = $narrow(${op}.{vec.dtype.compute}($widen(before), v));",
        "while (!__atomic_compare_exchange(p, &before, &after, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));",
    )
