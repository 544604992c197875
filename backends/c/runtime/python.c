/* Python's way into the runtime; `bridge.py` is the other half. It follows runtime.h and runtime.c in one
 * translation unit, and needs none of Python's headers. */

/* What stays the same for every call of one Runner. */
typedef struct {
    int64_t entry, prints, tensor_count, geometry[];
} tw_plan;

/* The words are each array's address as an object, then the scalars. */
typedef struct {
    int64_t plan, threads;
    tw_scalar words[];
} tw_request;

typedef int tw_python_poll(void);
typedef int tw_python_print(uintptr_t caller, intptr_t prints, int site, const void *data, const void *shapes);

typedef struct {
    pthread_t caller;
    const tw_plan *plan;
} tw_context;

static struct {
    pthread_t main_thread;
    size_t data_offset; /* of the data pointer in a NumPy array */
    tw_python_poll *poll;
    tw_python_print *print;
} tw_python;

static _Thread_local struct tw_failure tw_last_failure;

/* ---- Signals ----
 * Python's own C handler only notes a signal; the main thread must run some Python for it to take effect. So a ticker
 * asks a long call on the main thread to do that. No handler is installed, and whichever the host has set decides. */

enum { TW_TICK_NS = 40 * 1000 * 1000, TW_IDLE_TICKS = 25 };

static struct {
    tw_call call;    /* the main thread's; static, so that a late request does no harm */
    uint64_t serial; /* odd while that call runs */
    int awake;
} tw_ticker;

/* Ends once calls have ceased, so that an idle process is never woken. */
static void *tw_ticker_main(void *unused) {
    uint64_t before = 0;
    for (int idle = 0;;) {
        nanosleep(&(struct timespec){0, TW_TICK_NS}, NULL);
        uint64_t serial = __atomic_load_n(&tw_ticker.serial, __ATOMIC_SEQ_CST);
        if (serial == before && serial % 2) tw_request_poll(&tw_ticker.call);
        idle = serial == before && serial % 2 == 0 ? idle + 1 : 0;
        before = serial;
        if (idle < TW_IDLE_TICKS) continue;
        /* A call that starts now either sees the flag down and starts another ticker, or is seen here. */
        __atomic_store_n(&tw_ticker.awake, 0, __ATOMIC_SEQ_CST);
        if (__atomic_load_n(&tw_ticker.serial, __ATOMIC_SEQ_CST) == serial) return unused;
        if (__atomic_exchange_n(&tw_ticker.awake, 1, __ATOMIC_SEQ_CST)) return unused;
    }
}

static void tw_ticker_begin_call(void) {
    __atomic_fetch_add(&tw_ticker.serial, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&tw_ticker.awake, __ATOMIC_SEQ_CST) || __atomic_exchange_n(&tw_ticker.awake, 1, __ATOMIC_SEQ_CST))
        return;
    if (!tw_thread_start(tw_ticker_main, NULL)) __atomic_store_n(&tw_ticker.awake, 0, __ATOMIC_SEQ_CST);
}

static void tw_ticker_after_fork(void) {
    if (!pthread_equal(pthread_self(), tw_python.main_thread)) tw_ticker.serial = 0;
    tw_python.main_thread = pthread_self();
    tw_ticker.awake = 0;
}

/* ---- Calls ---- */

static int tw_forward_poll(tw_call *call) {
    (void)call;
    return tw_python.poll();
}

static int tw_forward_print(tw_call *call, int site, const void *const *data, const int64_t *shapes) {
    const tw_context *context = call->context;
    return tw_python.print((uintptr_t)context->caller, context->plan->prints, site, data, shapes);
}

void tw_python_start(uintptr_t main_thread, size_t data_offset, tw_python_poll *poll, tw_python_print *print) {
    tw_python.main_thread = (pthread_t)main_thread;
    tw_python.data_offset = data_offset;
    tw_python.poll = poll;
    tw_python.print = print;
    pthread_atfork(NULL, NULL, tw_ticker_after_fork);
}

int tw_python_call(const tw_request *request) {
    const tw_plan *plan = (const tw_plan *)(intptr_t)request->plan;
    void *tensors[plan->tensor_count + 1];
    for (int64_t i = 0; i < plan->tensor_count; i++)
        tensors[i] = *(void **)(uintptr_t)(request->words[i].u64 + tw_python.data_offset);

    tw_context context = {pthread_self(), plan};
    /* A signal handler or a `print` may itself call a kernel, while the ticker's call is taken. */
    int watched = pthread_equal(context.caller, tw_python.main_thread) &&
                  __atomic_load_n(&tw_ticker.serial, __ATOMIC_RELAXED) % 2 == 0;
    struct tw_failure failure;
    tw_call unwatched, *call = watched ? &tw_ticker.call : &unwatched;
    __atomic_store_n(&call->alert, 0, __ATOMIC_RELAXED);
    call->status = TW_OK;
    call->threads = (int)request->threads;
    call->context = &context;
    call->poll = tw_forward_poll;
    call->print = tw_forward_print;
    call->failure = &failure;

    if (watched) tw_ticker_begin_call();
    tw_entry *entry = (tw_entry *)(intptr_t)plan->entry;
    int status = tw_run(call, entry, tensors, plan->geometry, request->words + plan->tensor_count);
    if (watched) __atomic_fetch_add(&tw_ticker.serial, 1, __ATOMIC_SEQ_CST);
    if (status == TW_FAILED) tw_last_failure = failure;
    return status;
}

const struct tw_failure *tw_python_failure(void) { return &tw_last_failure; }
