/* AMX. A tile is 16 rows of 16 words. Tiles 0 to 3 hold sums, 4 the broadcast operand, and 5 to 7 the other.
   Each step has a form in vectors, which gives the same bits wherever AMX flushes nothing. It serves the data that
   AMX would flush, and a process that may not use AMX. templates.py explains the notation. */

//: has_tiles if defined(TW_AMXTILE) && defined(TW_RECENT_ASSEMBLER) && defined(__linux__)
/* Linux is asked only when a product needs them, since it then refuses small signal stacks. */
TW_OUTLINE int $self(void) {
    static int answer; /* 0 until it is known; the first one stands, whatever another thread is told */
    int known = __atomic_load_n(&answer, __ATOMIC_ACQUIRE);
    if (!known) {
        long result = 158; /* arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) */
        __asm__ volatile("syscall" : "+a"(result) : "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
        if (__atomic_compare_exchange_n(&answer, &known, result ? -1 : 1, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
            return !result;
    }
    return known > 0;
}
#undef TW_TILES
#define TW_TILES(...) __asm__ volatile(__VA_ARGS__)

//: has_tiles
TW_INLINE int $self(void) { return 0; }
#undef TW_TILES
#define TW_TILES(...) ((void)0)

//: take_tiles
/* Keeps the thread's configuration in 64 bytes, since a library may set its own only once. */
TW_OUTLINE void $self(uint8_t *earlier) {
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t widths[16];
        uint8_t heights[16];
    } config __attribute__((unused)) = {1, 0, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    earlier[0] = 0;
    if (!$has_tiles()) return;
    TW_TILES("sttilecfg %0" : "=m"(*(uint8_t(*)[64])earlier));
    TW_TILES("ldtilecfg %0" ::"m"(config));
}

//: return_tiles
TW_OUTLINE void $self(const uint8_t *earlier) {
    if (!$has_tiles()) return;
    if (earlier[0]) TW_TILES("ldtilecfg %0" ::"m"(*(const uint8_t(*)[64])earlier));
    else TW_TILES("tilerelease" ::);
}

//: stopped_with_tiles
/* A poll may run a signal's handler in Python, and so any code that uses the tiles. */
TW_INLINE int $self(tw_worker *worker, uint8_t *earlier) {
    if (__builtin_expect(!__atomic_load_n(&worker->call->alert, __ATOMIC_RELAXED), 1)) return 0;
    $return_tiles(earlier);
    if (tw_stopped(worker)) return 1;
    $take_tiles(earlier);
    return 0;
}

//: start_tiles
/* `sums` has 16 rows of 64. Gives whether the work is to be done in vectors. */
TW_INLINE int $self($S *sums, int in_vectors) {
    if (in_vectors || !$has_tiles.i32()) {
        __builtin_memset(sums, 0, 16 * 64 * sizeof *sums);
        return 1;
    }
    TW_TILES("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::);
    return 0;
}

//: finish_tiles
TW_INLINE void $self($S *sums, int in_vectors) {
    (void)sums;
    if (in_vectors) return;
    TW_TILES("tilestored %%tmm0, (%0,%1); tilestored %%tmm1, 64(%0,%1);"
             "tilestored %%tmm2, 128(%0,%1); tilestored %%tmm3, 192(%0,%1)" ::"r"(sums), "r"((int64_t)256) : "memory");
}

//: tile_row:tdpbf16ps
/* The even and the odd steps are summed apart. */
TW_INLINE $V $self(const int32_t *a, const int32_t *b, int64_t b_step, $V sums) {
    $V even = $splat(0), odd = even;
    for (int k = 0; k < 16; k++) {
        const $I left = $spread_word.I(a + k), right = $load.I(b + k * b_step);
        even = $muladd($low_bf16(left), $low_bf16(right), even);
        odd = $muladd($high_bf16(left), $high_bf16(right), odd);
    }
    return sums + (even + odd);
}

//: tile_word:tdpbusd
TW_INLINE $V $self($V a, $V b, $V sums) { return $dot_mixed(a, b, sums); }

//: tile_word:tdpbsud
TW_INLINE $V $self($V a, $V b, $V sums) { return $dot_mixed(b, a, sums); }

//: tile_word:tdpbssd
TW_INLINE $V $self($V a, $V b, $V sums) { return $dot_signed(a, b, sums); }

//: tile_word:tdpbuud
TW_INLINE $V $self($V a, $V b, $V sums) { return $dot_unsigned(a, b, sums); }

//: tile_row
TW_INLINE $V $self(const int32_t *a, const int32_t *b, int64_t b_step, $V sums) {
    for (int k = 0; k < 16; k++) sums = $tile_word:op($spread_word(a + k), $load(b + k * b_step), sums);
    return sums;
}

//: tile_step_in_vectors
TW_OUTLINE void $self($S *sums, const int32_t *a, int64_t a_step, const int32_t *b, int64_t b_step, int vectors) {
    for (int r = 0; r < 16; r++)
        for (int v = 0; v < vectors; v++) {
            $S *at = sums + 64 * r + 16 * v;
            $store(at, $tile_row:op(a + r * a_step, b + 16 * v, b_step, $load(at)));
        }
}

//: tile_step
#define TW_LOAD_TILE(t, at, words) TW_TILES("tileloadd (%0,%1,4), %%tmm" #t ::"r"(at), "r"(words) : "memory")
/* 16 rows of `a` by 16 rows of `b`, which are 1 to 4 vectors wide. */
TW_INLINE void $self(
    $S *sums, const int32_t *a, int64_t a_step, const int32_t *b, int64_t b_step, int vectors, int in_vectors
) {
    if (in_vectors) {
        $tile_step_in_vectors:op(sums, a, a_step, b, b_step, vectors);
        return;
    }
    TW_LOAD_TILE(4, a, a_step);
    TW_LOAD_TILE(5, b, b_step);
    TW_TILES("${op} %%tmm5, %%tmm4, %%tmm0" ::);
    if (vectors < 2) return;
    TW_LOAD_TILE(6, b + 16, b_step);
    TW_TILES("${op} %%tmm6, %%tmm4, %%tmm1" ::);
    if (vectors < 3) return;
    TW_LOAD_TILE(7, b + 32, b_step);
    TW_TILES("${op} %%tmm7, %%tmm4, %%tmm2" ::);
    if (vectors < 4) return;
    TW_LOAD_TILE(5, b + 48, b_step);
    TW_TILES("${op} %%tmm5, %%tmm4, %%tmm3" ::);
}

//: tile_run
/* One run of the sum. Rows that are unevenly spaced, and a last part of a tile, go through a copy. */
TW_INLINE void $self(
    $S *sums, const int32_t *a, const int64_t *rows, const int32_t *b, int64_t b_step, int64_t depth, int vectors,
    int in_vectors
) {
    const int64_t a_step = rows[1] - rows[0], whole = depth / 16 * 16;
    int is_even = 1;
    for (int r = 2; r < 16; r++) is_even &= rows[r] - rows[r - 1] == a_step;
    int32_t left[16 * 64] __attribute__((aligned(64))), right[16 * 64] __attribute__((aligned(64)));
    for (int64_t k = 0; k < whole; k += 16) {
        if (!is_even && k % 64 == 0) {
            for (int r = 0; r < 16; r++)
                for (int64_t i = 0; i < 64 && k + i < whole; i += 16)
                    $store.I(left + 64 * r + i, $load.I(a + rows[r] + k + i));
        }
        const int32_t *from = is_even ? a + rows[0] + k : left + k % 64;
        $tile_step:op(sums, from, is_even ? a_step : 64, b + k * b_step, b_step, vectors, in_vectors);
    }
    if (whole == depth) return;
    for (int r = 0; r < 16; r++) {
        $store.I(left + 64 * r, $load_first.I(a + rows[r] + whole, depth - whole));
        for (int v = 0; v < 16 * vectors; v += 16)
            $store.I(right + 64 * r + v, whole + r < depth ? $load.I(b + (whole + r) * b_step + v) : $splat.I(0));
    }
    $tile_step:op(sums, left, 64, right, 64, vectors, in_vectors);
}
