#ifndef TILEWRIGHT_CPU_DEFINED
#define TILEWRIGHT_CPU_DEFINED
#if defined __x86_64__
/* Whether CPUID has a bit, in EAX to EDX as 0 to 3, and the system saves the registers that `state` names in XCR0. */
static inline __attribute__((unused)) bool tilewright_x86_has(unsigned leaf, unsigned subleaf, int reg, int bit,
                                                              unsigned state) {
    const unsigned questions[4][2] = {{0, 0}, {1, 0}, {leaf, 0}, {leaf, subleaf}};
    unsigned r[4][4], saved, high;
    for (int i = 0; i < 4; i++)
        __asm__ volatile("cpuid" : "=a"(r[i][0]), "=b"(r[i][1]), "=c"(r[i][2]), "=d"(r[i][3])
                         : "a"(questions[i][0]), "c"(questions[i][1]));
    bool has_leaf = leaf >> 31 || (leaf <= r[0][0] && (!subleaf || subleaf <= r[2][0]));
    bool has_xgetbv = r[1][2] >> 27 & 1;
    if (!has_leaf || !(r[3][reg] >> bit & 1)) return false;
    if (!state || !has_xgetbv) return !state;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & state) == state;
}
#elif defined __aarch64__
#if defined __linux__
#include <sys/auxv.h>
#elif defined __APPLE__
#include <sys/sysctl.h>
#endif
/* Linux tells a feature by a bit of an auxiliary word, and macOS by a name. */
static inline __attribute__((unused)) bool tilewright_arm_has(unsigned long word, int bit, const char *name) {
    int has = 0;
    (void)word, (void)bit, (void)name;
#if defined __linux__
    has = getauxval(word) >> bit & 1;
#elif defined __APPLE__
    size_t size = sizeof has;
    if (sysctlbyname(name, &has, &size, NULL, 0)) has = 0;
#endif
    return has;
}
#endif
#endif
