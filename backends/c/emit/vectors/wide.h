/* Vectors of several registers, where the work is not elementwise. templates.py explains the notation. */

//: iota in wide
TW_INLINE $V $self(void) { return $join($iota.H(), $add.H($iota.H(), $splat.H($LANES.H))); }

//: lane in wide
TW_INLINE $S $self($V a, int64_t index) {
    $S each[$LANES];
    $store.V(each, a);
    return each[index];
}

//: reverse in wide
TW_INLINE $V $self($V a) { return $join($reverse.H(a.high), $reverse.H(a.low)); }

//: between in wide
TW_INLINE $V $self(int64_t low, int64_t high) {
    return $join($between.H(low, high), $between.H($lane_bound(low) - $LANES.H, $lane_bound(high) - $LANES.H));
}

//: load in wide
TW_INLINE $V $self(const $E *p) { return $join.V($load.H(p), $load.H(p + $LANES.H)); }

//: load_as in wide
/* Each register of the result has a load of its own, which widens for free. */
TW_INLINE $V.to $self(const $E *p) { return $join.to($load_as.H:to(p), $load_as.H:to(p + $LANES.H)); }

//: load_first in wide
TW_INLINE $V $self(const $E *p, int64_t count) {
    if (count <= $LANES.H) return $join.V($load_first.H(p, count), $splat.H(0));
    return $join.V($load.H(p), $load_first.H(p + $LANES.H, count - $LANES.H));
}

//: load_between in wide
TW_INLINE $V $self(const $E *p, int64_t low, int64_t high) {
    $V.H second = $load_between.H(p + $LANES.H, $lane_bound(low) - $LANES.H, $lane_bound(high) - $LANES.H);
    return $join.V($load_between.H(p, low, high), second);
}

//: load_every in wide
TW_INLINE $V $self(const $E *p) { return $join.V($load_every.H:op(p), $load_every.H:op(p + $LANES.H * ${op})); }

//: load_strided in wide
TW_INLINE $V $self(const $E *p, int64_t stride) {
    return $join.V($load_strided.H(p, stride), $load_strided.H(p + $LANES.H * stride, stride));
}

//: load_strided_first in wide
TW_INLINE $V $self(const $E *p, int64_t stride, int64_t count) {
    if (count <= $LANES.H) return $join.V($load_strided_first.H(p, stride, count), $splat.H(0));
    return $join.V($load_strided.H(p, stride), $load_strided_first.H(p + $LANES.H * stride, stride, count - $LANES.H));
}

//: gather in wide
TW_INLINE $V $self(const $E *p, const int64_t *offsets) {
    return $join.V($gather.H(p, offsets), $gather.H(p, offsets + $LANES.H));
}

//: gather_masked in wide
TW_INLINE $V $self(const $E *p, const int64_t *offsets, $M mask) {
    $V.H first = $gather_masked.H(p, offsets, $half.bool:0(mask));
    return $join.V(first, $gather_masked.H(p, offsets + $LANES.H, $half.bool:1(mask)));
}

//: store in wide
TW_INLINE void $self($E *p, $V v) {
    $store.H(p, v.low);
    $store.H(p + $LANES.H, v.high);
}

//: store_first in wide
TW_INLINE void $self($E *p, $V v, int64_t count) {
    if (count <= $LANES.H) $store_first.H(p, v.low, count);
    else $store.H(p, v.low), $store_first.H(p + $LANES.H, v.high, count - $LANES.H);
}

//: store_masked in wide
TW_INLINE void $self($E *p, $V v, $M mask) {
    $store_masked.H(p, v.low, $half.bool:0(mask));
    $store_masked.H(p + $LANES.H, v.high, $half.bool:1(mask));
}

//: store_strided in wide
TW_INLINE void $self($E *p, int64_t stride, $V v) {
    $store_strided.H(p, stride, v.low);
    $store_strided.H(p + $LANES.H * stride, stride, v.high);
}

//: store_strided_first in wide
TW_INLINE void $self($E *p, int64_t stride, $V v, int64_t count) {
    $store_strided_first.H(p, stride, v.low, count);
    if (count > $LANES.H) $store_strided_first.H(p + $LANES.H * stride, stride, v.high, count - $LANES.H);
}

//: scatter in wide
TW_INLINE void $self($E *p, const int64_t *offsets, $V v) {
    $scatter.H(p, offsets, v.low);
    $scatter.H(p, offsets + $LANES.H, v.high);
}

//: scatter_masked in wide
TW_INLINE void $self($E *p, const int64_t *offsets, $V v, $M mask) {
    $scatter_masked.H(p, offsets, v.low, $half.bool:0(mask));
    $scatter_masked.H(p, offsets + $LANES.H, v.high, $half.bool:1(mask));
}
