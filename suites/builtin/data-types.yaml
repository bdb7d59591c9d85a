# One network trained in three precisions, and every cast.
#
# mnist-32.npz holds 32 digits of the MNIST database, by Yann LeCun, Corinna Cortes and
# Christopher J. C. Burges. scripts/pick_mnist_digits.py picks them.
suite: data-types
cases:
  # Restates DL4J's TestDataTypes. That test compares the code only with itself, and passes with no
  # update at all. Here each point is also held to a float64 reference network and to its figures.
  - name: testDataTypesSimple
    matrix: {global: [float64, float32, float16], network: [float64, float32, float16]}
    default_dtype: $global
    timeout: 180
    arrays:
      pixels: {file: mnist-32.npz, name: pixels, dtype: float32}
      labels: {file: mnist-32.npz, name: labels}
    steps:
      - check: {pixels: {shape: [32, 784], sum: 823777, tolerance: exact}}
      - {op: divide, inputs: [pixels, {values: 255, dtype: float32}], save: [features]}
      - network:
          features: features
          labels: labels
          input_shape: [1, 28, 28]
          dtype: $network
          layers: &layers
            - {kind: convolution, channels: 3, kernel: [2, 2], activation: tanh}
            - {kind: max_pooling, kernel: [2, 2]}
            - {kind: batch_norm, epsilon: 1.0e-3, decay: 0.9}
            - {kind: convolution, channels: 3, kernel: [2, 2], activation: tanh}
            - {kind: dense, width: 10}
          seed: 12345
          learning_rate: 0.01
          fits: 2
          score_falls: true
          limits: &limits
            float64:
              {inference: 1.0e-9, training: 1.0e-9, scores: 1.0e-9, parameters: 1.0e-9,
               updates: {all: 1.0e-6}}
            float32:
              {inference: 1.0e-5, training: 2.0e-5, scores: 1.0e-5, parameters: 2.0e-6,
               updates: {all: 1.0e-2}}
            float16: # The small updates are mostly rounding, so only the largest is held.
              {inference: 2.0e-3, training: 3.0e-3, scores: 3.0e-3, parameters: 3.0e-3,
               updates: {W4: 0.1}, row_sums: 2.0e-3}
      - check:
          scores: [2.4228441420, 2.1378916982, 1.9072844874, 2.1099038176]
          inference:
            - {at: [0, "0:3"], values: [0.1581830147, 0.0642859697, 0.0827373750]}
            - {copy: training, differs: true}
          update_norms:
            [0.0071383260, 0.0003805756, # W0, b0
             0.0017587955, 0.0028935660, 0.0418080469, 0.0747948258, # gamma, beta, mean, log10stdev
             0.0042948481, 0.0020388565, # W3, b3
             0.1033090297, 0.0019656190] # W4, b4
    tolerance: {atol: 1.0e-9}
    agree:
      - &whatever_the_global_dtype
        across: [global]
        arrays: [inference, training, W0, b0, gamma2, beta2, mean2, log10stdev2, W3, b3, W4, b4]
        tolerance: exact
    when:
      - match: {network: float32}
        tolerance: {atol: 1.0e-5}
        agree:
          - *whatever_the_global_dtype
          - {across: [network], arrays: [inference], tolerance: {eps: 1.0e-3}}
      - match: {network: float16}
        tolerance: {atol: 3.0e-3}
        agree:
          - *whatever_the_global_dtype
          - {across: [network], arrays: [inference], tolerance: {eps: 1.0e-2}}

  - name: the same layers on tiny images take the global dtype
    matrix: {global: [float32, float16]}
    default_dtype: $global
    seed: 1
    arrays:
      features: {shape: [2, 30], random: {low: 0, high: 1, step: 0.015625}}
      labels: {shape: [2, 10], fill: 0, patch: [{at: [0, 3], fill: 1}, {at: [1, 8], fill: 1}]}
    steps:
      - network:
          features: features
          labels: labels
          input_shape: [1, 5, 6]
          layers: *layers
          score_falls: true
          limits: *limits
      - check: {inference: {dtype: $global}, W0: {dtype: $global}}

  # ---- Every dtype to every other, on the values at which a conversion can go wrong

  - &every_cast
    name: cast from float64
    op: cast
    matrix:
      to: [float64, float32, float16, bfloat16, int8, int16, int32, int64,
           uint8, uint16, uint32, uint64, bool,
           float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu]
    args: {dtype: $to}
    tolerance: exact
    inputs:
      - dtype: float64
        values:
          [0, -0.0, 0.1, -0.9, 1.5, 2.5, -2.5, 127.9, 128, -128.9, -129, 255.9, 256, 32767.5, -32769,
           65519.999, 65520, 65536, 2147483647.5, 2147483648, -2147483649, 4294967295.5, 4294967296,
           9223372036854774784.0, 9223372036854775808.0, -9223372036854777856.0,
           18446744073709549568.0, 18446744073709551616.0, 1.00048828125, 1.0004882812509095,
           1.00390625, 1.0039062500009095, 1.0000000596046448, 3.4028235677973366e+38, -1.0e+300,
           2.9802322387695312e-8, 2.980232238769532e-8, 1.0e-40, 5.0e-324, .inf, -.inf, .nan]

  - <<: *every_cast
    name: cast from float32
    inputs:
      - dtype: float32
        values:
          [0, -0.0, 0.1, -0.9, 1.5, 2.5, -2.5, 127.9, 128, -128.9, -129, 255.9, 256, 32767.5, -32769,
           65519.996, 65520, 65536, 2147483520, 2147483648, -2147483904, 4294967040, 4294967296,
           9223371487098961920.0, 9223372036854775808.0, 18446742974197923840.0,
           18446744073709551616.0, 1.00048828125, 1.00146484375, 1.00390625, 1.01171875,
           3.4028234e+38, -3.39e+38, 2.9802322e-8, 2.9802326e-8, 1.0e-45, .inf, -.inf, .nan]

  - <<: *every_cast
    name: cast from float16
    inputs:
      - dtype: float16
        values:
          [0, -0.0, 0.1, -0.9, 1.5, 2.5, -2.5, 127.9, 128, -128.9, -129, 255.9, 256, 32752, 32768,
           -32800, 65504, 1.00390625, 1.01171875, 6.1e-5, 6.0e-8, .inf, -.inf, .nan]

  - <<: *every_cast
    name: cast from bfloat16
    inputs:
      - dtype: bfloat16
        values:
          [0, -0.0, 0.1, -0.9, 1.5, 2.5, -2.5, 127.5, 128, -129, 255, 256, 32768, -33024, 65280,
           65536, 2147483648, 4294967296, 9223372036854775808.0, 18446744073709551616.0, -3.38e+38,
           2.98e-8, 3.1e-8, 1.0e-40, .inf, -.inf, .nan]

  - <<: *every_cast
    name: cast from int64
    inputs:
      - dtype: int64
        values:
          [0, 1, -1, 127, 128, -129, 256, 257, 259, 2049, 2051, 32768, 65519, 65520, -65536,
           16777217, 16842753, 2147483648, -2147483649, 4294967296, 9007199254740993,
           1152921573326323713, 1157425104234217473, 9223372036854775807, -9223372036854775808]

  - <<: *every_cast
    name: cast from uint64
    inputs:
      - dtype: uint64
        values:
          [0, 1, 127, 128, 256, 257, 259, 2049, 2051, 32768, 65519, 65520, 16777217, 16842753,
           2147483648, 4294967296, 9007199254740993, 9223372036854775808, 9223372586610589697,
           9259400833873739777, 18446744073709551615]

  - <<: *every_cast
    name: cast from int32
    inputs:
      - dtype: int32
        values:
          [0, 1, -1, 127, 128, -129, 256, 257, 259, 2049, 2051, 32768, 65519, 65520, -65536,
           16777217, 16842753, 2147483647, -2147483648]

  - <<: *every_cast
    name: cast from uint32
    inputs:
      - dtype: uint32
        values:
          [0, 1, 127, 128, 256, 257, 259, 2049, 2051, 32768, 65519, 65520, 65536, 16777217,
           16842753, 2147483648, 4294967295]

  - <<: *every_cast
    name: cast from int16
    inputs: [{dtype: int16, shape: [772], arange: {start: -32768, step: 85}}]

  - <<: *every_cast
    name: cast from uint16
    inputs: [{dtype: uint16, shape: [772], arange: {start: 0, step: 85}}]

  - <<: *every_cast
    name: cast from int8
    inputs: [{dtype: int8, shape: [256], arange: {start: -128}}]

  - <<: *every_cast
    name: cast from uint8
    inputs: [{dtype: uint8, shape: [256], arange: {start: 0}}]

  - <<: *every_cast
    name: cast from bool
    inputs: [{dtype: bool, values: [false, true, true, false, true]}]

  - name: cast from every float8 value
    matrix:
      of: [float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu]
      to: [float64, float32, float16, bfloat16, int8, int32, uint64, bool,
           float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu]
    op: cast
    inputs: [{file: float8.npz, name: $of}]
    args: {dtype: $to}
    tolerance: exact

  # Each value, each tie, the float32 on either side of it, and what overflows.
  - name: cast to float8 at every boundary
    matrix:
      to: [float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz, float8_e8m0fnu]
      saturate: [false, true]
    op: cast
    inputs: [{file: float8.npz, name: "${to} boundaries"}]
    args: {dtype: $to, saturate: $saturate}
    tolerance: exact

  # ---- The rules of a cast, written out

  - name: float16 rounds a tie to even, and anything past it away
    op: cast
    inputs: [{dtype: float64, values: [1.00048828125, 1.00146484375, 1.0004882812509095]}]
    args: {dtype: float16}
    expect: [{dtype: float16, values: [1, 1.001953125, 1.0009765625]}]
    tolerance: exact

  - name: bfloat16 rounds a tie to even, and anything past it away
    op: cast
    inputs: [{dtype: float64, values: [1.00390625, 1.01171875, 1.0039062500009095]}]
    args: {dtype: bfloat16}
    expect: [{dtype: bfloat16, values: [1, 1.015625, 1.0078125]}]
    tolerance: exact

  - name: float16 overflows to infinity and underflows through its subnormals
    op: cast
    inputs: [[65519.996, 65520, -1.0e+9, 2.9802322e-8, 2.9802326e-8, .nan]]
    args: {dtype: float16}
    expect: [[65504, .inf, -.inf, 0, 5.9604644775390625e-8, .nan]]
    tolerance: exact

  - name: an integer rounds once to a float
    op: cast
    inputs: [{dtype: int64, values: [16777217, 16777219, 1152921573326323713]}]
    args: {dtype: float32}
    expect: [[16777216, 16777220, 1152921642045800448]]
    tolerance: exact

  - name: a float is truncated to an integer and saturates, and NaN becomes 0
    op: cast
    matrix: {to: [int8, uint8, int32, uint64]}
    inputs: [[2.9, -2.9, 1.0e+30, -.inf, .nan]]
    args: {dtype: $to}
    expect: [[2, -2, 127, -128, 0]]
    when:
      - {match: {to: uint8}, expect: [[2, 0, 255, 0, 0]]}
      - {match: {to: int32}, expect: [[2, -2, 2147483647, -2147483648, 0]]}
      - {match: {to: uint64}, expect: [[2, 0, 18446744073709551615, 0, 0]]}

  - name: an integer wraps
    op: cast
    inputs: [{dtype: int32, values: [127, 128, 257, -129, -1]}]
    args: {dtype: int8}
    expect: [[127, -128, 1, 127, -1]]

  - name: everything but zero is true
    op: cast
    inputs: [[0, -0.0, 0.25, -1.0e-45, .nan]]
    args: {dtype: bool}
    expect: [[false, false, true, true, true]]

  - name: a float8 rounds a tie to even, and has subnormals
    op: cast
    inputs: [[1.0625, 1.0625001, 1.1875, 0.0009765625, 0.001, 0.0029296875]]
    args: {dtype: float8_e4m3fn}
    expect: [{dtype: float8_e4m3fn, values: [1, 1.125, 1.25, 0, 0.001953125, 0.00390625]}]

  - name: a float8 overflows to infinity or NaN, unless it saturates
    op: cast
    matrix:
      to: [float8_e4m3fn, float8_e5m2, float8_e4m3fnuz, float8_e5m2fnuz]
      saturate: [false, true]
    inputs: [[1, 61440, -.inf, .nan]]
    args: {dtype: $to, saturate: $saturate}
    expect: [[1, .nan, .nan, .nan]]
    when:
      - {match: {to: float8_e5m2}, expect: [[1, .inf, -.inf, .nan]]}
      - {match: {saturate: true}, expect: [[1, 57344, -57344, .nan]]}
      - {match: {to: float8_e4m3fn, saturate: true}, expect: [[1, 448, -448, .nan]]}
      - {match: {to: float8_e4m3fnuz, saturate: true}, expect: [[1, 240, -240, .nan]]}

  - name: a float8 without negative zero takes it for zero
    op: cast
    matrix: {to: [float8_e4m3fnuz, float8_e5m2fnuz]}
    inputs: [[-0.0, -1.0e-9, -1]]
    args: {dtype: $to}
    expect: [[0, 0, -1]]

  - name: a product of float8s takes a scale for each row and each block
    op: scaled_matmul
    dtype: float8_e4m3fn
    inputs:
      - [[1, 2, 3, 4], [448, 0, 0, 0.001953125]]
      - [[1], [1], [1], [2]]
      - [[10, 100], [0.5, 512]]
      - [2]
    expect: [{dtype: float32, values: [[2260], [452]]}]

  - name: float8_e8m0fnu rounds to a power of two, and a tie upward
    op: cast
    inputs: [[1, 1.4999999, 1.5, 3, 1.0e-45, 1.7e+38]]
    args: {dtype: float8_e8m0fnu}
    expect: [[1, 1, 2, 4, 5.877471754111438e-39, 1.7014118346046923e+38]]

  - name: a product with packed weights in padded rows
    op: matmul_blocks
    tags: [blocks]
    matrix: {format: [q4_0, q8_0], blocks: [1, 3]}
    inputs:
      - {shape: [2, $blocks * 32], random: normal}
      - {format: $format, shape: [5, $blocks * 32], random: normal, padding: {upper: [0, 2]}}

  - name: the scales of q4_0 may be negative, zero, subnormal or the largest
    op: dequantize_blocks
    tags: [blocks]
    inputs:
      - {format: q4_0, shape: [4, 32], fields: {d: {values: [-1, 0, 6.0e-08, 65504]}, qs: {fill: -8}}}
    expect: [{values: [8, 0, -4.76837158203125e-07, -524032], tile: [4, 1], shape: [4, 32]}]
    tolerance: exact

  # The first 16 weights are the low halves of the bytes, and the next 16 the high halves.
  - name: the nibbles of q4_0
    op: dequantize_blocks
    tags: [blocks]
    inputs: [{shape: [18], fill: 136, patch: [{at: ["0:3"], values: [0, 60, 240]}]}]
    args: {format: q4_0}
    expect: [{fill: 0, patch: [{at: [0], fill: -8}, {at: [16], fill: 7}]}]
    tolerance: exact

  - name: a row must be a whole number of blocks
    op: quantize_blocks
    tags: [blocks]
    inputs: [{shape: [2, 48]}]
    args: {format: q4_0}
    raises: no whole number of q4_0 blocks
