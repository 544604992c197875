/* An entry point that runs other entry points, one after the other. `sequence.py` is the other half.
 *
 * The only tensor lists the launches, and ends with a 0. Each is its entry point, the counts of its tensors, geometry
 * and scalars, a base and an offset for each tensor, and then the geometry and the scalars. A base is a position in
 * this call's scalars, which are addresses. */

enum { TW_ENTRY, TW_TENSOR_COUNT, TW_GEOMETRY_COUNT, TW_SCALAR_COUNT, TW_FIRST_TENSOR };

int tw_kernel(tw_worker *worker, void *const *own, const int64_t *most_threads, const tw_scalar *bases) {
    if (worker->call->threads > *most_threads) worker->call->threads = (int)*most_threads;
    const int64_t *launch = own[0];
    for (int64_t number = 0; launch[TW_ENTRY]; number++) {
        void *tensors[launch[TW_TENSOR_COUNT] + 1];
        const int64_t *words = launch + TW_FIRST_TENSOR;
        for (int64_t i = 0; i < launch[TW_TENSOR_COUNT]; i++, words += 2)
            tensors[i] = (void *)(intptr_t)(bases[words[0]].i64 + words[1]);
        const int64_t *scalars = words + launch[TW_GEOMETRY_COUNT];
        ((tw_entry *)(intptr_t)launch[TW_ENTRY])(worker, tensors, words, (const tw_scalar *)scalars);
        if (tw_stopped(worker)) {
            if (worker->call->status == TW_FAILED) worker->call->failure->site |= number << 32;
            return 1;
        }
        launch = scalars + launch[TW_SCALAR_COUNT];
    }
    return 0;
}
