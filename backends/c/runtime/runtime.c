/* The process-wide thread pool and the workers' buffers. Plain C and POSIX threads; nothing here knows Python. */
#ifndef TW_RUNTIME_H
#include "runtime.h"
#endif

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum {
    TW_MAX_THREADS = 1024,
    TW_MAX_SPARE_WORKERS = 16,
    TW_KEPT_BYTES = 64 << 20, /* of one worker's buffers, between calls */
    TW_PAGE_BYTES = 4096,
    TW_HUGE_PAGE_BYTES = 2 << 20,
    TW_STACK_BYTES = 8 << 20,
    TW_SPIN_NS = 30 * 1000,   /* a waiting thread keeps its core for this long, */
    TW_YIELD_NS = 500 * 1000, /* offers it to others until this, and then sleeps */
    TW_POLL_NS = 20 * 1000 * 1000,
};

/* ---- Stopping a call ---- */

enum { TW_ALERT_STOP = 1, TW_ALERT_POLL = 2 };

/* Returns whether this was the first reason to stop. */
static int tw_call_stop(tw_call *call, int status) {
    int running = TW_OK;
    int first = __atomic_compare_exchange_n(&call->status, &running, status, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    __atomic_fetch_or(&call->alert, TW_ALERT_STOP, __ATOMIC_RELAXED);
    return first;
}

TW_API void tw_request_poll(tw_call *call) { __atomic_fetch_or(&call->alert, TW_ALERT_POLL, __ATOMIC_RELAXED); }

static int tw_call_attend(tw_worker *w) {
    tw_call *call = w->call;
    if (w->is_caller && __atomic_load_n(&call->alert, __ATOMIC_RELAXED) == TW_ALERT_POLL) {
        __atomic_fetch_and(&call->alert, ~TW_ALERT_POLL, __ATOMIC_RELAXED);
        if (call->poll && call->poll(call)) tw_call_stop(call, TW_CANCELLED);
    }
    return __atomic_load_n(&call->alert, __ATOMIC_RELAXED) & TW_ALERT_STOP;
}

static void tw_call_fail(tw_worker *w, int site, int count, const int64_t *values) {
    struct tw_failure *failure = w->call->failure;
    if (!tw_call_stop(w->call, TW_FAILED) || !failure) return;
    failure->site = site;
    failure->count = count < TW_MAX_VALUES ? count : TW_MAX_VALUES;
    for (int i = 0; i < failure->count; i++) failure->values[i] = values[i];
}

static void tw_call_print(tw_worker *w, int site, const void *const *data, const int64_t *shapes) {
    tw_call *call = w->call;
    if (call->print && !tw_stopped(w) && call->print(call, site, data, shapes)) tw_call_stop(call, TW_CANCELLED);
}

/* ---- Buffers ---- */

static int tw_helpers_need_trim;

static void tw_slot_release(tw_worker *w, tw_slot *slot) {
    free(slot->allocation);
    w->reserved -= slot->capacity;
    *slot = (tw_slot){NULL, 0, NULL};
}

static int tw_slots_extend(tw_worker *w, int index) {
    if (index < w->slot_count) return 1;
    int count = 2 * index + 16;
    tw_slot *slots = realloc(w->slots, count * sizeof *slots);
    if (!slots) return 0;
    memset(slots + w->slot_count, 0, (count - w->slot_count) * sizeof *slots);
    w->slots = slots;
    w->slot_count = count;
    return 1;
}

static int tw_slot_allocate(tw_worker *w, int index, int64_t bytes) {
    tw_slot *slot = &w->slots[index];
    /* A buffer that creeps up should not be made anew at every step. */
    int64_t roomy = slot->capacity + slot->capacity / 4;
    int64_t capacity = bytes < roomy && roomy < TW_KEPT_BYTES ? roomy : bytes + 1;
    tw_slot_release(w, slot);
    char *allocation = calloc(1, capacity + TW_SLACK_BYTES + TW_PAGE_BYTES);
    if (!allocation) return 0;
#ifdef MADV_HUGEPAGE
    if (capacity >= 2 * TW_HUGE_PAGE_BYTES)
        madvise(allocation + (-(uintptr_t)allocation % TW_PAGE_BYTES), capacity, MADV_HUGEPAGE);
#endif
    /* Each slot starts at another place in its page, or equal offsets in several would fall in one L1 set. */
    uintptr_t stagger = (uintptr_t)index * 11 * 64;
    *slot = (tw_slot){allocation + (stagger - (uintptr_t)allocation) % TW_PAGE_BYTES, capacity, allocation};
    w->reserved += capacity;
    if (!w->is_caller && w->reserved > TW_KEPT_BYTES) __atomic_store_n(&tw_helpers_need_trim, 1, __ATOMIC_RELAXED);
    return 1;
}

static void *tw_slot_reserve(tw_worker *w, int index, int64_t count, int64_t size) {
    int64_t bytes;
    int sane = (count | size) >= 0 && !__builtin_mul_overflow(count, size, &bytes) && bytes < PTRDIFF_MAX / 2;
    int has_slot = sane && tw_slots_extend(w, index);
    if (!has_slot || (bytes >= w->slots[index].capacity && !tw_slot_allocate(w, index, bytes))) {
        tw_call_stop(w->call, TW_NO_MEMORY);
        return NULL;
    }
    /* The block is usually larger than the request, and that must not hide an overrun. */
    tw_slot *slot = &w->slots[index];
    TW_POISON(slot->allocation, slot->capacity + TW_SLACK_BYTES + TW_PAGE_BYTES);
    TW_UNPOISON(slot->data, bytes + TW_SLACK_BYTES);
    return slot->data;
}

static void tw_slots_trim(tw_worker *w, int64_t limit) {
    while (w->reserved > limit) {
        tw_slot *largest = w->slots;
        for (int i = 1; i < w->slot_count; i++)
            if (w->slots[i].capacity > largest->capacity) largest = &w->slots[i];
        tw_slot_release(w, largest);
    }
}

/* ---- What differs between CPUs ---- */

/* The floating-point mode is the rounding direction and the treatment of subnormals, without the status flags. */
#if defined(__x86_64__)
/* In assembly, because clang 10 optimises the builtins for these away. */
static uint32_t tw_cpu_mode(void) {
    uint32_t mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    return mode & ~0x3fu;
}
static void tw_cpu_set_mode(uint32_t mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode)); }
static void tw_cpu_relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
static uint32_t tw_cpu_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (uint32_t)mode;
}
static void tw_cpu_set_mode(uint32_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode)); }
static void tw_cpu_relax(void) { __asm__ volatile("yield"); }
#else
static uint32_t tw_cpu_mode(void) { return (uint32_t)fegetround(); }
static void tw_cpu_set_mode(uint32_t mode) { fesetround((int)mode); }
static void tw_cpu_relax(void) {}
#endif

/* ---- The pool ---- */

/* The caller moves a seat from IDLE to OFFERED. Its helper accepts by moving it to RUNNING, and back to IDLE when
 * done. An offer still open when the work runs out is withdrawn, so nobody waits for a helper that is slow to wake.
 * AWAITED is RUNNING with the caller asleep. LENT is OFFERED, but to one of a lender's threads. */
enum { TW_SEAT_IDLE, TW_SEAT_OFFERED, TW_SEAT_RUNNING, TW_SEAT_AWAITED, TW_SEAT_LENT };

/* One thread's place in the pool. Seat 0 is the caller's, which uses only `share`. */
typedef struct {
    /* All that passes between the caller and a helper is in this one cache line. */
    int state;
    int asleep;
    uint64_t share; /* the units not yet taken: first << 32 | end */
    tw_task *task;
    const void *env;
    tw_call *call;
    struct tw_loop loop;
    uint32_t mode;

    tw_worker worker __attribute__((aligned(128)));
    pthread_mutex_t lock;
    pthread_cond_t changed;
} tw_seat;

static struct {
    tw_seat *seats[TW_MAX_THREADS];
    int size;
    int busy __attribute__((aligned(128))); /* its holder alone may offer seats, add them, or touch idle ones */
} tw_pool;

/* Another library's threads, which spin on our cores after each of its jobs, and so had better do ours too. */
typedef struct {
    int (*is_ready)(int team);
    void (*run)(tw_worker *caller, int team); /* `tw_loop_lead` on this thread, and `tw_seat_serve` on the others */
} tw_lender;

static const tw_lender *tw_current_lender;

static int tw_pool_acquire(void) { return !__atomic_exchange_n(&tw_pool.busy, 1, __ATOMIC_ACQUIRE); }
static void tw_pool_release(void) { __atomic_store_n(&tw_pool.busy, 0, __ATOMIC_RELEASE); }

static int64_t tw_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static int tw_seat_is(tw_seat *seat, int state) { return __atomic_load_n(&seat->state, __ATOMIC_SEQ_CST) == state; }

static int tw_seat_move(tw_seat *seat, int from, int to) {
    return __atomic_compare_exchange_n(&seat->state, &from, to, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* Waits a short while for a state, and returns whether it came. */
static int tw_seat_spin(tw_seat *seat, int state) {
    for (int64_t start = 0;;) {
        for (int i = 0; i < 32; i++) {
            if (tw_seat_is(seat, state)) return 1;
            tw_cpu_relax();
        }
        int64_t now = tw_clock_ns();
        if (!start) start = now;
        if (now - start > TW_YIELD_NS) return 0;
        if (now - start > TW_SPIN_NS) sched_yield();
    }
}

static void tw_seat_signal(tw_seat *seat) {
    pthread_mutex_lock(&seat->lock);
    pthread_mutex_unlock(&seat->lock);
    pthread_cond_broadcast(&seat->changed);
}

/* Waking a thread takes microseconds, so the team shares that work as a binary tree. */
static void tw_seat_wake_children(int index, int team) {
    for (int child = 2 * index + 1; child <= 2 * index + 2 && child < team; child++) {
        tw_seat *seat = tw_pool.seats[child];
        if (__atomic_load_n(&seat->asleep, __ATOMIC_SEQ_CST) && __atomic_exchange_n(&seat->asleep, 0, __ATOMIC_SEQ_CST))
            tw_seat_signal(seat);
    }
}

/* Returns at a wake-up even if the offer is gone by then: more are likely to follow, so it pays to spin again. */
static void tw_seat_sleep(tw_seat *seat) {
    pthread_mutex_lock(&seat->lock);
    __atomic_store_n(&seat->asleep, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&seat->asleep, __ATOMIC_SEQ_CST) && !tw_seat_is(seat, TW_SEAT_OFFERED))
        pthread_cond_wait(&seat->changed, &seat->lock);
    __atomic_store_n(&seat->asleep, 0, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&seat->lock);
}

/* Accepts an offer if it is still open, and does the seat's part of the loop. */
static void tw_seat_serve(tw_seat *seat, int offer) {
    tw_worker *w = &seat->worker;
    if (!tw_seat_move(seat, offer, TW_SEAT_RUNNING)) return;
    w->call = seat->call;
    w->loop = seat->loop;
    if (offer == TW_SEAT_OFFERED) tw_seat_wake_children(w->loop.seat, w->loop.team);
    if (tw_cpu_mode() != seat->mode) tw_cpu_set_mode(seat->mode);
    seat->task(w, seat->env);
    if (__atomic_exchange_n(&seat->state, TW_SEAT_IDLE, __ATOMIC_SEQ_CST) == TW_SEAT_AWAITED) tw_seat_signal(seat);
}

/* A new thread inherits its creator's CPUs, and OpenMP may have pinned that one to a single core. So before its first
 * call, a host may name the CPUs that helpers are to run on. */
#ifdef CPU_COUNT
static cpu_set_t tw_helper_cpus;
__attribute__((unused)) static void tw_helpers_allow_cpu(int cpu) { CPU_SET(cpu, &tw_helper_cpus); }
static void tw_helper_unpin(void) {
    if (CPU_COUNT(&tw_helper_cpus)) sched_setaffinity(0, sizeof tw_helper_cpus, &tw_helper_cpus);
}
#else
__attribute__((unused)) static void tw_helpers_allow_cpu(int cpu) { (void)cpu; }
static void tw_helper_unpin(void) {}
#endif

static void *tw_helper_main(void *argument) {
    tw_seat *seat = argument;
    tw_helper_unpin();
    for (;;) {
        while (!tw_seat_spin(seat, TW_SEAT_OFFERED)) tw_seat_sleep(seat);
        tw_seat_serve(seat, TW_SEAT_OFFERED);
    }
    return NULL;
}

/* Starts a detached thread that leaves the process's signals to the host's threads. Returns whether it started. */
static int tw_thread_start(void *(*run)(void *), void *argument) {
    static const int own_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGPROF};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof own_signals / sizeof *own_signals; i++) sigdelset(&blocked, own_signals[i]);
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes)) return 0;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, TW_STACK_BYTES);
    pthread_t thread;
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int started = !pthread_create(&thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static void *tw_allocate_lines(size_t size) {
    void *memory;
    return posix_memalign(&memory, 128, size) ? NULL : memset(memory, 0, size);
}

/* Returns how many seats there are, up to `team`: fewer where the system has no more threads to give. */
static int tw_pool_fill(int team, const tw_services *services) {
    while (tw_pool.size < team) {
        tw_seat *seat = tw_allocate_lines(sizeof *seat);
        if (!seat) return tw_pool.size;
        seat->worker.services = services;
        pthread_mutex_init(&seat->lock, NULL);
        pthread_cond_init(&seat->changed, NULL);
        if (tw_pool.size > 0 && !tw_thread_start(tw_helper_main, seat)) {
            free(seat);
            return tw_pool.size;
        }
        tw_pool.seats[tw_pool.size++] = seat;
    }
    return team;
}

static void tw_seat_await(tw_seat *seat, int offer, tw_worker *caller) {
    if (tw_seat_is(seat, offer) && tw_seat_move(seat, offer, TW_SEAT_IDLE)) return;
    if (tw_seat_spin(seat, TW_SEAT_IDLE) || !tw_seat_move(seat, TW_SEAT_RUNNING, TW_SEAT_AWAITED)) return;
    while (!tw_seat_is(seat, TW_SEAT_IDLE)) {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_nsec += TW_POLL_NS;
        deadline.tv_sec += deadline.tv_nsec / 1000000000;
        deadline.tv_nsec %= 1000000000;
        pthread_mutex_lock(&seat->lock);
        if (!tw_seat_is(seat, TW_SEAT_IDLE)) pthread_cond_timedwait(&seat->changed, &seat->lock, &deadline);
        pthread_mutex_unlock(&seat->lock);
        tw_stopped(caller); /* the helper's loop may be endless, and only the caller can poll */
    }
}

/* ---- Sharing a loop ---- */

/* A share counts units of 2^shift iterations, so that both of its ends fit one atomic word. */
static int tw_loop_shift(int64_t count) { return count >> 31 ? 33 - __builtin_clzll((uint64_t)count) : 0; }
static uint64_t tw_loop_units(int64_t count) { return (uint64_t)((count - 1) >> tw_loop_shift(count)) + 1; }

static int tw_share_replace(tw_seat *seat, uint64_t *seen, uint64_t first, uint64_t end) {
    return __atomic_compare_exchange_n(&seat->share, seen, first << 32 | end, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* Makes the back half of somebody's share our own, where others can steal from it in turn. */
static int tw_share_steal(const struct tw_loop *loop) {
    for (int step = 1; step < loop->team; step++) {
        tw_seat *victim = tw_pool.seats[(loop->seat + step) % loop->team];
        uint64_t seen = __atomic_load_n(&victim->share, __ATOMIC_RELAXED);
        for (uint64_t first, end; (first = seen >> 32) < (end = (uint32_t)seen);) {
            uint64_t middle = (first + end) / 2;
            if (!tw_share_replace(victim, &seen, first, middle)) continue;
            __atomic_store_n(&tw_pool.seats[loop->seat]->share, middle << 32 | end, __ATOMIC_RELAXED);
            return 1;
        }
    }
    return 0;
}

static int tw_loop_next(tw_worker *w, int64_t *begin, int64_t *stop) {
    struct tw_loop *loop = &w->loop;
    if (tw_stopped(w)) return 0;
    if (!loop->team) {
        *begin = 0;
        *stop = loop->count;
        loop->count = 0;
        return *stop > 0;
    }
    tw_seat *own = tw_pool.seats[loop->seat];
    int shift = tw_loop_shift(loop->count);
    /* Runs below 1/64 of a share would cost more in traffic than they gain in balance. */
    uint64_t least = (uint32_t)tw_loop_units(loop->count) / (64u * loop->team) + 1;
    do {
        uint64_t seen = __atomic_load_n(&own->share, __ATOMIC_RELAXED);
        for (uint64_t first, end; (first = seen >> 32) < (end = (uint32_t)seen);) {
            uint64_t quarter = (end - first) / 4, next = first + (quarter > least ? quarter : least);
            if (next > end) next = end;
            if (!tw_share_replace(own, &seen, next, end)) continue;
            *begin = (int64_t)(first << shift);
            *stop = next << shift < (uint64_t)loop->count ? (int64_t)(next << shift) : loop->count;
            return 1;
        }
    } while (tw_share_steal(loop));
    return 0;
}

static void tw_loop_offer(tw_worker *w, tw_task *task, const void *env, int64_t count, int team, int offer) {
    uint64_t units = tw_loop_units(count);
    uint32_t mode = tw_cpu_mode();
    /* Every share is in place before the first offer, because whoever accepts may steal at once. */
    for (int i = 0; i < team; i++) {
        tw_seat *seat = tw_pool.seats[i];
        __atomic_store_n(&seat->share, units * i / team << 32 | units * (i + 1) / team, __ATOMIC_RELAXED);
        seat->task = task;
        seat->env = env;
        seat->call = w->call;
        seat->loop = (struct tw_loop){count, team, i};
        seat->mode = mode;
    }
    /* Children first: a parent that wakes them must find their offers made. */
    for (int i = team - 1; i > 0; i--) __atomic_store_n(&tw_pool.seats[i]->state, offer, __ATOMIC_SEQ_CST);
    if (offer == TW_SEAT_OFFERED) tw_seat_wake_children(0, team);
}

/* Does the caller's part of an offered loop, and waits for the rest. */
static void tw_loop_lead(tw_worker *w, int team, int offer) {
    tw_seat *own = tw_pool.seats[0];
    w->loop = own->loop;
    own->task(w, own->env);
    for (int i = 1; i < team; i++) tw_seat_await(tw_pool.seats[i], offer, w);
}

static void tw_loop_share(tw_worker *w, tw_task *task, const void *env, int64_t count, int team) {
    const tw_lender *lender = __atomic_load_n(&tw_current_lender, __ATOMIC_ACQUIRE);
    int offer = lender && lender->is_ready(team) ? TW_SEAT_LENT : TW_SEAT_OFFERED;
    tw_loop_offer(w, task, env, count, team, offer);
    if (offer == TW_SEAT_LENT)
        lender->run(w, team);
    else
        tw_loop_lead(w, team, offer);
}

static int tw_loop_run(tw_worker *w, tw_task *task, const void *env, int64_t count, int threads) {
    struct tw_loop outer = w->loop;
    int team = threads < TW_MAX_THREADS ? threads : TW_MAX_THREADS;
    if (count < team) team = count > 0 ? (int)count : 0;
    int has_pool = team > 1 && w->is_caller && tw_pool_acquire();
    if (has_pool && (team = tw_pool_fill(team, w->services)) > 1) {
        tw_loop_share(w, task, env, count, team);
    } else {
        w->loop = (struct tw_loop){count, 0, 0};
        task(w, env);
    }
    if (has_pool) tw_pool_release();
    w->loop = outer;
    return tw_stopped(w);
}

/* ---- Calls ---- */

static const tw_services tw_all_services = {
    tw_slot_reserve, tw_loop_run, tw_loop_next, tw_call_attend, tw_call_fail, tw_call_print,
};

/* Callers' workers between calls. An exchange takes one or puts it back, so `fork` finds no lock held. */
static tw_worker *tw_spare_workers[TW_MAX_SPARE_WORKERS];

/* The helpers are gone, perhaps in mid-step, so their seats are abandoned and new ones are made on demand. A
 * lender's threads are gone too, and it would wait for them for ever. */
static void tw_pool_after_fork(void) {
    tw_pool.size = tw_pool.busy = 0;
    tw_current_lender = NULL;
}

__attribute__((constructor)) static void tw_pool_watch_forks(void) { pthread_atfork(NULL, NULL, tw_pool_after_fork); }

static tw_worker *tw_worker_take(void) {
    tw_worker *w = NULL;
    for (int i = 0; i < TW_MAX_SPARE_WORKERS && !w; i++)
        w = __atomic_exchange_n(&tw_spare_workers[i], NULL, __ATOMIC_ACQUIRE);
    if (!w && (w = tw_allocate_lines(sizeof *w))) {
        w->services = &tw_all_services;
        w->is_caller = 1;
    }
    return w;
}

static void tw_worker_put_back(tw_worker *w) {
    tw_slots_trim(w, TW_KEPT_BYTES);
    for (int i = 0; i < TW_MAX_SPARE_WORKERS && w; i++)
        w = __atomic_exchange_n(&tw_spare_workers[i], w, __ATOMIC_ACQ_REL);
    if (!w) return;
    tw_slots_trim(w, 0);
    free(w->slots);
    free(w);
}

TW_API int tw_run(tw_call *call, tw_entry *entry, void *const *tensors, const int64_t *geometry,
                  const tw_scalar *scalars) {
    tw_worker *w = tw_worker_take();
    if (!w) return TW_NO_MEMORY;
    if (call->threads < 1) call->threads = 1;
    w->call = call;
    entry(w, tensors, geometry, scalars);
    tw_worker_put_back(w);
    /* If the pool is busy, the call that holds it trims when it ends. */
    if (__atomic_load_n(&tw_helpers_need_trim, __ATOMIC_RELAXED) && tw_pool_acquire()) {
        __atomic_store_n(&tw_helpers_need_trim, 0, __ATOMIC_RELAXED);
        for (int i = 1; i < tw_pool.size; i++) tw_slots_trim(&tw_pool.seats[i]->worker, TW_KEPT_BYTES);
        tw_pool_release();
    }
    return call->status;
}
