/* Loads and stores of whole vectors, and atomics. templates.py explains the notation. */

//: unaligned
/* A type, for gcc turns a `memcpy` into an integer access and then loses sight of the lanes. */
typedef $R $self __attribute__((aligned(1), may_alias));

//: load in scalar
TW_INLINE $V $self(const $E *p) { return $widen(*p); }

//: load
TW_INLINE $V $self(const $E *p) { return $widen(*(const $unaligned.R *)p); }

//: store in scalar
TW_INLINE void $self($E *p, $V v) { *p = $narrow(v); }

//: store
TW_INLINE void $self($E *p, $V v) { *($unaligned.R *)p = $narrow(v); }

//: load_first
TW_INLINE $V $self(const $E *p, int64_t count) { return count == $LANES ? $load(p) : $load_lanes(p, 0, count); }

//: load_between
TW_INLINE $V $self(const $E *p, int64_t low, int64_t high) {
    return low <= 0 && high >= $LANES ? $load(p) : $load_lanes(p, low, high);
}

//: load_backwards
TW_INLINE $V $self(const $E *p) { return $reverse($load(p - ($LANES - 1))); }

//: store_backwards
TW_INLINE void $self($E *p, $V v) { $store(p - ($LANES - 1), $reverse(v)); }

//: transpose in scalar
TW_INLINE void $self($E.to *dst, const int64_t *dst_rows, const $E *src, const int64_t *src_rows, int64_t across,
                     int64_t along) {
    for (int64_t k = 0; across > 0 && k < along; k++) $store.to(dst + dst_rows[k], $load(src + *src_rows + k));
}

//: atomic:add|sub|and|or|xor i u
TW_INLINE void $self($E *p, $V v) { __atomic_fetch_${op}(p, ($E)v, __ATOMIC_RELAXED); }

//: atomic
TW_INLINE void $self($E *p, $V v) {
    $E before, after;
    __atomic_load(p, &before, __ATOMIC_RELAXED);
    do after = $updated:op(before, v);
    while (!__atomic_compare_exchange(p, &before, &after, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}
