"""Every speed target of the `cpu` kernels. Each row has round sizes and ragged ones."""

from functools import partial
from itertools import permutations
from typing import Any

from targets import built_in, every_op, hunting, judging, models, scripts
from targets.records import Row

Cases = dict[str, dict[str, Any]]

MESSAGE_OF = "message-of"
"""In place of an input: what this encoding case sends."""
_TEN_MILLION = 10_000_000
_LAYOUTS = ("bfyx", "yxfb", "fyxb", "byxf")


def _name(*shapes: tuple[int, ...]) -> str:
    return " ".join("x".join(map(str, shape)) for shape in shapes)


def _case(op: str, *shapes: tuple[int, ...], dtype: str = "float32", **args: Any) -> Cases:
    words = [op, _name(*shapes), *(f"{key}={value}" for key, value in args.items())]
    name = " ".join(words + ([dtype] if dtype != "float32" else [])).replace(", ", ",")
    inputs = [{"shape": shape, "random": "normal"} for shape in shapes]
    return {name: {"op": op, "dtype": dtype, "inputs": inputs, "args": args}}


def _all(*groups: Cases) -> Cases:
    return {name: case for group in groups for name, case in group.items()}


def _encoding(kind: str, size: int, hits: float) -> Cases:
    x = {"shape": [size], "random": {"low": -1, "high": 1}}
    case = {"op": f"encode_{kind}", "inputs": [x], "args": {"threshold": 1 - hits}}
    return {f"encode_{kind} {size} at {hits:.1%}": case}


def _decoding(kind: str, size: int, hits: float) -> Cases:
    (encoding,) = _encoding(kind, size, hits).values()
    inputs = [*encoding["inputs"], {MESSAGE_OF: encoding}]
    case = {"op": f"decode_{kind}", "inputs": inputs, "args": {}, "inplace": [0]}
    return {f"decode_{kind} {size} at {hits:.1%}": case}


def _squares(*sides: int, **keys: Any) -> Cases:
    return _all(*(_case("matmul", (side, side), (side, side), **keys) for side in sides))


def _convolution(op: str, x: tuple[int, ...], out: int, taps: int, form: str = "nchw") -> Cases:
    """`x` is batch, channels, height and width, whatever the format."""
    batch, channels, *sides = x
    shape = x if form == "nchw" else (batch, *sides, channels)
    (case,) = _case(
        op, shape, (taps, taps, channels, out), (out,), padding="same", data_format=form
    ).values()
    return {f"{op} {_name(x)} to {out}, {taps}x{taps}, {form}": case}


def _wide_convolutions(op: str) -> Cases:
    return _all(
        _convolution(op, (8, 64, 56, 56), 64, 3, "nhwc"),
        _convolution(op, (8, 64, 56, 56), 64, 3),
        _convolution(op, (4, 256, 14, 14), 256, 3, "nhwc"),
        _convolution(op, (3, 72, 37, 45), 100, 3, "nhwc"),
        _convolution(op, (3, 72, 37, 45), 100, 3),
    )


def _reorder(shape: tuple[int, ...], source: str, target: str) -> Cases:
    case = {
        "op": "reorder",
        "inputs": [{"shape": shape, "random": "normal", "layout": source}],
        "outputs": [{"layout": target}],
        "args": {},
    }
    return {f"reorder {_name(shape)} {source} to {target}": case}


def _norm(op: str, *shapes: tuple[int, ...]) -> Cases:
    weights = 2 if op == "layer_norm" else 1
    return _all(*(_case(op, shape, *[shape[-1:]] * weights) for shape in shapes))


def _attention(heads: int, length: int, **args: Any) -> Cases:
    (case,) = _case("attention", *[(1, heads, length, 64)] * 3, **args).values()
    return {f"attention {heads} heads, length {length}{', causal' if args else ''}": case}


def _rope(*shape: int, **args: Any) -> Cases:
    table = (shape[-2], shape[-1] // 2)
    ((name, case),) = _case("rope", shape, table, table, **args).items()
    for entry in case["inputs"][1:]:
        entry["random"] = {"low": -1, "high": 1}
    return {name: case}


def _linear(tokens: int, inputs: int, outputs: int) -> Cases:
    return _case("matmul", (tokens, inputs), (outputs, inputs), transpose_b=True)


def _layer(x: tuple[int, ...], w: tuple[int, ...], form: str, **args: Any) -> Cases:
    """A convolution with its shapes as PyTorch gives them, whatever the format."""
    shape = x if form == "nchw" else (x[0], *x[2:], x[1])
    (case,) = _case(
        "conv2d", shape, w, w[:1], data_format=form, weight_format="oihw", **args
    ).values()
    return {f"conv2d {_name(x)} by {_name(w)}, {form}": case}


def _depthwise(batch: int, channels: int, side: int, form: str = "nchw") -> Cases:
    x = batch, channels, side, side
    return _layer(x, (channels, 1, 7, 7), form, groups=channels, padding="same")


def _patches(x: tuple[int, ...], out: int, taps: int, form: str = "nchw") -> Cases:
    return _layer(x, (out, x[1], taps, taps), form, stride=(taps, taps))


def _word2vec(title: str, target: float, *rows: str) -> Row:
    return Row(title, target, script=partial(scripts.word2vec, rows), is_compute_bound=True)


def _judging(title: str, target: float, *ops: str) -> Row:
    return Row(title, target, script=partial(judging.beside_assert_close, ops), is_threaded=False)


_compute = partial(Row, is_compute_bound=True)
_ROWS_OF_VALUES = (1024, 1024), (64, 32000), (1001, 771)

ROWS: dict[str, Row] = {
    "threshold": Row(
        "Threshold encoding",
        4,
        _all(
            *(_encoding("threshold", _TEN_MILLION, hits) for hits in (0.001, 0.01, 0.5)),
            _encoding("threshold", 9_999_991, 0.01),
        ),
        floor_against_numpy=3,
    ),
    "bitmap": Row(
        "Bitmap encoding",
        6,
        _encoding("bitmap", _TEN_MILLION, 0.1) | _encoding("bitmap", 9_999_991, 0.5),
    ),
    "decode": Row(
        "Both decoders",
        2,
        _all(
            _decoding("threshold", _TEN_MILLION, 0.01),
            _decoding("threshold", 9_999_991, 0.5),
            _decoding("bitmap", _TEN_MILLION, 0.1),
            _decoding("bitmap", 9_999_991, 0.5),
        ),
    ),
    "skipgram-100": _word2vec("Skip-gram, 100 wide", 6, "skip-gram 100"),
    "skipgram-300": _word2vec("Skip-gram, 300 wide", 4, "skip-gram 300"),
    "cbow": _word2vec("CBOW", 2.5, "CBOW 100"),
    "hierarchical": _word2vec(
        "Hierarchical softmax", 2.5, "skip-gram 100, hierarchical", "CBOW 100, hierarchical"
    ),
    "matmul": _compute(
        "matmul, float32", 0.95, _squares(64, 256, 1024, 2048, 100, 777), floor_against_numpy=0.8
    ),
    "matmul-f64": _compute(
        "matmul, float64", 0.95, _squares(64, 256, 1024, 2048, 333, dtype="float64")
    ),
    "matmul-transposed": _compute(
        "matmul, transposed",
        0.95,
        _all(
            _squares(512, transpose_a=True),
            _squares(64, 512, transpose_b=True),
            _case("matmul", (601, 333), (479, 601), transpose_a=True, transpose_b=True),
        ),
    ),
    "matmul-skinny": Row(
        "matmul, skinny",
        0.95,
        _all(
            _case("matmul", (1, 2048), (2048, 2048)),
            _case("matmul", (2048, 2048), (2048, 1)),
            _case("matmul", (8, 1024), (1024, 1024)),
            _case("matmul", (4096, 64), (64, 16)),
            _case("matmul", (2048, 16), (16, 2048)),
            _case("matmul", (13, 5003), (5003, 29)),
        ),
    ),
    "matmul-batched": _compute(
        "matmul, batched",
        0.95,
        _all(
            _case("matmul", (64, 64, 64), (64, 64, 64)),
            _case("matmul", (16, 256, 64), (16, 64, 256)),
            _case("matmul", (500, 13, 17), (500, 17, 19)),
        ),
    ),
    "conv-narrow": Row(
        "Convolution, up to 4 channels",
        4,
        _all(
            _convolution("conv2d", (32, 1, 28, 28), 3, 2),
            _convolution("conv2d", (32, 3, 28, 28), 3, 2),
            _convolution("conv2d", (2, 4, 224, 224), 4, 3),
            _convolution("conv2d", (5, 2, 101, 77), 3, 3),
        ),
    ),
    "training": Row("One training step of the data-types network", 3, script=scripts.training),
    "conv-direct": _compute("3x3 convolution, direct", 0.9, _wide_convolutions("conv2d")),
    "conv-winograd": _compute(
        "3x3 convolution, Winograd", 1.3, _wide_convolutions("conv2d_winograd")
    ),
    "softmax": Row(
        "Softmax",
        1.1,
        _all(
            *(_case("softmax", shape) for shape in _ROWS_OF_VALUES),
            _case("softmax", (1024, 1024), axis=0),
            _case("softmax", (33, 129, 250), axis=1),
        ),
        floor_against_numpy=3,
    ),
    "layer-norm": Row("Layer norm", 1.1, _norm("layer_norm", *_ROWS_OF_VALUES)),
    "reduce": Row(
        "Reductions along any axis",
        1.1,
        _all(
            *(
                _case(op, shape, axis=axis)
                for op in ("reduce_sum", "reduce_max")
                for shape, axes in (((1024, 1024), (None, 0, 1)), ((33, 129, 250), (0, 1, 2)))
                for axis in axes
            ),
            *(
                _case(op, (1001, 771), axis=axis)
                for op in ("reduce_mean", "reduce_variance", "argmax")
                for axis in (0, 1)
            ),
        ),
    ),
    "exp-tanh": Row(
        "exp and tanh",
        0.8,
        _all(*(_case(op, (size,)) for op in ("exp", "tanh") for size in (1 << 20, 100_003))),
    ),
    "reorder": Row(
        "Reorders between the four layouts",
        2,
        _all(
            *(_reorder((2, 2, 400, 600), "bfyx", target) for target in _LAYOUTS[1:]),
            *(_reorder((32, 64, 56, 56), *pair) for pair in permutations(_LAYOUTS, 2)),
            *(_reorder((7, 19, 101, 77), "bfyx", target) for target in _LAYOUTS[1:]),
        ),
        floor_against_numpy=1.5,
    ),
    "compare": Row("Comparing 10M elements", 25, script=scripts.comparing),
    "small": Row(
        "A call on 16 elements",
        0.5,
        _all(
            _case("add", (16,), (16,)),
            *(_case(op, (16,)) for op in ("exp", "relu", "softmax", "reduce_sum")),
            _case("matmul", (4, 4), (4, 4)),
        ),
        peers=("torch",),
        is_threaded=False,
    ),
    "attention": _compute(
        "Attention",
        1,
        _all(
            _attention(8, 512),
            _attention(1, 4096),
            _attention(8, 512, causal=True),
            _attention(1, 4096, causal=True),
            _attention(3, 777),
        ),
        peers=("torch",),
    ),
    "transformer": Row(
        "rms_norm, rope and swiglu",
        1.5,
        _all(
            _norm("rms_norm", (512, 4096), (1001, 771)),
            _rope(1, 32, 512, 128),
            _rope(3, 5, 333, 72),
            _rope(1, 32, 512, 128, interleaved=True),
            _case("swiglu", (512, 4096), (512, 4096)),
            _case("swiglu", (1001, 771), (1001, 771)),
        ),
        peers=("torch",),
    ),
    "linear": Row(
        "Eight tokens through a linear layer",
        1.2,
        _all(_linear(8, 896, 4864), _linear(8, 4864, 896), _linear(7, 901, 4001)),
        peers=("torch",),
        holds_on_two=True,
    ),
    "depthwise": Row(
        "Depthwise 7x7 convolution",
        1.2,
        _all(
            *(_depthwise(1, 96, 56, form) for form in ("nchw", "nhwc")),
            *(_depthwise(2, 100, 37, form) for form in ("nchw", "nhwc")),
            _depthwise(2, 384, 14),
        ),
        peers=("torch",),
    ),
    "patches": _compute(
        "Patch convolution",
        1,
        _all(
            *(_patches((1, 3, 224, 224), 768, 16, form) for form in ("nchw", "nhwc")),
            _patches((1, 3, 224, 224), 96, 4),
            _patches((1, 96, 56, 56), 192, 2),
            _patches((2, 3, 230, 199), 380, 14),
        ),
        peers=("torch",),
    ),
    "top-k": Row(
        "`top_k` of 50 in a vocabulary",
        2,
        _all(*(_case("top_k", shape, k=50) for shape in ((150_000,), (1, 151_937), (4, 131_072)))),
        peers=("torch",),
    ),
    "sort": Row(
        "`sort` of one long row",
        0.9,
        _all(*(_case("sort", (size,)) for size in (1_000_000, 1 << 20, 777_777))),
        peers=("numpy",),
    ),
    "channels-last": Row(
        "Reorder to channels last, 3 channels",
        2,
        _all(
            *(
                _reorder(x, "bfyx", "byxf")
                for x in ((8, 3, 224, 224), (1, 3, 224, 224), (3, 3, 301, 177))
            )
        ),
    ),
    "models": Row(
        "Each op that takes 1% of a recorded model",
        0.95,
        script=models.op_by_op,
        holds_on_two=True,
    ),
    "built-in": Row(
        "The built-in benchmark, over its three targets",
        1,
        script=built_in.against_targets,
        is_threaded=False,
    ),
    "growth": Row("Ten times the work", 1, script=scripts.growth, is_threaded=False),
    "every-op": Row(
        "Every op on a million elements", 0.5, script=every_op.against_numpy, is_threaded=False
    ),
    "judge-rows": _judging("`assert_computes` of 4M elements", 1, "softmax", "rms_norm", "gelu"),
    "judge-products": _judging("`assert_computes` of products", 0.5, "matmul", "attention"),
    "judge-growth": Row(
        "The judge at ten times the work", 1, script=judging.growth, is_threaded=False
    ),
    "check-calls": Row(
        "Calls of `check` in one budget", 2, script=hunting.beside_the_release, is_threaded=False
    ),
}
