"""nd4py from an ordinary test. Each helper raises `AssertionError` with a full account.

from nd4py.runner.testing import assert_close, assert_computes, check_kernel

check_kernel(my_softmax, "softmax", rank=2)
assert_computes(my_softmax(x), "softmax", x, axis=-1)
assert_close(got, wanted, ulps=2)
"""

import inspect
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.precisions import ONLY_FOR_BLOCKS
from nd4py.core.arrays.tensors import as_numpy
from nd4py.core.arrays.types import Array
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind
from nd4py.core.errors import suggestion
from nd4py.core.state.isolation import clean_state
from nd4py.runner.errors import Failed, Inconclusive, UsageError
from nd4py.runner.judge.compare import Wanted, compare
from nd4py.runner.judge.draws import FEWEST_DRAWS, IN_A_CASE, Frequencies
from nd4py.runner.judge.evidence import NO_EVIDENCE
from nd4py.runner.judge.in_parts import pass_in_parts
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.tolerances import default_tolerance
from nd4py.runner.judge.values import judge_values, require_count
from nd4py.runner.judge.written import require_shape
from nd4py.runner.results import Result
from nd4py.runner.settings import Settings
from nd4py.runner.targets.native.builds import run_builds
from nd4py.runner.targets.user.keeping import keep
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.errors import SuiteError
from nd4py.suites.model.address import FUNCTION_KEYS, Address
from nd4py.suites.model.case import Case, Domain, Invocation
from nd4py.suites.model.keys import keys_of
from nd4py.suites.model.spec import Allow, Margin, Tolerance

__all__ = ["KernelFault", "assert_close", "assert_computes", "check_kernel", "keep"]


class KernelFault(AssertionError):
    """Raised by `check_kernel` for a kernel that did not pass."""

    def __init__(self, result: Result) -> None:
        super().__init__(_account(result))
        self.result = result
        """As in the JSON report, with one entry of `findings` for each fault."""


@clean_state()
def check_kernel(
    kernel: Callable[..., Any] | str | None,
    op: str | None = None,
    *,
    target: str = "cpu",
    seed: int = 0,
    save: str | os.PathLike[str] | None = None,
    exit_first: bool = False,
    **keys: Any,
) -> Result:
    """Hunts as `nd4py check` does, and raises `KernelFault` unless the kernel passes.

    `keys` are those of a suite's case and of its `domain`: `rank`, `dtype`, `budget`, `args`,
    `reference`, `make` and so on. The kernel runs in another process, so it must be a function at
    the top level of a file, or be named as `FILE.py:FUNC`. Wrong usage raises `ValueError`.
    """
    # A maker imports this module for `keep`, and should not pay for the search.
    from nd4py.runner.scheduling.hunts import check_one
    from nd4py.runner.scheduling.session import Session

    __tracebackhide__ = True
    if clock.slate.is_shared:
        raise RuntimeError("call check_kernel from a test, or under `if __name__ == '__main__'`")
    results: list[Result] = []
    try:
        case = _case({"kernel": kernel, "op": op, **keys}, target)
        run_builds([case])
        settings = Settings(target=target, seed=seed, save=os.fspath(save) if save else None)
        with Session(settings) as session:
            session.probe()
            check_one(session, case, results, exit_first)
    except (UsageError, SuiteError) as error:
        raise ValueError(str(error)) from None
    if results[0].status != "passed":
        raise KernelFault(results[0])
    return results[0]


@clean_state()
def assert_computes(
    got: Any,
    op: str,
    /,
    *inputs: Any,
    precision: str | None = None,
    allow: Mapping[str, Any] | None = None,
    **args: Any,
) -> None:
    """`got` is what `op` gives on these inputs, as nearly as rounding explains.

    For an op with several outputs it is a tuple. `precision` and `allow` are as in a suite. Inputs
    on which any result would pass raise `AssertionError` too.

    For a random op, `got` is a function that draws another result each time that it is called, or
    one result that is large enough to show its frequencies.
    """
    __tracebackhide__ = True
    arrays = [array if array is None else as_numpy(array) for array in inputs]
    call = bind(find_op(op), arrays, args)
    if call.reads_output:
        raise ValueError(f"with these arguments {op} adds onto an output, which is not given")
    if precision == "int8" and not call.op.takes_int8:
        raise ValueError(f"precision {ONLY_FOR_BLOCKS}")
    draw = got if call.op.distribution and callable(got) else None
    got = draw() if draw else got
    several = call.several and isinstance(got, list | tuple)
    results = [as_numpy(result) for result in (got if several else [got])]
    declared = Invocation(op=op, precision=precision, allow=_allowed(allow))  # type: ignore[arg-type]
    oracle = Oracle(declared, call, call.placed)
    if pass_in_parts(oracle, results):
        return
    with _as_assertion():
        require_count(oracle, results)
        sights = [judge_values(oracle, results, index) for index in range(len(results))]
    for index, sight in enumerate(sights):
        if sight.is_blind:
            raise AssertionError(f"inconclusive: output {index} {NO_EVIDENCE}")
    if oracle.is_random and results[0].size:
        with _as_assertion():
            _require_frequencies(oracle, results[0], draw)


def _require_frequencies(oracle: Oracle, first: Array, draw: Callable[[], Any] | None) -> None:
    frequencies = Frequencies(oracle, first)

    def caller(count: int) -> Iterator[Array]:
        assert draw is not None
        for _ in range(count):
            result = np.array(as_numpy(draw()))
            require_shape("a later result", result.shape, first.shape)
            yield result[None]

    if draw is not None:
        frequencies.require_due(caller(frequencies.calls_for(IN_A_CASE, first.size)), caller)
        return
    frequencies.require_due_alone()
    if (count := frequencies.draws_per_call) < FEWEST_DRAWS:
        raise Inconclusive(
            f"the result holds {count} of the {FEWEST_DRAWS} draws that its frequencies need: give "
            "a function that draws one, in place of the result"
        )


def _allowed(allow: Mapping[str, Any] | None) -> Allow | None:
    if allow is None:
        return None
    if (given := Allow.from_keys(allow)) is None:
        raise ValueError(f"allow takes ftz, and finite ulps, rtol, atol and overread; not {allow}")
    return given


@clean_state()
def assert_close(got: Any, wanted: Any, *, exact: bool = False, **margin: float) -> None:
    """Equal shapes, and values that are `exact`, or within `ulps`, `rtol` and `atol`, or `eps`.

    With none of these, the tolerance is that of written values in a suite. NaN matches NaN.
    """
    __tracebackhide__ = True
    ours, theirs = as_numpy(got), as_numpy(wanted)
    with _as_assertion():
        require_shape("the array", ours.shape, theirs.shape)
        tolerance = _tolerance(ours, theirs, exact, margin)
        compare("the array", ours, Wanted(theirs, None, tolerance))


def _tolerance(got: Array, wanted: Array, exact: bool, margin: dict[str, float]) -> Tolerance:
    for array in (got, wanted):
        if array.dtype not in dtypes.RECORDS:
            raise TypeError(f"only real numbers can be compared, not {array.dtype}")
    if not margin:
        return "exact" if exact else default_tolerance(got.dtype, wanted)
    if exact or (given := Margin.from_keys(margin)) is None:
        raise ValueError(f"give one of exact, ulps, eps, or rtol and atol; not {margin}")
    return given


@contextmanager
def _as_assertion() -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except Failed as problem:
        raise AssertionError(problem.failure.account) from None
    except Inconclusive as problem:
        raise AssertionError(f"inconclusive: {problem}") from None


def _case(keys: dict[str, Any], target: str) -> Case:
    """Through the suite loader, so that the keys mean and refuse what they do in a file."""
    from nd4py.runner.scheduling.hunts import SUITE
    from nd4py.suites.load.loading import load_text

    keys = {key: value for key, value in keys.items() if value is not None}
    known = [*keys_of(Case), *keys_of(Domain)]
    for key in keys.keys() - known:
        raise ValueError(f"check_kernel has no keyword {key!r}{suggestion(key, known)}")
    keys |= {key: _address(keys[key]) for key in FUNCTION_KEYS if key in keys}
    domain = {key: keys.pop(key) for key in Domain.__struct_fields__ if key in keys}
    name = os.path.basename(keys.get("kernel") or domain.get("grad") or keys.get("op") or "kernel")
    suite = {"suite": SUITE, "cases": [{"name": name, **keys, "domain": domain}]}
    text = json.dumps(suite, default=_dtype_name, ensure_ascii=False)
    case, *others = load_text(text, Path("check_kernel"), target=target)
    if others:
        raise ValueError("check_kernel makes one hunt, so it takes no matrix")
    return case


def _dtype_name(dtype: Any) -> str:
    library, _, name = str(dtype).partition(".")
    return name if library == "torch" else np.dtype(dtype).name


def _address(function: Callable[..., Any] | str) -> str:
    """The address at which a worker can import this function."""
    if isinstance(function, str):
        return function
    plain = inspect.unwrap(getattr(function, "py_func", function))
    module = inspect.getmodule(plain)
    name = getattr(plain, "__qualname__", "")
    names = [key for key, value in vars(module).items() if value is function] if module else []
    if reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module) == function:
        names.insert(0, name)
    if module is None or not names:
        raise ValueError(
            f"another process cannot import {function!r}: define it at the top level of a file, "
            "or name it as FILE.py:FUNC"
        )
    by_file = Address(getattr(module, "__file__", None) or "", names[0])
    is_own = by_file.is_file and "site-packages" not in by_file.source
    return str(by_file if is_own else Address(module.__name__, names[0]))


def _account(result: Result) -> str:
    passages = [
        "\n".join([f"{one.failure.kind}: {one.failure.account}", *one.explanation, "", one.case])
        for one in result.findings
    ]
    if not passages:
        passages = [
            f"{result.cause}: {result.failure.account if result.failure else result.reason}"
        ]
    return "\n".join([*passages, *result.warnings]).rstrip()
