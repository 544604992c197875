/* Math functions of float vectors. unit.py explains the notation, and docs/numerics.md the methods. */

//: exp_reduce
/* x - n ln 2, for the whole n that makes it least. `biased` gets n + bias in its low bits. */
TW_INLINE $V $self($V x, $S bias, $V *biased) {
    *biased = $muladd(x, $splat($LOG2E), $splat($ROUNDER + bias));
    $V n = *biased - ($ROUNDER + bias);
    return $muladd(n, $splat(-$LN2_LOW), $muladd(n, $splat(-$LN2_HIGH), x));
}

//: exp_scale
/* y * 2^n, rounded once, where the low bits of `biased` are n + BIAS - 1 and n has the sign of x.
   At the least n the power is exactly 0, which spares exp(-inf) the slow path of a product that underflows. */
TW_INLINE $V $self($V y, $V biased, $V x) {
    $U lift = ($U)(($I)x >> ($BITS - 1)) & $splat.U(($S.U)($MANTISSA + 2) << $MANTISSA);
    return y * ($V)(($U)$splat(2) - lift) * ($V)((($U)biased << $MANTISSA) + lift);
}

//: portable_exp
TW_INLINE $V $self($V x) {
    $V biased;
    x = $min_bound($splat($EXP_HIGH), $max_bound($splat($EXP_LOW), x));
    $V r = $exp_reduce(x, $BIAS - 1, &biased);
    return $exp_scale($exp_series(r), biased, x);
}

//: exp_nonpositive
/* The series is scaled down and the power up, so that one product reaches the subnormals. */
TW_INLINE $V $self($V x) {
    $V biased, r = $exp_reduce($max_bound($splat($EXP_LOW), x), $BIAS + $MANTISSA + 1, &biased);
    return $lowered_exp_series(r) * ($V)(($U)biased << $MANTISSA);
}

//: exp2
TW_INLINE $V $self($V x) {
    x = $min_bound($splat($BIAS + 1), $max_bound($splat(-($BIAS + $MANTISSA + 1)), x));
    $V biased = x + ($ROUNDER + ($BIAS - 1));
    return $exp_scale($exp2_series(x - (biased - ($ROUNDER + ($BIAS - 1)))), biased, x);
}

//: expm1
TW_INLINE $V $self($V x) {
    $V biased, r = $exp_reduce($min_bound($splat($EXP_HIGH), $max_bound($splat(-$SATURATED), x)), $BIAS - 1, &biased);
    $V half = ($V)(($U)biased << $MANTISSA); /* 2^n itself may overflow */
    $V y = $muladd(half, $muladd(r * r, $expm1_series(r), r), half - 0.5f);
    return $select($abs(x) < $NEGLIGIBLE, x, y + y);
}

//: expm1_damped
/* For |x| <= SATURATED, and callers to whom the error of a one-step reduction matters less as |x| grows. */
TW_INLINE $V $self($V x) {
    $V biased = $muladd(x, $splat($LOG2E), $splat($ROUNDER + $BIAS));
    $V r = $muladd(biased - ($ROUNDER + $BIAS), $splat(-$LN2), x), power = ($V)(($U)biased << $MANTISSA);
    return $muladd(power, $muladd(r * r, $expm1_series(r), r), power - 1);
}

//: tanh
TW_INLINE $V $self($V x) {
    $V size = $abs(x), e = $expm1_damped($min_bound($splat($SATURATED), size + size));
    return ($V)(($U)(e / (e + 2)) | (($U)x & $SIGN));
}

//: erf f32
/* 1 - exp(-t), with a polynomial t(|x|): one formula from 0 to where erf rounds to 1. */
TW_INLINE $V $self($V x) {
    $V size = $min_bound($splat(4), $abs(x));
    return $copysign($expm1_damped($muladd(size, $erf_series(size), -size)), x);
}

//: sigmoid
TW_INLINE $V $self($V x) {
    $V e = $exp_nonpositive(($V)(($U)x | $SIGN));
    return $select(x < 0, e, $splat(1)) / (e + 1);
}

//: log_reduce
/* log(m), where x = m * 2^exponent and m is within a factor of sqrt(2) from 1. */
TW_INLINE $V $self($V x, $V *exponent) {
    $I tiny = x < $LEAST_NORMAL;
    $U bits = ($U)$select(tiny, x * $WHOLE, x) + (($U)$splat(1) - ($U)$splat($SQRT_HALF));
    $V biased = ($V)((bits >> $MANTISSA) | ($U)$splat($WHOLE));
    *exponent = biased - $select(tiny, $splat($WHOLE + $BIAS + $MANTISSA), $splat($WHOLE + $BIAS));
    $V f = ($V)((bits & ((($S.U)1 << $MANTISSA) - 1)) + ($U)$splat($SQRT_HALF)) - 1;
    $V s = f / (f + 2), square = s * s; /* log(1 + f) = 2 atanh(s), and 2 s = f - s f */
    return $muladd(s, $muladd(square, $log_series(square), -f), f);
}

//: log_edges
/* y, unless x is not positive and finite. */
TW_INLINE $V $self($V x, $V y) {
    return $select(x > 0, $select(x < $INF, y, x), $select(x == 0, $splat(-$INF), $splat($NAN)));
}

//: log
TW_INLINE $V $self($V x) {
    $V n, y = $log_reduce(x, &n);
    return $log_edges(x, $muladd(n, $splat($LN2_HIGH), $muladd(n, $splat($LN2_LOW), y)));
}

//: log2
TW_INLINE $V $self($V x) {
    $V n, y = $log_reduce(x, &n);
    return $log_edges(x, $muladd(y, $splat($LOG2E), n));
}

//: log1p
TW_INLINE $V $self($V x) {
    $V sum = x + 1, n, y = $log_reduce(sum, &n);
    y += $muladd(n, $splat($LN2_LOW), (x - (sum - 1)) / sum); /* with what rounding took from the sum */
    return $select(x == 0, x, $log_edges(sum, $muladd(n, $splat($LN2_HIGH), y)));
}

//: wave_far
TW_OUTLINE $V $self($V x, int quarters) { return quarters ? $libm_cos(x) : $libm_sin(x); }

//: wave
/* sin(x + quarters * pi / 2), for x that is not negative. */
TW_INLINE $V $self($V x, int quarters) {
    $S limit;
    $V turns = $muladd(x, $splat($TWO_OVER_PI), $splat($ROUNDER));
    $V r = $quarter_turns(x, turns - $ROUNDER, &limit), square = r * r;
    $U quadrant = ($U)turns + ($S.U)quarters;
    $V sine = $muladd(r * square, $sin_series(square), r), cosine = $muladd(square, $cos_series(square), $splat(1));
    $V y = ($V)(($U)$select(-($I)(quadrant & 1), cosine, sine) ^ (quadrant >> 1 << ($BITS - 1)));
    $I far = x > limit;
    return __builtin_expect($sign_bits.I(far) != 0, 0) ? $select(far, $wave_far(x, quarters), y) : y;
}

//: sin
TW_INLINE $V $self($V x) { return ($V)(($U)$wave($abs(x), 0) ^ (($U)x & $SIGN)); }

//: cos
TW_INLINE $V $self($V x) { return $wave($abs(x), 1); }
