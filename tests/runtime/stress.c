/* Follows runtime.h and runtime.c in one file, with no Python. Prints "ok", or the check that failed. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

typedef struct {
    int *visits;
    int64_t failing;
    uint64_t *total;
} job;

static void count_runs(tw_worker *w, const void *env) {
    for (int64_t begin, end; tw_next(w, &begin, &end);) {
        CHECK(0 <= begin && begin < end);
        __atomic_fetch_add(((const job *)env)->total, end - begin, __ATOMIC_RELAXED);
    }
}

/* The visits are plain writes, so a missing barrier is a race that ThreadSanitizer sees. */
static void visit(tw_worker *w, const void *env) {
    const job *j = env;
    for (int64_t begin, end; tw_next(w, &begin, &end);)
        for (int64_t i = begin; i < end; i++) {
            char *buffer = tw_reserve(w, i % 40, i, 1);
            buffer[i + TW_SLACK_BYTES - 1] = 1;
            j->visits[i]++;
            if (i == j->failing) tw_fail(w, 7, 1, &i);
            if (i % 1000 == 1) {
                uint64_t total = 0;
                tw_parallel(w, count_runs, &(job){.total = &total}, 9, 4);
                CHECK(total == 9 || tw_stopped(w));
            }
        }
}

static int three_passes(tw_worker *w, void *const *tensors, const int64_t *geometry, const tw_scalar *scalars) {
    job j = {tensors[0], scalars[0].i64, NULL};
    for (int pass = 0; pass < 3; pass++)
        if (tw_parallel(w, visit, &j, geometry[0], tw_threads(w))) return 1;
    return 0;
}

static void *many_calls(void *seed) {
    unsigned state = (unsigned)(uintptr_t)seed;
    for (int round = 0; round < 600; round++) {
        int visits[3000] = {0};
        int64_t count = rand_r(&state) % (round % 2 ? 3000 : 12);
        tw_scalar failing = {round % 7 == 0 && count ? rand_r(&state) % count : -1};
        struct tw_failure failure;
        tw_call call = {.threads = rand_r(&state) % 9, .failure = &failure};
        int status = tw_run(&call, three_passes, (void *[]){visits}, &count, &failing);
        if (failing.i64 >= 0) {
            CHECK(status == TW_FAILED && failure.site == 7 && failure.count == 1 && failure.values[0] == failing.i64);
        } else {
            CHECK(status == TW_OK);
            for (int i = 0; i < 3000; i++) CHECK(visits[i] == (i < count ? 3 : 0));
        }
        if (round % 50 == 0) usleep(2000); /* lets the helpers fall asleep */
    }
    return NULL;
}

/* Ends only if the whole team turns up; the helpers then keep the caller waiting until it sleeps. */
static void meet(tw_worker *w, const void *env) {
    uint64_t *arrived = ((const job *)env)->total;
    volatile float tiny = 1e-20f;
    CHECK(1 + tiny > 1); /* rounds upward, as the caller does */
    __atomic_fetch_add(arrived, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(arrived, __ATOMIC_RELAXED) < 8) sched_yield();
    if (!w->is_caller) usleep(5000);
}

/* The thread with iteration 0 is stuck there until others have done the last, and the end of its own share. */
static void stall(tw_worker *w, const void *env) {
    int *done = ((const job *)env)->visits;
    for (int64_t begin, end; tw_next(w, &begin, &end);)
        for (int64_t i = begin; i < end; i++) {
            for (int last = 49; i == 0 && last < 100; last += 50)
                while (!__atomic_load_n(&done[last], __ATOMIC_RELAXED)) sched_yield();
            __atomic_store_n(&done[i], 1, __ATOMIC_RELAXED);
        }
}

static int special_cases(tw_worker *w, void *const *tensors, const int64_t *geometry, const tw_scalar *scalars) {
    (void)tensors, (void)geometry, (void)scalars;
#ifdef TW_SANITIZED
    int __asan_address_is_poisoned(const volatile void *);
    const int64_t requests[] = {5000, 3, 0, 5001, 5000};
    for (int i = 0; i < 5; i++) {
        char *buffer = tw_reserve(w, 1, requests[i], 1);
        for (int64_t at = -1; at < requests[i] + TW_SLACK_BYTES + 16; at++)
            CHECK(__asan_address_is_poisoned(buffer + at) == (at < 0 || at >= requests[i] + TW_SLACK_BYTES));
    }
#endif
    const int64_t counts[] = {-5, 0, INT32_MAX, 1LL << 31, (1LL << 32) + 1, (1LL << 50) - 3, INT64_MAX};
    for (int i = 0; i < 7; i++) {
        uint64_t total = 0;
        tw_parallel(w, count_runs, &(job){.total = &total}, counts[i], 3);
        CHECK(total == (uint64_t)(counts[i] > 0 ? counts[i] : 0));
    }
    fesetround(FE_UPWARD);
    for (int i = 0; i < 5; i++, usleep(5000)) tw_parallel(w, meet, &(job){.total = &(uint64_t){0}}, 8, 8);
    fesetround(FE_TONEAREST);
    return tw_parallel(w, stall, &(job){.visits = (int[100]){0}}, 100, 2);
}

int main(int argc, char **argv) {
    alarm(100);
    many_calls(NULL);
    pthread_t callers[3];
    for (uintptr_t i = 0; i < 3; i++) CHECK(!pthread_create(&callers[i], NULL, many_calls, (void *)(i + 1)));
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
    CHECK(tw_run(&(tw_call){0}, special_cases, NULL, NULL, NULL) == TW_OK);
    if (argc > 1 && !strcmp(argv[1], "fork")) {
        int status;
        if (!fork()) alarm(100), _exit(tw_run(&(tw_call){0}, special_cases, NULL, NULL, NULL));
        CHECK(wait(&status) > 0 && status == 0);
    }
    puts("ok");
    return 0;
}
