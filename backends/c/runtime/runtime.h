/* What a kernel may ask of the runtime. Every kernel is compiled with this file, so it stays small.
 * A kernel reaches the runtime only through its worker, and so needs no linking against it. */
#ifndef TW_RUNTIME_H
#define TW_RUNTIME_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for runtime.c, when it follows this file in one translation unit */
#endif
#include <stddef.h>
#include <stdint.h>

typedef union {
    int64_t i64; /* bool and signed integers */
    uint64_t u64;
    double f64;
} tw_scalar;

typedef struct tw_worker tw_worker;
typedef void tw_task(tw_worker *worker, const void *env);
typedef int tw_entry(tw_worker *worker, void *const *tensors, const int64_t *geometry, const tw_scalar *scalars);

enum { TW_OK, TW_FAILED, TW_NO_MEMORY, TW_CANCELLED };
enum { TW_MAX_VALUES = 64 };
/* Every buffer is followed by this much room, because a kernel may read the widest vector from its last element. */
enum { TW_SLACK_BYTES = 256 };

/* Under AddressSanitizer, touching poisoned bytes is an error. */
#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define TW_SANITIZED
#endif
#endif
#if defined __SANITIZE_ADDRESS__ && !defined TW_SANITIZED
#define TW_SANITIZED
#endif
#ifdef TW_SANITIZED
void __asan_poison_memory_region(const volatile void *start, size_t bytes);
void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);
#define TW_POISON(start, bytes) __asan_poison_memory_region(start, bytes)
#define TW_UNPOISON(start, bytes) __asan_unpoison_memory_region(start, bytes)
#else
#define TW_POISON(start, bytes) ((void)0)
#define TW_UNPOISON(start, bytes) ((void)0)
#endif

/* One call of an entry point. Its host zeroes it, then sets the fields that it wants. */
typedef struct tw_call tw_call;
struct tw_call {
    int alert; /* not 0 when `tw_stopped` has to look closer */
    int status;
    int threads;
    void *context;              /* the host's own */
    int (*poll)(tw_call *call); /* run on the calling thread after `tw_request_poll`; not 0 cancels the call */
    int (*print)(tw_call *call, int site, const void *const *data, const int64_t *shapes); /* not 0 cancels */
    struct tw_failure {
        int64_t site, count, values[TW_MAX_VALUES];
    } *failure; /* receives the arguments of the first `tw_fail` */
} __attribute__((aligned(64)));

typedef struct {
    void *data;
    int64_t capacity; /* more than the bytes that fit, so that an empty slot fits nothing */
    void *allocation;
} tw_slot;

typedef struct {
    void *(*reserve)(tw_worker *, int slot, int64_t count, int64_t size);
    int (*parallel)(tw_worker *, tw_task *, const void *env, int64_t count, int threads);
    int (*next)(tw_worker *, int64_t *begin, int64_t *end);
    int (*attend)(tw_worker *);
    void (*fail)(tw_worker *, int site, int count, const int64_t *values);
    void (*print)(tw_worker *, int site, const void *const *data, const int64_t *shapes);
} tw_services;

/* One thread's part in a call. */
struct tw_worker {
    const tw_services *services;
    tw_call *call;
    tw_slot *slots;
    int slot_count;
    int is_caller;
    int64_t reserved; /* bytes, over all slots */
    struct tw_loop {
        int64_t count; /* alone: the iterations not yet handed out */
        int team;      /* 0 when alone */
        int seat;
    } loop; /* the innermost `tw_parallel` */
} __attribute__((aligned(64)));

#define TW_SERVICE static inline __attribute__((unused))

TW_SERVICE int tw_threads(tw_worker *w) { return w->call->threads; }

/* Has the call failed, run out of memory or been cancelled? A loop that may be long must ask now and then. */
TW_SERVICE int tw_stopped(tw_worker *w) {
    return __builtin_expect(__atomic_load_n(&w->call->alert, __ATOMIC_RELAXED) != 0, 0) && w->services->attend(w);
}

/* This worker's buffer number `slot`: 64-byte aligned, with room for count * size bytes and TW_SLACK_BYTES.
 * It keeps its contents unless it must grow, and is zeroed when it does. NULL stops the call. */
TW_SERVICE void *tw_reserve(tw_worker *w, int slot, int64_t count, int64_t size) {
#ifndef TW_SANITIZED
    int64_t bytes;
    if (__builtin_expect(slot < w->slot_count && (count | size) >= 0 && !__builtin_mul_overflow(count, size, &bytes) &&
                             bytes < w->slots[slot].capacity, 1))
        return w->slots[slot].data;
#endif
    return w->services->reserve(w, slot, count, size);
}

/* Runs `task` on up to `threads` threads, the caller among them, which share 0..count through `tw_next`.
 * Waits for them and returns `tw_stopped`. It may nest: the inner loop then runs on one thread. */
TW_SERVICE int tw_parallel(tw_worker *w, tw_task *task, const void *env, int64_t count, int threads) {
    return w->services->parallel(w, task, env, count, threads);
}

/* Takes the next run of iterations, or returns 0 when none is left or the call has stopped. */
TW_SERVICE int tw_next(tw_worker *w, int64_t *begin, int64_t *end) { return w->services->next(w, begin, end); }

/* Stops the call. Only the first failure is kept. */
TW_SERVICE void tw_fail(tw_worker *w, int site, int count, const int64_t *values) {
    w->services->fail(w, site, count, values);
}

/* `data` has a pointer for each printed value; `shapes` has (extent, stride in elements) for each axis of each. */
TW_SERVICE void tw_print(tw_worker *w, int site, const void *const *data, const int64_t *shapes) {
    w->services->print(w, site, data, shapes);
}

/* For hosts; runtime.c defines these. Define TW_API as `static` to keep them inside one translation unit. */
#ifndef TW_API
#define TW_API
#endif

/* Runs an entry point, and returns the call's status. Any number of threads may do so at once. */
TW_API int tw_run(tw_call *call, tw_entry *entry, void *const *tensors, const int64_t *geometry,
                  const tw_scalar *scalars);

/* Asks a running call, from any thread, to run its `poll` soon. */
TW_API __attribute__((unused)) void tw_request_poll(tw_call *call);

#endif
