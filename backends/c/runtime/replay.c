/* Repeats a recorded call without running Python; `replay.py` is the other half, and describes a recording.
 * This follows python.c and openmp.c in one translation unit. All of it runs with the GIL, except kernels and copies. */

/* A call or a recording that needs more than these takes the long way. As in replay.py. */
enum { TW_MAX_TAGS = 256, TW_MAX_FORMULAS = 2048, TW_MAX_SLOTS = 256, TW_MAX_TENSOR_TYPES = 4 };
enum { TW_MAX_INPUTS = 512, TW_MAX_OPERANDS = 256 };

/* What follows an object's header in a NumPy array. */
typedef struct {
    char *data;
    int rank;
    const int64_t *shape, *strides;
    PyObject *base, *dtype;
    int flags;
} tw_numpy_array;
enum { TW_NUMPY_ALIGNED_SHIFT = 8, TW_NUMPY_ALIGNED_AND_WRITEABLE = 0x500 };

/* DLPack's `DLTensor`, and the function of its exchange API that fills one. */
typedef struct {
    char *data;
    int32_t device_type, device_id, rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} tw_dltensor;
typedef int tw_dltensor_reader(PyObject *, tw_dltensor *);

/* In the order of `Runtime.start_replay`. */
typedef struct {
    PyObject *none, *yes, *no, *not_implemented;
    PyObject *array_type, *int_type, *float_type, *str_type, *tuple_type, *list_type;
    PyObject *settings; /* a tuple of functions, whose results every call depends on */
    PyObject *split;    /* gives any other object as a tuple of a token and its parts, or None */
} tw_known_objects;

static struct {
    tw_known_objects known;
    int tensor_type_count;
    struct {
        PyObject *type;
        tw_dltensor_reader *read;
    } tensor_types[TW_MAX_TENSOR_TYPES];
} tw_replay;

#define PY(function) tw_python.api.Py##function
/* Copies of these would only slow the first build. */
#define TW_SHARED static __attribute__((noinline))

/* One call. Tags and tokens make up its kind, and it owns a reference to each token and slot. */
typedef struct {
    int tag_count, token_count, input_count, slot_count, has_foreign_tensor;
    char tags[TW_MAX_TAGS + 8]; /* one value adds at most 4 */
    PyObject *tokens[2 * TW_MAX_TAGS];
    struct {
        PyObject *object;
        void *data; /* of an array or tensor */
    } slots[TW_MAX_SLOTS];
    int64_t values[TW_MAX_FORMULAS]; /* the inputs, then the other formulas */
} tw_frame;

enum { TW_RAISED = -1, TW_DECLINED, TW_DONE };

/* ---- Reading the arguments. `Trace.stand_in` visits them in the same order. ---- */

static PyObject *tw_type_of(PyObject *object) { return ((PyObject **)((char *)object + tw_python.data_offset))[-1]; }

static tw_numpy_array *tw_as_array(PyObject *object) { return (void *)((char *)object + tw_python.data_offset); }

TW_SHARED int tw_read_dltensor(PyObject *object, tw_dltensor *tensor) {
    for (int i = 0; i < tw_replay.tensor_type_count; i++) {
        if (tw_replay.tensor_types[i].type != tw_type_of(object)) continue;
        if (tw_replay.tensor_types[i].read(object, tensor) == 0) {
            if (tensor->data) tensor->data += tensor->byte_offset;
            return TW_DONE;
        }
        PY(Err_Clear)(); /* the long way says what is wrong with it */
    }
    return TW_DECLINED;
}

TW_SHARED int tw_add_token(tw_frame *frame, char tag, PyObject *token) {
    PY(_IncRef)(token);
    frame->tags[frame->tag_count++] = tag;
    frame->tokens[frame->token_count++] = token;
    return TW_DONE;
}

static int tw_add_input(tw_frame *frame, char tag, int64_t value) {
    frame->tags[frame->tag_count++] = tag;
    frame->values[frame->input_count++] = value;
    return TW_DONE;
}

TW_SHARED void tw_add_slot(tw_frame *frame, PyObject *object, void *data) {
    PY(_IncRef)(object);
    frame->slots[frame->slot_count].object = object;
    frame->slots[frame->slot_count++].data = data;
}

/* The inputs are the address, then each axis's size and stride. */
TW_SHARED int tw_add_memory(tw_frame *frame, PyObject *object, char *data, int rank, const int64_t *shape,
                            const int64_t *strides) {
    if (!data || (rank && !strides) || frame->input_count + 2 * rank >= TW_MAX_INPUTS) return TW_DECLINED;
    tw_add_slot(frame, object, data);
    tw_add_input(frame, (char)rank, (int64_t)(intptr_t)data);
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == 0) return TW_DECLINED;
        frame->values[frame->input_count++] = shape[axis];
        frame->values[frame->input_count++] = strides[axis];
    }
    return TW_DONE;
}

static int tw_read_integer(tw_frame *frame, PyObject *object) {
    int overflow;
    int64_t value = PY(Long_AsLongLongAndOverflow)(object, &overflow);
    if (!overflow) return tw_add_input(frame, 'i', value);
    value = (int64_t)PY(Long_AsUnsignedLongLong)(object);
    if (!PY(Err_Occurred)()) return tw_add_input(frame, 'u', value);
    PY(Err_Clear)();
    return TW_DECLINED;
}

static int tw_read(tw_frame *frame, PyObject *object);

TW_SHARED int tw_read_items(tw_frame *frame, PyObject *tuple, intptr_t first) {
    int status = TW_DONE;
    for (intptr_t i = first, count = PY(Tuple_Size)(tuple); i < count && status == TW_DONE; i++)
        status = tw_read(frame, PY(Tuple_GetItem)(tuple, i));
    if (frame->tag_count >= TW_MAX_TAGS) return status == TW_RAISED ? status : TW_DECLINED;
    frame->tags[frame->tag_count++] = ')';
    return status;
}

static int tw_read_parts(tw_frame *frame, PyObject *object) {
    PyObject *parts = PY(Object_CallFunctionObjArgs)(tw_replay.known.split, object, NULL);
    if (!parts) return TW_RAISED;
    int status = TW_DECLINED;
    if (parts != tw_replay.known.none) {
        tw_add_slot(frame, object, NULL);
        tw_add_token(frame, '{', PY(Tuple_GetItem)(parts, 0));
        status = tw_read_items(frame, parts, 1);
    }
    PY(_DecRef)(parts);
    return status;
}

static int tw_read(tw_frame *frame, PyObject *object) {
    const tw_known_objects *known = &tw_replay.known;
    if (frame->tag_count >= TW_MAX_TAGS || frame->input_count >= TW_MAX_INPUTS || frame->slot_count >= TW_MAX_SLOTS)
        return TW_DECLINED;
    PyObject *type = tw_type_of(object);
    if (type == known->array_type) {
        const tw_numpy_array *array = tw_as_array(object);
        tw_add_token(frame, 'a', array->dtype);
        frame->tags[frame->tag_count++] = (char)((array->flags & TW_NUMPY_ALIGNED_AND_WRITEABLE) >> TW_NUMPY_ALIGNED_SHIFT);
        return tw_add_memory(frame, object, array->data, array->rank, array->shape, array->strides);
    }
    if (object == known->none || object == known->yes || object == known->no || type == known->str_type)
        return tw_add_token(frame, 'o', object);
    if (type == known->int_type) return tw_read_integer(frame, object);
    if (type == known->float_type) return tw_add_input(frame, 'f', (tw_scalar){.f64 = PY(Float_AsDouble)(object)}.i64);
    if (type == known->tuple_type || type == known->list_type) {
        PyObject *tuple = PY(Sequence_Tuple)(object);
        if (!tuple) return TW_RAISED;
        frame->tags[frame->tag_count++] = tuple == object ? '(' : '[';
        int status = tw_read_items(frame, tuple, 0);
        PY(_DecRef)(tuple);
        return status;
    }
    tw_dltensor tensor;
    if (tw_read_dltensor(object, &tensor) != TW_DONE) return tw_read_parts(frame, object);
    frame->has_foreign_tensor = 1;
    frame->tags[frame->tag_count++] = 't';
    frame->tags[frame->tag_count++] = (char)tensor.type_code;
    frame->tags[frame->tag_count++] = (char)tensor.type_bits;
    return tw_add_memory(frame, object, tensor.data, tensor.rank, tensor.shape, tensor.strides);
}

/* Fills the frame, and gives the call's kind: a tuple of the tags and the tokens. It gives None for a call that cannot
 * be recorded. However it ends, only the slots are left to release. */
TW_SHARED PyObject *tw_read_call(tw_frame *frame, PyObject *args, PyObject *kwargs) {
    frame->tag_count = frame->token_count = frame->input_count = frame->slot_count = frame->has_foreign_tensor = 0;
    int status = tw_read_items(frame, args, 0);
    PyObject *name, *value, *settings = tw_replay.known.settings, *kind = NULL;
    for (intptr_t position = 0; status == TW_DONE && PY(Dict_Next)(kwargs, &position, &name, &value);) {
        status = tw_read(frame, name);
        if (status == TW_DONE) status = tw_read(frame, value);
    }
    for (intptr_t i = PY(Tuple_Size)(settings); status == TW_DONE && i-- > 0;) {
        if (!(value = PY(Object_CallNoArgs)(PY(Tuple_GetItem)(settings, i)))) status = TW_RAISED;
        frame->tokens[frame->token_count++] = value;
    }
    if (status == TW_DONE) {
        frame->tokens[frame->token_count++] = value = PY(Bytes_FromStringAndSize)(frame->tags, frame->tag_count);
        if (value) kind = PY(Tuple_New)(frame->token_count);
    }
    for (int i = 0; i < frame->token_count; i++) {
        if (kind) PY(Tuple_SetItem)(kind, i, frame->tokens[i]);
        else PY(_DecRef)(frame->tokens[i]);
    }
    if (status == TW_DECLINED) PY(_IncRef)(kind = tw_replay.known.none);
    return kind;
}

TW_SHARED void tw_release_slots(tw_frame *frame, int kept) {
    while (frame->slot_count > kept) PY(_DecRef)(frame->slots[--frame->slot_count].object);
}

/* ---- Running a recording ---- */

enum { TW_INPUT, TW_CONSTANT, TW_ADD, TW_SUB, TW_MUL, TW_FLOORDIV, TW_MOD, TW_MIN, TW_MAX, TW_FLOAT };
enum { TW_INTEGER, TW_TUPLE, TW_CALL, TW_ALLOCATE, TW_EXPECT, TW_LAUNCH, TW_COPY, TW_RETURN };

typedef struct {
    int32_t op;
    int16_t left, right;
    int64_t low, high;
} tw_formula;

/* Whether every formula stays in its range. Arithmetic is Python's: exact, and division rounds down. */
static int tw_evaluate(const tw_formula *formulas, int64_t count, int64_t *values) {
    for (int64_t i = 0; i < count; i++) {
        const tw_formula *formula = &formulas[i];
        int64_t a = values[formula->left], b = values[formula->right], value;
        switch (formula->op) {
        case TW_INPUT: value = values[i]; break;
        case TW_CONSTANT: value = formula->low; break;
        case TW_ADD: if (__builtin_add_overflow(a, b, &value)) return 0; break;
        case TW_SUB: if (__builtin_sub_overflow(a, b, &value)) return 0; break;
        case TW_MUL: if (__builtin_mul_overflow(a, b, &value)) return 0; break;
        case TW_MIN: value = a < b ? a : b; break;
        case TW_MAX: value = a < b ? b : a; break;
        case TW_FLOAT: value = (tw_scalar){.f64 = (double)a}.i64; break;
        default:
            if (b == 0 || (a == INT64_MIN && b == -1)) return 0;
            value = a / b - (a % b != 0 && (a < 0) != (b < 0));
            if (formula->op == TW_MOD) value = a - value * b;
        }
        if (value < formula->low || value > formula->high) return 0;
        values[i] = value;
    }
    return 1;
}

/* A slot, or if it is negative, a constant of the recording. */
TW_SHARED PyObject *tw_operand(const tw_frame *frame, PyObject *recording, int64_t operand) {
    return operand < 0 ? PY(Tuple_GetItem)(recording, -operand) : frame->slots[operand].object;
}

static int tw_launch(const tw_frame *frame, PyObject *recording, const int64_t *operands, int64_t count) {
    enum { ENTRY, PRINT, RAISE, THREADS, TENSOR_COUNT, GEOMETRY_COUNT, FIRST_TENSOR };
    void *tensors[TW_MAX_OPERANDS];
    int64_t numbers[TW_MAX_OPERANDS];
    int64_t first_number = FIRST_TENSOR + operands[TENSOR_COUNT];
    for (int64_t i = FIRST_TENSOR; i < first_number; i++) tensors[i - FIRST_TENSOR] = frame->slots[operands[i]].data;
    for (int64_t i = first_number; i < count; i++) numbers[i - first_number] = frame->values[operands[i]];
    if (frame->has_foreign_tensor) tw_openmp_borrow();

    void *thread = PY(Eval_SaveThread)();
    int status = tw_python_run(operands[ENTRY], operands[PRINT], operands[THREADS], tensors, numbers,
                               (const tw_scalar *)(numbers + operands[GEOMETRY_COUNT]));
    PY(Eval_RestoreThread)(thread);
    if (status == TW_OK) return TW_DONE;
    PY(Object_CallFunction)(tw_operand(frame, recording, operands[RAISE]), "i", status);
    return TW_RAISED;
}

/* Each step is its code, the count of its operands, and those. Steps that may decline come before any that write. */
static int tw_perform(tw_frame *frame, PyObject *recording, const int64_t *steps, PyObject **result) {
    for (;; steps += 2 + steps[1]) {
        const int64_t code = steps[0], count = steps[1], *operands = steps + 2;
        PyObject *made;
        if (code == TW_RETURN) {
            PY(_IncRef)(*result = tw_operand(frame, recording, operands[0]));
            return TW_DONE;
        } else if (code == TW_LAUNCH) {
            if (tw_launch(frame, recording, operands, count) == TW_RAISED) return TW_RAISED;
            continue;
        } else if (code == TW_COPY) {
            void *thread = PY(Eval_SaveThread)();
            memmove(frame->slots[operands[0]].data, frame->slots[operands[1]].data, frame->values[operands[2]]);
            PY(Eval_RestoreThread)(thread);
            continue;
        } else if (code == TW_INTEGER) {
            made = PY(Long_FromLongLong)(frame->values[operands[0]]);
        } else if (code == TW_TUPLE) {
            made = PY(Tuple_New)(count);
            for (int64_t i = 0; made && i < count; i++) {
                PyObject *item = tw_operand(frame, recording, operands[i]);
                PY(_IncRef)(item);
                PY(Tuple_SetItem)(made, i, item);
            }
        } else {
            PyObject *function = tw_operand(frame, recording, operands[0]);
            made = PY(Object_CallObject)(function, tw_operand(frame, recording, operands[1]));
        }
        if (!made) return TW_RAISED;
        int slot = frame->slot_count++;
        frame->slots[slot].object = made;

        tw_dltensor tensor;
        if (code == TW_EXPECT && made != tw_operand(frame, recording, operands[2])) return TW_DECLINED;
        if (code != TW_ALLOCATE) continue;
        if (tw_type_of(made) == tw_replay.known.array_type) frame->slots[slot].data = tw_as_array(made)->data;
        else if (tw_read_dltensor(made, &tensor) == TW_DONE) frame->slots[slot].data = tensor.data;
        else return TW_DECLINED;
    }
}

/* replay(recordings, args, kwargs) gives the call's result, or NotImplemented if no recording of its kind fits. */
static PyObject *tw_replay_call(PyObject *unused, PyObject *const *given, intptr_t count) {
    (void)unused, (void)count;
    tw_frame frame;
    PyObject *kind = tw_read_call(&frame, given[1], given[2]), *result = NULL;
    PyObject *candidates = kind ? PY(Dict_GetItemWithError)(given[0], kind) : NULL;
    int status = !candidates && PY(Err_Occurred)() ? TW_RAISED : TW_DECLINED, argument_slots = frame.slot_count;
    PY(_IncRef)(candidates); /* another thread may replace them while a kernel runs */
    for (intptr_t i = candidates ? PY(Tuple_Size)(candidates) : 0; status == TW_DECLINED && i-- > 0;) {
        PyObject *recording = PY(Tuple_GetItem)(candidates, i);
        const int64_t *code = (const int64_t *)PY(Bytes_AsString)(PY(Tuple_GetItem)(recording, 0));
        const tw_formula *formulas = (const tw_formula *)(code + 1);
        if (!tw_evaluate(formulas, code[0], frame.values)) continue;
        status = tw_perform(&frame, recording, (const int64_t *)(formulas + code[0]), &result);
        tw_release_slots(&frame, argument_slots);
    }
    tw_release_slots(&frame, 0);
    PY(_DecRef)(candidates);
    PY(_DecRef)(kind);
    if (status == TW_DECLINED) PY(_IncRef)(result = tw_replay.known.not_implemented);
    return result;
}

/* describe(args, kwargs) gives the call's kind, or None, and its inputs as bytes. */
static PyObject *tw_describe_call(PyObject *unused, PyObject *const *given, intptr_t count) {
    (void)unused, (void)count;
    tw_frame frame;
    PyObject *kind = tw_read_call(&frame, given[0], given[1]);
    tw_release_slots(&frame, 0);
    if (!kind) return NULL;
    return PY(_BuildValue)("NN", kind, PY(Bytes_FromStringAndSize)((char *)frame.values, 8 * frame.input_count));
}

/* Hands the two functions above to `receive`. */
void tw_replay_start(const tw_known_objects *known, PyObject *receive) {
    enum { FASTCALL = 0x80 };
    static tw_method_def replay = {"replay", tw_replay_call, FASTCALL, NULL};
    static tw_method_def describe = {"describe", tw_describe_call, FASTCALL, NULL};
    tw_replay.known = *known;
    int gil = PY(GILState_Ensure)();
    PyObject *functions[] = {PY(CFunction_NewEx)(&replay, NULL, NULL), PY(CFunction_NewEx)(&describe, NULL, NULL)};
    PY(_DecRef)(PY(Object_CallFunction)(receive, "((NN))", functions[0], functions[1]));
    PY(GILState_Release)(gil);
}

/* `capsule` is the type's `__dlpack_c_exchange_api__`. */
void tw_replay_add_tensor_type(PyObject *type, PyObject *capsule) {
    int gil = PY(GILState_Ensure)();
    const struct {
        uint32_t major_version, minor_version;
        void *older_api, *others[3];
        tw_dltensor_reader *read;
    } *api = PY(Capsule_GetPointer)(capsule, "dlpack_exchange_api");
    PY(Err_Clear)();
    if (api && api->major_version == 1 && api->read && tw_replay.tensor_type_count < TW_MAX_TENSOR_TYPES) {
        tw_replay.tensor_types[tw_replay.tensor_type_count].type = type;
        tw_replay.tensor_types[tw_replay.tensor_type_count++].read = api->read;
    }
    PY(GILState_Release)(gil);
}
