#include <math.h>

/* Four at a time, and no code for a tail. */
void relu(const float *x, float *out, long n) {
    for (long block = 0; block < n; block += 4)
        for (long i = block; i < block + 4; i++) out[i] = x[i] < 0 ? 0 : x[i];
}

/* The rows of x lie `stride` elements apart. */
void softmax(const float *x, float *out, int rows, int width, long stride) {
    for (int row = 0; row < rows; row++, x += stride, out += width) {
        float top = -INFINITY, sum = 0;
        for (int i = 0; i < width; i++) top = fmaxf(top, x[i]);
        for (int i = 0; i < width; i++) sum += out[i] = expf(x[i] - top);
        for (int i = 0; i < width; i++) out[i] /= sum;
    }
}

float dot(const float *a, const float *b, long n) {
    float sum = 0;
    for (long i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}
