/* Functions of angles, for float vectors. functions.h explains the conventions. */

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

//: tan_series f32
/* fit: '(tan(sqrt(x)) / sqrt(x) - 1) / x' --weight x --range 0 0.64 */
TW_INLINE $V $self($V x) {
    return $polynomial:7(x, 0.33333358f, 0.1333238f, 0.054091427f, 0.021121714f, 0.011247044f, -0.00042670753f,
        0.004628742f);
}

//: tan_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:15(x, 0.3333333333333343, 0.13333333333317826, 0.05396825397686315, 0.021869488293973106,
        0.008863239581807602, 0.0035920839846524566, 0.001456162757466018, 0.000588292783962279, 0.0002457463011076439,
        7.855691744841076e-05, 7.615680251033863e-05, -3.67280843127541e-05, 5.773357570706377e-05,
        -2.870261307677225e-05, 1.0768036118000085e-05);
}

//: tan_far f32
TW_OUTLINE $V $self($V x) { return $convert.f64:f32($tan.f64($convert:f64(x))); }

//: tan_far f64
TW_OUTLINE $V $self($V x) { return $libm:tan(x); }

//: tan
/* A quarter turn further on, it is -1 / tan(r). */
TW_INLINE $V $self($V x) {
    $S limit;
    $V size = $abs(x), turns = $muladd(size, $splat($TWO_OVER_PI), $splat($ROUNDER));
    $V r = $quarter_turns(size, turns - $ROUNDER, &limit), square = $square(r);
    $V near = $muladd(r, square * $tan_series(square), r);
    $V y = $select(-($I)(($U)turns & 1), -1 / near, near);
    $I far = size > limit;
    if ($rarely_any.I(far)) y = $select(far, $tan_far(size), y);
    return ($V)(($U)y ^ (($U)x & $SIGN));
}

//: atan_series f32
/* fit: '(atan(sqrt(x)) / sqrt(x) - 1) / x' --weight x --range 0 1 */
TW_INLINE $V $self($V x) {
    return $polynomial:8(x, -0.33333167f, 0.19994147f, -0.14214285f, 0.10679223f, -0.07581154f, 0.04356009f,
        -0.016585084f, 0.002975537f);
}

//: atan_series f64
TW_INLINE $V $self($V x) {
    return $polynomial:20(x, -0.33333333333333093, 0.19999999999955462, -0.14285714282803474, 0.11111111013682293,
        -0.09090907119742213, 0.07692281191790458, -0.06666415034359778, 0.05880592754229933, -0.052538063738209434,
        0.047232959573575144, -0.04221724184731555, 0.03669364825049053, -0.02998574898093472, 0.02208535606923187,
        -0.013995170655337119, 0.0072634836680809155, -0.0029194056908842816, 0.0008435069949551856,
        -0.0001548019090135896, 1.3489768613480256e-05);
}

//: atan2
/* Finds the angle to the nearest axis, whose tangent is at most 1, and adds it to that axis's own or takes it away. */
TW_INLINE $V $self($V y, $V x) {
    $V rise = $abs(y), run = $abs(x);
    $I steep = rise > run, left = ($I)x < 0;
    $V ratio = $select(steep, run, rise) / $select(steep, rise, run);
    ratio = $select(rise == run, $select(run == 0, run, $splat(1)), ratio); /* 0 / 0 and inf / inf */
    $V square = $square(ratio), angle = $muladd(ratio, square * $atan_series(square), ratio);
    $V axis = $select(steep, $splat($PI / 2), $select(left, $splat($PI), $splat(0)));
    return $copysign(axis + ($V)(($U)angle ^ (($U)(steep ^ left) & $SIGN)), y);
}
