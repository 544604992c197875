/* Independent multiply-adds on registers: as many as the CPU can retire. */
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif

/* Enough chains to hide the latency of every unit, and few enough to stay in registers. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define CHAINS 24
#else
#define CHAINS 12
#endif

typedef float vector __attribute__((vector_size(BYTES)));

volatile float factor = 0.5f, term = 1.0f, sink;

/* Returns the number of floating-point operations done. */
double multiply_add(long steps) {
    const vector zero = {0}, a = zero + factor, b = zero + term;
    vector chain[CHAINS], total = zero;
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++) chain[i] = b * (float)(i + 3);
    for (long step = 0; step < steps; step++) {
#pragma GCC unroll 32
        for (int i = 0; i < CHAINS; i++) chain[i] = chain[i] * a + b;
    }
#pragma GCC unroll 32
    for (int i = 0; i < CHAINS; i++) total += chain[i];
    for (int lane = 0; lane < BYTES / 4; lane++) sink += total[lane];
    return 2.0 * (BYTES / 4) * CHAINS * steps;
}
