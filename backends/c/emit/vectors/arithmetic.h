/* The exact elementwise primitives, for scalars and vectors. templates.py explains the notation. */

//: select in scalar
TW_INLINE $V $self($I mask, $V a, $V b) { return mask ? a : b; }

//: select
/* Chooses by the result of a C comparison of values as wide as these. */
TW_INLINE $V $self($I mask, $V a, $V b) { return ($V)((mask & ($I)a) | (~mask & ($I)b)); }

//: where
TW_INLINE $V $self($M mask, $V a, $V b) { return $select($wide_mask(mask), a, b); }

//: not bool in scalar
TW_INLINE $V $self($V a) { return !a; }

//: not
TW_INLINE $V $self($V a) { return ~a; }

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

//: bound:max
/* The greater of two floats, in one instruction. It is NaN if b is, and a must not be. */
TW_INLINE $V $self($V a, $V b) { return $select(a > b, a, b); }

//: bound:min
TW_INLINE $V $self($V a, $V b) { return $select(a < b, a, b); }

//: extreme in scalar
TW_INLINE $V $self($V a, $V b) {
    $V chosen = $bound:op(a, b);
    return a != a ? a : chosen;
}

//: extreme
/* Like `bound`, but NaN if either is. A mask of ones is a NaN. */
TW_INLINE $V $self($V a, $V b) { return ($V)(($I)$bound:op(a, b) | ($I)(a != a)); }

//: maximum f
TW_INLINE $V $self($V a, $V b) { return $extreme:max(a, b); }

//: maximum i u
TW_INLINE $V $self($V a, $V b) { return $select(a > b, a, b); }

//: maximum bool
TW_INLINE $V $self($V a, $V b) { return a | b; }

//: minimum f
TW_INLINE $V $self($V a, $V b) { return $extreme:min(a, b); }

//: minimum i u
TW_INLINE $V $self($V a, $V b) { return $select(a < b, a, b); }

//: minimum bool
TW_INLINE $V $self($V a, $V b) { return a & b; }

//: fma
TW_INLINE $V $self($V a, $V b, $V c) { return $ternary_libm:fma(a, b, c); }

//: muladd f if defined(TW_HAS_FMA)
TW_INLINE $V $self($V a, $V b, $V c) { return $fma(a, b, c); }

//: muladd f
TW_INLINE $V $self($V a, $V b, $V c) { return a * b + c; }

//: muladd
TW_INLINE $V $self($V a, $V b, $V c) { return $add($mul(a, b), c); }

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

//: floordiv f in scalar
TW_OUTLINE $V $self($V a, $V b) {
    if (b == 0) return a / b;
    $V rest = $binary_libm:fmod(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return $copysign(0, a / b);
    $V whole = $floor(quotient); /* the division may have rounded to just under an integer */
    return quotient - whole > 0.5f ? whole + 1 : whole;
}

//: mod f in scalar
TW_OUTLINE $V $self($V a, $V b) {
    $V rest = $binary_libm:fmod(a, b);
    if (rest == 0) return $copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

//: floordiv f
TW_INLINE $V $self($V a, $V b) { return $lane_by_lane:floordiv(a, b); }

//: mod f
TW_INLINE $V $self($V a, $V b) { return $lane_by_lane:mod(a, b); }

//: pow f
TW_INLINE $V $self($V a, $V b) { return $binary_libm:pow(a, b); }

//: pow i u in vector
TW_INLINE $V $self($V a, $V b) { return $lane_by_lane:pow(a, b); }

//: pow i
TW_INLINE $V $self($V a, $V b) { return b < 0 && a != 1 && a != -1 ? 0 : ($V)$pow.U(($U)a, ($U)b); }

//: pow u
TW_INLINE $V $self($V a, $V b) {
    $V power = 1;
    for (; b; b >>= 1, a *= a)
        if (b & 1) power *= a;
    return power;
}

//: round
TW_INLINE $V $self($V a) {
    $V size = $abs(a);
    return $select(size < $WHOLE, $copysign((size + $WHOLE) - $WHOLE, a), a);
}

//: floor
TW_INLINE $V $self($V a) {
    $V nearest = $round(a);
    return $select(nearest > a, nearest - 1, nearest);
}

//: ceil
TW_INLINE $V $self($V a) { return -$floor(-a); }

//: sqrt
TW_INLINE $V $self($V a) { return $libm:sqrt(a); }

//: rsqrt
TW_INLINE $V $self($V a) { return 1 / $sqrt(a); }
