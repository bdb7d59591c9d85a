"""Names of our ops that mean something else in NumPy, PyTorch, ONNX or TensorFlow.

A name that ND4J has keeps ND4J's meaning, and a synonym never changes an op's defaults. A note
under an op's own name holds for all its names.
"""

_NOTES = {
    # Other ops altogether.
    "gemm": "ONNX's `Gemm` adds a third input. Here `beta` scales what `out` holds: for a bias use"
    " `xw_plus_b`.",
    "dot": "Above rank 2, NumPy's `dot` pairs every matrix of a with every matrix of b: that is"
    " `tensormmul` with `b_axes=[-2]`. Here it is `matmul`, which broadcasts.",
    "lrn": "ONNX's `LRN` and PyTorch's `local_response_norm` have the channels on axis 1, take the"
    " window's whole `size`, and divide `alpha` by it. Here the channels are last, `size` is"
    " `2 * depth + 1`, and `alpha` is not divided.",
    "matrixdiag": "TensorFlow's `MatrixDiag` makes a matrix of each row: that is `matrix_diag`."
    " Here, as in ND4J, it is `diag`.",
    "diag": "Of a matrix, NumPy's and PyTorch's `diag` take the diagonal: that is"
    " `matrix_diag_part`.",
    "div": "ONNX's `Div` of integers truncates, and gives integers: that is `truncatediv`.",
    "unique": "NumPy's, PyTorch's and ONNX's `unique` sort the values. Here, as in TensorFlow, they"
    " stay in order of first appearance, and their positions are a second result.",
    "percentile": "NumPy's `percentile` interpolates between two neighbours by default. Here the"
    ' result is always an element, and "nearest" takes the lower one when halfway.',
    "prelu": "PyTorch's `prelu` lays a vector of slopes along axis 1. Here, as in ONNX, they"
    " broadcast from the last axis: give them the shape `[channels, 1, 1]` for images.",
    "scatter_add": "PyTorch's `scatter_add` has an index for each element. Here an index names a"
    " whole row, as in `index_add` on axis 0. For single elements use `scatter_nd_add`.",
    "repeat": "PyTorch's `Tensor.repeat` lays the whole array end to end: that is `tile`. This is"
    " its `repeat_interleave` and NumPy's `repeat`, on axis 0 by default where those flatten.",
    "split": "PyTorch's `split` takes the size of a piece, and ONNX's a list of sizes. Here, as in"
    " NumPy, `sections` is the number of pieces.",
    "gather": "PyTorch's `gather` has an index for each element: that is `take_along_axis`. This is"
    " its `index_select`, and ONNX's `Gather`.",
    "take": "PyTorch's `take` flattens x, and so does NumPy's without an axis. Here `axis` is 0.",
    "linear": "PyTorch's `linear` is `xw_plus_b` with `transpose_w=true`. Here, as in ND4J, it is"
    " the activation that changes nothing.",
    "identity": "NumPy's `identity` is the unit matrix: that is `eye`.",
    "copy": "NumPy's `copy` has one input: that is `identity`.",
    "select": "NumPy's `select` takes lists of conditions, and PyTorch's takes one slice. This is"
    " their `where`.",
    "equal": "PyTorch's `equal` gives one bool for the whole arrays. This is its `eq`.",
    "max": "ONNX's `Max`, and PyTorch's `max` of two tensors, are `maximum`. Along an axis"
    " PyTorch's also gives positions: this is its `amax`.",
    "min": "ONNX's `Min`, and PyTorch's `min` of two tensors, are `minimum`. Along an axis"
    " PyTorch's also gives positions: this is its `amin`.",
    "sum": "ONNX's `Sum` adds several arrays: that is `add_n`.",
    "mean": "ONNX's `Mean` averages several arrays: that is `mergeavg`.",
    "pack unpack": "ONNX's `Pack` and `Unpack` move small codes into and out of words. Here, as in"
    " TensorFlow, they are `stack` and `unstack`.",
    "hardsigmoid": "PyTorch's `hardsigmoid` has `divisor=6`. Here, as in ONNX, it is 5.",
    "flatten": "PyTorch's `flatten` may keep axes, and ONNX's gives a matrix: use `reshape`.",
    "fill": "PyTorch's `fill` takes a tensor. This is its `full`, which takes a shape.",
    "range": "PyTorch's `range` includes the end. This is its `arange`.",
    "slice": "ONNX's `Slice` takes ends and steps, not sizes: that is `strided_slice`.",
    "transpose": "PyTorch's `transpose` swaps two axes. This is its `permute`.",
    "trace": "NumPy's `trace` sums over the first two axes. Here they are the last two.",
    "col2im": "ONNX's `Col2Im` takes each window as one flat column. Here `columns` has the six"
    " axes that `im2col` gives.",
    "huber_loss": "PyTorch's `huber_loss` takes predictions and labels. Here the weights come"
    " between them.",
    "compare_and_bitpack": "TensorFlow's `compare_and_bitpack` packs eight results into a byte.",
    "choose": "NumPy's `choose` picks among arrays by index. This is its `extract`.",
    "norm": "Of a matrix, NumPy's and PyTorch's `norm` of order 1, 2 or infinity are operator"
    " norms. Here every norm is of the elements.",
    "histogram": "NumPy's and PyTorch's `histogram` also give the edges. This is `torch.histc`.",
    # Other results, or another order of the inputs.
    "sort": "PyTorch's `sort` also gives the positions, which are `argsort` here.",
    "where": "Of a condition alone, NumPy's and PyTorch's `where` give an array for each axis. Here"
    " it gives one matrix, as their `argwhere` does.",
    "embedding": "PyTorch's `F.embedding` takes the indices first. Here the table comes first.",
    "svd": "NumPy and `torch.linalg` give u, s and v transposed. Here the results are s, u and v,"
    " and the vectors come only with `compute_uv=true`.",
    "lu": "PyTorch's `lu_factor` gives LAPACK's row swaps, counted from 1, and its `linalg.lu`"
    " three matrices. Here the second result is the permutation itself.",
    "lstsq": "NumPy's and PyTorch's `lstsq` also give residuals, rank and singular values.",
    "triangular_solve": "PyTorch's `triangular_solve` takes b first, and it and SciPy's"
    " `solve_triangular` read the upper triangle by default: that is `lower=false`.",
    "pad": "PyTorch's `pad` lists the last axis first, and ONNX's all the starts and then all the"
    " ends. Here, as in NumPy, `padding` has a pair for each axis.",
    # Other defaults.
    "resize": "NumPy's and PyTorch's `resize` refill the array. This is ONNX's `Resize`. PyTorch's"
    " `interpolate` has `coordinates=asymmetric` and `nearest_mode=floor` for nearest,"
    " `mode=adaptive` for area, and `exclude_outside=true` and `cubic_coefficient=-0.5` with"
    " antialiasing.",
    "conv1d conv2d conv3d": "PyTorch's and ONNX's weights are `[out, in, *kernel]`: that is"
    " `weight_format=oiw`, `oihw` or `oidhw`. Here the kernel's axes come first by default.",
    "deconv1d deconv2d deconv3d": "PyTorch's and ONNX's weights are `[in, out, *kernel]`: that is"
    " `weight_format=iow`, `iohw` or `iodhw`. Here the kernel's axes come first by default.",
    "maxpool1d maxpool2d maxpool3d avgpool1d avgpool2d avgpool3d": "PyTorch's stride defaults to"
    " the kernel's size. Here, as in ONNX, it is 1.",
    "batchnorm": "PyTorch's and ONNX's channels are on axis 1: that is `axis=1`.",
    "reduce_stdev reduce_variance": "PyTorch divides by n - 1 by default: that is `unbiased=true`.",
    "cumsum cumprod": "Without an axis, NumPy flattens x. Here `axis` is -1.",
    "argmax argmin": "ONNX's defaults are `axis=0` and `keepdims=true`.",
    "reducesum reducemean reducemax reducemin reduceprod reducel1 reducel2 reducesumsquare"
    " reducelogsumexp": "ONNX keeps the reduced axes by default: that is `keepdims=true`.",
    "thresholdedrelu": "ONNX's `ThresholdedRelu` has `threshold=1` by default.",
    "quantizelinear": "Without a zero point, ONNX's `QuantizeLinear` gives `dtype=uint8`.",
    "reversesequence": "ONNX's `ReverseSequence` has `axis=0` and `batch_axis=1` by default.",
    "meshgrid": "PyTorch's `meshgrid` has `indexing=ij` by default.",
    "tensordot": "By default NumPy's and PyTorch's `tensordot` sum over two axes: that is"
    " `a_axes=[-2, -1]` and `b_axes=[0, 1]`.",
    "cross": "By default `torch.cross` takes the first axis of size 3. Here it is the last axis.",
}
NAMESAKES = {name: note for names, note in _NOTES.items() for name in names.split()}
