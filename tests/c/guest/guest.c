/* Runs one call of a kernel, on one thread, under an emulator. It follows runtime.h and the kernel in one file.
 * With -DBARE_METAL it starts from boot.S and has no C library. emulators.py writes the request and reads the reply. */

enum { BLOCK_BYTES = 64, MOST_SLOTS = 1024, MOST_TENSORS = 64, ROOM = 16 << 20 };

/* The words are each tensor's offset from the start of the request, then the geometry, then the scalars. */
typedef struct {
    int64_t bytes, threads, tensor_count, geometry_count, grants_tiles, words[];
} request;

static void send(const void *data, size_t bytes);
static void be_another_library(void);

static char *heap;

/* Fresh memory is zero on both machines. */
static void *reserve(tw_worker *w, int slot, int64_t count, int64_t size) {
    if (slot >= MOST_SLOTS) __builtin_trap();
    w->slots[slot] = (tw_slot){heap, count * size + 1, 0};
    heap += (count * size + TW_SLACK_BYTES + 63) / 64 * 64;
    return w->slots[slot].data;
}

static int parallel(tw_worker *w, tw_task *task, const void *env, int64_t count, int threads) {
    const struct tw_loop outer = w->loop;
    w->loop.count = count;
    task(w, env);
    w->loop = outer;
    return 0;
}

static int next(tw_worker *w, int64_t *begin, int64_t *end) {
    *begin = 0, *end = w->loop.count, w->loop.count = 0;
    return *end > 0;
}

/* Every poll comes here. In Python it may run a signal's handler, and so any code at all. */
static int attend(tw_worker *w) {
    be_another_library();
    return 0;
}

static void fail(tw_worker *w, int site, int count, const int64_t *values) { __builtin_trap(); }

/* Replies with each block that has changed, after its offset. The request lies twice in `room`, which is also the heap. */
static void serve(char *room) {
    static const tw_services services = {reserve, parallel, next, attend, fail, 0};
    static tw_slot slots[MOST_SLOTS];
    const request *asked = (const request *)room;
    void *tensors[MOST_TENSORS];
    for (int i = 0; i < asked->tensor_count; i++) tensors[i] = room + asked->words[i];
    const int64_t *geometry = asked->words + asked->tensor_count;
    char *before = __builtin_memcpy(room + asked->bytes, room, asked->bytes);
    heap = before + asked->bytes;

    tw_call call = {.alert = 1, .threads = asked->threads};
    tw_worker worker = {.services = &services, .call = &call, .slots = slots, .slot_count = MOST_SLOTS, .is_caller = 1};
    if (tw_kernel(&worker, tensors, geometry, (const tw_scalar *)(geometry + asked->geometry_count))) __builtin_trap();
    for (int64_t at = 0; at < asked->bytes; at += BLOCK_BYTES) {
        uint64_t changed = 0;
        for (int i = 0; i < BLOCK_BYTES; i += 8) changed |= *(uint64_t *)(room + at + i) ^ *(uint64_t *)(before + at + i);
        if (changed) send(&at, sizeof at), send(room + at, BLOCK_BYTES);
    }
}

#ifdef BARE_METAL

int64_t grants_tiles, has_permission; /* for the system call in boot.S */

static void out(uint16_t port, uint8_t byte) { __asm__ volatile("outb %0, %1" ::"a"(byte), "d"(port)); }

/* To the printer, which takes a byte when its strobe rises. */
static void send(const void *data, size_t bytes) {
    for (const uint8_t *at = data; bytes--; at++) out(0x378, *at), out(0x37A, 0x0D), out(0x37A, 0x0C);
}

void *memset(void *to, int byte, size_t bytes) {
    void *at = to;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(bytes) : "a"(byte) : "memory");
    return to;
}

void *memcpy(void *to, const void *from, size_t bytes) {
    void *at = to;
    __asm__ volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(bytes)::"memory");
    return to;
}

/* It must find the tiles as it left them: by turns released, and with one small tile. */
static void be_another_library(void) {
    static struct { uint8_t bytes[64]; } own, found;
    if (!has_permission) return;
    __asm__ volatile("sttilecfg %0" : "=m"(found));
    for (int i = 0; i < 64; i++)
        if (found.bytes[i] != own.bytes[i]) __builtin_trap();
    own.bytes[0] ^= 1, own.bytes[16] ^= 4, own.bytes[48] ^= 1;
    __asm__ volatile("ldtilecfg %0" ::"m"(own));
}

void start(void) {
    grants_tiles = ((const request *)REQUEST)->grants_tiles;
    serve((char *)REQUEST);
    be_another_library();
    send(has_permission ? "with AMX" : "finished", 8);
}

#else

#include <stdio.h>

static void send(const void *data, size_t bytes) { fwrite(data, 1, bytes, stdout); }
static void be_another_library(void) {}

int main(void) {
    static char room[16 * ROOM] __attribute__((aligned(4096)));
    if (!fread(room, 1, ROOM, stdin)) return 1;
    serve(room);
    send("finished", 8);
}

#endif
