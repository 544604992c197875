/* Python's way into the runtime; `bridge.py` is the other half. It follows runtime.h and runtime.c in one
 * translation unit, and needs none of Python's headers. */

/* The words are each array's address as an object, then the geometry, then the scalars. */
typedef struct {
    int64_t entry, print, threads, tensor_count, geometry_count, words[];
} tw_arguments;

typedef struct PyObject PyObject;

typedef struct {
    pthread_t caller;
    PyObject *print;
} tw_context;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *, PyObject *const *, intptr_t);
    int flags;
    const char *doc;
} tw_method_def;

/* Functions of Python's stable ABI, in the order of `_PYTHON_API` in bridge.py. C calls Python through these, because a
 * cffi callback needs memory that is both writable and executable, which a hardened process may not have. */
typedef struct {
    int (*PyGILState_Ensure)(void);
    void (*PyGILState_Release)(int);
    int (*Py_AddPendingCall)(int (*)(void *), void *);
    int (*PyErr_CheckSignals)(void);
    void (*PyErr_Fetch)(PyObject **, PyObject **, PyObject **);
    void (*PyErr_NormalizeException)(PyObject **, PyObject **, PyObject **);
    int (*PyException_SetTraceback)(PyObject *, PyObject *);
    PyObject *(*PyObject_CallFunction)(PyObject *, const char *, ...);
    void (*Py_DecRef)(PyObject *);
    void (*Py_IncRef)(PyObject *);
    PyObject *(*Py_BuildValue)(const char *, ...);
    char *(*PyBytes_AsString)(PyObject *);
    PyObject *(*PyBytes_FromStringAndSize)(const char *, intptr_t);
    PyObject *(*PyCFunction_NewEx)(tw_method_def *, PyObject *, PyObject *);
    void *(*PyCapsule_GetPointer)(PyObject *, const char *);
    PyObject *(*PyDict_GetItemWithError)(PyObject *, PyObject *);
    int (*PyDict_Next)(PyObject *, intptr_t *, PyObject **, PyObject **);
    void (*PyErr_Clear)(void);
    PyObject *(*PyErr_Occurred)(void);
    void (*PyEval_RestoreThread)(void *);
    void *(*PyEval_SaveThread)(void);
    double (*PyFloat_AsDouble)(PyObject *);
    long long (*PyLong_AsLongLongAndOverflow)(PyObject *, int *);
    unsigned long long (*PyLong_AsUnsignedLongLong)(PyObject *);
    PyObject *(*PyLong_FromLongLong)(long long);
    PyObject *(*PyObject_CallFunctionObjArgs)(PyObject *, ...);
    PyObject *(*PyObject_CallNoArgs)(PyObject *);
    PyObject *(*PyObject_CallObject)(PyObject *, PyObject *);
    PyObject *(*PySequence_Tuple)(PyObject *);
    PyObject *(*PyTuple_GetItem)(PyObject *, intptr_t);
    PyObject *(*PyTuple_New)(intptr_t);
    int (*PyTuple_SetItem)(PyObject *, intptr_t, PyObject *);
    intptr_t (*PyTuple_Size)(PyObject *);
} tw_python_api;

static struct {
    tw_python_api api;
    size_t data_offset;       /* of the data pointer in a NumPy array */
    PyObject *keep_exception; /* takes the calling thread and an exception; written in C, so no signal interrupts it */
} tw_python;

static _Thread_local struct tw_failure tw_last_failure;
static _Thread_local int tw_is_main_thread;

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

/* Python runs a pending call on the thread that handles signals. `threading` cannot name that one under gevent. */
static int tw_ticker_note_main_thread(void *unused) {
    (void)unused;
    tw_is_main_thread = 1;
    return 0;
}

static void tw_ticker_after_fork(void) {
    if (!tw_is_main_thread) tw_ticker.serial = 0;
    tw_is_main_thread = 1;
    tw_ticker.awake = 0;
}

/* ---- From C to Python ---- */

/* An exception cannot cross a kernel, so it is put by until the kernel has stopped. This needs the GIL. */
static void tw_keep_exception(const tw_context *context) {
    const tw_python_api *api = &tw_python.api;
    PyObject *type, *exception, *traceback;
    api->PyErr_Fetch(&type, &exception, &traceback);
    api->PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback) api->PyException_SetTraceback(exception, traceback);
    unsigned long long caller = (uintptr_t)context->caller;
    api->Py_DecRef(api->PyObject_CallFunction(tw_python.keep_exception, "KO", caller, exception));
    api->Py_DecRef(type);
    api->Py_DecRef(exception);
    api->Py_DecRef(traceback);
}

static int tw_forward_poll(tw_call *call) {
    const tw_python_api *api = &tw_python.api;
    int gil = api->PyGILState_Ensure();
    int raised = api->PyErr_CheckSignals() != 0;
    if (raised) tw_keep_exception(call->context);
    api->PyGILState_Release(gil);
    return raised;
}

static int tw_forward_print(tw_call *call, int site, const void *const *data, const int64_t *shapes) {
    const tw_python_api *api = &tw_python.api;
    const tw_context *context = call->context;
    unsigned long long data_address = (uintptr_t)data, shapes_address = (uintptr_t)shapes;
    int gil = api->PyGILState_Ensure();
    PyObject *result = api->PyObject_CallFunction(context->print, "iKK", site, data_address, shapes_address);
    int raised = !result;
    if (raised) tw_keep_exception(context);
    api->Py_DecRef(result);
    api->PyGILState_Release(gil);
    return raised;
}

/* ---- From Python to C ---- */

void tw_python_start(const tw_python_api *api, size_t data_offset, PyObject *keep_exception) {
    tw_python.api = *api;
    tw_python.data_offset = data_offset;
    tw_python.keep_exception = keep_exception;
    pthread_atfork(NULL, NULL, tw_ticker_after_fork);
    int gil = api->PyGILState_Ensure();
    api->Py_AddPendingCall(tw_ticker_note_main_thread, NULL);
    api->PyGILState_Release(gil);
}

/* Runs without the GIL. `entry` and `print` are the addresses of the kernel and of a Python function. */
static int tw_python_run(int64_t entry, int64_t print, int64_t threads, void *const *tensors, const int64_t *geometry,
                         const tw_scalar *scalars) {
    tw_context context = {pthread_self(), (PyObject *)(intptr_t)print};
    /* A signal handler or a `print` may itself call a kernel, while the ticker's call is taken. */
    int watched = tw_is_main_thread && __atomic_load_n(&tw_ticker.serial, __ATOMIC_RELAXED) % 2 == 0;
    struct tw_failure failure;
    tw_call unwatched, *call = watched ? &tw_ticker.call : &unwatched;
    __atomic_store_n(&call->alert, 0, __ATOMIC_RELAXED);
    call->status = TW_OK;
    call->threads = (int)threads;
    call->context = &context;
    call->poll = tw_forward_poll;
    call->print = tw_forward_print;
    call->failure = &failure;

    if (watched) tw_ticker_begin_call();
    int status = tw_run(call, (tw_entry *)(intptr_t)entry, tensors, geometry, scalars);
    if (watched) __atomic_fetch_add(&tw_ticker.serial, 1, __ATOMIC_SEQ_CST);
    if (status == TW_FAILED) tw_last_failure = failure;
    return status;
}

int tw_python_call(const tw_arguments *arguments) {
    void *tensors[arguments->tensor_count + 1];
    for (int64_t i = 0; i < arguments->tensor_count; i++)
        tensors[i] = *(void **)((uintptr_t)arguments->words[i] + tw_python.data_offset);
    const int64_t *geometry = arguments->words + arguments->tensor_count;
    const tw_scalar *scalars = (const tw_scalar *)(geometry + arguments->geometry_count);
    return tw_python_run(arguments->entry, arguments->print, arguments->threads, tensors, geometry, scalars);
}

const struct tw_failure *tw_python_failure(void) { return &tw_last_failure; }

uintptr_t tw_python_thread(void) { return (uintptr_t)pthread_self(); }
