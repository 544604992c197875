/* The few instructions that vector extensions cannot spell, as compiler builtins. Each definition has a portable form
   in another file. Where gcc and clang differ there is a template for each, gcc's first. In AVX-512's builtins, a mask
   of -1 means every lane, and a last argument of 4 the current rounding mode. templates.py explains the notation. */

//: x86_mask 64bit
/* The builtins want `long long`, which is not int64_t everywhere. */
typedef long long $self __attribute__((vector_size($BYTES)));

//: x86_mask 8bit
typedef char $self __attribute__((vector_size($BYTES)));

//: x86_mask
typedef $I $self;

//: neon_bytes
typedef signed char $self __attribute__((vector_size(16)));

//: fma in 16B 32B if defined(__FMA__)
TW_INLINE $V $self($V a, $V b, $V c) { return __builtin_ia32_vfmadd${x86_type}${x86_width}(a, b, c); }

//: fma in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a, $V b, $V c) { return __builtin_ia32_vfmadd${x86_type}512_mask(a, b, c, -1, 4); }

//: fma in 8B 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b, $V c) { return __builtin_aarch64_fma${mode}(a, b, c); }

//: fma in 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b, $V c) {
    return ($V)__builtin_neon_vfmaq_v(($neon_bytes)c, ($neon_bytes)a, ($neon_bytes)b, $NEON_TYPE);
}

//: fma in vector if defined(__clang__)
/* Recent versions of clang have this in place of the others. */
TW_INLINE $V $self($V a, $V b, $V c) { return __builtin_elementwise_fma(a, b, c); }

//: sqrt in 16B if defined(__SSE2__)
TW_INLINE $V $self($V a) { return __builtin_ia32_sqrt${x86_type}(a); }

//: sqrt in 32B if defined(__AVX__)
TW_INLINE $V $self($V a) { return __builtin_ia32_sqrt${x86_type}256(a); }

//: sqrt in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a) { return __builtin_ia32_sqrt${x86_type}512_mask(a, a, -1, 4); }

//: sqrt in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a) { return __builtin_ia32_sqrt${x86_type}512(a, 4); }

//: sqrt in 8B 16B if defined(__aarch64__)
TW_INLINE $V $self($V a) { return __builtin_aarch64_sqrt${mode}(a); }

//: sqrt in vector if defined(__clang__)
TW_INLINE $V $self($V a) { return __builtin_elementwise_sqrt(a); }

//: round in 32B if defined(__AVX__)
/* Modes 8, 9 and 10 round to even, down and up, and keep the inexact flag quiet. */
TW_INLINE $V $self($V a) { return __builtin_ia32_round${x86_type}256(a, 8); }

//: round in 16B if defined(__SSE4_1__)
TW_INLINE $V $self($V a) { return __builtin_ia32_round${x86_type}(a, 8); }

//: round in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a) { return __builtin_ia32_rndscale${x86_type}_mask(a, 8, a, -1, 4); }

//: round in 8B 16B if defined(__aarch64__)
TW_INLINE $V $self($V a) { return __builtin_aarch64_roundeven${mode}(a); }

//: floor in 32B if defined(__AVX__)
TW_INLINE $V $self($V a) { return __builtin_ia32_round${x86_type}256(a, 9); }

//: floor in 16B if defined(__SSE4_1__)
TW_INLINE $V $self($V a) { return __builtin_ia32_round${x86_type}(a, 9); }

//: floor in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a) { return __builtin_ia32_rndscale${x86_type}_mask(a, 9, a, -1, 4); }

//: floor in 8B 16B if defined(__aarch64__)
TW_INLINE $V $self($V a) { return __builtin_aarch64_floor${mode}(a); }

//: ceil in 32B if defined(__AVX__)
TW_INLINE $V $self($V a) { return __builtin_ia32_round${x86_type}256(a, 10); }

//: ceil in 16B if defined(__SSE4_1__)
TW_INLINE $V $self($V a) { return __builtin_ia32_round${x86_type}(a, 10); }

//: ceil in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a) { return __builtin_ia32_rndscale${x86_type}_mask(a, 10, a, -1, 4); }

//: ceil in 8B 16B if defined(__aarch64__)
TW_INLINE $V $self($V a) { return __builtin_aarch64_ceil${mode}(a); }

//: bound in 16B if defined(__SSE2__)
TW_INLINE $V $self($V a, $V b) { return __builtin_ia32_${op}${x86_type}(a, b); }

//: bound in 32B if defined(__AVX__)
TW_INLINE $V $self($V a, $V b) { return __builtin_ia32_${op}${x86_type}256(a, b); }

//: bound in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a, $V b) { return __builtin_ia32_${op}${x86_type}512_mask(a, b, a, -1, 4); }

//: bound in 64B if defined(__AVX512F__)
TW_INLINE $V $self($V a, $V b) { return __builtin_ia32_${op}${x86_type}512(a, b, 4); }

//: bound in 8B 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b) { return __builtin_aarch64_f${op}_nan${mode}(a, b); }

//: bound in 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b) { return ($V)__builtin_neon_v${op}q_v(($neon_bytes)a, ($neon_bytes)b, $NEON_TYPE); }

//: extreme in 8B 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b) { return __builtin_aarch64_f${op}_nan${mode}(a, b); }

//: extreme in 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b) { return ($V)__builtin_neon_v${op}q_v(($neon_bytes)a, ($neon_bytes)b, $NEON_TYPE); }

//: join f32 in 32B if defined(__AVX__) && !defined(__clang__)
/* gcc does not fold a load into the insertion unless it is spelled so. */
TW_INLINE $V $self($V.f32x4 a, $V.f32x4 b) {
    return __builtin_ia32_vinsertf128_ps256(__builtin_ia32_ps256_ps(a), b, 1);
}

//: join f64 in 32B if defined(__AVX__) && !defined(__clang__)
TW_INLINE $V $self($V.f64x2 a, $V.f64x2 b) {
    return __builtin_ia32_vinsertf128_pd256(__builtin_ia32_pd256_pd(a), b, 1);
}

//: join i u in 32B if defined(__AVX__) && __GNUC__ < 12 && !defined(__clang__)
/* The portable form would go through memory. */
TW_INLINE $V $self($V.H a, $V.H b) { return ($V)$join.f32x8(($V.f32x4)a, ($V.f32x4)b); }

//: sign_bits in 64B if defined(__AVX512DQ__) && defined(__AVX512BW__)
TW_INLINE uint64_t $self($V a) { return __builtin_ia32_cvt${x86_integer}2mask512(($x86_mask)a); }

//: sign_bits 8bit in 32B if defined(__AVX2__)
TW_INLINE uint64_t $self($V a) { return (uint32_t)__builtin_ia32_pmovmskb256(($x86_mask)a); }

//: sign_bits 8bit in 16B if defined(__SSE2__)
TW_INLINE uint64_t $self($V a) { return __builtin_ia32_pmovmskb128(($x86_mask)a); }

//: sign_bits 16bit in 32B if defined(__AVX2__)
TW_INLINE uint64_t $self($V a) { return $sign_bits.i8($saturate:i8(a)); }

//: sign_bits 32bit 64bit in 32B if defined(__AVX__)
TW_INLINE uint64_t $self($V a) { return __builtin_ia32_movmsk${x86_type}256(($F)a); }

//: sign_bits 32bit 64bit in 16B if defined(__SSE2__)
TW_INLINE uint64_t $self($V a) { return __builtin_ia32_movmsk${x86_type}(($F)a); }

//: load_first 32bit 64bit in 16B 32B 64B if defined(__AVX512VL__)
TW_INLINE $V $self(const $E *p, int64_t count) {
    return ($V)__builtin_ia32_loadu${x86_type}${bits}_mask((const void *)p, ($F){0}, (1u << count) - 1);
}

//: load_first 32bit 64bit in 16B 32B if defined(__AVX__)
TW_INLINE $V $self(const $E *p, int64_t count) {
    $I mask = $iota.I() < $splat.I(count);
    return ($V)__builtin_ia32_maskload${x86_type}${x86_width}((const void *)p, ($x86_mask)mask);
}

//: load_between 32bit 64bit in 16B 32B 64B if defined(__AVX512VL__)
TW_INLINE $V $self(const $E *p, int64_t low, int64_t high) {
    unsigned lanes = ((1u << $lane_bound(high)) - 1) & -(1u << $lane_bound(low));
    return ($V)__builtin_ia32_loadu${x86_type}${bits}_mask((const void *)p, ($F){0}, lanes);
}

//: load_between 32bit 64bit in 16B 32B if defined(__AVX__)
TW_INLINE $V $self(const $E *p, int64_t low, int64_t high) {
    return ($V)__builtin_ia32_maskload${x86_type}${x86_width}((const void *)p, ($x86_mask)$between.I(low, high));
}

//: store_first 32bit 64bit in 16B 32B 64B if defined(__AVX512VL__)
TW_INLINE void $self($E *p, $V v, int64_t count) {
    __builtin_ia32_storeu${x86_type}${bits}_mask((void *)p, ($F)v, (1u << count) - 1);
}

//: store_masked 32bit 64bit in 16B 32B 64B if defined(__AVX512VL__)
TW_INLINE void $self($E *p, $V v, $M mask) {
    __builtin_ia32_storeu${x86_type}${bits}_mask((void *)p, ($F)v, $sign_bits.M(mask));
}

//: store_masked 32bit 64bit in 16B 32B if defined(__AVX__)
TW_INLINE void $self($E *p, $V v, $M mask) {
    __builtin_ia32_maskstore${x86_type}${x86_width}((void *)p, ($x86_mask)$mask_of_bool.I(mask), ($F)v);
}

//: load_selected 8bit 16bit in 16B 32B 64B if defined(__AVX512BW__) && defined(__AVX512VL__)
TW_INLINE $V $self(const $E *p, uint64_t lanes) {
    return ($V)__builtin_ia32_loaddqu${x86_mode}${bits}_mask((const void *)p, ($x86_mask){0}, lanes);
}

//: store_selected 8bit 16bit in 16B 32B 64B if defined(__AVX512BW__) && defined(__AVX512VL__)
TW_INLINE void $self($E *p, $V v, uint64_t lanes) {
    __builtin_ia32_storedqu${x86_mode}${bits}_mask((void *)p, ($x86_mask)v, lanes);
}

//: store_first i8 u8 i16 u16 in 16B 32B 64B if defined(__AVX512BW__) && defined(__AVX512VL__)
TW_INLINE void $self($E *p, $V v, int64_t count) { $store_selected(p, v, $lanes_below(count)); }

//: gather_words in 64B if defined(__AVX512F__)
TW_INLINE $V $self(const void *p, $V.i32 offsets, $M mask) {
    return ($V)__builtin_ia32_gathersi${mode}(($F){0}, p, offsets, $sign_bits.M(mask), ${op});
}

//: gather_words in 32B if defined(__AVX2__) && !defined(__clang__)
TW_INLINE $V $self(const void *p, $V.i32 offsets, $M mask) {
    return ($V)__builtin_ia32_gathersi${mode}(($F){0}, p, offsets, ($F)$mask_of_bool.I(mask), ${op});
}

//: gather_words in 32B if defined(__AVX2__)
TW_INLINE $V $self(const void *p, $V.i32 offsets, $M mask) {
    return ($V)__builtin_ia32_gatherd_${x86_type}256(($F){0}, p, offsets, ($F)$mask_of_bool.I(mask), ${op});
}

//: widen f16 in 16B if defined(__F16C__)
/* The instruction takes at least eight halves. */
TW_INLINE $V $self($R a) { return __builtin_ia32_vcvtph2ps(($R.i16x8)$join.u16x8(a, a)); }

//: widen f16 in 32B if defined(__F16C__)
TW_INLINE $V $self($R a) { return __builtin_ia32_vcvtph2ps256(($R.i16)a); }

//: widen f16 in 64B if defined(__AVX512F__)
TW_INLINE $V $self($R a) { return __builtin_ia32_vcvtph2ps512_mask(($R.i16)a, ($V){0}, -1, 4); }

//: narrow f16 in 16B if defined(__F16C__)
TW_INLINE $R $self($V a) { return $half.u16x8:0(($R.u16x8)__builtin_ia32_vcvtps2ph(a, 0)); }

//: narrow f16 in 32B if defined(__F16C__)
TW_INLINE $R $self($V a) { return ($R)__builtin_ia32_vcvtps2ph256(a, 0); }

//: narrow f16 in 64B if defined(__AVX512F__)
TW_INLINE $R $self($V a) { return ($R)__builtin_ia32_vcvtps2ph512_mask(a, 0, ($R.i16){0}, -1); }
