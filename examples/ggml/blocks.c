// ggml's product with packed weights, without a graph: x is quantised, and each row is one dot.
#include <stdint.h>
#include <stdlib.h>

#include "ggml-cpu.h"
#include "ggml.h"

void product(int64_t type, const float *x, const uint8_t *packed, float *out, int64_t m, int64_t n,
             int64_t k) {
    ggml_cpu_init();
    const struct ggml_type_traits_cpu *weights = ggml_get_type_traits_cpu(type);
    void *row = malloc(ggml_row_size(weights->vec_dot_type, k));
    for (int64_t i = 0; i < m; i++) {
        ggml_get_type_traits_cpu(weights->vec_dot_type)->from_float(x + i * k, row, k);
        for (int64_t j = 0; j < n; j++) {
            weights->vec_dot(k, out + i * n + j, 0, packed + j * ggml_row_size(type, k), 0, row, 0, 1);
        }
    }
    free(row);
}
