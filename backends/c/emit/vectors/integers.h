/* The primitives that only integers have, for scalars and vectors. templates.py explains the notation. */

//: shift_left
TW_INLINE $V $self($V a, $V b) { return $select(($U)b < $BITS, ($V)(($U)a << (($U)b & ($BITS - 1))), $splat(0)); }

//: shift_right i
TW_INLINE $V $self($V a, $V b) { return a >> $select(($U)b < $BITS, b, $splat($BITS - 1)); }

//: shift_right u
TW_INLINE $V $self($V a, $V b) { return $select(b < $BITS, a >> (b & ($BITS - 1)), $splat(0)); }

//: shl 8bit 16bit in vector if defined(__SSE2__)
/* x86 cannot shift each narrow lane by a count of its own. */
TW_INLINE $V $self($V a, $V b) {
    return __builtin_constant_p(b[0]) ? $shift_left(a, b) : $demote($shl.P($promote(a), $promote(b)));
}

//: shl
TW_INLINE $V $self($V a, $V b) { return $shift_left(a, b); }

//: shr 8bit 16bit in vector if defined(__SSE2__)
TW_INLINE $V $self($V a, $V b) {
    return __builtin_constant_p(b[0]) ? $shift_right(a, b) : $demote($shr.P($promote(a), $promote(b)));
}

//: shr
TW_INLINE $V $self($V a, $V b) { return $shift_right(a, b); }

//: quotient 8bit 16bit in vector
/* C's division. CPUs divide no vectors of integers, but in f32 the quotient of these never rounds to the next integer. */
TW_INLINE $V $self($V a, $V b) { return $convert.f32:V($div.f32($convert:f32(a), $convert:f32(b))); }

//: quotient 32bit in 16B 32B 64B
/* Likewise in f64. A constant divisor is left to the compiler, which multiplies. */
TW_INLINE $V $self($V a, $V b) {
    return __builtin_constant_p(b[0]) ? a / b : $convert.f64:V($div.f64($convert:f64(a), $convert:f64(b)));
}

//: quotient
TW_INLINE $V $self($V a, $V b) { return a / b; }

//: floordiv i
TW_INLINE $V $self($V a, $V b) {
    $V divisor = $select((b == 0) | (b == -1), $splat(1), b); /* those two can trap */
    $V quotient = $quotient(a, divisor), rest = $sub(a, $mul(quotient, divisor));
    quotient = $sub(quotient, ($V)((rest != 0) & ((rest ^ b) < 0)) & 1);
    return $select(b == 0, b, $select(b == -1, $neg(a), quotient));
}

//: floordiv u
TW_INLINE $V $self($V a, $V b) { return $select(b == 0, b, $quotient(a, $select(b == 0, $splat(1), b))); }

//: mod i u
TW_INLINE $V $self($V a, $V b) { return $select(b == 0, b, $sub(a, $mul($floordiv(a, b), b))); }

//: pow i
/* A negative power is 0, but for those of 1 and -1. */
TW_INLINE $V $self($V a, $V b) {
    $V power = ($V)$pow.U(($U)a, ($U)$select(b < 0, b & 1, b));
    return $select((b < 0) & (a != 1) & (a != -1), $splat(0), power);
}

//: pow u
TW_INLINE $V $self($V a, $V b) {
    $V power = $splat(1);
    for (; $any.I(b != 0); b >>= 1, a = $mul(a, a)) power = $select((b & 1) != 0, $mul(power, a), power);
    return power;
}

//: add_saturated u
TW_INLINE $V $self($V a, $V b) { return $add(a, $minimum(b, $not(a))); }

//: subtract_saturated u
TW_INLINE $V $self($V a, $V b) { return $sub(a, $minimum(a, b)); }

//: limit_towards i
/* The least value where `a` is negative, and elsewhere the greatest. */
TW_INLINE $V $self($V a) { return (a >> ($BITS - 1)) ^ $splat($SIGN - 1); }

//: add_saturated i
TW_INLINE $V $self($V a, $V b) {
    $V sum = $add(a, b);
    return $select(((sum ^ a) & (sum ^ b)) < 0, $limit_towards(a), sum);
}

//: subtract_saturated i
TW_INLINE $V $self($V a, $V b) {
    $V difference = $sub(a, b);
    return $select(((a ^ b) & (difference ^ a)) < 0, $limit_towards(a), difference);
}

//: average
TW_INLINE $V $self($V a, $V b) { return $sub(a | b, (a ^ b) >> 1); }

//: absolute_difference
TW_INLINE $V $self($V a, $V b) { return $sub($maximum(a, b), $minimum(a, b)); }

//: sum_bytes u64 in 16B 32B if defined(__AVX2__)
TW_INLINE $V $self($V a) { __asm__("vpsadbw %1, %0, %0" : "+x"(a) : "x"($splat(0))); return a; }

//: sum_bytes u64 in 64B if defined(__AVX512BW__)
TW_INLINE $V $self($V a) { __asm__("vpsadbw %1, %0, %0" : "+v"(a) : "v"($splat(0))); return a; }

//: sum_bytes u64
/* For a sum below 256. */
TW_INLINE $V $self($V a) {
    a += a >> 32;
    a += a >> 16;
    return (a + (a >> 8)) & 255;
}

//: count_byte_ones in 16B 32B if defined(__AVX2__)
TW_INLINE $V $self($V a) {
    $V table = $nibble_ones(), low, high;
    __asm__("vpshufb %2, %1, %0" : "=x"(low) : "x"(table), "x"(a & 15));
    __asm__("vpshufb %2, %1, %0" : "=x"(high) : "x"(table), "x"(($V)(($U)a >> 4)));
    return low + high;
}

//: count_byte_ones in 64B if defined(__AVX512BW__)
TW_INLINE $V $self($V a) {
    $V table = $nibble_ones(), low, high;
    __asm__("vpshufb %2, %1, %0" : "=v"(low) : "v"(table), "v"(a & 15));
    __asm__("vpshufb %2, %1, %0" : "=v"(high) : "v"(table), "v"(($V)(($U)a >> 4)));
    return low + high;
}

//: count_byte_ones in 16B if defined(__aarch64__)
TW_INLINE $V $self($V a) { __asm__("cnt %0.16b, %0.16b" : "+w"(a)); return a; }

//: count_byte_ones
/* Adds neighbouring bits, then pairs, then nibbles. */
TW_INLINE $V $self($V a) {
    $U pairs = ($U)a - ((($U)a >> 1) & 0x55), nibbles = (pairs & 0x33) + ((pairs >> 2) & 0x33);
    return ($V)((nibbles + (nibbles >> 4)) & 15);
}

//: nibble_ones
/* The bits set in each of 0 to 15, over and over. It folds to a constant. */
TW_INLINE $V $self(void) {
    $V n = $iota();
    return (n & 1) - ((n & 2) != 0) - ((n & 4) != 0) - ((n & 8) != 0);
}

//: count_ones in scalar
TW_INLINE $V $self($V a) { return __builtin_popcountll(($U)a); }

//: count_ones 64bit
TW_INLINE $V $self($V a) { return ($V)$sum_bytes.U(($U)$count_byte_ones.B(($B)a)); }

//: count_ones
/* A product with a 1 in each byte gathers the sum in the top one. */
TW_INLINE $V $self($V a) { return ($V)(($U)$count_byte_ones.B(($B)a) * ($S.U)0x01010101 >> ($BITS - 8)); }

//: low_half
/* The low half of each lane's bits, extended as the type's sign asks. */
TW_INLINE $V $self($V a) { return ($V)(($U)a << $BITS / 2) >> $BITS / 2; }

//: multiply_halves 64bit in 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b) { return $multiply_wide.N:V($convert:N(a), $convert:N(b)); }

//: multiply_halves
TW_INLINE $V $self($V a, $V b) { return $mul($low_half(a), $low_half(b)); }

//: multiply_wide 32bit in 16B 32B if defined(__AVX2__)
TW_INLINE $V.to $self($V a, $V b) { return $multiply_halves.to($convert:to(a), $convert:to(b)); }

//: multiply_wide
TW_INLINE $V.to $self($V a, $V b) { return $mul.to($convert:to(a), $convert:to(b)); }

//: multiply_high u64
/* Long multiplication, with digits of 32 bits. */
TW_INLINE $V $self($V a, $V b) {
    $V first = $multiply_halves(a >> 32, b) + ($multiply_halves(a, b) >> 32);
    $V second = $multiply_halves(a, b >> 32) + (first & 0xffffffff);
    return $multiply_halves(a >> 32, b >> 32) + (first >> 32) + (second >> 32);
}

//: multiply_high i64
TW_INLINE $V $self($V a, $V b) {
    return ($V)($multiply_high.U(($U)a, ($U)b) - ($U)((a >> 63) & b) - ($U)((b >> 63) & a));
}

//: multiply_high in scalar
TW_INLINE $V $self($V a, $V b) { return $multiply_wide:W(a, b) >> $BITS; }

//: multiply_high
/* Multiplies the even lanes and then the odd ones, each in the room of two. */
TW_INLINE $V $self($V a, $V b) {
    $D even = $multiply_halves.D(($D)a, ($D)b), odd = $multiply_halves.D(($D)a >> $BITS, ($D)b >> $BITS);
    return $select(($iota() & 1) == 0, ($V)(even >> $BITS), ($V)odd);
}

//: philox u64
/* As in dsl/special.py. Each word lies in the low half of a lane, and the products ignore what is above it. */
TW_INLINE $V $self($V key, $V counter) {
    $V a = counter, b = counter >> 32, c = $splat(0), d = c;
    _Pragma("GCC unroll 10")
    for (uint64_t step = 0; step < 10; step++) {
        $V first = $multiply_halves(a, $splat(0xD2511F53)), second = step ? $multiply_halves(c, $splat(0xCD9E8D57)) : c;
        a = (second >> 32) ^ (b ^ (key + step * 0x9E3779B9));
        c = (first >> 32) ^ (d ^ ((key >> 32) + step * 0xBB67AE85));
        b = second;
        d = first;
    }
    return b << 32 | $low_half(a);
}
