defaults:
  cflags: -O3
  domain: {budget: 1}
cases:
  - name: softmax
    op: softmax
    kernel: kernels.c:softmax
    call: x, out, x.shape[0], x.shape[1], x.strides[0]
  - name: dot
    op: dot
    kernel: kernels.c:dot
    call: a, b, a.size
