/* The language fixes how floats round and that integers wrap, whatever the compiler's defaults are. */
#if defined __FAST_MATH__ || (defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__)
#error "kernels rely on IEEE arithmetic: build this file without -ffast-math, -Ofast and -ffinite-math-only"
#endif
#if defined __FLT_EVAL_METHOD__ && __FLT_EVAL_METHOD__ == 2
#error "kernels rely on IEEE arithmetic: build this file with -msse2 -mfpmath=sse"
#endif
#ifdef __clang__
#pragma clang fp contract(off)
#pragma clang diagnostic ignored "-Wpass-failed" /* unrolling is only a hint */
#pragma clang diagnostic ignored "-Wunknown-pragmas" /* and old versions do not know that hint, */
#pragma clang diagnostic ignored "-Wunknown-warning-option" /* nor every warning that is turned off below */
#else
#pragma GCC optimize("fp-contract=off", "no-math-errno", "wrapv", "no-strict-aliasing")
#pragma GCC optimize("no-tree-loop-distribute-patterns") /* gcc 12 may clear elements before it has read them */
#endif

/* Generated code names every argument and size, and leaves it to the compiler to drop those that it does not use. */
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define TW_API static
#define TW_VISIBLE __attribute__((visibility("default")))

