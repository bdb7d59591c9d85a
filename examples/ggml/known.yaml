# The known findings of ggml 0.12. faults.c shows each of them without nd4py.
cases:
  - name: "avgpool2d, overrun at shape 1x2x2x2"
    op: avgpool2d
    inputs:
      - {dtype: float32, shape: [1, 2, 2, 2], fill: 1, strides: [8, 2, 4, 1]}
    args: {count_include_pad: true}
    xfail: "Overrun. Fails only when x is not contiguous (permuted)"

  - name: "maxpool2d, overrun at shape 1x2x2x2"
    op: maxpool2d
    inputs:
      - {dtype: float32, shape: [1, 2, 2, 2], fill: 1, strides: [8, 2, 4, 1]}
    args: {}
    xfail: "Overrun. Fails only when x is not contiguous (permuted)"

  - name: "expm1, mismatch at shape 1"
    op: expm1
    inputs:
      - {dtype: float32, shape: [1], values: [0.04]}
    args: {}
    xfail: "Mismatch. Depends on the values: some ordinary inputs fail, and others pass"

  - name: "argmax, mismatch at shape 1x2"
    op: argmax
    inputs:
      - {dtype: float32, shape: [1, 2], fill: 1}
    args: {axis: -1, dtype: int32}
    xfail: "Mismatch. Depends on the values: found with \"all equal\""
