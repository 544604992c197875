/* Borrows the threads of the host's OpenMP runtime. They spin for milliseconds after each of the host's jobs, so the
 * pool's own helpers would find the cores taken. This follows runtime.c in one translation unit. */

enum {
    TW_LOAN_NS = 100 * 1000 * 1000,
    /* OpenMP waits for every thread, even one that a busy machine has not scheduled. After such a stall the pool's
     * helpers, who are never waited for, take over for long enough that stalls stay a small share of the time. */
    TW_STALL_NS = 500 * 1000,
    TW_REST_PER_STALL = 16,
};

typedef void tw_openmp_parallel(void (*member)(void *), void *argument, unsigned threads, unsigned flags);

static struct {
    tw_openmp_parallel *parallel;
    int (*thread_number)(void);
    int (*thread_count)(void);
    int64_t loan_end; /* 0 once that has passed, to spare later loops the clock */
    int64_t rest_end;
} tw_openmp;

typedef struct {
    tw_worker *caller;
    int team;
    int64_t working_ns;
} tw_openmp_job;

static int tw_openmp_is_ready(int team) {
    int64_t end = __atomic_load_n(&tw_openmp.loan_end, __ATOMIC_RELAXED);
    if (!end) return 0;
    int64_t now = tw_clock_ns();
    if (now > end) __atomic_compare_exchange_n(&tw_openmp.loan_end, &end, 0, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return now <= end && now > tw_openmp.rest_end && tw_openmp.thread_count() >= team;
}

static void tw_openmp_member(void *argument) {
    tw_openmp_job *job = argument;
    int index = tw_openmp.thread_number();
    if (index == 0) {
        int64_t start = tw_clock_ns();
        tw_loop_lead(job->caller, job->team, TW_SEAT_LENT);
        job->working_ns = tw_clock_ns() - start;
    } else if (index < job->team) {
        uint32_t mode = tw_cpu_mode();
        tw_seat_serve(tw_pool.seats[index], TW_SEAT_LENT);
        if (tw_cpu_mode() != mode) tw_cpu_set_mode(mode);
    }
}

static void tw_openmp_run(tw_worker *caller, int team) {
    tw_openmp_job job = {caller, team, 0};
    int64_t start = tw_clock_ns();
    /* 0 asks for the usual team. For a smaller one, OpenMP would end threads that the host needs again at once. */
    tw_openmp.parallel(tw_openmp_member, &job, 0, 0);
    int64_t now = tw_clock_ns(), waited = now - start - job.working_ns;
    if (waited > TW_STALL_NS) tw_openmp.rest_end = now + TW_REST_PER_STALL * waited;
}

void tw_openmp_start(tw_openmp_parallel *parallel, int (*thread_number)(void), int (*thread_count)(void)) {
    static const tw_lender lender = {tw_openmp_is_ready, tw_openmp_run};
    tw_openmp.parallel = parallel;
    tw_openmp.thread_number = thread_number;
    tw_openmp.thread_count = thread_count;
    __atomic_store_n(&tw_current_lender, &lender, __ATOMIC_RELEASE);
}

void tw_openmp_borrow(void) { __atomic_store_n(&tw_openmp.loan_end, tw_clock_ns() + TW_LOAN_NS, __ATOMIC_RELAXED); }

void tw_openmp_allow_cpu(int cpu) { tw_helpers_allow_cpu(cpu); }
