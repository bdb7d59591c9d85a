# Each case's tags are its due verdict: a status, or the kind of its failure.
x-parts:
  - &padded {shape: [1, 1, 3, 5], layout: bfyx, padding: {upper: [0, 0, 0, 2]}}
  - &long {shape: [100000], random: normal}
  - &operands [{shape: [8, 64], random: normal}, {shape: [64, 8], random: normal}]
  - &norm [{shape: [3, 8], random: normal}, {shape: [8], random: normal}]
defaults:
  op: relu
  inputs: [{shape: [3, 5], arange: {start: -7}}]
cases:
  - {tags: [mismatch], name: one element, kernel: wrong.py:one_element}
  - {tags: [mismatch], name: NaN dropped, kernel: wrong.py:drops_nan, inputs: [[1, .nan]]}
  - tags: [mismatch]
    name: strides ignored
    kernel: wrong.py:ignores_strides
    inputs: [{<<: *padded, random: uniform}]
  - tags: [mismatch]
    name: zeros for a wide softmax
    op: softmax
    kernel: wrong.py:zeros
    inputs: [{shape: [2, 1024], random: normal}]
  - tags: [mismatch]
    name: overflowing softmax
    op: softmax
    kernel: wrong.py:softmax_without_shift
    inputs: [[900, 900]]
  - {tags: [mismatch], name: dropped term, op: reduce_sum, kernel: wrong.py:sum_without_the_last, inputs: [*long]}
  - tags: [mismatch]
    name: dropped term where zeros would fail
    op: reduce_sum
    kernel: wrong.py:sum_without_the_last
    matrix: {dtype: [float32, float16, bfloat16], random: [normal, uniform]}
    inputs: [{shape: [20000], random: $random}]
  - tags: [mismatch]
    name: dropped term in a step
    steps: [{op: reduce_sum, kernel: wrong.py:sum_without_the_last, inputs: [*long], expect: reference}]
  - tags: [mismatch]
    name: half accumulator
    op: reduce_sum
    kernel: wrong.py:sum_in_half_precision
    inputs: [{dtype: float16, shape: [4096], fill: 1}]
  - {tags: [mismatch], name: undeclared rounding, op: matmul, kernel: wrong.py:matmul_of_rounded_operands, inputs: *operands}
  - {tags: [mismatch], name: last of ties, op: argmax, kernel: wrong.py:last_of_equal_maxima, inputs: [[1, 3, 3]]}
  - {tags: [mismatch], name: written values, kernel: sound.py:relu, inputs: [[-1, 2]], expect: [[0, 2.001]]}
  - {tags: [mismatch], name: small written values, kernel: wrong.py:zeros, inputs: [[1e-9]], expect: [[1e-9]]}
  - tags: [mismatch]
    name: one ULP too far
    kernel: sound.py:relu
    inputs: [[1]]
    expect: [{values: [1.0000006], tolerance: {ulps: 4}}]
  - tags: [mismatch]
    name: large integers
    kernel: sound.py:relu
    inputs: [{dtype: int64, values: [9007199254740993]}]
    expect: [[9007199254740992]]
  - {tags: [mismatch], name: argument not named, op: softmax, kernel: wrong.py:zeros, args: {axis: 0}}
  - {tags: [mismatch], name: inplace not done, kernel: sound.py:relu, inplace: [0]}

  - {tags: [shape], name: flattened, kernel: wrong.py:flattens}
  - {tags: [shape], name: one for a fill, kernel: wrong.py:first_element, expect: [{fill: 0}]}
  - {tags: [shape], name: none for a fill, kernel: wrong.py:no_rows, expect: [{fill: 0}]}
  - {tags: [shape], name: too few values, kernel: sound.py:relu, expect: [[0, 0]]}
  - {tags: [shape], name: no result, kernel: wrong.py:returns_nothing}
  - {tags: [shape], name: two results, kernel: wrong.py:returns_two}
  - {tags: [dtype], name: widened, kernel: wrong.py:widens}
  - {tags: [dtype], name: text, kernel: wrong.py:returns_text}

  - {tags: [overrun], name: past the end, kernel: wrong.py:past_the_end}
  - {tags: [overrun], name: before the start, kernel: wrong.py:before_the_start}
  - {tags: [overrun], name: past the input, kernel: wrong.py:past_the_input}
  - tags: [overrun]
    name: into the padding
    kernel: wrong.py:adds_zero_to_padding
    inputs: [{shape: [1, 1, 3, 5], fill: 1}]
    outputs: [*padded]

  - {tags: [unwritten], name: tail, kernel: wrong.py:skips_the_tail}
  - {tags: [unwritten], name: integer tail, kernel: wrong.py:skips_the_tail, dtype: int32}
  - {tags: [unwritten], name: tail where NaN is due, kernel: wrong.py:skips_the_tail, inputs: [[1, .nan]]}
  - {tags: [unwritten], name: output read, kernel: wrong.py:accumulates}
  - tags: [unwritten]
    name: own array
    kernel: wrong.py:leaves_zeros_to_luck
    matrix: {size: [15, 5000, 1000000]}
    inputs: [{shape: [$size], arange: {start: -7}}]
  - {tags: [unwritten], name: own array read, kernel: wrong.py:adds_onto_empty}
  - {tags: [unwritten], name: out ignored, kernel: wrong.py:ignores_out}

  - {tags: [mutated-input], name: input clobbered, kernel: wrong.py:clobbers_its_input}
  - {tags: [nondeterministic], name: third time, kernel: wrong.py:wrong_the_third_time, repeat: 3}
  - tags: [gradient]
    name: wrong gradient
    op: grad(relu)
    kernel: wrong.py:gradient_of_identity
    inputs: [[-1, 2], [3, 4]]
  - {tags: [not-raised], name: accepted, kernel: sound.py:relu, raises: true}
  - {tags: [unexpected-pass], name: fixed since, kernel: sound.py:relu, xfail: it was broken}

  - {tags: [exception], name: raised, kernel: wrong.py:divides_by_zero}
  - {tags: [exception], name: NotImplementedError is no skip, kernel: wrong.py:not_implemented}
  - {tags: [exception], name: KeyboardInterrupt of its own, kernel: wrong.py:interrupts}
  - {tags: [exception], name: an accident is no refusal, kernel: wrong.py:divides_by_zero, raises: true}
  - {tags: [exception], name: another message, kernel: wrong.py:refuses, raises: odd}
  - {tags: [exception], name: refused but supported, kernel: wrong.py:refuses, raises: unsupported}

  - {tags: [crash], name: segfault, kernel: wrong.py:segfaults}
  - {tags: [crash], name: killed, kernel: wrong.py:is_killed}
  - {tags: [crash], name: exit, kernel: wrong.py:exits}
  - {tags: [crash], name: a crash is no refusal, kernel: wrong.py:exits_hard, raises: true}
  - {tags: [timeout], name: hang, kernel: wrong.py:hangs, timeout: 0.3}

  - {tags: [error], name: no such function, kernel: sound.py:rellu}
  - {tags: [error], name: no such module, kernel: a_module_that_nobody_has:relu}
  - {tags: [error], name: unimportable, kernel: unimportable.py:relu}
  - {tags: [error], name: unfilled parameter, kernel: sound.py:scaled_and_shifted}
  - {tags: [error], name: out by another name, kernel: wrong.py:names_its_output_result}
  - {tags: [error], name: broken reference, kernel: sound.py:relu, reference: sound.py:broken_reference}
  - {tags: [error], name: a buffer of another shape, kernel: sound.py:relu_into, outputs: [{shape: [5, 3]}]}
  - {tags: [error], name: a buffer of another kind, kernel: sound.py:relu_into, outputs: [{dtype: int32}]}
  - {tags: [error], name: a wider integer buffer, kernel: sound.py:relu_into, dtype: int8, outputs: [{dtype: int32}]}
  - {tags: [error], name: a fill that the buffer cannot hold, kernel: sound.py:relu_into, outputs: [{fill: 1e39}]}
  - {tags: [error], name: xfail excuses no error, kernel: sound.py:rellu, xfail: known}

  - {tags: [skipped], name: unsupported, kernel: sound.py:unsupported}
  - {tags: [skipped], name: skip, kernel: wrong.py:segfaults, skip: not today}
  - {tags: [xfailed], name: known fault, kernel: wrong.py:one_element, xfail: known}

  - tags: [passed]
    name: any storage
    kernel: sound.py:$kernel
    matrix: {kernel: [relu, relu_into, relu_into_keyword], dtype: [float64, bfloat16, int8]}
    inputs: [{dtype: $dtype, shape: [3, 5], strides: [-7, 0], random: normal}]
  - tags: [passed]
    name: a buffer of another width
    kernel: sound.py:relu_into
    matrix: {to: [float16, float64]}
    inputs: [{shape: [3, 5], random: normal}]
    outputs: [{dtype: $to}]
  - {tags: [passed], name: a view, kernel: sound.py:relu_of_a_view, inputs: [{shape: [2, 3], order: f, fill: 1}]}
  - {tags: [passed], name: flat values, kernel: sound.py:relu, inputs: [[[1, -2], [3, 4]]], expect: [[1, 0, 3, 4]]}
  - {tags: [passed], name: in place, kernel: sound.py:relu_in_place, inplace: [0]}
  - {tags: [passed], name: bits, kernel: sound.py:relu_of_bits, dtype: float16, pass_as: bits}
  - {tags: [passed], name: by module, kernel: "sound:relu"}
  - {tags: [passed], name: a ufunc, op: tanh, kernel: "numpy:tanh"}
  - {tags: [passed], name: a builtin, op: reduce_sum, kernel: "numpy:sum", args: {axis: 1}}
  - tags: [passed]
    name: any callable
    op: softmax
    kernel: sound.py:$kernel
    matrix: {kernel: [softmax, softmax_by_position, instance, partial]}
    args: {axis: 0}
  - {tags: [passed], name: bound, op: softmax, kernel: sound.py:softmax_dim, args: {axis: 0}, bind: {dim: axis}}
  - {tags: [passed], name: unbound, op: softmax, kernel: sound.py:softmax_dim}
  - {tags: [passed], name: tuples, op: reduce_sum, kernel: sound.py:sum_of_tuple, args: {axis: [0, 1]}}
  - {tags: [passed], name: a Python float, op: reduce_sum, kernel: sound.py:sum_as_python_float}
  - {tags: [passed], name: a naive sum, op: reduce_sum, kernel: sound.py:sum_left_to_right, inputs: [*long]}
  - tags: [passed]
    name: a naive sum of positive terms
    op: reduce_sum
    kernel: sound.py:sum_left_to_right
    inputs: [{shape: [20000], random: uniform}]
  - tags: [passed]
    name: a long product
    op: matmul
    kernel: sound.py:matmul
    inputs: [{shape: [8, 4096], random: normal}, {shape: [4096, 8], random: normal}]
  - tags: [passed]
    name: declared rounding
    op: matmul
    kernel: wrong.py:matmul_of_rounded_operands
    inputs: *operands
    precision: float16
  - tags: [passed]
    name: adding onto the output
    op: matmul
    kernel: sound.py:gemm
    inputs: *operands
    args: {alpha: 2, beta: 3}
    outputs: [{shape: [8, 8], random: normal}]
  - {tags: [passed], name: no optional input, op: layer_norm, kernel: sound.py:layer_norm_without_bias, inputs: *norm}
  - {tags: [passed], name: optional input left out, op: layer_norm, kernel: sound.py:layer_norm, inputs: *norm}
  - tags: [passed]
    name: optional input given
    op: layer_norm
    kernel: sound.py:layer_norm
    inputs: [{shape: [3, 8], random: normal}, {shape: [8], random: normal}, {shape: [8], fill: 2}]
  - {tags: [passed], name: an unspecified corner, op: softmax, kernel: sound.py:softmax_gives_zeros_beside_infinity, inputs: [[.inf, 1]]}
  - tags: [passed]
    name: own reference
    op: null
    kernel: sound.py:scaled_and_shifted
    reference: sound.py:scaled_and_shifted_reference
    args: {scale: 0.1}
  - tags: [passed]
    name: own reference and a stated dtype
    op: null
    kernel: sound.py:relu_into
    reference: sound.py:relu
    matrix: {to: [float16, float64]}
    inputs: [{shape: [3, 5], random: normal}]
    outputs: [{dtype: $to}]
  - {tags: [passed], name: refused by value, kernel: wrong.py:refuses, raises: even width}
  - {tags: [passed], name: refused by type, kernel: sound.py:refuses_by_type, raises: true}
  - {tags: [passed], name: refused as unsupported, kernel: sound.py:unsupported, raises: unsupported}
  - {tags: [passed], name: refused by the op, op: matmul, inputs: [[[1, 2]], [[1, 2]]], raises: true}
  - tags: [passed]
    name: four ULPs
    kernel: sound.py:relu
    inputs: [[1]]
    expect: [{values: [1.0000005], tolerance: {ulps: 4}}]
  - {tags: [mismatch], name: zeros for inputs without values, kernel: wrong.py:does_no_work, inputs: [{shape: [3, 5]}]}
  - {tags: [mismatch], name: zeros for negative inputs, kernel: wrong.py:does_no_work, inputs: [[-1, -2, -3, -4]]}
  - {tags: [passed], name: sound on inputs without values, kernel: sound.py:relu, inputs: [{shape: [3, 5]}]}
  - tags: [inconclusive]
    name: zero by construction
    op: null
    kernel: wrong.py:does_no_work
    reference: sound.py:gap_to_itself
    inputs: [[-1, 2, 3]]
