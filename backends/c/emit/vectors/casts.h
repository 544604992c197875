/* Conversions. `widen` is what a load does to raw elements, and `narrow` what a store does. templates.py explains the
   notation. */

//: widen 32bit 64bit
TW_INLINE $V $self($R a) { return a; }

//: narrow 32bit 64bit
TW_INLINE $R $self($V a) { return a; }

//: widen i u
TW_INLINE $V $self($R a) { return $convert:i32(a); }

//: narrow i u
TW_INLINE $R $self($V a) { return $convert.i32:R(a); }

//: widen bool
TW_INLINE $V $self($R a) { return $convert.u8:i32(a) != 0; }

//: narrow bool
TW_INLINE $R $self($V a) { return $convert.i32:u8(a & 1); }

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

//: cast:bool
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
