/* Helpers for generated loops. Each paragraph is pasted into a kernel only if the kernel names it. */

static inline int64_t tw_least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t tw_most(int64_t a, int64_t b) { return a > b ? a : b; }

/* a - b as a lane number: it cannot wrap. */
static inline int64_t tw_gap(int64_t a, int64_t b) {
    int64_t gap;
    if (__builtin_sub_overflow(a, b, &gap)) return a < b ? -128 : 128;
    return tw_least(tw_most(gap, -128), 128);
}

static inline int tw_add_overflows(int64_t a, int64_t b) { return __builtin_add_overflow(a, b, &a); }

static inline int tw_sub_overflows(int64_t a, int64_t b) { return __builtin_sub_overflow(a, b, &a); }

static inline int tw_mul_overflows(int64_t a, int64_t b) { return __builtin_mul_overflow(a, b, &a); }

/* The least of first + slope * i for i below count; negative if that is negative or wraps. */
static inline int64_t tw_reach(int64_t first, int64_t slope, int64_t count) {
    int64_t last;
    if (first < 0 || __builtin_mul_overflow(slope, count - 1, &last) || __builtin_add_overflow(first, last, &last))
        return -1;
    return tw_least(first, last);
}

/* The length of Python's range. */
static inline int64_t tw_trips(int64_t start, int64_t stop, int64_t step) {
    if (step > 0 && start < stop) return (int64_t)(((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1);
    if (step < 0 && start > stop) return (int64_t)(((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1);
    return 0;
}

/* A count of elements, or -1 if the same product in floating point shows that it has wrapped or cannot fit. */
static inline int64_t tw_elements(int64_t count, double roughly) { return roughly < 0x1p46 ? count : -1; }

/* How many threads to use, for work that would repay `worth` of them. */
static inline int tw_threads_for(tw_worker *worker, double worth) {
    if (worth < 2) return 1;
    return worth < tw_threads(worker) ? (int)worth : tw_threads(worker);
}

/* The size that cuts an extent into the fewest tiles of about `most`, as evenly as multiples of `granule` can. */
static inline int64_t tw_even(int64_t extent, int64_t most, int64_t granule) {
    most = tw_most(most / granule, 1) * granule;
    int64_t size = extent <= most ? tw_most(extent, 1) : (extent - 1) / ((extent - 1) / most + 1) + 1;
    return (size + granule - 1) / granule * granule;
}

/* Shrinks tiles, in the order given, until each thread gets several or an equal number. */
typedef struct { int64_t *size, extent, least, granule; } tw_cut;
static void tw_spread(tw_cut *cuts, int count, int64_t others, int threads) {
    for (int i = 0; i < count;) {
        int64_t tiles = others;
        for (int j = 0; j < count; j++) tiles *= tw_trips(0, cuts[j].extent, *cuts[j].size);
        if (tiles <= 0 || tiles >= 8 * threads || (tiles >= 2 * threads && tiles % threads == 0)) return;
        tw_cut cut = cuts[i];
        int64_t smaller = tw_even(cut.extent, *cut.size - tw_most(cut.granule, *cut.size / 8), cut.granule);
        if (smaller >= cut.least && smaller < *cut.size) *cut.size = smaller;
        else i++;
    }
}

/* The packed copies that one thread has made in one parallel loop, each under the scalars that decide its contents.
   The first `outer` keys belong to the parallel loop, which does not come back to them: when they change, all go. */
enum { TW_MOST_PANELS = 64, TW_MOST_KEYS = 16 };
enum { TW_PANEL_BYTES = 3 << 20 }; /* more would not stay in any cache until it is used again */
typedef struct {
    char *memory;
    int64_t capacity, used;
    int count, latest;
    int64_t keys[TW_MOST_PANELS][TW_MOST_KEYS], at[TW_MOST_PANELS];
} tw_panels;
static inline int tw_same_keys(const int64_t *a, const int64_t *b, int count) {
    while (count && a[count - 1] == b[count - 1]) count--;
    return !count;
}
static void *tw_panel(
    tw_worker *worker, int slot, tw_panels *kept, const int64_t *keys, int outer, int count, int64_t bytes, int *found
) {
    if (kept->count && !tw_same_keys(kept->keys[0], keys, outer)) kept->count = 0;
    for (int i = 0; i < kept->count; i++) {
        int entry = (kept->latest + i) % kept->count;
        *found = tw_same_keys(kept->keys[entry], keys, count);
        if (*found) return kept->memory + kept->at[kept->latest = entry];
    }
    *found = 0;
    if (!kept->count) {
        kept->used = 0;
        kept->capacity = count > outer ? tw_most(bytes, tw_least(bytes * TW_MOST_PANELS, TW_PANEL_BYTES)) : bytes;
        kept->memory = tw_reserve(worker, slot, bytes < 0 ? -1 : kept->capacity, 1);
        if (!kept->memory) return 0;
        TW_POISON(kept->memory, kept->capacity + TW_SLACK_BYTES);
    }
    if (kept->count == TW_MOST_PANELS || bytes < 0 || kept->used + bytes > kept->capacity)
        return tw_reserve(worker, slot + 1, bytes, 1);
    kept->latest = kept->count++;
    for (int i = 0; i < count; i++) kept->keys[kept->latest][i] = keys[i];
    kept->at[kept->latest] = kept->used;
    TW_UNPOISON(kept->memory + kept->used, bytes + TW_SLACK_BYTES);
    kept->used += (bytes + 63) / 64 * 64;
    return kept->memory + kept->at[kept->latest];
}
