/* Loads and stores of whole vectors, and atomics. templates.py explains the notation. */

//: unaligned
/* A type, for gcc turns a `memcpy` into an integer access and then loses sight of the lanes. */
typedef $R $self __attribute__((aligned(1), may_alias));

//: load
TW_INLINE $V $self(const $E *p) { return $widen(*(const $unaligned.R *)p); }

//: load_as
TW_INLINE $V.to $self(const $E *p) { return $convert:to($load(p)); }

//: load_promoted i8 u8 i16 u16 in scalar vector wide
TW_INLINE $P $self(const $E *p) { return $load_as:P(p); }

//: load_promoted
TW_INLINE $V $self(const $E *p) { return $load(p); }

//: store in scalar
TW_INLINE void $self($E *p, $V v) { *p = $narrow(v); }

//: store
TW_INLINE void $self($E *p, $V v) { *($unaligned.R *)p = $narrow(v); }

//: store_promoted
TW_INLINE void $self($E *p, $P v) { $store(p, $demote(v)); }

//: lanes_below
/* A bit for each lane below the bound. */
TW_INLINE uint64_t $self(int64_t bound) { return bound > 0 ? ~UINT64_C(0) >> (64 - $lane_bound(bound)) : 0; }

//: load_selected
/* Loads the lanes whose bits are set. They are one run. */
TW_OUTLINE $V $self(const $E *p, uint64_t lanes) {
    $E elements[$LANES] = {0};
    if (lanes) {
        int low = __builtin_ctzll(lanes), high = 64 - __builtin_clzll(lanes);
        __builtin_memcpy(elements + low, p + low, (high - low) * sizeof *p);
    }
    return $load(elements);
}

//: store_selected
/* Stores the lanes whose bits are set. Another thread may own the others, so they are not written back. */
TW_INLINE void $self($E *p, $V v, uint64_t lanes) {
    if (lanes == $lanes_below($LANES)) $store(p, v);
    else for (; lanes; lanes &= lanes - 1) p[__builtin_ctzll(lanes)] = v[__builtin_ctzll(lanes)];
}

//: store_masked i8 u8 i16 u16 in vector
TW_INLINE void $self($E *p, $V v, $M mask) { $store_selected(p, v, $sign_bits.M(mask)); }

//: store_masked bool f16 bf16
TW_INLINE void $self($E *p, $V v, $M mask) { $store_masked.R(p, $narrow(v), mask); }

//: store_first bool f16 bf16
TW_INLINE void $self($E *p, $V v, int64_t count) { $store_first.R(p, $narrow(v), count); }

//: load_lanes bool f16 bf16
TW_INLINE $V $self(const $E *p, int64_t low, int64_t high) { return $widen($load_lanes.R(p, low, high)); }

//: load_lanes 8bit 16bit in 8B 16B 32B 64B
TW_INLINE $V $self(const $E *p, int64_t low, int64_t high) {
    return $load_selected(p, $lanes_below(high) & ~$lanes_below(low));
}

//: load_first
TW_INLINE $V $self(const $E *p, int64_t count) { return count == $LANES ? $load(p) : $load_lanes(p, 0, count); }

//: load_between
TW_INLINE $V $self(const $E *p, int64_t low, int64_t high) {
    return low <= 0 && high >= $LANES ? $load(p) : $load_lanes(p, low, high);
}

//: load_backwards in vector wide
TW_INLINE $V $self(const $E *p) { return $reverse($load(p - ($LANES - 1))); }

//: store_backwards in vector wide
TW_INLINE void $self($E *p, $V v) { $store(p - ($LANES - 1), $reverse(v)); }

//: gather_words
/* Whole lanes from byte offsets that are scaled by the parameter. */
TW_OUTLINE $V $self(const void *p, $V.i32 offsets, $M mask) {
    $V words = {0};
    for (int l = 0; l < $LANES; l++) {
        $S word = 0;
        if (mask[l]) __builtin_memcpy(&word, (const char *)p + (int64_t)offsets[l] * ${op}, sizeof word);
        words[l] = word;
    }
    return words;
}

//: gather_some
/* Has no branch for each lane, which a ragged mask would mispredict. */
TW_OUTLINE $V $self(const $E *p, const int32_t *offsets, $M mask) {
    static const $E zero;
    $E elements[$LANES];
    for (int l = 0; l < $LANES; l++) elements[l] = *(mask[l] ? p + offsets[l] : &zero);
    return $load(elements);
}

//: gather_indexed in scalar
TW_INLINE $V $self(const $E *p, $V.i32 offsets, $M mask) { return mask ? $load(p + offsets) : 0; }

//: gather_indexed 32bit in 32B 64B if defined(__AVX2__)
TW_INLINE $V $self(const $E *p, $V.i32 offsets, $M mask) { return $gather_words:4(p, offsets, mask); }

//: gather_indexed 64bit in 32B 64B if defined(__AVX2__)
TW_INLINE $V $self(const $E *p, $V.i32 offsets, $M mask) { return $gather_words:8(p, offsets, mask); }

//: gather_indexed
TW_INLINE $V $self(const $E *p, $V.i32 offsets, $M mask) {
    int32_t each[$LANES];
    $store.i32(each, offsets);
    __asm__("" : "+m"(each)); /* to load an offset is quicker than to extract it */
    if ($rarely_any.M(~mask)) return $gather_some(p, each, mask);
    return $gather_each(p, each);
}

//: gather_with_slack in vector if defined(__AVX2__)
/* x86 gathers nothing narrower than four bytes, so this reads up to three too many. The parameter is the size. */
TW_INLINE $V $self(const $E *p, $V.i32 offsets, $M mask) {
    return $widen($convert.u32:R($gather_words.u32:op(p, offsets, mask)));
}

//: gather_with_slack
TW_INLINE $V $self(const $E *p, $V.i32 offsets, $M mask) { return $gather_indexed(p, offsets, mask); }

//: look_up in 64B if defined(__AVX512BW__)
/* Shuffles each 16 of the table's bytes, whose number is the parameter. A pick with its top bit set gives 0. */
TW_INLINE $V $self(const $E *p, $V.u8 keys) {
    $V found = {0}, row;
#pragma GCC unroll 16
    for (int at = 0; at < ${op}; at += 16) {
        $V.u8 picks = $add_saturated.u8(keys ^ (uint8_t)at, $splat.u8(0x70));
        __asm__("vbroadcasti32x4 %1, %0; vpshufb %2, %0, %0" : "=&v"(row) : "m"(*(const $E(*)[16])(p + at)), "v"(picks));
        found |= row;
    }
    return found;
}

//: look_up in 32B if defined(__AVX2__)
TW_INLINE $V $self(const $E *p, $V.u8 keys) {
    $V found = {0}, row;
#pragma GCC unroll 16
    for (int at = 0; at < ${op}; at += 16) {
        $V.u8 picks = $add_saturated.u8(keys ^ (uint8_t)at, $splat.u8(0x70));
        __asm__("vbroadcasti128 %1, %0; vpshufb %2, %0, %0" : "=&x"(row) : "m"(*(const $E(*)[16])(p + at)), "x"(picks));
        found |= row;
    }
    return found;
}

//: look_up
TW_INLINE $V $self(const $E *p, $V.u8 keys) {
    $E elements[$LANES];
    for (int l = 0; l < $LANES; l++) elements[l] = keys[l] < ${op} ? p[keys[l]] : 0;
    return $load(elements);
}

//: transpose in scalar
TW_INLINE void $self($E.to *dst, const int64_t *dst_rows, const $E *src, const int64_t *src_rows, int64_t across,
                     int64_t along) {
    for (int64_t k = 0; across > 0 && k < along; k++)
        $store_promoted.to(dst + dst_rows[k], $load_promoted(src + *src_rows + k));
}

//: place_or_spare in scalar
/* In integers, which the C compiler will not turn into a branch, and for which any offset is allowed. */
TW_INLINE $E *$self(int wanted, $E *p, int64_t offset, $E *spare) {
    uintptr_t mask = -(uintptr_t)(wanted != 0), place = (uintptr_t)p + (uintptr_t)offset * sizeof *p;
    return ($E *)((place & mask) | ((uintptr_t)spare & ~mask));
}

//: atomic:add|sub|and|or|xor i u
TW_INLINE void $self($E *p, $P v) { __atomic_fetch_${op}(p, ($E)v, __ATOMIC_RELAXED); }

//: atomic
TW_INLINE void $self($E *p, $P v) {
    $E before, after;
    __atomic_load(p, &before, __ATOMIC_RELAXED);
    do after = $updated:op(before, v);
    while (!__atomic_compare_exchange(p, &before, &after, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}
