/* What Python does around a kernel, for an exported one: checks the arguments, prints, and words the errors. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

enum { TW_INPUT, TW_MUT, TW_OUTPUT };

/* Generated code assumes that offsets are far from wrapping. */
#define TW_MOST_BYTES ((int64_t)1 << 47)

/* Each table ends with a row of zeros. */
typedef struct {
    const char *name;
    int role, element_bytes, rank;
    const int64_t *blocks; /* memory covers each dimension up to a multiple of this */
} tw_operand;

/* In `text`, %07i is the failure's value number 7, read as the kind i, and %% is a percent sign. */
typedef struct {
    int status, line;
    const char *text;
} tw_message;

/* A `print` is a run of these: some text, and then a value, unless `kind` is null. */
typedef struct {
    const char *text;
    const char *kind;
    int rank;
} tw_printed;

typedef struct {
    tw_entry *entry;
    int (*solve)(int64_t *extents, tw_scalar *scalars, struct tw_failure *failure);
    const tw_operand *operands;
    const tw_message *messages;
    const tw_printed *const *prints;
} tw_exported;

/* ---- Text ---- */

/* Kinds: b for bool, i and u for 64 bits, I and U for 32, f for float, d for double. Returns the size of one. */
static int tw_kind_bytes(char kind) {
    if (kind == 'b') return 1;
    return strchr("IUf", kind) ? 4 : 8;
}

static void tw_spell(char text[32], char kind, const void *element) {
    union { uint8_t b; int32_t I32; uint32_t U32; int64_t i; uint64_t u; float f; double d; } value;
    memcpy(&value, element, tw_kind_bytes(kind));
    if (kind == 'b') snprintf(text, 32, "%s", value.b ? "True" : "False");
    else if (kind == 'i' || kind == 'I') snprintf(text, 32, "%" PRId64, kind == 'i' ? value.i : value.I32);
    else if (kind == 'u' || kind == 'U') snprintf(text, 32, "%" PRIu64, kind == 'u' ? value.u : value.U32);
    else {
        double number = kind == 'f' ? value.f : value.d;
        for (int digits = 6; digits <= 17; digits++) { /* the fewest that read back */
            snprintf(text, 32, "%.*g", digits, number != number ? __builtin_fabs(number) : number);
            if ((kind == 'f' ? strtof(text, NULL) : strtod(text, NULL)) == number) break;
        }
        if (!text[strspn(text, "-0123456789")]) strcat(text, ".0");
    }
}

static void tw_print_tile(const char *element, char kind, int rank, const int64_t *shape) {
    char text[32];
    if (!rank) {
        tw_spell(text, kind, element);
        fputs(text, stdout);
        return;
    }
    fputs("[", stdout);
    for (int64_t i = 0; i < shape[0]; i++) {
        if (i) fputs(", ", stdout);
        tw_print_tile(element + i * shape[1] * tw_kind_bytes(kind), kind, rank - 1, shape + 2);
    }
    fputs("]", stdout);
}

static int tw_export_print(tw_call *call, int site, const void *const *data, const int64_t *shapes) {
    const tw_exported *kernel = call->context;
    flockfile(stdout);
    for (const tw_printed *item = kernel->prints[site];; shapes += 2 * item++->rank) {
        fputs(item->text, stdout);
        if (!item->kind) break;
        tw_print_tile(*data++, *item->kind, item->rank, shapes);
    }
    funlockfile(stdout);
    return 0;
}

__attribute__((format(printf, 2, 3))) static void tw_append(tilewright_error *error, const char *format, ...) {
    size_t used = strlen(error->message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message + used, sizeof error->message - used, format, arguments);
    va_end(arguments);
}

static int tw_report(const tw_exported *kernel, const struct tw_failure *failure, tilewright_error *error) {
    const tw_message *message = &kernel->messages[failure->site];
    error->line = message->line;
    for (const char *at = message->text; *at; at++) {
        if (*at != '%' || *++at == '%') {
            tw_append(error, "%c", *at);
            continue;
        }
        char text[32];
        int64_t value = failure->values[10 * (at[0] - '0') + at[1] - '0'];
        uint8_t truth = value != 0;
        at += 2;
        tw_spell(text, *at, *at == 'b' ? (void *)&truth : &value);
        tw_append(error, "%s", text);
    }
    return message->status;
}

static int tw_refuse(tilewright_error *error, int status, const tw_operand *operand, const char *complaint) {
    tw_append(error, "%s: %s %s", status == TILEWRIGHT_SHAPE_ERROR ? "ShapeError" : "LayoutError", operand->name,
              complaint);
    return status;
}

static void tw_append_shape(tilewright_error *error, const int64_t *shape, int rank) {
    for (int d = 0; d < rank; d++) tw_append(error, "%s%" PRId64 "%s", d ? ", " : "(", shape[d], d + 1 < rank ? "" : ")");
}

/* ---- Checks ---- */

/* The bytes that a tensor takes, padding included, or -1 if a size is negative or the sizes are too large. */
static int64_t tw_operand_bytes(const tw_operand *operand, const int64_t *shape) {
    int64_t bytes = operand->element_bytes, is_empty = 0;
    for (int d = 0; d < operand->rank; d++) {
        if (shape[d] < 0 || shape[d] > TW_MOST_BYTES) return -1;
        int64_t block = operand->blocks[d], padded = (shape[d] + block - 1) / block * block;
        is_empty |= !padded;
        if (padded && (__builtin_mul_overflow(bytes, padded, &bytes) || bytes > TW_MOST_BYTES)) return -1;
    }
    return is_empty ? 0 : bytes;
}

/* Fills `extents` with every tensor's shape: the inputs' as given, and the outputs' as they follow from those. */
static int tw_export_solve(const tw_exported *kernel, const int64_t *const *shapes, tw_scalar *scalars,
                           int64_t *extents, tilewright_error *error) {
    const tw_operand *operands = kernel->operands;
    error->line = error->message[0] = 0;
    for (int t = 0, first = 0; operands[t].name; first += operands[t++].rank) {
        if (operands[t].rank && !shapes[t]) return tw_refuse(error, TILEWRIGHT_SHAPE_ERROR, &operands[t], "has no shape");
        if (operands[t].role == TW_OUTPUT) continue;
        for (int d = 0; d < operands[t].rank; d++) extents[first + d] = shapes[t][d];
        if (tw_operand_bytes(&operands[t], extents + first) < 0) {
            tw_refuse(error, TILEWRIGHT_SHAPE_ERROR, &operands[t], "cannot have the shape ");
            tw_append_shape(error, extents + first, operands[t].rank);
            return TILEWRIGHT_SHAPE_ERROR;
        }
    }
    struct tw_failure failure;
    if (kernel->solve(extents, scalars, &failure)) return tw_report(kernel, &failure, error);
    for (int t = 0, first = 0; operands[t].name; first += operands[t++].rank)
        if (tw_operand_bytes(&operands[t], extents + first) < 0) {
            tw_refuse(error, TILEWRIGHT_SHAPE_ERROR, &operands[t], "would be too large: ");
            tw_append_shape(error, extents + first, operands[t].rank);
            return TILEWRIGHT_SHAPE_ERROR;
        }
    return TILEWRIGHT_OK;
}

static int tw_export_check(const tw_operand *operands, void *const *data, const int64_t *const *shapes,
                           const int64_t *extents, tilewright_error *error) {
    for (int t = 0; operands[t].name; extents += operands[t++].rank) {
        const tw_operand *operand = &operands[t];
        if (operand->rank && memcmp(shapes[t], extents, operand->rank * sizeof *extents)) {
            tw_refuse(error, TILEWRIGHT_SHAPE_ERROR, operand, "must have the shape ");
            tw_append_shape(error, extents, operand->rank);
            tw_append(error, ", and got ");
            tw_append_shape(error, shapes[t], operand->rank);
            return TILEWRIGHT_SHAPE_ERROR;
        }
        uint64_t start = (uintptr_t)data[t], bytes = tw_operand_bytes(operand, extents);
        if (!bytes) continue;
        if (!start) return tw_refuse(error, TILEWRIGHT_LAYOUT_ERROR, operand, "is a null pointer");
        if (start % operand->element_bytes)
            return tw_refuse(error, TILEWRIGHT_LAYOUT_ERROR, operand, "is not aligned to the size of its elements");
        for (int u = 0; u < t; u++) {
            uint64_t other = (uintptr_t)data[u], other_bytes = tw_operand_bytes(&operands[u], shapes[u]);
            int written = operand->role != TW_INPUT || operands[u].role != TW_INPUT;
            if (written && other_bytes && start < other + other_bytes && other < start + bytes) {
                tw_refuse(error, TILEWRIGHT_LAYOUT_ERROR, operand, "overlaps ");
                tw_append(error, "%s", operands[u].name);
                return TILEWRIGHT_LAYOUT_ERROR;
            }
        }
    }
    return TILEWRIGHT_OK;
}

/* ---- Threads ---- */

#ifdef CPU_COUNT
/* These are null unless the program has an OpenMP runtime. */
extern int omp_get_num_places(void) __attribute__((weak));
extern int omp_get_place_num_procs(int place) __attribute__((weak));
extern void omp_get_place_proc_ids(int place, int *cpus) __attribute__((weak));

/* OpenMP may have pinned this thread to one of its places. The process's CPUs are then those of all the places. */
static int tw_count_cpus(void) {
    for (int place = 0; omp_get_num_places && place < omp_get_num_places(); place++) {
        int count = omp_get_place_num_procs(place), cpus[count + 1];
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < count; i++) tw_helpers_allow_cpu(cpus[i]);
    }
    cpu_set_t allowed = tw_helper_cpus;
    if (CPU_COUNT(&allowed) || !sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}
#else
static int tw_count_cpus(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }
#endif

static pthread_once_t tw_threads_found = PTHREAD_ONCE_INIT;
static int tw_usual_threads;

static void tw_find_threads(void) {
    const char *setting = getenv("OMP_NUM_THREADS");
    long wanted = setting ? strtol(setting, NULL, 10) : 0;
    tw_usual_threads = tw_count_cpus();
    if (wanted > 0) tw_usual_threads = wanted < TW_MAX_THREADS ? (int)wanted : TW_MAX_THREADS;
}

/* ---- Calls ---- */

static int tw_export_shapes(const tw_exported *kernel, const int64_t *const *shapes, tw_scalar *scalars,
                            int64_t *extents, tilewright_error *error) {
    tilewright_error unread;
    const tw_operand *operands = kernel->operands;
    int status = tw_export_solve(kernel, shapes, scalars, extents, error ? error : &unread);
    for (int t = 0; !status && operands[t].name; extents += operands[t++].rank)
        for (int d = 0; operands[t].role == TW_OUTPUT && d < operands[t].rank; d++)
            ((int64_t *)shapes[t])[d] = extents[d];
    return status;
}

static int tw_export_run(const tw_exported *kernel, void *const *data, const int64_t *const *shapes,
                         tw_scalar *scalars, int64_t *extents, int threads, tilewright_error *error) {
    tilewright_error unread;
    if (!error) error = &unread;
    int status = tw_export_solve(kernel, shapes, scalars, extents, error);
    if (status || (status = tw_export_check(kernel->operands, data, shapes, extents, error))) return status;

    struct tw_failure failure = {0};
    tw_call call = {.context = (void *)kernel, .print = tw_export_print, .failure = &failure};
    pthread_once(&tw_threads_found, tw_find_threads);
    if (threads <= 0) threads = tw_usual_threads;
    call.threads = threads < TW_MAX_THREADS ? threads : TW_MAX_THREADS;
    status = tw_run(&call, kernel->entry, data, extents, scalars);
    if (status == TW_OK) return TILEWRIGHT_OK;
    if (status == TW_FAILED) return tw_report(kernel, &failure, error);
    tw_append(error, "MemoryError: the kernel's temporary tensors do not fit in memory");
    return TILEWRIGHT_NO_MEMORY;
}
