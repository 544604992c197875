#include <stdint.h>

#pragma GCC diagnostic ignored "-Wpsabi" /* no vector is passed between translation units */
#define TW_INLINE static inline __attribute__((always_inline, unused))
#define TW_OUTLINE static __attribute__((noinline, unused))
#ifdef __has_builtin
#define TW_HAS_BUILTIN(name, in_gcc_9) __has_builtin(name)
#else /* gcc 9 cannot be asked */
#define TW_HAS_BUILTIN(name, in_gcc_9) in_gcc_9
#endif
#if defined(__FMA__) || defined(__AVX512F__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMAF)
#define TW_HAS_FMA
#endif
#if __GNUC__ >= 11 || __clang_major__ >= 12 /* what comes with older ones may not know the newer dot units */
#define TW_RECENT_ASSEMBLER
#endif
