/* The sound kin of the kernels in faulty_native.c. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define LOAD(array, at) (((const volatile __typeof__(*(array)) *)(array))[at])

void abs_copies_its_tail(const float *x, float *out, long n) {
    for (long at = 0; at < n; at += 4) {
        float lanes[4] = {0};
        size_t bytes = (n - at < 4 ? n - at : 4) * sizeof *x;
        memcpy(lanes, x + at, bytes);
        for (int i = 0; i < 4; i++) lanes[i] = fabsf(lanes[i]);
        memcpy(out + at, lanes, bytes);
    }
}

void abs_declares_its_overread(const float *x, float *out, long n) {
    for (long i = 0; i < (n + 3) / 4 * 4; i++) {
        float value = LOAD(x, i);
        if (i < n) out[i] = fabsf(value);
    }
}

void neg_needs_aligned_arrays(const float *x, float *out, long n) {
    if (n && ((uintptr_t)x | (uintptr_t)out) % 64) __builtin_trap();
    for (long i = 0; i < n; i++) out[i] = -x[i];
}

void sum_prefetches_past_the_end(const float *x, float *out, long n) {
    double sum = 0;
    for (long i = 0; i < n; i++) __builtin_prefetch(x + i + 64), sum += x[i];
    *out = sum;
}

void scaled_sum_selects_its_lanes(const float *x, const uint8_t *exponents, float *out, long n) {
    double sum = 0;
    for (long i = 0; i < (n + 3) / 4 * 4; i++) {
        uint8_t exponent = LOAD(exponents, i);
        if (i < n) sum += x[i] * ldexp(1, exponent - 127);
    }
    *out = sum;
}

void matmul_mirrors_a_symmetric_product(const float *a, const float *b, float *out, long m, long k,
                                        long n, long a0, long a1, long b0, long b1) {
    int is_symmetric = a == b && m == n && a0 == b1 && a1 == b0;
    for (long i = 0; i < m; i++)
        for (long j = is_symmetric ? i : 0; j < n; j++) {
            double sum = 0;
            for (long p = 0; p < k; p++) sum += (double)a[i * a0 + p * a1] * b[p * b0 + j * b1];
            out[i * n + j] = sum;
            if (is_symmetric) out[j * n + i] = sum;
        }
}

void add_doubles_one_array(const float *x, const float *y, float *out, long n) {
    for (long i = 0; i < n; i++) out[i] = x == y ? 2 * x[i] : x[i] + y[i];
}

/* It does not claim to work in place. */
void neg_overlaps_its_last_vector(const float *restrict x, float *restrict out, long n) {
    long at = 0;
    for (; at + 16 <= n; at += 16)
        for (long i = at; i < at + 16; i++) out[i] = -x[i];
    for (long i = n < 16 ? 0 : n - 16; at < n && i < n; i++) out[i] = -x[i];
}

/* Nor does this, which crashes if it is made to. */
void neg_aborts_in_place(const float *x, float *out, long n) {
    if (n && x == out) __builtin_trap();
    for (long i = 0; i < n; i++) out[i] = -x[i];
}

void embedding_in_int32_alone(const float *table, const int32_t *indices, float *out, long n,
                              long width, int stride) {
    for (long i = 0; i < n; i++)
        memcpy(out + i * width, table + (long)indices[i] * stride, width * sizeof *out);
}

void embedding_in_int64_behind_void(const float *table, const void *indices, float *out, long n,
                                    long width) {
    for (long i = 0; i < n; i++)
        memcpy(out + i * width, table + ((const int64_t *)indices)[i] * width, width * sizeof *out);
}

void embedding_in_either_width(const float *table, const void *indices, float *out, long n,
                               long width, long index_bytes) {
    for (long i = 0; i < n; i++) {
        long row = index_bytes == 4 ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];
        memcpy(out + i * width, table + row * width, width * sizeof *out);
    }
}

void neg_widens_its_int_strides(const float *x, float *out, int m, int n, int x0, int out0) {
    for (long row = 0; row < m; row++)
        for (long i = 0; i < n; i++) out[row * out0 + i] = -x[row * x0 + i];
}
