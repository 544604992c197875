/* The loops of the sort that sorting.py explains. A block is 8 vectors. templates.py explains the notation. */

//: lesser in 16B 32B 64B if defined(__AVX__)
TW_INLINE $V $self($V a, $V b) {
    __asm__("vminpd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
}

//: lesser in 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b) {
    __asm__("fmin %0.2d, %1.2d, %2.2d" : "=w"(a) : "w"(a), "w"(b));
    return a;
}

//: lesser
TW_INLINE $V $self($V a, $V b) { return ($V)((($I)a & (a < b)) | (($I)b & ~(a < b))); }

//: greater in 16B 32B 64B if defined(__AVX__)
TW_INLINE $V $self($V a, $V b) {
    __asm__("vmaxpd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
}

//: greater in 16B if defined(__aarch64__)
TW_INLINE $V $self($V a, $V b) {
    __asm__("fmax %0.2d, %1.2d, %2.2d" : "=w"(a) : "w"(a), "w"(b));
    return a;
}

//: greater
TW_INLINE $V $self($V a, $V b) { return ($V)((($I)b & (a < b)) | (($I)a & ~(a < b))); }

//: merge_run
/* Sorts a bitonic run of `span` keys, of which `count` exist. Depth first, so that short runs stay in the cache. */
TW_OUTLINE void $self($S *keys, int64_t span, int64_t count) {
    if (span == 8 * $LANES) return $merge_block:8(keys);
    const int64_t half = span / 2;
    for (int64_t i = 0; i + half < count; i += $LANES) {
        const $V low = $load(keys + i), high = $load(keys + i + half);
        $store(keys + i, $lesser(low, high));
        $store(keys + i + half, $greater(low, high));
    }
    $self(keys, half, count < half ? count : half);
    if (count > half) $self(keys + half, half, count - half);
}

//: sort_run
TW_OUTLINE void $self(tw_worker *worker, $S *keys, int64_t span, int64_t count) {
    if (span == 8 * $LANES) return $sort_block:8(keys);
    const int64_t half = span / 2;
    $self(worker, keys, half, count < half ? count : half);
    if (count <= half || tw_stopped(worker)) return;
    $self(worker, keys + half, half, count - half);
    for (int64_t i = half; i < count; i += $LANES) {
        $S *mirror = keys + span - $LANES - i;
        const $V low = $load(mirror), high = $reverse($load(keys + i));
        $store(mirror, $lesser(low, high));
        $store(keys + i, $reverse($greater(low, high)));
    }
    $merge_run(keys, half, half);
    $merge_run(keys + half, half, count - half);
}

//: sort
/* `sorted` has room for whole blocks. */
TW_OUTLINE void $self(tw_worker *worker, $S *sorted, const $S *keys, int64_t count) {
    int64_t span = 8 * $LANES;
    const int64_t padded = (count + span - 1) / span * span;
    for (int64_t i = padded - span; i < padded; i += $LANES) $store(sorted + i, $splat(__builtin_inf()));
    __builtin_memcpy(sorted, keys, count * sizeof *keys);
    while (span < padded) span *= 2;
    $sort_run(worker, sorted, span, padded);
}
