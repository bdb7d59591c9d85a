# What `nd4py bench` times when it is given no suite: each family of ops at a small size, a middle
# one and a large one. The middle sizes are ragged, so that no vector or tile divides them.
suite: bench

x-rows: &rows {shape: [[8, 64], [251, 333], [1024, 2048]]}
x-normal: &x {shape: $shape, random: normal}
x-sizes: &sizes {size: [512, 100003, 2097152]}
x-vector: &vector {shape: [$size], random: normal}
x-table: &table {shape: [$rows, 64], random: normal}
x-tables: &tables {rows: [8, 1301, 32768]}
x-image: &image {shape: [2, 16, $side, $side], random: normal}
x-sides: &sides {side: [8, 45, 128]}

defaults: {args: {}}

cases:
  - {name: add, op: add, tags: [elementwise], matrix: *sizes, inputs: [*vector, *vector]}
  - {name: exp, op: exp, tags: [elementwise], matrix: *sizes, inputs: [*vector]}
  - name: cast to float16
    op: cast
    tags: [elementwise]
    matrix: *sizes
    inputs: [*vector]
    args: {dtype: float16}
  - name: reorder
    op: reorder
    tags: [elementwise]
    matrix: *sides
    inputs: [*image]
    outputs: [{layout: byxf}]
  - {name: greater, op: greater, tags: [compare], matrix: *sizes, inputs: [*vector, *vector]}
  - name: bitwise_xor
    op: bitwise_xor
    tags: [bitwise]
    matrix: *sizes
    inputs: [&bits {shape: [$size], dtype: int32, random: {low: 0, high: 65535, step: 1}}, *bits]

  - {name: silu, op: silu, tags: [activation], matrix: *sizes, inputs: [*vector]}
  - {name: softmax, op: softmax, tags: [activation], matrix: *rows, inputs: [*x]}
  - name: layer_norm
    op: layer_norm
    tags: [norm]
    matrix: {width: [16, 333, 4096]}
    inputs:
      - {shape: [251, $width], random: normal}
      - {shape: [$width], random: normal}
      - {shape: [$width], random: normal}
  - {name: sum of rows, op: reduce_sum, tags: [reduce], matrix: *rows, inputs: [*x], args: {axis: 1}}
  - name: max of columns
    op: reduce_max
    tags: [reduce]
    matrix: *rows
    inputs: [*x]
    args: {axis: 0}
  - {name: cumsum, op: cumsum, tags: [reduce], matrix: *rows, inputs: [*x]}
  - name: cross_entropy
    op: cross_entropy
    tags: [loss]
    matrix: *tables
    inputs: [*table, {shape: [$rows], random: {low: 0, high: 63, step: 1}}]

  - name: matmul
    op: matmul
    tags: [matmul]
    matrix: {side: [32, 251, 1024]}
    inputs: [&square {shape: [$side, $side], random: normal}, *square]
  - name: conv2d
    op: conv2d
    tags: [conv_pool]
    matrix: *sides
    inputs: [*image, {shape: [3, 3, 16, 32], random: normal}]
    args: {padding: same}
  - name: maxpool2d
    op: maxpool2d
    tags: [conv_pool]
    matrix: *sides
    inputs: [*image]
    args: {kernel: [2, 2], stride: [2, 2]}
  - name: resize
    op: resize
    tags: [image]
    matrix: *sides
    inputs: [*image]
    args: {scales: [2, 2], axes: [2, 3], mode: linear}
  - name: attention
    op: attention
    tags: [attention]
    matrix: {length: [16, 177, 512]}
    inputs: [&heads {shape: [1, 2, $length, 64], random: normal}, *heads, *heads]
  - name: lstm
    op: lstm_sequence
    tags: [recurrent]
    matrix: {steps: [4, 37, 128]}
    inputs:
      - {shape: [$steps, 16, 128], random: normal}
      - &gates {shape: [512, 128], random: {low: -0.09, high: 0.09}}
      - *gates
  - name: one token by q4_0
    op: matmul_blocks
    tags: [blocks]
    matrix: {side: [64, 352, 2048]}
    inputs: [{shape: [1, $side], random: normal}, {format: q4_0, shape: [$side, $side], random: normal}]
  - {name: triu, op: triu, tags: [linalg], matrix: *rows, inputs: [*x]}

  - {name: transpose, op: permute, tags: [shape], matrix: *rows, inputs: [*x]}
  - name: embedding
    op: embedding
    tags: [index]
    matrix: *tables
    inputs:
      - {shape: [4096, 64], random: normal}
      - &indices {shape: [$rows], random: {low: 0, high: 4095, step: 1}}
  - name: scatter_add
    op: scatter_add
    tags: [scatter_segment]
    matrix: *tables
    inputs: [{shape: [4096, 64], random: normal}, *indices, *table]
  - name: adam
    op: adam_updater
    tags: [updater]
    matrix: {size: [512, 100003, 1048576]}
    inputs: [*vector, {shape: [$size], random: {low: 0.1, high: 1}}, *vector]
  - name: encode_threshold
    op: encode_threshold
    tags: [compression]
    matrix: *sizes
    inputs: [*vector]
    args: {threshold: 2.5}
  - name: skipgram
    op: skipgram
    tags: [word2vec]
    matrix: {pairs: [4, 101, 1024]}
    inputs:
      - &words {shape: [$pairs], random: {low: 0, high: 999, step: 1}}
      - *words
      - &nothing {shape: [0]}
      - *nothing
      - &vectors {shape: [1000, 100], random: {low: -0.1, high: 0.1}}
      - *nothing
      - *vectors
      - {shape: [1000], arange: {step: 0.001}}
      - {shape: [1000], arange: {}}
      - {shape: [$pairs], dtype: float64, fill: 0.025}
      - {shape: [$pairs], dtype: int64, arange: {start: 1}}
      - *nothing
    args: {ns_rounds: 5}

  - {name: dropout, op: dropout, tags: [random], matrix: *sizes, inputs: [*vector], args: {p: 0.1}}
  - name: sample a token
    op: sample_logits
    tags: [random]
    matrix: {shape: [[8, 64], [3, 4099], [4, 32000]]}
    inputs: [*x]
    args: {temperature: 0.8, top_k: 50, top_p: 0.9}
