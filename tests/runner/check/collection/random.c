/* Random kernels, both sound and faulty. */
#include <stdint.h>
#include <stdlib.h>

static float uniform(uint32_t seed, uint32_t index) {
    uint64_t z = ((uint64_t)seed << 32 | index) * 0xd1342543de82ef95u;
    z = (z ^ z >> 32) * 0xdaba0b6eb09322e3u;
    z = (z ^ z >> 32) * 0xdaba0b6eb09322e3u;
    return (z >> 40) * 0x1p-24f;
}

void dropout_by_a_hash(const float *x, float *out, int64_t n, float p, uint32_t seed) {
    for (int64_t i = 0; i < n; i++) out[i] = uniform(seed, i) < p ? 0 : x[i] / (1 - p);
}

void dropout_counts_within_its_block(const float *x, float *out, int64_t n, float p, uint32_t seed) {
    for (int64_t i = 0; i < n; i++) out[i] = uniform(seed, i % 96) < p ? 0 : x[i] / (1 - p);
}

void dropout_keeps_its_tail(const float *x, float *out, int64_t n, float p, uint32_t seed) {
    int64_t whole = n < 64 ? n : n / 16 * 16;
    for (int64_t i = 0; i < n; i++) out[i] = i < whole && uniform(seed, i) < p ? 0 : x[i] / (1 - p);
}

void randint_by_rejection(int64_t *out, int64_t n, int64_t low, int64_t high) {
    int64_t count = high - low, limit = (RAND_MAX + 1ll) / count * count, bits;
    for (int64_t i = 0; i < n; i++) {
        do bits = rand(); while (bits >= limit);
        out[i] = low + bits % count;
    }
}

void randint_by_a_remainder(int64_t *out, int64_t n, int64_t low, int64_t high) {
    for (int64_t i = 0; i < n; i++) out[i] = low + rand() % (high - low);
}
