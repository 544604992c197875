/* Elementwise primitives that read the same for scalars and vectors. unit.py explains the notation. */

//: bits
TW_INLINE $U $self($V a) { $U b; __builtin_memcpy(&b, &a, sizeof b); return b; }

//: from_bits
TW_INLINE $V $self($U a) { $V b; __builtin_memcpy(&b, &a, sizeof b); return b; }

//: copysign
TW_INLINE $V $self($V a, $V sign) { return $from_bits(($bits(a) & ~$SIGN) | ($bits(sign) & $SIGN)); }

//: neg f
TW_INLINE $V $self($V a) { return -a; }

//: neg
TW_INLINE $V $self($V a) { return ($V)-($U)a; }

//: abs f
TW_INLINE $V $self($V a) { return $from_bits($bits(a) & ~$SIGN); }

//: abs i
TW_INLINE $V $self($V a) { return $select(a < 0, $neg(a), a); }

//: abs
TW_INLINE $V $self($V a) { return a; }

//: isnan
TW_INLINE $M $self($V a) { return $ne(a, a); }

//: shl
TW_INLINE $V $self($V a, $V b) { return $select(($U)b < $BITS, ($V)(($U)a << (($U)b & ($BITS - 1))), $splat(0)); }

//: shr i
TW_INLINE $V $self($V a, $V b) { return a >> $select(($U)b < $BITS, b, $splat($BITS - 1)); }

//: shr u
TW_INLINE $V $self($V a, $V b) { return $select(b < $BITS, a >> (b & ($BITS - 1)), $splat(0)); }

//: floordiv i
TW_INLINE $V $self($V a, $V b) {
    $V divisor = $select((b == 0) | (b == -1), $splat(1), b); /* those two can trap */
    $V quotient = a / divisor, rest = $sub(a, $mul(quotient, divisor));
    quotient = $sub(quotient, ($V)((rest != 0) & ((rest ^ b) < 0)) & 1);
    return $select(b == 0, b, $select(b == -1, $neg(a), quotient));
}

//: floordiv u
TW_INLINE $V $self($V a, $V b) { return $select(b == 0, b, a / $select(b == 0, $splat(1), b)); }

//: mod i u
TW_INLINE $V $self($V a, $V b) { return $select(b == 0, b, $sub(a, $mul($floordiv(a, b), b))); }

//: floordiv_lane
TW_OUTLINE $V $self($V a, $V b) {
    if (b == 0) return a / b;
    $V rest = $fmod(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return $copysign(0, a / b);
    $V whole = $floor(quotient); /* the division may have rounded to just under an integer */
    return quotient - whole > 0.5f ? whole + 1 : whole;
}

//: mod_lane
TW_OUTLINE $V $self($V a, $V b) {
    $V rest = $fmod(a, b);
    if (rest == 0) return $copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

//: pow_lane i
TW_INLINE $V $self($V a, $V b) { return b < 0 && a != 1 && a != -1 ? 0 : ($V)$pow_lane.U(($U)a, ($U)b); }

//: pow_lane u
TW_INLINE $V $self($V a, $V b) {
    $V power = 1;
    for (; b; b >>= 1, a *= a)
        if (b & 1) power *= a;
    return power;
}

//: portable_round
TW_INLINE $V $self($V a) {
    $V size = $abs(a);
    return $select(size < $WHOLE, $copysign((size + $WHOLE) - $WHOLE, a), a);
}

//: portable_floor
TW_INLINE $V $self($V a) {
    $V nearest = $portable_round(a);
    return $select(nearest > a, nearest - 1, nearest);
}

//: portable_ceil
TW_INLINE $V $self($V a) { return -$portable_floor(-a); }

//: rsqrt
TW_INLINE $V $self($V a) { return 1 / $sqrt(a); }
