"""Judges and reports arrays of blocks in their own terms: weights, blocks and fields."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import Array, Shape
from nd4py.core.blocks import BlockFormat, Field
from nd4py.core.catalog.blocks.fidelity import block_errors
from nd4py.core.declare import find_format
from nd4py.core.declare.call import Call
from nd4py.core.errors import OpError
from nd4py.runner.arrays.packed import weights_of
from nd4py.runner.errors import Failed, failed
from nd4py.runner.judge.written import check_written
from nd4py.runner.results import Failure
from nd4py.suites.model.arrays import Expectation
from nd4py.suites.model.spec import Tolerance

_COINCIDENCE = 0.01  # An error this near to a block's share of a sum is hardly so by chance.


def check_weights(
    label: str,
    got: Array,
    expectation: Expectation,
    weights_for: Callable[[Shape], Array],
    tolerance: Tolerance | None,
) -> None:
    """`check_written` for an expectation with a `format`.

    Blocks are compared by what they decode to, since unlike bytes may hold equal weights.
    """
    format, name = find_format(expectation.format or ""), label
    if got.dtype == dtypes.UINT8:
        storage = Expectation(order=expectation.order, layout=expectation.layout)
        check_written(label, got, storage, weights_for, None)
        expectation = replace(expectation, dtype=None, order=None, layout=None)
        try:
            format.decoded_shape(got.shape, label)
        except OpError as error:
            raise failed("shape", str(error), array=label) from None
        name, got = f"decoded {label}", weights_of(format, got)
    try:
        check_written(name, got, expectation, weights_for, tolerance)
    except Failed as problem:
        if problem.failure.index:
            *row, column = problem.failure.index
            problem.failure.message += f"; that is in block {[*row, column // format.size]}"
        if name != label:  # Its positions are not those of the bytes.
            problem.failure.array, problem.mask = label, None
        raise


def entry_in_words(field: Field, entry: int, pattern: int) -> str:
    """As in `d = -0.5 (negative)` or `qs[3] = 7`."""
    value = float(field.values(pattern))
    notes = ["negative"] if field.kind == "scale" and value < 0 else []
    if field.dtype is not None and field.is_float:
        notes += ["subnormal"] * (0 < abs(value) < float(dtypes.finfo(field.dtype).tiny))
    name = f"{field.name}[{entry}]" if field.count > 1 else field.name
    return f"{name} = {value:.5g}" + (f" ({', '.join(notes)})" if notes else "")


def name_the_block(failure: Failure, call: Call | None, got: Array) -> None:
    """Adds to a wrong element of an op on blocks the block and the fields that it stems from."""
    if call and failure.index and (describe := _DESCRIBERS.get(call.op.name)):
        with np.errstate(all="ignore"):
            describe(failure, find_format(call.args["format"]), got, *call.inputs)


def _of_decoder(failure: Failure, format: BlockFormat, got: Array, packed: Array) -> None:
    *row, column = failure.index or []
    failure.message += f"; it is {_weight_in_words(format, packed, row, column)}"


def _of_product(failure: Failure, format: BlockFormat, got: Array, x: Array, packed: Array) -> None:
    at, row = failure.index or []
    factors, weights = x[at].astype(np.float64), format.decode(packed[row])
    terms = factors * weights
    live = np.flatnonzero(terms if terms.any() else factors)
    shares = terms.reshape(-1, format.size).sum(-1)
    error = float(got[at, row]) - shares.sum()
    lost = np.flatnonzero(abs(shares + error) < _COINCIDENCE * abs(error))
    if len(live) == 1:
        text = f"its one term has {_weight_in_words(format, packed, [row], int(live[0]))}"
    elif len(set(live // format.size)) == 1:
        block = int(live[0]) // format.size
        text = f"all its terms are from {_block_in_words(format, packed, [row], block)}"
    elif len(lost) == 1:
        text = f"that is the sum without {_block_in_words(format, packed, [row], int(lost[0]))}"
    else:
        text = f"it sums the {len(shares)} {format.name} blocks of row {row} of packed"
    failure.message += f"; {text}"


def _of_quantizer(failure: Failure, format: BlockFormat, got: Array, x: Array) -> None:
    *row, byte = failure.index or []
    block = byte // format.nbytes
    if failure.kind != "mismatch":
        names = " and ".join(dict.fromkeys(field.name for field, _ in format.entries_in(byte)))
        failure.message += f"; that byte holds {names} of {format.name} block {[*row, block]}"
        return
    error, reference, allowed = (one[(*row, block)] for one in block_errors(format, x, got)[:3])
    ours = format.blocks(got)[(*row, block)]
    theirs = format.blocks(format.encode(x[tuple(row)]))[block]
    differences = []
    for field in format.fields.values():
        has, wanted = field.read(ours), field.read(theirs)
        if (unlike := np.flatnonzero(field.values(has) != field.values(wanted))).size:
            first = int(unlike[np.argmax(abs(field.values(has) - field.values(wanted))[unlike])])
            count = f", and {len(unlike) - 1} more of {field.name} differ" * (len(unlike) > 1)
            differences.append(
                f"{entry_in_words(field, first, has[first])} "
                f"against {float(field.values(wanted[first])):.5g}{count}"
            )
    failure.error, failure.bound = float(error), float(allowed)
    failure.got = failure.wanted = failure.worst = None  # They would be single bytes.
    failure.message = (
        f"{format.name} block {[*row, block]} of {failure.array} decodes with an RMS error of "
        f"{error:.3g}, {allowed:.3g} allowed; the reference quantiser's is {reference:.3g}. "
        f"Beside that one's block it has {'; '.join(differences)}"
    )


def _weight_in_words(format: BlockFormat, packed: Array, row: list[int], column: int) -> str:
    block = column // format.size
    data = format.blocks(packed[tuple(row)])[block]
    entries = ((field, format.entry_for(field, column)) for field in format.fields.values())
    fields = ", ".join(entry_in_words(field, at, field.read(data)[at]) for field, at in entries)
    return f"weight {column % format.size} of {format.name} block {[*row, block]}: {fields}"


def _block_in_words(format: BlockFormat, packed: Array, row: list[int], block: int) -> str:
    data = format.blocks(packed[tuple(row)])[block]
    whole = (field for field in format.fields.values() if field.count == 1)
    scales = ", ".join(entry_in_words(field, 0, field.read(data)[0]) for field in whole)
    return f"{format.name} block {[*row, block]}" + f", which has {scales}" * bool(scales)


_DESCRIBERS: dict[str, Callable[..., None]] = {
    "dequantize_blocks": _of_decoder,
    "matmul_blocks": _of_product,
    "quantize_blocks": _of_quantizer,
}
