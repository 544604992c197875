/* Exponentials, logarithms and powers of float vectors; a scalar runs the same code. templates.py explains the
   notation, and docs/numerics.md the methods. A new primitive is one template, here or in another of its MATH_FILES,
   under its own name. The shortest calls the C library for each lane:

       //: j0
       TW_INLINE $V $self($V x) { return $libm:j0(x); }

   The `fit:` above a series gives the arguments from which tools/fit_polynomial.py derives it, in f32 and in f64. */

//: exp_series f32
/* fit: 'exp(x)' --weight 'exp(-x)' --range -0.3466 0.3466 --first 1 */
/* Every term is scaled by k, a power of two. */
TW_INLINE $V $self($V x, $S k) {
    return $polynomial:6(x, k * 1.0f, k * 0.9999997f, k * 0.4999915f, k * 0.16667649f, k * 0.041897837f,
        k * 0.008289579f);
}

//: exp_series f64
TW_INLINE $V $self($V x, $S k) {
    return $polynomial:12(x, k * 1.0, k * 1.0, k * 0.5000000000000011, k * 0.16666666666666463,
        k * 0.04166666666652869, k * 0.008333333333471438, k * 0.0013888888943741245, k * 0.00019841269544310908,
        k * 2.480149312204583e-05, k * 2.755755976655778e-06, k * 2.7630213658426763e-07, k * 2.500691245041521e-08);
}

//: exp_reduce
/* x - n ln 2, for the whole n that makes it least. `biased` gets the exponent of 2^(n - 1) in its low bits. */
TW_INLINE $V $self($V x, $V *biased) {
    *biased = $muladd(x, $splat($LOG2E), $splat($ROUNDER + ($BIAS - 1)));
    $V n = *biased - ($ROUNDER + ($BIAS - 1));
    return $muladd(n, $splat(-$LN2_LOW), $muladd(n, $splat(-$LN2_HIGH), x));
}

//: exp_scale
/* y * 2^n, rounded once, where y is near 1, `biased` is as above, and n has the sign of x; or NaN if x is.
   Intel's CPUs take some 150 cycles over arithmetic that makes a subnormal, so none does. For a negative n, z is half
   the result with its exponent raised by `lift`. As a float, `lift` is the z of the least normal result: added to a
   smaller z it leaves the subnormal's bits in the mantissa. */
TW_INLINE $V $self($V y, $V biased, $V x) {
    $U lift = ($U)(x < 0) & (($S.U)$BITS << $MANTISSA);
    $V z = ($V)(($U)y + (((($U)biased - $BIAS) << $MANTISSA) + lift));
    return ($V)((($U)(z + $bound:max(($V)lift, z)) - lift) | ($U)(x != x));
}

//: exp_near_subnormal
/* Whether some x is between -EXP_UNDERFLOW and -EXP_NORMAL. The bits are offset so that one comparison tells. */
TW_INLINE int $self($V x) {
    $U offset = $SIGN - ($U)$splat(-$EXP_NORMAL);
    return $rarely_any.I(($I)(($U)x + offset) < ($I)(($U)$splat(-$EXP_UNDERFLOW) + offset));
}

//: exp_normal
/* The quick way, for x from -EXP_NORMAL to EXP_OVERFLOW. */
TW_INLINE $V $self($V x) {
    $V biased, r = $exp_reduce(x, &biased);
    return $exp_series(r, 2) * ($V)(($U)biased << $MANTISSA);
}

//: exp_flushed
/* For a lesser x it gives 0, as the power's bits are then all clear. */
TW_INLINE $V $self($V x) { return $exp_normal($bound:max($splat((1 - $BIAS) * $LN2), x)); }

//: exp_gradual
/* The same bits, but with subnormals. */
TW_INLINE $V $self($V x) {
    $V biased, r = $exp_reduce($bound:max($splat(-$EXP_UNDERFLOW), x), &biased);
    return $exp_scale($exp_series(r, 1), biased, x);
}

//: exp_bounded in 64B if defined(__AVX512F__)
/* Scales in one instruction, to the same bits. Comparison 6, "not less or equal", finds the lanes that are not 0, and
   comparison 1 is "less". */
TW_INLINE $V $self($V x) {
    unsigned nonzero = __builtin_ia32_cmp${x86_type}512_mask(x, $splat(-$EXP_UNDERFLOW), 6, -1, 4);
    if (__builtin_expect(__builtin_ia32_cmp${x86_type}512_mask(x, $splat(-$EXP_NORMAL), 1, nonzero, 4), 0))
        return $exp_gradual(x);
    $V biased, r = $exp_reduce(x, &biased), n = biased - ($ROUNDER + ($BIAS - 1));
    return __builtin_ia32_scalef${x86_type}512_mask($exp_series(r, 1), n, ($V){0}, nonzero, 4);
}

//: exp_bounded
/* For x up to EXP_OVERFLOW. */
TW_INLINE $V $self($V x) { return $exp_near_subnormal(x) ? $exp_gradual(x) : $exp_flushed(x); }

//: exp
TW_INLINE $V $self($V x) { return $exp_bounded($bound:min($splat($EXP_OVERFLOW), x)); }

//: exp_nonpositive in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V x) { return $exp_bounded(x); }

//: exp_nonpositive
/* A softmax has very negative arguments rarely or in long runs, so the cheaper test is well predicted. */
TW_INLINE $V $self($V x) { return $rarely_any.I(x < -$EXP_NORMAL) ? $exp_gradual(x) : $exp_normal(x); }

//: exp2_series f32
/* fit: '2**x' --weight '2**-x' --range -0.5 0.5 --first 1 */
TW_INLINE $V $self($V x) {
    return $polynomial:6(x, 1.0f, 0.693147f, 0.24022247f, 0.055507112f, 0.009671294f, 0.0013269406f);
}

//: exp2_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:12(x, 1.0, 0.6931471805599453, 0.24022650695910108, 0.05550410866482172, 0.009618129107601599,
        0.0013333558146546535, 0.0001540353044904509, 1.5252733633668328e-05, 1.3215438831379427e-06,
        1.0178160191968668e-07, 7.0732337929285686e-09, 4.4388393933214616e-10);
}

//: exp2
TW_INLINE $V $self($V x) {
    x = $bound:min($splat($BIAS + 1), $bound:max($splat(-($BIAS + $MANTISSA + 1)), x));
    $V biased = x + ($ROUNDER + ($BIAS - 1));
    return $exp_scale($exp2_series(x - (biased - ($ROUNDER + ($BIAS - 1)))), biased, x);
}

//: expm1_series f32
/* fit: '(expm1(x) - x) / x**2' --weight 'x**2 / expm1(x)' --range -0.3466 0.3466 */
TW_INLINE $V $self($V x) {
    return $polynomial:5(x, 0.49999997f, 0.16666546f, 0.04166744f, 0.008366253f, 0.0013870283f);
}

//: expm1_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:10(x, 0.5000000000000006, 0.1666666666666665, 0.04166666666657631, 0.008333333333360468,
        0.001388888893137196, 0.0001984126976929396, 2.480150563497499e-05, 2.7557370455949553e-06,
        2.762587779023774e-07, 2.5063702197467702e-08);
}

//: expm1
TW_INLINE $V $self($V x) {
    $V biased, r = $exp_reduce($bound:min($splat($EXP_OVERFLOW), $bound:max($splat(-$SATURATED), x)), &biased);
    $V half = ($V)(($U)biased << $MANTISSA); /* 2^n itself may overflow */
    $V y = $muladd(half, $muladd(r * $expm1_series(r), r, r), half - 0.5f);
    return $select($abs(x) < $NEGLIGIBLE, x, y + y);
}

//: expm1_damped
/* For |x| <= SATURATED, and callers to whom the error of a one-step reduction matters less as |x| grows. */
TW_INLINE $V $self($V x) {
    $V biased = $muladd(x, $splat($LOG2E), $splat($ROUNDER + $BIAS));
    $V r = $muladd(biased - ($ROUNDER + $BIAS), $splat(-$LN2), x), power = ($V)(($U)biased << $MANTISSA);
    return $muladd(power, $muladd(r * $expm1_series(r), r, r), power - 1);
}

//: tanh
TW_INLINE $V $self($V x) {
    $V size = $abs(x), e = $expm1_damped($bound:min($splat($SATURATED), size + size));
    return ($V)(($U)(e / (e + 2)) | (($U)x & $SIGN));
}

//: sigmoid
TW_INLINE $V $self($V x) {
    $V minus_size = ($V)(($U)x | $SIGN), e = $exp_flushed(minus_size), y = $select(x < 0, e, $splat(1)) / (e + 1);
    /* A subnormal is kept out of the division, which would be by 1. */
    return $exp_near_subnormal(x) ? $select(x < -$EXP_NORMAL, $exp_gradual(minus_size), y) : y;
}

//: log_series f32
/* fit: '(2 * atanh(sqrt(x)) / sqrt(x) - 2) / x' --weight x --range 0 0.02944 */
TW_INLINE $V $self($V x) {
    return $polynomial:3(x, 0.66666776f, 0.39977583f, 0.29870808f);
}

//: log_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:7(x, 0.6666666666666734, 0.3999999999941657, 0.2857142874205716, 0.22222198600958226,
        0.1818356311523001, 0.1531407691770813, 0.147957233248698);
}

//: log_split_normal
/* m - 1, where the normal x = m * 2^n and m is within a factor of sqrt(2) from 1. `biased` gets WHOLE + BIAS + n. */
TW_INLINE $V $self($V x, $V *biased) {
    $U bits = ($U)x + (($U)$splat(1) - ($U)$splat($SQRT_HALF));
    *biased = ($V)((bits >> $MANTISSA) | ($U)$splat($WHOLE));
    return ($V)((bits & ((($S.U)1 << $MANTISSA) - 1)) + ($U)$splat($SQRT_HALF)) - 1;
}

//: log_split
/* Likewise for subnormals too, and `exponent` gets n. */
TW_INLINE $V $self($V x, $V *exponent) {
    $I tiny = x < $LEAST_NORMAL;
    $V biased, f = $log_split_normal($select(tiny, x * $WHOLE, x), &biased);
    *exponent = biased - $select(tiny, $splat($WHOLE + $BIAS + $MANTISSA), $splat($WHOLE + $BIAS));
    return f;
}

//: log_reduce
/* log(m), for that m. */
TW_INLINE $V $self($V x, $V *exponent) {
    $V f = $log_split(x, exponent);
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

//: log10
/* The large term has no rounding error, so the result is exact at powers of ten. */
TW_INLINE $V $self($V x) {
    $V n, y = $log_reduce(x, &n);
    return $log_edges(x, $muladd(n, $splat($LOG10_2_HIGH), $muladd(y, $splat($LOG10E), n * $LOG10_2_LOW)));
}

//: log1p
TW_INLINE $V $self($V x) {
    $V sum = x + 1, n, y = $log_reduce(sum, &n);
    y += $muladd(n, $splat($LN2_LOW), (x - (sum - 1)) / sum); /* with what rounding took from the sum */
    return $select(x == 0, x, $log_edges(sum, $muladd(n, $splat($LN2_HIGH), y)));
}

//: log_tail_series f32
/* fit: '((2 * atanh(sqrt(x)) / sqrt(x) - 2) / x - mpf(2) / 3) / x' --weight 'x**2' --range 0 0.02944 */
TW_INLINE $V $self($V x) {
    return $polynomial:3(x, 0.40000153f, 0.28547096f, 0.2341939f);
}

//: log_tail_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:7(x, 0.40000000000002256, 0.28571428570099583, 0.222222225199233, 0.1818178436699866,
        0.15386757339426993, 0.13256817516501399, 0.13196331123962127);
}

//: log_with_tail f32 if defined(TW_HAS_FMA)
/* 2 atanh(s) = 2 s + s^3 (2/3 + s^2 series), as the result plus `low`. The tail is at most a hundredth of the sum, so
   its own rounding shows only in powers near the ends of f32's range. */
TW_INLINE $V $self($V s, $V *low) {
    $V twice = s + s, square = s * s, cube = square * s;
    $V factor = $muladd(square, $log_tail_series(square), $splat(2.0f / 3)), sum = $muladd(cube, factor, twice);
    *low = $muladd(cube, factor, twice - sum);
    return sum;
}

//: log_with_tail
/* With the tail in two floats. Each `_low` is what rounding took from its namesake. */
TW_INLINE $V $self($V s, $V *low) {
    $V twice = s + s, square = s * s, cube = square * s;
    $V cube_low = $muladd($product_error(s, s, square), s, $product_error(square, s, cube));
    const $S two_thirds = 0x1.5555p-1, two_thirds_low = 0x1p-17 / 3;
    $V series = $log_tail_series(square), factor = $muladd(square, series, $splat(two_thirds));
    $V factor_low = $muladd(square, series, two_thirds - factor) + two_thirds_low;
    $V tail = cube * factor, sum = twice + tail;
    $V tail_low = $muladd(cube, factor_low, $muladd(cube_low, factor, $product_error(cube, factor, tail)));
    *low = (twice - sum + tail) + tail_low;
    return sum;
}

//: log_extended
/* log((1 + f) 2^n) = n ln 2 + 2 atanh(s), as the result plus `low`, with more bits than one float has. */
TW_INLINE $V $self($V f, $V n, $V *low) {
    $V inverse = 1 / (f + 2), s = f * inverse, s_excess = $product_error(s, f, f - (s + s)) * inverse;
    $V square = s * s, slope = $muladd($muladd(square, square, square), $splat(-2), $splat(-2)); /* of -2 atanh */
    $V sum_low, sum = $log_with_tail(s, &sum_low), whole = n * $LN2_HIGH, total = whole + sum;
    *low = (whole - total + sum) + $muladd(n, $splat($LN2_LOW), $muladd(s_excess, slope, sum_low));
    return total;
}

//: exp_extended_unscaled
/* exp(x + low) / 2^n, for a small `low`, with `biased` as in exp_reduce. Only the last sum has a large rounding error,
   so an exact result stays exact. */
TW_INLINE $V $self($V x, $V low, $V *biased) {
    *biased = $muladd(x, $splat($LOG2E), $splat($ROUNDER + ($BIAS - 1)));
    $V n = *biased - ($ROUNDER + ($BIAS - 1)), high = $muladd(n, $splat(-$LN2_HIGH), x);
    low = $muladd(n, $splat(-$LN2_LOW), low);
    $V r = high + low, sum = 1 + high;
    return sum + $muladd(r * $expm1_series(r), r, (1 - sum + high) + low);
}

//: exp_extended
TW_INLINE $V $self($V x, $V low) {
    low = $select($abs(x) < $EXP_UNDERFLOW, low, $splat(0)); /* beside a huge x it is not small, or is NaN */
    x = $bound:min($splat($EXP_OVERFLOW), $bound:max($splat(-$EXP_UNDERFLOW), x));
    $V biased, y = $exp_extended_unscaled(x, low, &biased);
    return $exp_scale(y, biased, x);
}

//: pow_special
/* exp(y log |x|), with the special cases of C's pow. */
TW_OUTLINE $V $self($V x, $V y) {
    $V size = $abs(x), n, f = $log_split(size, &n), low, high = $log_extended(f, n, &low);
    high = $select(size < $INF, $select(size == 0, $splat(-$INF), high), size);
    /* x^0 and 1^y are 1 whatever the other is, so a zero factor must not meet an infinity or a NaN. */
    high = $select(y == 0, $splat(0), high);
    $V exponent = $select(size == 1, $splat(0), y), product = exponent * high;
    $V power = $exp_extended(product, $muladd(exponent, low, $product_error(exponent, high, product)));

    $V half = y * 0.5f;
    $I whole = $round(y) == y, odd = whole & ($round(half) != half);
    $I undefined = (x < 0) & (x > -$INF) & ~whole;
    return ($V)(($U)power | (($U)x & ($U)odd & $SIGN) | ($U)undefined); /* a mask of ones is a NaN */
}

//: pow f
/* The same bits in half the steps, where x is positive and the result is normal, or x is 0 and y is positive. */
TW_INLINE $V $self($V x, $V y) {
    $V biased, f = $log_split_normal(x, &biased), low, high = $log_extended(f, biased - ($WHOLE + $BIAS), &low);
    $V product = y * high;
    $I vanishes = (($I)x == 0) & (y > 0), is_usual = (x >= $LEAST_NORMAL) & (x < $INF) & ($abs(product) < $EXP_NORMAL);
    if ($rarely_any.I(~(is_usual | vanishes))) return $pow_special(x, y);
    $V power = $exp_extended_unscaled(product, $muladd(y, low, $product_error(y, high, product)), &biased);
    return ($V)((($U)power + ((($U)biased - ($BIAS - 1)) << $MANTISSA)) & ~($U)vanishes);
}
