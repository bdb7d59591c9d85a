"""The engines that a target offers. Every op's kernel is a few calls of these.

Arrays may have any strides, zero and negative ones too, and any size, zero too. An engine trusts
its caller: shapes fit, indices are in range, and an output overlaps no input (except that `map`
may write onto an operand element for element). Kernels prepare operands with NumPy's view
operations alone (slices, `transpose`, `np.broadcast_to`, `np.moveaxis`, ...), which device arrays
support too. Half types are computed in float32 and rounded once.

A *scalar function* is plain Python over numbers: operators, conditionals, loops, `math.*`, and
calls of other scalar functions. `round`, `math.floor` and their like give floats.
Its operands arrive in the call's *working types*:

- floats as float64 if any array of the call is float64, otherwise as float32. Float literals and
  Python floats take that type too, so write `1.0` and not `1` beside a float;
- signed integers as int64, unsigned ones as uint64, and bools as bools. A Python int is an int64,
  and a NumPy scalar counts as an array of rank 0.

It never raises: `1.0 / 0.0` is infinite and `math.log(-1.0)` is NaN. Its result is converted to
the output's dtype as by `dtypes.convert`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.backends.folds import Fold
from nd4py.core.blocks import BlockFormat
from nd4py.core.errors import OpError, suggestion
from nd4py.core.forking import import_late

Scalar: TypeAlias = Callable[..., Any]

BACKENDS = {
    "cpu": "nd4py.core.backends.cpu",
    "cuda": "nd4py.core.backends.cuda",
    "cuda-sim": "nd4py.core.backends.cuda",
}


class Window(NamedTuple):
    """A sliding window: tap `t` of output `j` reads `j*stride - before + t*dilation`."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape


class Engine(Protocol):
    """The engines of one target. One that the target lacks raises `Unsupported`."""

    def empty(self, shape: Shape, dtype: DType, order: str = "C") -> Array: ...

    def asarray(self, array: Array) -> Array:
        """The array in this target's memory. `np.asarray` brings one back."""

    def copy(self, out: Array, source: Array | float) -> None:
        """Broadcasts `source` onto `out`, converting as `dtypes.convert` does."""

    def map(self, function: Scalar, out: Array | Sequence[Array], *operands: Any) -> None:
        """`out = function(*operands)`, broadcast. For several outputs it returns a tuple."""

    def map_pairs(self, function: Scalar, out: Array, x: Array, *operands: Any) -> None:
        """`map` from each adjacent pair of x's last axis, and the operands, to that of `out`."""

    def reduce(
        self,
        fold: Fold,
        out: Array,
        *operands: Any,
        term: Scalar | None = None,
        finish: Scalar | None = None,
    ) -> None:
        """`out = finish(fold of term(*operands), number of terms)`.

        The operands broadcast together. `out` has their rank, and size 1 on the axes to fold. The
        accumulator has `out`'s working type, and so has the number of terms.
        """

    def arg_reduce(self, fold: Fold, out: Array, x: Array) -> None:
        """The row-major position, within the folded axes, of the first extreme or first NaN."""

    def scan(self, fold: Fold, out: Array, x: Array, exclusive: bool = False) -> None:
        """Running folds along the last axis, in `out`'s working type."""

    def softmax(self, out: Array, x: Array, log: bool = False) -> None:
        """Softmax, or its logarithm, along the last axis."""

    def normalize(
        self,
        out: Array,
        x: Array,
        gain: Array | None,
        bias: Array | None,
        epsilon: float,
        center: bool,
    ) -> None:
        """Layer norm along the last axis, or RMS norm without `center`. Gain and bias are 1-D."""

    def gemm(self, out: Array, a: Array, b: Array, alpha: float = 1, beta: float = 0) -> None:
        """`out = alpha * a @ b + beta * out`, for rank 2 or more, broadcasting the leading axes.

        `a` and `b` share a dtype, and `out` may be wider. With `beta` 0, `out` is never read.
        """

    def decode_blocks(self, out: Array, blocks: Array, format: BlockFormat) -> None:
        """From uint8 `[count, bytes]` to float32 `[count, weights]`, both in C order."""

    def gemm_blocks(self, out: Array, x: Array, packed: Array, format: BlockFormat) -> None:
        """`out = x @ weights.T`, for matrices. The weights are never expanded in memory."""

    def convolve(
        self, out: Array, x: Array, w: Array, bias: Array | None, window: Window, groups: int = 1
    ) -> None:
        """Correlates data `[batch, channel, *space]` with `w`, `[out, in / groups, *kernel]`."""

    def convolve_input_grad(
        self, grad_x: Array, grad: Array, w: Array, window: Window, groups: int = 1
    ) -> None: ...

    def convolve_weight_grad(
        self, grad_w: Array, x: Array, grad: Array, window: Window, groups: int = 1
    ) -> None: ...

    def pool(self, fold: Fold, out: Array, x: Array, window: Window) -> None:
        """Folds the taps that lie inside `x`."""

    def sum_pool_grad(self, grad_x: Array, grad: Array, window: Window) -> None:
        """Each element of `grad_x` is the sum of `grad` over the windows that hold it."""

    def max_pool_grad(self, grad_x: Array, x: Array, grad: Array, window: Window) -> None:
        """Each `grad` goes to the first maximum of its window."""

    def gather(self, out: Array, x: Array, indices: Array) -> None:
        """`out[..., j] = x[..., indices[..., j]]`. `x` and `indices` broadcast on the leading axes.

        A negative index counts from the end.
        """

    def scatter(self, fold: Fold | None, out: Array, indices: Array, updates: Array) -> None:
        """Folds `updates[..., j]` into `out[..., indices[..., j]]`, in the order of `j`.

        Without a fold, the last update wins. Indices are as for `gather`.
        """

    def argsort(self, out: Array, x: Array, descending: bool = False) -> None:
        """The first `out.shape[-1]` positions of a stable sort along the last axis.

        NaN is the largest value.
        """

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The fused kernels of single families: coding, word2vec, attention, sorting short rows."""


@cache
def load_engine(target: str) -> Engine:
    if target not in BACKENDS:
        known = ["reference", *BACKENDS]
        raise OpError(f"unknown target {target!r}{suggestion(target, known)}")
    return cast(Engine, import_late(BACKENDS[target]).open_engine(target))
