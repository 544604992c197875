/* f32 products on AMX. Each number is the exact sum of three bf16 terms, and six of their nine products count.
   tiles.h has the unit itself, and templates.py explains the notation.

   Operands are split in blocks of 32 steps by 32 rows or columns. A block has 512 words for each term, which are two
   tiles. A word holds steps k and k + 16, since pairing neighbours would take a shuffle. */

//: terms_allowed if defined(TW_AMXTILE)
TW_INLINE $V $self($V wanted) { return wanted && $has_tiles.i32x16(); }

//: terms_allowed
TW_INLINE $V $self($V wanted) { return wanted; }

//: scaled_for_terms
/* From 2^-72 on, the scale leaves no bit below 2^-63, so AMX flushes no product and no sum. A smaller number becomes
   NaN, as the terms of an infinity do. Exactly the results that it is a part of are then computed again. */
TW_INLINE $V $self($V x) {
    const $I is_tiny = ($I)((($U)x << 1) - 1 < (55u << 24) - 1);
    return ($V)(($I)x | is_tiny) * 0x1p32f;
}

//: split_terms
TW_INLINE void $self(int32_t *terms, $V low, $V high) {
    low = $scaled_for_terms(low), high = $scaled_for_terms(high);
    for (int t = 0; t < 2; t++) {
        const $U low_term = (($U)low + 0x8000) & 0xffff0000, high_term = (($U)high + 0x8000) & 0xffff0000;
        $store.I(terms + 512 * t, ($I)(low_term >> 16 | high_term));
        low -= ($V)low_term, high -= ($V)high_term;
    }
    $store.I(terms + 1024, ($I)(($U)low >> 16 | (($U)high & 0xffff0000)));
}

//: load_up_to
/* Zeros past `count`, which may be any number. */
TW_INLINE $V $self(const $S *from, int64_t at, int64_t count) {
    if (count - at >= 16) return $load(from + at);
    return count > at ? $load_first(from + at, count - at) : $splat(0);
}

//: split_rows
TW_OUTLINE void $self(int32_t *terms, const $S *a, const int64_t *rows, int64_t depth) {
    for (int r = 0; r < 32; r++)
        for (int64_t k = 0; k < depth; k += 32) {
            const $S *row = a + rows[r];
            $split_terms(terms + 48 * k + 16 * r, $load_up_to(row, k, depth), $load_up_to(row, k + 16, depth));
        }
}

//: split_panel
/* The blocks of the first 32 columns, and then those of the others. */
TW_OUTLINE void $self(int32_t *terms, const $S *b, int64_t b_step, int64_t depth, int64_t count) {
    const int64_t padded = (depth + 31) / 32 * 32, vectors = count > 32 ? 4 : 2;
    for (int64_t block = 0; block < depth; block += 32)
        for (int64_t k = block; k < block + 16; k++)
            for (int v = 0; v < vectors; v++) {
                const $V low = k < depth ? $load_up_to(b + k * b_step, 16 * v, count) : $splat(0);
                const $V high = k + 16 < depth ? $load_up_to(b + (k + 16) * b_step, 16 * v, count) : $splat(0);
                $split_terms(terms + 48 * (v / 2 * padded + block) + v % 2 * 256 + 16 * (k - block), low, high);
            }
}

//: terms_in_vectors
/* What the tiles compute of one block, in the same order. */
TW_OUTLINE void $self($S *sums, const int32_t *a, const int32_t *b) {
    static const int of_a[6] = {2, 1, 1, 0, 0, 0}, of_b[6] = {0, 0, 1, 1, 2, 0};
    for (int r = 0; r < 32; r++)
        for (int v = 0; v < 2; v++) {
            $V total = $load(sums + 64 * r + 16 * v);
            for (int p = 0; p < 6; p++)
                total = $tile_row:tdpbf16ps(a + 512 * of_a[p] + 16 * r, b + 512 * of_b[p] + 256 * v, 16, total);
            $store(sums + 64 * r + 16 * v, total);
        }
}

//: terms_on_tiles
/* Tiles 0 to 3 hold sums, 4 and 5 a term of `a`, and 6 and 7 one of `b`. Only one operand changes between two
   products, and each of its tiles is loaded as soon as it is free. */
#define TW_LOAD_TERM(t, at) TW_TILES("tileloadd (%0,%1), %%tmm" #t ::"r"(at), "r"((int64_t)64) : "memory")
#define TW_MULTIPLY(sums, a, b) TW_TILES("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums ::)
#define TW_MULTIPLY_THEN_LOAD_A(at) \
    TW_MULTIPLY(0, 4, 6); TW_MULTIPLY(1, 4, 7); TW_LOAD_TERM(4, at); \
    TW_MULTIPLY(2, 5, 6); TW_MULTIPLY(3, 5, 7); TW_LOAD_TERM(5, at + 256)
#define TW_MULTIPLY_THEN_LOAD_B(at) \
    TW_MULTIPLY(0, 4, 6); TW_MULTIPLY(2, 5, 6); TW_LOAD_TERM(6, at); \
    TW_MULTIPLY(1, 4, 7); TW_MULTIPLY(3, 5, 7); TW_LOAD_TERM(7, at + 256)
TW_INLINE void $self(const int32_t *a, const int32_t *b) {
    (void)a, (void)b;
    TW_LOAD_TERM(4, a + 1024); TW_LOAD_TERM(6, b); TW_LOAD_TERM(7, b + 256); TW_LOAD_TERM(5, a + 1280);
    TW_MULTIPLY_THEN_LOAD_A(a + 512);
    TW_MULTIPLY_THEN_LOAD_B(b + 512);
    TW_MULTIPLY_THEN_LOAD_A(a);
    TW_MULTIPLY_THEN_LOAD_B(b + 1024);
    TW_MULTIPLY_THEN_LOAD_B(b);
    TW_MULTIPLY(0, 4, 6); TW_MULTIPLY(1, 4, 7); TW_MULTIPLY(2, 5, 6); TW_MULTIPLY(3, 5, 7);
}

//: mend_terms
/* Of 4 rows, computes each sum that is not finite again, with FMA. */
TW_OUTLINE void $self(
    $S *sums, const $S *a, const int64_t *rows, const $S *b, int64_t b_step, int64_t depth, int64_t count
) {
    for (int64_t column = 0; column < count; column += 32) {
        $V totals[4][2] = {{$splat(0)}};
        for (int64_t k = 0; k < depth; k++) {
            const $S *from = b + k * b_step;
            const $V left = $load_up_to(from, column, count), right = $load_up_to(from, column + 16, count);
            _Pragma("GCC unroll 4") for (int r = 0; r < 4; r++) {
                totals[r][0] = $muladd($splat(a[rows[r] + k]), left, totals[r][0]);
                totals[r][1] = $muladd($splat(a[rows[r] + k]), right, totals[r][1]);
            }
        }
        _Pragma("GCC unroll 8") for (int i = 0; i < 8; i++) {
            $S *at = sums + i / 2 * 64 + column + i % 2 * 16;
            const $V found = $load(at);
            $store(at, $select(($I)(found - found == 0), found, totals[i / 2][i % 2]));
        }
    }
}

//: terms_run
/* 32 rows by `count` columns, from `row` and `column` of a tile. The first call to meet some rows or columns splits
   them. `next` is the panel after this one, and `rows` goes on for 32 more; both are fetched on the way. */
TW_OUTLINE void $self(
    $S *sums, const $S *a, const int64_t *rows, int32_t *a_terms, int64_t row, const $S *b, int64_t b_step,
    int32_t *b_terms, int64_t column, const $S *next, int64_t depth, int64_t count
) {
    const int64_t padded = (depth + 31) / 32 * 32, width = count > 32 ? 64 : 32;
    const int has_tiles = $has_tiles.i32();
    if (column == 0) $split_rows(a_terms, a, rows, depth);
    if (row == 0) $split_panel(b_terms, b, b_step, depth, count);
    int64_t fetched = row / 32 * padded / 4;
    for (int64_t half = 0; half < width; half += 32) {
        if (has_tiles) TW_TILES("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3" ::);
        else for (int r = 0; r < 32; r++) __builtin_memset(sums + 64 * r + half, 0, 32 * sizeof *sums);
        for (int64_t k = 0; k < depth; k += 32) {
            const int32_t *left = a_terms + 48 * k, *right = b_terms + 48 * (half / 32 * padded + k);
            if (has_tiles) $terms_on_tiles(left, right);
            else $terms_in_vectors(sums + half, left, right);
            for (int i = 0; i < 4 && fetched < depth; i++, fetched++)
                for (int v = 0; v < 64; v += 16) __builtin_prefetch(next + fetched * b_step + v, 0, 2);
            for (int r = 0; r < 16 && column == 0; r++)
                for (int v = 0; v < 32; v += 16) __builtin_prefetch(a + rows[32 + half / 2 + r] + k + v, 0, 2);
        }
        if (has_tiles)
            TW_TILES("tilestored %%tmm0, (%0,%1); tilestored %%tmm1, 64(%0,%1);"
                     "tilestored %%tmm2, 4096(%0,%1); tilestored %%tmm3, 4160(%0,%1)"
                     ::"r"(sums + half), "r"((int64_t)256) : "memory");
    }
    for (int first = 0; first < 32; first += 4) {
        $I is_lost = $splat.I(0);
        for (int r = first; r < first + 4; r++)
            for (int64_t v = 0; v < width; v += 16) {
                const $V total = $load(sums + 64 * r + v) * 0x1p-64f;
                is_lost |= ($I)(total - total);
                $store(sums + 64 * r + v, total);
            }
        if ($rarely_any.I(is_lost != 0)) $mend_terms(sums + 64 * first, a, rows + first, b, b_step, depth, count);
    }
}
