/* Masks and shuffles. templates.py explains the notation. */

//: lane_bound in scalar vector wide
TW_INLINE int $self(int64_t a) {
    if (a < 0) return 0;
    return a > $LANES ? $LANES : (int)a;
}

//: between in scalar
TW_INLINE $V $self(int64_t low, int64_t high) { return low <= 0 && high > 0; }

//: between i
TW_INLINE $V $self(int64_t low, int64_t high) {
    return ($iota() >= $splat($lane_bound(low))) & ($iota() < $splat($lane_bound(high)));
}

//: mask_of_bool in scalar vector wide
/* A bool as a mask with these lanes. */
TW_INLINE $V $self($M a) { return $convert.M:V(a); }

//: bool_of_mask 16bit 32bit in wide
/* x86 narrows two registers most cheaply if it may saturate. */
TW_INLINE $M $self($V a) { return $saturate:M(a); }

//: bool_of_mask in scalar vector wide
TW_INLINE $M $self($V a) { return $convert:M(a); }

//: sign_bits
/* A bit for each lane of a mask. */
TW_INLINE uint64_t $self($V a) {
    uint64_t bits = 0;
    for (int l = 0; l < $LANES; l++) bits |= (uint64_t)(a[l] < 0) << l;
    return bits;
}

//: any in scalar
TW_INLINE int $self($V mask) { return mask != 0; }

//: any in 16B 32B 64B if defined(__SSE2__)
TW_INLINE int $self($V mask) { return $sign_bits.B(($B)mask) != 0; }

//: any
TW_INLINE int $self($V mask) { return $fold:or(mask) != 0; }

//: rarely_any
/* Whether some lane is set, which the compiler should take to be rare. */
TW_INLINE int $self($V mask) { return __builtin_expect($any(mask), 0); }

//: shuffle if defined(__clang__)
#define $self(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)

//: shuffle
#define $self(a, b, ...) __builtin_shuffle(a, b, ($I){__VA_ARGS__})

//: fold bool in vector wide
TW_INLINE $S $self($V a) { return $fold.V:op(a) & 1; }
