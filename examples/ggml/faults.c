// Shows each of the known findings with ggml alone. It exits with the number that are still there.
#include <math.h>
#include <stdio.h>

#include "ggml-cpu.h"
#include "ggml.h"

static struct ggml_context *ctx;

static void *computed(struct ggml_tensor *result) {
    struct ggml_cgraph *graph = ggml_new_graph(ctx);
    ggml_build_forward_expand(graph, result);
    ggml_graph_compute_with_ctx(ctx, graph, 1);
    return result->data;
}

// Pools the first channel of two images. The result has two elements, and a canary follows it.
static int pool_of_a_view(enum ggml_op_pool kind, const char *name) {
    struct ggml_tensor *x = ggml_set_f32(ggml_new_tensor_4d(ctx, GGML_TYPE_F32, 2, 2, 2, 2), 1);
    struct ggml_tensor *view = ggml_view_4d(ctx, x, 2, 2, 1, 2, x->nb[1], x->nb[2], x->nb[3], 0);
    struct ggml_tensor *y = ggml_pool_2d(ctx, view, kind, 2, 2, 2, 2, 0, 0);
    float cells[8] = {0, 0, -7};
    y->data = cells;
    computed(y);
    printf("%s: the float after a result of %d was -7, and is %g\n", name, (int)ggml_nelements(y), cells[2]);
    return cells[2] != -7;
}

static int expm1_near_zero(void) {
    float got = *(float *)computed(ggml_expm1(ctx, ggml_new_f32(ctx, 1e-8f)));
    printf("expm1: of 1e-8 it is %g, and C's is %g\n", got, expm1f(1e-8f));
    return got == 0;
}

static int argmax_at_a_tie(void) {
    struct ggml_tensor *x = ggml_set_f32(ggml_new_tensor_1d(ctx, GGML_TYPE_F32, 2), 1);
    int got = *(int32_t *)computed(ggml_argmax(ctx, x));
    printf("argmax: of [1, 1] it is %d, and NumPy's, PyTorch's and ONNX's are 0\n", got);
    return got != 0;
}

int main(void) {
    ggml_cpu_init();
    ctx = ggml_init((struct ggml_init_params){.mem_size = 1 << 24});
    int faults = pool_of_a_view(GGML_OP_POOL_AVG, "avgpool2d");
    faults += pool_of_a_view(GGML_OP_POOL_MAX, "maxpool2d");
    faults += expm1_near_zero();
    return faults + argmax_at_a_tie();
}
