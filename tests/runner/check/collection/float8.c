/* Conversions of float8_e4m3fn in software, sound and faulty. */
#include <math.h>
#include <stdint.h>

static uint8_t encode(float x) {
    uint8_t sign = signbit(x) ? 0x80 : 0;
    if (isnan(x)) return 0x7F;
    float size = fminf(fabsf(x), 448);
    int exponent = size < 0x1p-6f ? -6 : ilogbf(size);
    return sign | ((exponent + 6) * 8 + (int)rintf(ldexpf(size, 3 - exponent)));
}

static float decode(uint8_t code) {
    int exponent = code >> 3 & 15, mantissa = code & 7;
    float size = exponent ? ldexpf(8 + mantissa, exponent - 10) : ldexpf(mantissa, -9);
    return code & 0x80 ? -size : size;
}

void e4m3_from_float(const float *x, uint8_t *out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = encode(x[i]);
}

void float_from_e4m3(const uint8_t *x, float *out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = (x[i] & 0x7F) == 0x7F ? NAN : decode(x[i]);
}

void e4m3_from_float_skips_nans(const float *x, uint8_t *out, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!isnan(x[i])) out[i] = encode(x[i]);
}

void float_from_e4m3_knows_one_nan(const uint8_t *x, float *out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = x[i] == 0x7F ? NAN : decode(x[i]);
}
