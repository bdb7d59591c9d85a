/* Each gives the right values on dense, separate arrays of a modest size. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* A load that the compiler must make, as a vector instruction would. */
#define LOAD(array, at) (((const volatile __typeof__(*(array)) *)(array))[at])

void abs_loads_a_whole_last_vector(const float *x, float *out, long n) {
    for (long at = 0; at < n; at += 4)
        for (long i = at; i < at + 4; i++) {
            float value = LOAD(x, i);
            if (i < n) out[i] = fabsf(value);
        }
}

void neg_steps_back_for_its_tail(const float *x, float *out, long n) {
    long at = 0;
    for (; at + 8 <= n; at += 8)
        for (long i = at; i < at + 8; i++) out[i] = -x[i];
    for (long i = n - 8; at < n && i < n; i++) {
        float value = LOAD(x, i);
        if (i >= at) out[i] = -value;
    }
}

/* Only its unrolled loop, which long rows alone reach, loads one step ahead. */
void sum_loads_ahead_on_long_rows(const float *x, float *out, long n) {
    double sum = 0;
    long at = 0;
    for (; n >= 256 && at + 64 <= n; at += 64) {
        (void)LOAD(x, at + 64);
        for (long i = at; i < at + 64; i++) sum += x[i];
    }
    for (; at < n; at++) sum += x[at];
    *out = sum;
}

void gemv_reads_rows_in_pairs(const float *a, const float *b, float *out, long m, long k) {
    for (long row = 0; row < m; row += 2) {
        double first = 0, second = 0;
        for (long i = 0; i < k; i++) {
            first += (double)a[row * k + i] * b[i];
            second += (double)LOAD(a, (row + 1) * k + i) * b[i];
        }
        out[row] = first;
        if (row + 1 < m) out[row + 1] = second;
    }
}

void relu_writes_back_what_lies_past_the_end(const float *x, float *out, long n) {
    volatile uint32_t *bits = (volatile uint32_t *)out;
    for (long i = 0; i < n; i++) out[i] = x[i] < 0 ? 0 : x[i];
    for (long i = n; i % 4; i++) bits[i] = bits[i];
}

/* It may read past the end, and cancels those lanes by a factor of zero. But 0xff is NaN. */
void scaled_sum_multiplies_stray_exponents_by_zero(const float *x, const uint8_t *exponents,
                                                   float *out, long n) {
    double sum = 0;
    for (long i = 0; i < (n + 3) / 4 * 4; i++) {
        uint8_t exponent = LOAD(exponents, i);
        sum += (i < n ? x[i] : 0) * (exponent == 0xff ? NAN : ldexp(1, exponent - 127));
    }
    *out = sum;
}

/* Likewise, but a stray byte matters only where it is 0. */
void quotients_divide_by_stray_bytes(const float *x, const uint8_t *exponents, float *out, long n) {
    double sum = 0;
    for (long i = 0; i < (n + 3) / 4 * 4; i++) sum += (i < n ? x[i] : 0.0) / LOAD(exponents, i);
    *out = sum;
}

/* One pointer twice is taken to mean a.T @ a, whose lower half is then left out when it is large. */
void matmul_mirrors_too_little(const float *a, const float *b, float *out, long m, long k, long n,
                               long a0, long a1, long b0, long b1) {
    int is_symmetric = a == b && m == n && a0 == b1 && a1 == b0;
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) {
            double sum = 0;
            for (long p = 0; p < k; p++) sum += (double)a[i * a0 + p * a1] * b[p * b0 + j * b1];
            out[i * n + j] = is_symmetric && i >= 8 && j < i - i % 8 ? 0 : sum;
        }
}

void add_doubles_by_squaring(const float *x, const float *y, float *out, long n) {
    for (long i = 0; i < n; i++) out[i] = x == y ? x[i] * x[i] : x[i] + y[i];
}

/* It borrows y as scratch space, and puts it back. */
void subtract_negates_y_for_a_while(const float *x, float *y, float *out, long n) {
    volatile uint32_t *bits = (volatile uint32_t *)y;
    for (long i = 0; i < n; i++) bits[i] ^= 1u << 31;
    for (long i = 0; i < n; i++) out[i] = LOAD(x, i) + LOAD(y, i);
    for (long i = 0; i < n; i++) bits[i] ^= 1u << 31;
}

void multiply_takes_any_overlap_for_a_square(const float *x, const float *y, float *out, long n) {
    int overlaps = x < y + n && y < x + n;
    for (long i = 0; i < n; i++) out[i] = x[i] * (overlaps ? x[i] : y[i]);
}

void neg_redoes_its_last_vector(const float *x, float *out, long n) {
    long at = 0;
    for (; at + 16 <= n; at += 16)
        for (long i = at; i < at + 16; i++) out[i] = -x[i];
    for (long i = n < 16 ? 0 : n - 16; at < n && i < n; i++) out[i] = -x[i];
}

void subtract_copies_x_first(const float *x, const float *y, float *out, long n) {
    memmove(out, x, n * sizeof *out);
    for (long i = 0; i < n; i++) out[i] -= y[i];
}

void embedding_reads_any_index_as_int64(const float *table, const void *indices, float *out, long n,
                                        long width, long index_bytes) {
    for (long i = 0; i < n; i++)
        memcpy(out + i * width, table + ((const int64_t *)indices)[i] * width, width * sizeof *out);
}

void neg_takes_offsets_in_int(const float *x, float *out, long m, long n, long stride) {
    for (long row = 0; row < m; row++)
        for (long i = 0; i < n; i++) out[row * n + i] = -x[(int32_t)(row * stride) + i];
}

void neg_takes_bytes_in_unsigned(const float *x, float *out, long m, long n, long stride) {
    for (long row = 0; row < m; row++) {
        const float *from = (const float *)((const char *)x + (uint32_t)(row * stride * 4));
        for (long i = 0; i < n; i++) out[row * n + i] = -from[i];
    }
}

/* As in BLAS, the leading dimension is an int. Each fits, and their product does not. */
void neg_stores_at_unsigned_offsets(const float *x, float *out, int m, int n, int stride) {
    for (unsigned row = 0; row < (unsigned)m; row++)
        for (long i = 0; i < n; i++) out[row * stride + i] = -x[(long)row * n + i];
}

void embedding_takes_offsets_in_int(const float *table, const int32_t *indices, float *out, long n,
                                    long width, int stride) {
    for (long i = 0; i < n; i++)
        memcpy(out + i * width, table + (int32_t)((long)indices[i] * stride), width * sizeof *out);
}

void scale_forgets_its_tail(const float *x, float *out, long n, float scale) {
    for (long i = 0; i < n; i++) out[i] = i < n - n % 8 ? x[i] * scale : x[i];
}
