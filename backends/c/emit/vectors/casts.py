"""Rules that convert between types. `widen` is what a load does to raw elements, and `narrow` what a store does."""

from __future__ import annotations

from tilewright.backends.c.emit.vectors.constants import spelled
from tilewright.backends.c.emit.vectors.instructions import choices, guarded, has_builtin
from tilewright.backends.c.emit.vectors.unit import Unit, Vec, from_lanes, function, rule
from tilewright.dsl.types import DType


@rule
def convert(unit: Unit, vec: Vec, to: DType) -> str:
    """C's own conversion, lane by lane."""
    result = unit.ctype(vec.of(to))
    if vec.lanes == 1:
        return function(result, "$R a", f"return ({result})a;")
    whole = f"return __builtin_convertvector(a, {result});"
    if to.bits == vec.dtype.bits or (vec.dtype.is_float and to.bits < vec.dtype.bits):
        return function(result, "$R a", whole)
    # gcc splits or scalarises that builtin when widths differ, but it knows each of these forms.
    options = [("defined(__clang__)", whole)]
    if to.is_integer and to.bits < vec.dtype.bits:
        ratio = vec.dtype.bits // to.bits
        pieces = f"({unit.ctype(Vec(to, vec.lanes * ratio))})a"
        picks = ", ".join(str(lane * ratio) for lane in range(vec.lanes))
        condition = f"!defined(__AVX512F__) && {has_builtin('__builtin_shufflevector')}"
        options.append((condition, f"return __builtin_shufflevector({pieces}, {pieces}, {picks});"))
    elif vec.dtype.bits == 8 and vec.lanes == 4:
        on_top = "$splat.u32((uint32_t)a) << ($V.u32){24, 16, 8, 0}"
        options.append(("defined(__aarch64__)", f"return ({result})(($V.{vec.dtype.kind}32)({on_top}) >> 24);"))
    return function(result, "$R a", *guarded(options, f"return {from_lanes(vec, 'a[@]', result)};"))


@rule
def widen(unit: Unit, vec: Vec) -> str:
    if vec.dtype is DType.f16:
        # The instruction takes at least eight halves.
        halves = vec.raw.by(max(vec.lanes, 8))
        operand = "a" if vec.lanes >= 8 else unit.call("join", halves, "a", "a")
        options = choices("from_f16", vec.value, halves=f"({unit.ctype(halves.of(DType.i16))}){operand}")
        return function("$V", "$R a", *guarded(options, "return $decode(a);"))
    value = "a" if vec.dtype.bits >= 32 else "$convert.R:i32(a)"
    return function("$V", "$R a", f"return {value} != 0;" if vec.dtype is DType.bool else f"return {value};")


@rule
def narrow(unit: Unit, vec: Vec) -> str:
    if vec.dtype is DType.f16:
        halves = vec.raw.by(max(vec.lanes, 8))
        result = "($R)@" if vec.lanes >= 8 else f"{unit.use('half', halves, 0)}(({unit.ctype(halves)})@)"
        options = choices("to_f16", vec.value, f"return {result};", halves="$R.i16")
        return function("$R", "$V a", *guarded(options, "return $encode(a);"))
    value = "a & 1" if vec.dtype is DType.bool else "a"
    return function("$R", "$V a", "return a;" if vec.dtype.bits >= 32 else f"return $convert.i32:R({value});")


@rule
def bitcast(unit: Unit, vec: Vec, to: DType) -> str:
    lines = ["$R before = $narrow(a);", f"$R.{to} after;", "__builtin_memcpy(&after, &before, sizeof after);"]
    return function(f"$V.{to}", "$V a", *lines, f"return $widen.{to}(after);")


@rule
def cast(unit: Unit, vec: Vec, to: DType) -> str:
    source = vec.dtype
    if to is DType.bool:
        lines = ["return $ne(a, $splat(0));"]
    elif source is DType.bool:
        lines = [f"return $convert.i32:{to.compute}(a & 1);"]
    elif source.is_float and to.is_integer:
        lines = _saturate(source, to)
    elif to is to.compute:
        lines = [f"return $convert:{to}(a);"]
    elif to.is_integer:
        spare = 32 - to.bits
        wrapped = f"($V.i32)(bits << {spare}) >> {spare}" if to.kind == "i" else f"($V.i32)(bits & {to.limits[1]})"
        lines = ["$V.u32 bits = $convert:u32(a);", f"return {wrapped};"]
    elif to is DType.bf16:
        lines = [f"return $from_bits.f32($round_bits.bf16({_as_f32(source)}) & 0xffff0000);"]
    else:
        lines = [f"return $widen.{to}($narrow.{to}({_as_f32(source)}));"]
    return function(f"$V.{to}", "$V a", *lines)


def _as_f32(source: DType) -> str:
    """`a` as an f32 that rounds to a narrow float just as `a` would."""
    if source.is_float:
        return "a" if source is DType.f32 else "$round_to_odd(a)"
    exact = f"$convert:f{source.bits}($round_to_odd(a))"
    return exact if source.bits == 32 else f"$round_to_odd.f64({exact})"


def _saturate(source: DType, to: DType) -> list[str]:
    least, greatest = to.limits
    result = to.compute
    low, beyond = (f"$splat({spelled(bound, source)})" for bound in (least, greatest + 1))  # both are exact
    return [
        f"$V inside = $select((a == a) & (a < {beyond}), $max_bound({low}, a), $splat(0));",
        f"return $where.{result}($ge(a, {beyond}), $splat.{result}({spelled(greatest, result)}), "
        f"$convert:{result}(inside));",
    ]
