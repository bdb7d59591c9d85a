// Runs one translated kernel on the CPU, checking every access as compute-sanitizer would.
// The includer defines REGISTERS, SHARED_BYTES, LOCAL_BYTES, WAITS, `constants` and `resume`.
#include <fenv.h>
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef int8_t s8; typedef int16_t s16; typedef int32_t s32; typedef int64_t s64;
typedef _Float16 f16; typedef float f32; typedef double f64;
typedef u8 b8; typedef u16 b16; typedef u32 b32; typedef u64 b64; typedef _Bool pred;
typedef __int128 s128; typedef unsigned __int128 u128;

typedef union {
    u64 u64; u32 u32; u16 u16; u8 u8; s64 s64; s32 s32; s16 s16; s8 s8;
    b64 b64; b32 b32; b16 b16; b8 b8; f64 f64; f32 f32; f16 f16; pred pred;
} Register;

#define ROUNDED(mode, type, expression) \
    ({ fesetround(mode); type rounded = (expression); fesetround(FE_TONEAREST); rounded; })
#define FLUSHED(x) _Generic(x, f32: flushed, default: same)(x)
// An address is the number of a region, and then an offset. The host cannot read it.
#define REGION_SHIFT 36
enum { SHARED = 1, LOCAL, CONSTANT };
enum { OUT_OF_BOUNDS = 1, MISALIGNED, RACE, DEADLOCK, TRAP };
enum { RUNNABLE, AT_BARRIER, IN_WARP, ENDED };

typedef struct { u8 *bytes; u64 size; } Region;
typedef struct { u64 epoch; s32 writer, reader; } Visit;  // -1 is nobody, and -2 several
typedef struct {
    Register registers[REGISTERS];
    u32 id, tid[3], state, label, mask, offer, carry;
    u8 local[LOCAL_BYTES] __attribute__((aligned(16)));
} Thread;

static Region *regions;
static u64 region_count, epoch;
static u32 ctaid[3], nctaid[3], ntid[3], offers[1024], present[32];
static u8 **parameters, shared[SHARED_BYTES] __attribute__((aligned(16)));
static Visit visits[SHARED_BYTES];
static jmp_buf fault;

static void resume(Thread *t);
static f32 flushed(f32 x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }
static f64 same(f64 x) { return x; }

static void visit(s32 thread, u64 offset, int writes) {
    Visit *v = &visits[offset];
    if (v->epoch != epoch) *v = (Visit){epoch, -1, -1};
    if (v->writer != -1 && v->writer != thread) longjmp(fault, RACE);
    if (writes && v->reader != -1 && v->reader != thread) longjmp(fault, RACE);
    if (writes) v->writer = thread;
    else v->reader = v->reader == -1 || v->reader == thread ? thread : -2;
}

static void *at(Thread *t, u64 address, u64 size, int writes) {
    u64 number = address >> REGION_SHIFT, offset = address - (number << REGION_SHIFT);
    Region region = number == SHARED     ? (Region){shared, SHARED_BYTES}
                    : number == LOCAL    ? (Region){t->local, LOCAL_BYTES}
                    : number == CONSTANT ? (Region){constants, sizeof constants}
                                         : regions[number < region_count ? number : 0];
    if (offset + size > region.size) longjmp(fault, OUT_OF_BOUNDS);
    if (offset & (size - 1)) longjmp(fault, MISALIGNED);
    if (number == SHARED)
        for (u64 byte = 0; byte < size; byte += 4) visit(t->id, offset + byte, writes);
    return region.bytes + offset;
}

static u32 offer_of(Thread *t, u32 lane) {
    return present[t->id / 32] >> lane & 1 ? offers[t->id / 32 * 32 + lane] : 0xFFFFFFFF;
}

static u32 ballot(Thread *t) {
    u32 votes = 0, voters = t->mask & present[t->id / 32];
    for (u32 lane = 0; lane < 32; lane++) votes |= (voters >> lane & offer_of(t, lane) & 1) << lane;
    return votes;
}

static u32 permute(u64 bytes, u32 choice) {
    u32 result = 0;
    for (int place = 0; place < 32; place += 8, choice >>= 4) {
        u8 byte = bytes >> 8 * (choice & 7);
        result |= (u32)(u8)(choice & 8 ? (s8)byte >> 7 : byte) << place;
    }
    return result;
}

static u64 carried(Thread *t, u128 total, int bits) {
    t->carry = total >> bits & 1;
    return total;
}

static u64 reversed(u64 value, int bits) {
    u64 result = 0;
    while (bits--) result = result << 1 | (value & 1), value >>= 1;
    return result;
}

// Lets go the warps whose lanes have all come, or else a block that has. Says whether any went.
static int release(Thread *threads, u32 count) {
    u32 in_warp = 0, at_barrier = 0, released = 0;
    for (u32 first = 0; first < count; first += 32) {
        Thread *warp = threads + first;
        u32 lanes = count - first < 32 ? count - first : 32, came = 0, absent = 0;
        for (u32 lane = 0; lane < lanes; lane++) {
            came |= (u32)(warp[lane].state == IN_WARP) << lane;
            absent |= (u32)(warp[lane].state == AT_BARRIER) << lane;
            offers[first + lane] = warp[lane].offer;
        }
        present[first / 32] = came, in_warp |= came, at_barrier |= absent;
        for (u32 lane = 0; lane < lanes; lane++)
            if (came >> lane & 1 && !(warp[lane].mask & absent))
                warp[lane].state = RUNNABLE, released = 1;
    }
    if (in_warp && !released) longjmp(fault, DEADLOCK);
    if (in_warp || !at_barrier) return released;
    epoch++;
    for (u32 id = 0; id < count; id++)
        if (threads[id].state == AT_BARRIER) threads[id].state = RUNNABLE;
    return 1;
}

static void run_block(Thread *threads, u32 count) {
    epoch++;
    memset(shared, 0xFF, SHARED_BYTES);
    for (u32 id = 0; id < count; id++) {
        Thread *t = threads + (WAITS ? id : 0);
        t->id = id, t->label = 0;
        t->tid[0] = id % ntid[0], t->tid[1] = id / ntid[0] % ntid[1];
        t->tid[2] = id / ntid[0] / ntid[1];
        resume(t);
    }
    while (WAITS && release(threads, count))
        for (u32 id = count; id--;)
            if (threads[id].state == RUNNABLE) resume(threads + id);
}

int launch(const u32 *shape, u8 **given, Region *memory, u64 memory_regions) {
    memcpy(nctaid, shape, sizeof nctaid), memcpy(ntid, shape + 3, sizeof ntid);
    parameters = given, regions = memory, region_count = memory_regions;
    u32 count = ntid[0] * ntid[1] * ntid[2];
    Thread *threads = calloc(WAITS ? count : 1, sizeof(Thread));
    int status = setjmp(fault);
    // Backwards, since a kernel may not count on the order of its blocks.
    for (ctaid[2] = nctaid[2]; !status && ctaid[2]--;)
        for (ctaid[1] = nctaid[1]; ctaid[1]--;)
            for (ctaid[0] = nctaid[0]; ctaid[0]--;) run_block(threads, count);
    free(threads);
    return status;
}
