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

//: exp in 64B if defined(__AVX512F__)
/* Scales in one instruction, to the same bits. Comparison 6, "not less or equal", finds the lanes that are not 0. */
TW_INLINE $V $self($V x) {
    $V biased, r = $exp_reduce($bound:min($splat($EXP_OVERFLOW), x), $BIAS - 1, &biased);
    $V y = $exp_series(r, 1), n = biased - ($ROUNDER + ($BIAS - 1));
    return __builtin_ia32_scalef${x86_type}512_mask(
        y, n, ($V){0}, __builtin_ia32_cmp${x86_type}512_mask(x, $splat(-$EXP_UNDERFLOW), 6, -1, 4), 4);
}

//: exp
TW_INLINE $V $self($V x) {
    $V biased;
    x = $bound:min($splat($EXP_OVERFLOW), $bound:max($splat(-$EXP_UNDERFLOW), x));
    $V r = $exp_reduce(x, $BIAS - 1, &biased);
    return $exp_scale($exp_series(r, 1), biased, x);
}

//: exp_nonpositive
/* The series is scaled down and the power up, so that one product reaches the subnormals. */
TW_INLINE $V $self($V x) {
    $V biased, r = $exp_reduce($bound:max($splat(-$EXP_UNDERFLOW), x), $BIAS + $MANTISSA + 1, &biased);
    return $exp_series(r, 1 / (2 * $WHOLE)) * ($V)(($U)biased << $MANTISSA);
}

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
    $V biased, r = $exp_reduce($bound:min($splat($EXP_OVERFLOW), $bound:max($splat(-$SATURATED), x)), $BIAS - 1, &biased);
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
    $V size = $abs(x), e = $expm1_damped($bound:min($splat($SATURATED), size + size));
    return ($V)(($U)(e / (e + 2)) | (($U)x & $SIGN));
}

//: erf_series f32
/* fit: 'log(erfc(x)) / x + 1' --weight 'x * erfc(x) / erf(x)' --range 0 4 */
TW_INLINE $V $self($V x) {
    return $polynomial:9(x, -0.12837917f, -0.63661957f, -0.102776304f, 0.019147823f, 0.00016950356f, -0.0016756742f,
        0.000637361f, -0.000118860204f, 9.387773e-06f);
}

//: erf f64
TW_INLINE $V $self($V x) { return $libm:erf(x); }

//: erf f32
/* 1 - exp(-t), with a polynomial t(|x|): one formula from 0 to where erf rounds to 1. */
TW_INLINE $V $self($V x) {
    $V size = $bound:min($splat(4), $abs(x));
    return $copysign($expm1_damped($muladd(size, $erf_series(size), -size)), x);
}

//: sigmoid
TW_INLINE $V $self($V x) {
    $V e = $exp_nonpositive(($V)(($U)x | $SIGN));
    return $select(x < 0, e, $splat(1)) / (e + 1);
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
/* x - n pi / 2 for a whole n, by pieces that sum to pi / 2. Sets `limit` to the greatest x for which it is accurate. */
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 1 << 17;
    x = $muladd(n, $splat(-1.5707964f), x);
    x = $muladd(n, $splat(4.371139e-08f), x);
    return $muladd(n, $splat(1.7151245e-15f), x);
}

//: quarter_turns f64 if defined(TW_HAS_FMA)
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 1 << 30;
    x = $muladd(n, $splat(-1.5707963267948966), x);
    x = $muladd(n, $splat(-6.123233995736766e-17), x);
    return $muladd(n, $splat(1.4973849048591698e-33), x);
}

//: quarter_turns f32
/* All pieces but the last are so short that their multiples are exact. */
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 1 << 12;
    x = $muladd(n, $splat(-1.5708008f), x);
    x = $muladd(n, $splat(4.4535846e-06f), x);
    x = $muladd(n, $splat(8.706138e-10f), x);
    x = $muladd(n, $splat(-6.2228e-14f), x);
    return $muladd(n, $splat(-5.721189e-18f), x);
}

//: quarter_turns f64
TW_INLINE $V $self($V x, $V n, $S *limit) {
    *limit = 1 << 20;
    x = $muladd(n, $splat(-1.5707963267341256), x);
    x = $muladd(n, $splat(-6.077100506303966e-11), x);
    x = $muladd(n, $splat(-2.0222662487111665e-21), x);
    return $muladd(n, $splat(-8.4784276603689e-32), x);
}

//: wave_far
TW_OUTLINE $V $self($V x, int quarters) { return quarters ? $libm:cos(x) : $libm:sin(x); }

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
