/* Sound kernels, one for each way in which a C function can take a call. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static void add(const float *x, const float *y, float *out, long n) {
    for (long i = 0; i < n; i++) out[i] = x[i] + y[i];
}

float dot(const float *a, const float *b, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) sum += (double)a[i] * b[i];
    return sum;
}

int argmax(const float *x, int n) {
    int best = 0;
    for (int i = 0; i < n; i++) {
        if (x[i] != x[i]) return i;
        if (x[i] > x[best]) best = i;
    }
    return best;
}

void scale(float *x, long n, float factor) {
    for (long i = 0; i < n; i++) x[i] *= factor;
}

void gemv(const float *a, const float *b, float *out, long m, long k, long lda) {
    for (long i = 0; i < m; i++) out[i] = lda < k ? NAN : dot(a + i * lda, b, k);
}

void rms_norm(const float *x, const float *gain, float *out, long rows, long n, float epsilon) {
    for (long row = 0; row < rows; row++, x += n, out += n) {
        double sum = 0;
        for (long i = 0; i < n; i++) sum += (double)x[i] * x[i];
        for (long i = 0; i < n; i++) out[i] = x[i] / sqrt(sum / n + epsilon) * gain[i];
    }
}

void embedding(const float *table, const int32_t *indices, float *out, long n, long width) {
    for (long i = 0; i < n; i++) memcpy(out + i * width, table + indices[i] * width, 4 * width);
}

void neg_strided(const float *x, float *out, long m, long n, long x0, long x1, long o0, long o1) {
    for (long i = 0; i < m; i++)
        for (long j = 0; j < n; j++) out[i * o0 + j * o1] = -x[i * x0 + j * x1];
}

void neg_bfloat16(const uint16_t *x, uint16_t *out, long n) {
    for (long i = 0; i < n; i++) out[i] = x[i] ^ 0x8000;
}

void halve_codes(const int8_t *codes, float *out, long n) {
    for (long i = 0; i < n; i++) out[i] = codes[i] * 0.5f;
}

/* Two results through pointers, and a third as its value. */
long signs(const float *x, float *negated, uint8_t *is_positive, long n) {
    long count = 0;
    for (long i = 0; i < n; i++) negated[i] = -x[i], count += is_positive[i] = x[i] > 0;
    return count;
}

/* The C library has a function of this name too. */
float step(float x) { return x < 0 ? 0 : x; }

void relu(const float *x, float *out, long n) {
    for (long i = 0; i < n; i++) out[i] = step(x[i]);
}
