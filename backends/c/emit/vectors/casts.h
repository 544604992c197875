/* Conversions. `widen` is what a load does to raw elements, and `narrow` what a store does. templates.py explains the
   notation. */

//: widen i u 32bit 64bit
TW_INLINE $V $self($R a) { return a; }

//: narrow i u 32bit 64bit
TW_INLINE $R $self($V a) { return a; }

//: widen bool
TW_INLINE $V $self($R a) { return $convert.u8:I(a) != 0; }

//: narrow bool
TW_INLINE $R $self($V a) { return $convert.I:u8(a & 1); }

//: promote i8 u8 i16 u16 in scalar vector wide
/* From narrow lanes to those of the language's own arithmetic. */
TW_INLINE $P $self($V a) { return $convert:P(a); }

//: promote
TW_INLINE $V $self($V a) { return a; }

//: demote i8 u8 i16 u16 in scalar vector wide
TW_INLINE $V $self($P a) { return $convert.P:V(a); }

//: demote
TW_INLINE $V $self($V a) { return a; }

//: widen bf16
TW_INLINE $V $self($R a) { return $from_bits.V($convert.u16:u32(a) << 16); }

//: round_bits bf16
/* The high half of the result is the bf16. */
TW_INLINE $U $self($V a) {
    $U bits = $bits.V(a);
    return $select.U(a != a, bits | 0x400000, bits + 0x7fff + (bits >> 16 & 1));
}

//: narrow bf16
TW_INLINE $R $self($V a) { return $convert.u32:u16($round_bits(a) >> 16); }

//: widen f16
TW_INLINE $V $self($R a) {
    $I half = $convert.u16:i32(a), size = (half & 0x7fff) << 13;
    $U subnormal = $bits.V($from_bits.V(($U)size + (113 << 23)) - 0x1p-14f);
    $U normal = ($U)$select.I(size < (31 << 23), size + (112 << 23), size | 0x7f800000);
    return $from_bits.V($select.U(size < (1 << 23), subnormal, normal) | ($U)(half & 0x8000) << 16);
}

//: narrow f16
TW_INLINE $R $self($V a) {
    $V size = $abs.V(a);
    $U bits = $bits.V(size);
    $U subnormal = $bits.V(size + 0.5f) - (126 << 23); /* the sum's last place is that of a subnormal f16 */
    $U normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    $U beyond = $select.U(a != a, (bits >> 13 & 0x3ff) | 0x7e00, $splat.U(0x7c00));
    $U half = $select.U(size < 0x1p-14f, subnormal, $select.U(size < 0x1p16f, normal, beyond));
    return $convert.u32:u16(half | ($bits.V(a) >> 16 & 0x8000));
}

//: round_to_element bf16
/* What a store and then a load would give. */
TW_INLINE $V $self($V a) { return $from_bits.V($round_bits(a) & 0xffff0000); }

//: round_to_element f16
TW_INLINE $V $self($V a) { return $widen($narrow(a)); }

//: cast:bool in scalar vector wide
TW_INLINE $M $self($V a) { return $ne(a, $splat(0)); }

//: bitcast
TW_INLINE $V.to $self($V a) {
    $R before = $narrow(a);
    $R.to after;
    __builtin_memcpy(&after, &before, sizeof after);
    return $widen.to(after);
}

//: round_to_odd f64
/* An f32 whose last bit records any inexactness, so that rounding it further is like rounding once. */
TW_INLINE $V.f32 $self($V a) {
    $V.f32 nearest = $convert:f32(a);
    $V back = $convert.f32:f64(nearest);
    $V.u32 bits = $bits.f32(nearest) - (($V.u32)$gt($abs(back), $abs(a)) & 1);
    return $from_bits.f32(bits | (($V.u32)$ne(back, a) & 1));
}

//: round_to_odd
/* Likewise an integer that the float of its width holds exactly. */
TW_INLINE $V $self($V a) {
    const $S low = (($S)1 << ($BITS - $MANTISSA - 1)) - 1;
    return $select(($U)$abs(a) >> ($MANTISSA + 1) == 0, a, (a | ((a & low) + low)) & ~low);
}

//: convert:f32 i64 u64 in vector
TW_INLINE $V.f32 $self($V a) { return $convert.f64:f32($convert:f64($round_to_odd(a))); }

//: convert:f64 u32 in vector
/* In the last bits of 2^52, an integer stands for itself. */
TW_INLINE $V.f64 $self($V a) { return ($V.f64)($convert:u64(a) | ($V.u64)$splat.f64(0x1p52)) - 0x1p52; }

//: convert:u32 f64 in vector if defined(__AVX2__) && !defined(__AVX512DQ__)
/* The other way, for a number that is not negative. */
TW_INLINE $V.u32 $self($V a) { return $convert.u64:u32(($U)($floor(a) + 0x1p52)); }

//: convert:f64 i32 in vector if defined(__aarch64__)
TW_INLINE $V.f64 $self($V a) { return $convert.i64:f64($convert:i64(a)); }

//: convert:f64 i64 u64 in vector if defined(__AVX2__) && !defined(__AVX512DQ__)
/* Each half of the bits goes into the last bits of a power of two. Only the final sum rounds. */
TW_INLINE $F $self($V a) {
    const uint64_t bias = ($S)-1 < 1 ? $SIGN : 0; /* makes a signed number unsigned */
    $F high = ($F)((($U)a ^ bias) >> 32 | ($U)$splat.F(0x1p84)), low = ($F)((($U)a & 0xffffffff) | ($U)$splat.F(0x1p52));
    return (high - (0x1p84 + 0x1p52 + (double)bias)) + low;
}

//: convert:i64|u64 f64 in vector if defined(__AVX2__) && !defined(__AVX512DQ__)
/* Shifts the mantissa by the exponent. */
TW_INLINE $V.to $self($V a) {
    $U size = $shr.U(($U)a << 11 | $SIGN, ($BIAS + 63) - (($U)$abs(a) >> $MANTISSA)), negative = ($U)(a < 0);
    return ($V.to)((size ^ negative) - negative);
}
