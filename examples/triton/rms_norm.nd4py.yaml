# Needs PyTorch and Triton.
# nd4py run examples/triton --target cuda       on a GPU
# nd4py run examples/triton --target cuda-sim   without one, in Triton's interpreter
suite: triton-rms-norm
defaults:
  op: rms_norm
  kernel: kernels.py:rms_norm
  pass_as: torch
  timeout: 60   # Triton compiles during the first call
cases:
  - name: widths around a power of two
    matrix: {dtype: [float32, float16, bfloat16], width: [1, 127, 128, 1000], order: [c, f]}
    inputs:
      - {shape: [5, $width], dtype: $dtype, random: normal, order: $order}
      - {shape: [$width], dtype: $dtype, random: normal}

  - name: padded rows
    inputs:
      - {shape: [4, 50], random: normal, padding: {lower: [0, 3], upper: [0, 11]}}
      - {shape: [50], random: normal}
    args: {epsilon: 0.1}

  - name: a loop over tiles
    kernel: kernels.py:rms_norm_in_a_loop
    matrix: {dtype: [float32, float16, bfloat16], width: [1, 256, 700]}
    inputs:
      - {shape: [3, $width], dtype: $dtype, random: normal}
      - {shape: [$width], dtype: $dtype, random: normal}
