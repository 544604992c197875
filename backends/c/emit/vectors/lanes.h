/* Masks and shuffles. templates.py explains the notation. */

//: lane_bound
TW_INLINE int $self(int64_t a) {
    if (a < 0) return 0;
    return a > $LANES ? $LANES : (int)a;
}

//: between in scalar
TW_INLINE $V $self(int64_t low, int64_t high) { return low <= 0 && high > 0; }

//: between i
TW_INLINE $V $self(int64_t low, int64_t high) {
    return ($iota() >= $splat($lane_bound.i32(low))) & ($iota() < $splat($lane_bound.i32(high)));
}

//: wide_mask 64bit in vector
/* A bool as a mask with lanes as wide as the value's. */
TW_INLINE $I $self($M mask) { return $convert.i32:i64(mask); }

//: wide_mask
TW_INLINE $I $self($M mask) { return mask; }

//: sign_bits
/* A bit for each lane of a mask. */
TW_INLINE unsigned $self($V a) {
    unsigned bits = 0;
    for (int l = 0; l < $LANES; l++) bits |= (unsigned)(a[l] < 0) << l;
    return bits;
}

//: shuffle if defined(__clang__)
#define $self(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)

//: shuffle
#define $self(a, b, ...) __builtin_shuffle(a, b, ($I){__VA_ARGS__})

//: fold bool
TW_INLINE $S $self($V a) { return $fold.V:op(a) & 1; }
