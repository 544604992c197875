/* The exact elementwise primitives, for scalars and vectors. templates.py explains the notation. */

//: select in scalar
TW_INLINE $V $self($I mask, $V a, $V b) { return mask ? a : b; }

//: select
/* Chooses by the result of a C comparison of values as wide as these. */
TW_INLINE $V $self($I mask, $V a, $V b) { return ($V)((mask & ($I)a) | (~mask & ($I)b)); }

//: where in scalar vector wide
TW_INLINE $V $self($M mask, $V a, $V b) { return $select($mask_of_bool.I(mask), a, b); }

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

//: square
/* For a series, to which a tiny square is as good as none. The addend keeps it from underflowing. */
TW_INLINE $V $self($V a) { return $muladd(a, a, $splat($NEGLIGIBLE * $NEGLIGIBLE)); }

//: product_error if defined(TW_HAS_FMA)
/* a * b - c, for a c near the product, without the product's rounding. */
TW_INLINE $V $self($V a, $V b, $V c) { return $fma(a, b, -c); }

//: product_error
/* Dekker's method: the products of halves are exact. */
TW_INLINE $V $self($V a, $V b, $V c) {
    const $S.U high_half = ~($S.U)0 << ($MANTISSA / 2 + 1);
    $V a_high = $from_bits($bits(a) & high_half), a_low = a - a_high;
    $V b_high = $from_bits($bits(b) & high_half), b_low = b - b_high;
    return (a_high * b_high - c) + a_high * b_low + a_low * b_high + a_low * b_low;
}

//: fmod_far
TW_OUTLINE $V $self($V a, $V b) { return $binary_libm:fmod(a, b); }

//: fmod_limit if defined(TW_HAS_FMA)
/* The quotients for which `product_error` gives an exact remainder. */
TW_INLINE $S $self(void) { return $WHOLE; }

//: fmod_limit
TW_INLINE $S $self(void) { return 1 << $MANTISSA / 2; }

//: fmod
/* C's fmod, which is exact. The rounded quotient is either right or one too many. */
TW_INLINE $V $self($V a, $V b) {
    $V size = $abs(a), divisor = $abs(b), ratio = size / divisor;
    if ($rarely_any.I((ratio >= $fmod_limit()) & (b != 0))) return $fmod_far(a, b);
    $V rest = -$product_error($floor(ratio), divisor, size);
    rest = $select(rest < 0, rest + divisor, rest);
    return $copysign($select(size < divisor, size, rest), a); /* the divisor may be infinite */
}

//: floordiv f
TW_INLINE $V $self($V a, $V b) {
    $V rest = $fmod(a, b), quotient = (a - rest) / b;
    quotient = $select((rest != 0) & ((rest < 0) ^ (b < 0)), quotient - 1, quotient);
    $V whole = $floor(quotient); /* the division may have rounded to just under an integer */
    whole = $select(quotient - whole > 0.5f, whole + 1, whole);
    return $select(b == 0, a / b, $select(quotient == 0, $copysign($splat(0), a / b), whole));
}

//: mod f
TW_INLINE $V $self($V a, $V b) {
    $V rest = $fmod(a, b);
    return $copysign($select((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest), b);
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
