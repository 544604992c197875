/* Math functions of float vectors; a scalar runs the same code. templates.py explains the notation, and
   docs/numerics.md the methods. A new builtin is one template here, under its own name. The shortest calls the C
   library for each lane:

       //: cbrt
       TW_INLINE $V $self($V x) { return $libm:cbrt(x); }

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

//: erf_series f32
/* fit: 'log(erfc(x)) / x + 1' --weight 'x * erfc(x) / erf(x)' --range 0 4 */
TW_INLINE $V $self($V x) {
    return $polynomial:9(x, -0.12837917f, -0.63661957f, -0.102776304f, 0.019147823f, 0.00016950356f, -0.0016756742f,
        0.000637361f, -0.000118860204f, 9.387773e-06f);
}

//: erf_series f64
/* fit: the same, with --range 0 6 */
TW_INLINE $V $self($V x) {
    return $polynomial:23(x, -0.1283791670955125, -0.6366197723676105, -0.10277260330009942, 0.019128446963716995,
        0.00020919522416955176, -0.001696210493354017, 0.0005901466642431795, -2.595477450671588e-05,
        -6.429093920569475e-05, 2.9325046043013116e-05, -2.7977490388197806e-06, -3.562844478144232e-06,
        2.428381760386682e-06, -8.528529930797318e-07, 1.7367737543836267e-07, -8.212223007885499e-09,
        -7.830130279739448e-09, 3.164174115090055e-09, -6.830307424775766e-10, 9.572962262240352e-11,
        -8.742766716323036e-12, 4.766554879357686e-13, -1.1829128860089391e-14);
}

//: erf
/* 1 - exp(-t), with a polynomial t(|x|): one formula from 0 to where erf rounds to 1. */
TW_INLINE $V $self($V x) {
    $V size = $bound:min($splat($BITS == 32 ? 4 : 6), $abs(x));
    return $copysign($expm1_damped($muladd(size, $erf_series(size), -size)), x);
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

//: log_split
/* m - 1, where x = m * 2^exponent and m is within a factor of sqrt(2) from 1. */
TW_INLINE $V $self($V x, $V *exponent) {
    $I tiny = x < $LEAST_NORMAL;
    $U bits = ($U)$select(tiny, x * $WHOLE, x) + (($U)$splat(1) - ($U)$splat($SQRT_HALF));
    $V biased = ($V)((bits >> $MANTISSA) | ($U)$splat($WHOLE));
    *exponent = biased - $select(tiny, $splat($WHOLE + $BIAS + $MANTISSA), $splat($WHOLE + $BIAS));
    return ($V)((bits & ((($S.U)1 << $MANTISSA) - 1)) + ($U)$splat($SQRT_HALF)) - 1;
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

//: log_extended
/* log(x) as the result plus `low`, with some ten bits more than one float has. It is n ln 2 + 2 atanh(s), and
   2 atanh(s) = 2 s + s^3 (2/3 + s^2 series). Each `_low` is what rounding took from its namesake. */
TW_INLINE $V $self($V x, $V *low) {
    $V n, f = $log_split(x, &n), inverse = 1 / (f + 2);
    $V s = f * inverse, twice = s + s, twice_low = $product_error(s, f, f - twice) * (-2 * inverse);
    $V square = s * s, cube = square * s;
    $V cube_low = $muladd($product_error(s, s, square), s, $product_error(square, s, cube));

    const $S two_thirds = 0x1.5555p-1, two_thirds_low = 0x1p-17 / 3;
    $V series = $log_tail_series(square), factor = $muladd(square, series, $splat(two_thirds));
    $V factor_low = $muladd(square, series, two_thirds - factor) + two_thirds_low;
    $V tail = cube * factor;
    $V tail_low = $muladd(cube, factor_low, $muladd(cube_low, factor, $product_error(cube, factor, tail)));

    $V slope = $muladd(square, square, square) + 1; /* of atanh */
    $V sum = twice + tail, sum_low = (twice - sum + tail) + $muladd(twice_low, slope, tail_low);
    $V whole = n * $LN2_HIGH, total = whole + sum;
    *low = (whole - total + sum) + $muladd(n, $splat($LN2_LOW), sum_low);
    return total;
}

//: exp_extended
/* exp(x + low), for a small `low`. Only the last sum has a large rounding error, so an exact result stays exact. */
TW_INLINE $V $self($V x, $V low) {
    low = $select($abs(x) < $EXP_UNDERFLOW, low, $splat(0)); /* beside a huge x it is not small, or is NaN */
    x = $bound:min($splat($EXP_OVERFLOW), $bound:max($splat(-$EXP_UNDERFLOW), x));
    $V biased = $muladd(x, $splat($LOG2E), $splat($ROUNDER + ($BIAS - 1))), n = biased - ($ROUNDER + ($BIAS - 1));
    $V high = $muladd(n, $splat(-$LN2_HIGH), x);
    low = $muladd(n, $splat(-$LN2_LOW), low);
    $V r = high + low, sum = 1 + high;
    return $exp_scale(sum + $muladd(r * $expm1_series(r), r, (1 - sum + high) + low), biased, x);
}

//: pow f
/* exp(y log |x|), with the special cases of C's pow. */
TW_INLINE $V $self($V x, $V y) {
    $V size = $abs(x), low, high = $log_extended(size, &low);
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

//: sin_series f32
/* fit: '(sinc(sqrt(x)) - 1) / x' --weight x --range 0 0.64 */
TW_INLINE $V $self($V x) {
    return $polynomial:3(x, -0.16666654f, 0.008332098f, -0.00019506023f);
}

//: sin_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:6(x, -0.16666666666666624, 0.008333333333320323, -0.00019841269828063833,
        2.755731306797743e-06, -2.5050658040290463e-08, 1.5890881780891606e-10);
}

//: cos_series f32
/* fit: '(cos(sqrt(x)) - 1) / x' --weight x --range 0 0.64 */
TW_INLINE $V $self($V x) {
    return $polynomial:4(x, -0.5f, 0.041666646f, -0.0013887291f, 2.4428646e-05f);
}

//: cos_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:7(x, -0.5, 0.04166666666666658, -0.0013888888888870827, 2.480158728736454e-05,
        -2.755731372648734e-07, 2.0875636604215465e-09, -1.1355091396104724e-11);
}

//: quarter_turns f32 if defined(TW_HAS_FMA)
/* x - n pi / 2 for a whole n, by pieces that sum to pi / 2. It is accurate for x up to `limit`. */
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 0x1p17f;
    x = $muladd(n, $splat(-1.5707964f), x);
    x = $muladd(n, $splat(4.371139e-08f), x);
    return $muladd(n, $splat(1.7151245e-15f), x);
}

//: quarter_turns f64 if defined(TW_HAS_FMA)
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 0x1p45;
    x = $muladd(n, $splat(-1.5707963267948966), x);
    x = $muladd(n, $splat(-6.123233995736766e-17), x);
    return $muladd(n, $splat(1.4973849048591698e-33), x);
}

//: quarter_turns f32
/* All pieces but the last are so short that their multiples are exact. */
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 0x1p12f;
    x = $muladd(n, $splat(-1.5708008f), x);
    x = $muladd(n, $splat(4.4535846e-06f), x);
    x = $muladd(n, $splat(8.706138e-10f), x);
    x = $muladd(n, $splat(-6.2228e-14f), x);
    return $muladd(n, $splat(-5.721189e-18f), x);
}

//: quarter_turns f64
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 0x1p20;
    x = $muladd(n, $splat(-1.5707963267341256), x);
    x = $muladd(n, $splat(-6.077100506303966e-11), x);
    x = $muladd(n, $splat(-2.0222662487111665e-21), x);
    return $muladd(n, $splat(-8.4784276603689e-32), x);
}

//: wave_far f32
TW_OUTLINE $V $self($V x, int quarters) {
    return $convert.f64:f32(quarters ? $cos.f64($convert:f64(x)) : $sin.f64($convert:f64(x)));
}

//: wave_far f64
TW_OUTLINE $V $self($V x, int quarters) { return quarters ? $libm:cos(x) : $libm:sin(x); }

//: wave
/* sin(x + quarters * pi / 2), for x that is not negative. */
TW_INLINE $V $self($V x, int quarters) {
    $S limit;
    $V turns = $muladd(x, $splat($TWO_OVER_PI), $splat($ROUNDER));
    $V r = $quarter_turns(x, turns - $ROUNDER, &limit), square = $square(r);
    $U quadrant = ($U)turns + ($S.U)quarters;
    $V sine = $muladd(r, square * $sin_series(square), r), cosine = $muladd(square, $cos_series(square), $splat(1));
    $V y = ($V)(($U)$select(-($I)(quadrant & 1), cosine, sine) ^ (quadrant >> 1 << ($BITS - 1)));
    $I far = x > limit;
    return $rarely_any.I(far) ? $select(far, $wave_far(x, quarters), y) : y;
}

//: sin
TW_INLINE $V $self($V x) { return ($V)(($U)$wave($abs(x), 0) ^ (($U)x & $SIGN)); }

//: cos
TW_INLINE $V $self($V x) { return $wave($abs(x), 1); }
