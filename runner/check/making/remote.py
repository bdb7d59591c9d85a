"""Runs a maker. Only workers do this."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.types import DType
from nd4py.core.errors import OpError, Unsupported
from nd4py.core.state.generators import seed_global_generators
from nd4py.runner.check.making.arguments import call_from, is_plain, plain
from nd4py.runner.check.making.made import (
    GET_INPUTS,
    Extent,
    Made,
    MakerError,
    Order,
    Parameters,
    Rejected,
)
from nd4py.runner.errors import CaseError, UsageError, summary_of, trace_of
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.execute.trial import Trial
from nd4py.runner.settings import DEFAULT_TIMEOUT, Settings
from nd4py.runner.targets.user.keeping import kept_arrays
from nd4py.runner.targets.user.kernel import require_torch
from nd4py.runner.targets.user.loading import Loaded, load_function
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.address import Address
from nd4py.suites.model.case import Case

Answers: TypeAlias = Mapping[str, int]
"""A size for each size, and the position of an option for each choice."""


def describe(order: Order) -> Parameters:
    """The maker's parameters. Raises `UsageError` if it cannot be loaded or called."""
    try:
        if order.is_problem:
            _require_get_inputs(order)
            with _running(order):
                return _problem(order).parameters()
        return _parameters(order, _load(order, order.address).function)
    except CaseError as error:
        raise UsageError("\n".join(filter(None, (str(error), error.trace)))) from None


def make(order: Order, answers: Answers, dtype: DType | None, seed: int, seconds: float) -> Made:
    """Builds one call, in `dtype` if that is given. Raises `Rejected` or `MakerError`."""
    call: Callable[[], Any]
    if order.is_problem:
        call, takes_dtype = partial(_problem(order).inputs, answers), False
    else:
        function = _load(order, order.address).function
        call = _bound(function, answers, dtype and _native(order.case, dtype))
        takes_dtype = "dtype" in inspect.signature(function).parameters
    with kept_arrays() as kept:
        with _running(order), clock.limit(seconds, blame=False):
            returned = _seeded(call, seed)
        convert_to = None if takes_dtype else dtype
        return call_from(
            order, returned, kept, lambda text: _load(order, text).function, convert_to
        )


def dry_run(order: Order, answers: Answers) -> Extent:
    """Raises `Rejected` unless the problem's module takes these sizes."""
    with _running(order):
        return _problem(order).dry_run(answers)


def is_refused(case: Case, settings: Settings) -> bool:
    """Whether the user's reference has no result for this call."""
    try:
        return not Trial(case, CaseContext(case, settings)).oracle.dues
    except (CaseError, Unsupported, MemoryError):
        return True


def _load(order: Order, text: str) -> Loaded:
    with clock.limit(DEFAULT_TIMEOUT, blame=False), clock.loading():
        if order.case.kernel_takes == "torch":
            require_torch()
        return load_function(text, os.path.dirname(order.case.file))


def _require_get_inputs(order: Order) -> None:
    like = order.case.like or ""
    if not hasattr(_load(order, like).module, GET_INPUTS):
        raise CaseError(
            f"{Address.parse(like).short.source} has no {GET_INPUTS}(): give an --input for each "
            "input, or a function that builds them with --make"
        )


def _problem(order: Order) -> Any:
    return _problem_of(
        _load(order, order.address).function, _load(order, order.case.like or "").function
    )


@cache
def _problem_of(get_inputs: Callable[[], Any], like: Any) -> Any:
    from nd4py.runner.check.making.problem import Problem  # It needs PyTorch.

    return Problem(get_inputs, like)


@contextmanager
def _running(order: Order) -> Iterator[None]:
    """Each call starts from the settings that the maker's import left, and leaves none behind."""
    state = _load(order, order.address).import_state.for_reference()
    try:
        with state.entered():
            yield
    except CaseError:
        raise
    except (Exception, SystemExit) as error:
        raise Rejected(f"{order.name} raised {summary_of(error)}", trace_of(error)) from None


def _seeded(call: Callable[[], Any], seed: int) -> Any:
    torch = sys.modules.get("torch")
    seed_global_generators(seed)
    returned = call()
    # A maker that imports PyTorch itself has just drawn from an unseeded generator.
    return _seeded(call, seed) if torch is None and "torch" in sys.modules else returned


def _native(case: Case, dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name) if case.kernel_takes == "torch" else dtype


def _bound(function: Callable[..., Any], answers: Answers, dtype: Any) -> Callable[[], Any]:
    signature = inspect.signature(function)
    given = signature.bind_partial()
    for name, parameter in signature.parameters.items():
        if name == "dtype":
            given.arguments[name] = dtype
        elif name in answers:
            is_choice = isinstance(parameter.default, tuple | list)
            given.arguments[name] = parameter.default[answers[name]] if is_choice else answers[name]
    given.apply_defaults()
    return partial(function, *given.args, **given.kwargs)


def _parameters(order: Order, function: Callable[..., Any]) -> Parameters:
    try:
        parameters = dict(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        raise MakerError(f"{order.name} has no signature to read its sizes from") from None
    dtype = parameters.pop("dtype", None)
    sizes, choices, notes = {}, {}, []
    for name, parameter in parameters.items():
        default = parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if default is parameter.empty or (isinstance(default, tuple | list) and not default):
            raise MakerError(
                f"the parameter {name!r} of {order.name} needs a default: "
                "an integer for a size, or a tuple of choices"
            )
        if isinstance(default, tuple | list):
            choices[name] = _labels(default)
        elif isinstance(default, int | np.integer) and not isinstance(default, bool):
            if default >= 1:
                sizes[name] = int(default)
            else:
                notes.append(f"{name} of {order.name} stays {default}, as a size is at least 1")
    named = _dtypes_named(dtype.default) if dtype else ()
    return Parameters(sizes, choices, named, dtype is not None, notes=tuple(notes))


def _labels(options: tuple[Any, ...] | list[Any]) -> tuple[Any, ...]:
    """The parent cannot hold an option such as a PyTorch dtype, so it gets a name for it."""
    labels: list[Any] = []
    for position, option in enumerate(options):
        if is_plain(option):
            labels.append(plain(option))
        else:
            name = getattr(option, "__name__", None) or " ".join(str(option).split())
            labels.append(f"{name} (option {position})" if name in labels else name)
    return tuple(labels)


def _dtypes_named(default: Any) -> tuple[str, ...]:
    if default is None or default is inspect.Parameter.empty:
        return ()
    if isinstance(default, tuple | list):
        return tuple(name for one in default for name in _dtypes_named(one))
    is_numpys = isinstance(default, type | np.dtype)
    try:
        return (dtypes.as_dtype(default if is_numpys else str(default).rpartition(".")[2]).name,)
    except (OpError, TypeError):
        return ()
