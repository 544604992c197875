/* The dot units of the machine table. Each adds to a lane of `sums` the products of the narrow numbers in that lane of
   `a` and of `b`. Integers are exact, and wrap. templates.py explains the notation. */

//: byte:signed
TW_INLINE $V $self($V a, int which) { return ($V)(($U)a << (24 - 8 * which)) >> 24; }

//: byte:unsigned
TW_INLINE $V $self($V a, int which) { return a >> 8 * which & 255; }

//: arm_word if defined(__aarch64__)
/* An instruction by its number. Its name would need `.arch`, which holds for the rest of the file. */
TW_INLINE $V $self($V a, $V b, $V sums) {
    __asm__(".irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
            ".set .Lnumber_v\\r, \\r\n"
            ".endr\n"
            ".inst 0${op} + .Lnumber_%0 + .Lnumber_%1 * 32 + .Lnumber_%2 * 65536"
            : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

//: arm_word
/* Only Arm has any. */

//: dot_halves in 64B if defined(TW_AVX512VNNI)
TW_INLINE $V $self($V a, $V b, $V sums) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

//: dot_halves in 16B 32B if defined(TW_AVXVNNI) && defined(TW_RECENT_ASSEMBLER)
TW_INLINE $V $self($V a, $V b, $V sums) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

//: dot_halves in 16B 32B 64B if defined(__AVX2__)
/* The addition is in the assembly too, or the compiler would keep many products waiting in registers. */
TW_INLINE $V $self($V a, $V b, $V sums) {
    $V products;
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
    return sums;
}

//: dot_halves
/* i16 by i16. */
TW_INLINE $V $self($V a, $V b, $V sums) {
    const $V low = (($V)(($U)a << 16) >> 16) * (($V)(($U)b << 16) >> 16);
    return $add($add(sums, low), (a >> 16) * (b >> 16));
}

//: dot_mixed in 16B 32B 64B if defined(TW_AVX512VNNI)
TW_INLINE $V $self($V a, $V b, $V sums) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

//: dot_mixed in 16B 32B if defined(TW_AVXVNNI) && defined(TW_RECENT_ASSEMBLER)
TW_INLINE $V $self($V a, $V b, $V sums) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

//: dot_mixed in 16B if defined(TW_I8MM)
TW_INLINE $V $self($V a, $V b, $V sums) { return $arm_word:x4E809C00(a, b, sums); } /* usdot */

//: dot_mixed
/* u8 by i8. */
TW_INLINE $V $self($V a, $V b, $V sums) {
    for (int i = 0; i < 4; i++) sums = $add(sums, $byte:unsigned(a, i) * $byte:signed(b, i));
    return sums;
}

//: dot_small in 16B 32B 64B if defined(__AVX2__)
TW_INLINE $V $self($V a, $V b, $V sums) {
    $V products;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products) : "v"(a), "v"(b), "v"($splat(0x10001)));
    return sums;
}

//: dot_small
/* u8 by i8, where the sum of two products fits in an i16. */
TW_INLINE $V $self($V a, $V b, $V sums) { return $dot_mixed(a, b, sums); }

//: dot_by_sign in 16B 32B if defined(__AVX2__)
TW_INLINE $V $self($V a, $V b, $V sums) {
    $V magnitude, signed_a;
    __asm__("vpabsb %1, %0" : "=x"(magnitude) : "x"(b));
    __asm__("vpsignb %2, %1, %0" : "=x"(signed_a) : "x"(a), "x"(b));
    return $dot_small(magnitude, signed_a, sums);
}

//: dot_by_sign in 64B if defined(__AVX512BW__)
TW_INLINE $V $self($V a, $V b, $V sums) {
    const $B negative = ($B)b < 0;
    return $dot_small(($V)$abs.B(($B)b), ($V)$sub.B(($B)a ^ negative, negative), sums);
}

//: dot_by_sign
/* i8 by i8, where `a` holds no -128. */
TW_INLINE $V $self($V a, $V b, $V sums) { return $dot_signed(a, b, sums); }

//: dot_signed in 16B if defined(TW_ASIMDDP)
TW_INLINE $V $self($V a, $V b, $V sums) { return $arm_word:x4E809400(a, b, sums); } /* sdot */

//: dot_signed in 64B if defined(TW_AVX512VNNI)
/* With its top bit flipped, `a` is unsigned and 128 too large. */
TW_INLINE $V $self($V a, $V b, $V sums) {
    const $V tops = $splat((int32_t)0x80808080);
    return $add(sums, $sub($dot_mixed(a ^ tops, b, $splat(0)), $dot_mixed(tops, b, $splat(0))));
}

//: dot_signed
TW_INLINE $V $self($V a, $V b, $V sums) {
    for (int i = 0; i < 4; i++) sums = $add(sums, $byte:signed(a, i) * $byte:signed(b, i));
    return sums;
}

//: dot_unsigned in 16B if defined(TW_ASIMDDP)
TW_INLINE $V $self($V a, $V b, $V sums) { return $arm_word:x6E809400(a, b, sums); } /* udot */

//: dot_unsigned in 64B if defined(TW_AVX512VNNI)
/* With its top bit flipped, `b` is signed and 128 too small. */
TW_INLINE $V $self($V a, $V b, $V sums) {
    const $V tops = $splat((int32_t)0x80808080);
    return $add(sums, $sub($dot_mixed(a, b ^ tops, $splat(0)), $dot_mixed(a, tops, $splat(0))));
}

//: dot_unsigned
TW_INLINE $V $self($V a, $V b, $V sums) {
    for (int i = 0; i < 4; i++) sums = $add(sums, $byte:unsigned(a, i) * $byte:unsigned(b, i));
    return sums;
}

//: low_bf16
TW_INLINE $V $self($I words) { return ($V)(($U)words << 16); }

//: high_bf16
TW_INLINE $V $self($I words) { return ($V)(words & -65536); }

//: dot_pairs in 64B if defined(TW_AVX512BF16) && defined(TW_RECENT_ASSEMBLER)
TW_INLINE $V $self($I a, $I b, $V sums) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

//: dot_pairs
/* bf16 by bf16. */
TW_INLINE $V $self($I a, $I b, $V sums) { return $dot_pairs_in_fma(a, b, sums); }

//: dot_pairs_in_fma
/* In the instruction's order, so the bits are the same wherever that flushes nothing. */
TW_INLINE $V $self($I a, $I b, $V sums) {
    return $muladd($low_bf16(a), $low_bf16(b), $muladd($high_bf16(a), $high_bf16(b), sums));
}

//: spread_word
/* A word of narrow elements may lie at any address. */
TW_INLINE $V $self(const void *p) {
    $S word;
    __builtin_memcpy(&word, p, sizeof word);
    return $splat(word);
}
