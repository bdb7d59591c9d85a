defaults: {kernel: "kernels.c:relu", call: "x, out, x.size", domain: {calls: 110, budget: 600}}
cases:
  - {name: its own step, op: relu}
  - {name: static, op: add, kernel: "kernels.c:add", call: "x, y, out, x.size"}
  - {name: returns a float, op: dot, kernel: "kernels.c:dot", call: "a, b, a.size"}
  - {name: returns an int, op: argmax, kernel: "kernels.c:argmax", call: "x, int32(x.size)"}
  - name: leading dimension
    op: matmul
    kernel: kernels.c:gemv
    call: a, b, out, a.shape[0], a.shape[1], a.strides[0]
  - name: rows from a quotient
    op: rms_norm
    kernel: kernels.c:rms_norm
    call: x, gain, out, x.size // gain.size, gain.size, epsilon
  - name: narrow indices
    op: embedding
    kernel: kernels.c:embedding
    call: table, indices, out, indices.size, table.shape[1]
  - name: every stride
    op: neg
    kernel: kernels.c:neg_strided
    call: >-
      x, out, x.shape[0], x.shape[1], x.strides[0], x.strides[1], out.strides[0], out.strides[1]
  - {name: bits, op: neg, kernel: "kernels.c:neg_bfloat16", dtype: bfloat16}
  - name: in place, with the reference's default
    reference: references.py:scale
    kernel: kernels.c:scale
    call: x, x.size, factor
    inplace: [0]
    domain: {input: n, calls: 20, budget: 600}
  - name: a maker's layout and plain value
    reference: references.py:scale
    kernel: kernels.c:scale
    call: x, x.size, factor
    inplace: [0]
    domain: {make: "references.py:transposed_and_a_factor", calls: 20, budget: 600}
  - name: floats from integers
    reference: references.py:halve_codes
    kernel: kernels.c:halve_codes
    call: codes, out, codes.size
    domain: {input: "int8:n", calls: 20, budget: 600}
  - name: three results
    reference: references.py:signs
    kernel: kernels.c:signs
    call: x, out[0], out[1], x.size
    domain: {input: n, calls: 20, budget: 600}
  - name: overloads
    op: neg
    kernel: kernels.cpp:neg
    domain: {dtype: [float32, float64], calls: 20, budget: 600}
  - {name: template, op: square, kernel: "kernels.cpp:square<float>"}
