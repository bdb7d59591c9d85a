"""One run of one case, inside a worker: its named arrays, and what its steps share."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from itertools import count
from math import prod
from types import ModuleType
from typing import Any

import numpy as np
from msgspec.structs import replace

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.layouts import laid_out
from nd4py.core.arrays.tensors import as_tensor
from nd4py.core.arrays.types import Array, DType, Shape
from nd4py.core.declare import Op, find_op
from nd4py.core.state.isolation import OwnState
from nd4py.runner.arrays import values as written
from nd4py.runner.arrays.buffer import Buffer, placement_of
from nd4py.runner.arrays.memory import HOST, Memory
from nd4py.runner.errors import CaseError, Failed, summary_of, trace_of
from nd4py.runner.judge.written import check_written
from nd4py.runner.memo import Memo
from nd4py.runner.results import Evidence
from nd4py.runner.settings import DEFAULT_TIMEOUT, Settings
from nd4py.runner.targets.contender import Contender
from nd4py.runner.targets.registry import find_target
from nd4py.runner.targets.user.autograd import AutogradKernel, TensorKernel
from nd4py.runner.targets.user.kernel import UserKernel, require_torch
from nd4py.runner.targets.user.libraries import libraries_of
from nd4py.runner.targets.user.loading import Loaded, load_function
from nd4py.runner.targets.user.modules import (
    Built,
    built_kernel,
    built_like,
    plain_function,
    runnable,
)
from nd4py.runner.targets.user.signature import Signature
from nd4py.runner.workers.first_calls import first_calls, usual_grace
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.address import Address
from nd4py.suites.model.arrays import ArraySpec, Expectation
from nd4py.suites.model.case import Backward, Case, Invocation

# An import may load a large library, which the case's timeout was not meant to cover.
_IMPORT_SECONDS = 30.0
# After a case's own stream, an array's seed says which list it is in and where.
INPUT, OUTPUT, NAMED, EXPECTED, OTHER = range(5)

_SAME_SEED = (
    "the weights of {name} could not be paired with the reference's, so they agree only as far as"
    " the same seed makes them, and their gradients are not judged"
)

_generated = Memo(96 << 20, lambda array: array.nbytes)


class CaseContext:
    """What the steps of one case share: its named arrays, contenders and warnings."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self.case, self.settings = case, settings
        self.target = find_target(settings.target)
        self.timeout = case.timeout or settings.timeout or DEFAULT_TIMEOUT
        self.step = 0
        """The number of the step under way, from 1. It is 0 in a case without steps."""
        self.state: dict[str, Any] = {}
        """For steps that keep more than arrays."""
        self.warnings: list[str] = []
        self.results: list[Array] = []
        """The outputs of the latest call."""
        self.evidence: Evidence | None = None
        """Of all the calls so far that were held to a reference."""
        self.is_search = False
        """A search chooses its own inputs, and weighs the evidence of all its calls together."""
        self._states: dict[OwnState, str] = {}
        """Of the foreign code that has run, each with a name for it."""
        self._own_kernels_state = OwnState()
        """A plugin's op may change it, and so it ends with the case."""
        self._kernel_modules: set[ModuleType] = set()
        self._named: dict[str, Buffer] = {}
        self._marks = count()
        self._stream = written.case_stream(settings.seed, case.name, case.seed)

    def warn(self, *messages: str) -> None:
        self.warnings += [message for message in messages if message not in self.warnings]

    def clocked(self, array_bytes: int = 0, form: Hashable = None) -> AbstractContextManager[None]:
        """Wraps a call of a kernel: the case's timeout holds, and a crash is the kernel's."""
        if form is None:
            return clock.limit(self.timeout, array_bytes)
        grace = usual_grace(self.timeout) if self.settings.grace is None else self.settings.grace
        return first_calls.timed(form, self.timeout, grace, array_bytes)

    def in_state_of(self, contender: Contender) -> AbstractContextManager[None]:
        """Runs a block under the contender's own settings of the process, and restores ours."""
        state = contender.state or self._own_kernels_state
        self._states[state] = contender.name
        return state.entered()

    def state_warnings(self) -> list[str]:
        """A sentence for each setting that foreign code in this case has changed."""
        found = (text for state, name in self._states.items() for text in state.warnings(name))
        return list(dict.fromkeys(found))

    def libraries(self) -> dict[str, str]:
        """The versions of the packages that the case's kernels import."""
        modules = self._kernel_modules
        return {name: version for one in modules for name, version in libraries_of(one).items()}

    def buffer(self, name: str) -> Buffer:
        if name not in self._named:
            self._named[name] = self.filled(self._spec(name), self._place_of(name))
        return self._named[name]

    def array(self, name: str) -> Array:
        """What a named array holds now. To change it, `save` it anew."""
        view = self.buffer(name).array.view()
        view.flags.writeable = False
        return view

    def save(self, name: str, array: Array | Buffer) -> None:
        self._named[name] = array if isinstance(array, Buffer) else self.holding(np.asarray(array))

    def holding(self, values: Array, placement: Any = None) -> Buffer:
        order = "f" if values.flags.fnc else "c"
        placement = placement or laid_out(values.shape, order)
        return Buffer(values.dtype, placement, next(self._marks), values)

    def blank(self, spec: ArraySpec, shape: Shape, dtype: DType, order: str = "c") -> Buffer:
        self.target.admit(prod(shape))
        buffer = Buffer(dtype, placement_of(spec, shape, order), next(self._marks))
        buffer.spec = spec
        return buffer

    def filled(self, spec: ArraySpec, place: tuple[int, ...]) -> Buffer:
        """A buffer with its values. `place` is its position in the case, which seeds them."""
        self.target.admit(prod(spec.shape or ()))
        values, key = self._values_and_key(spec, place)
        placement = placement_of(spec, values.shape)
        buffer = Buffer(values.dtype, placement, next(self._marks), values, key)
        buffer.spec = spec
        return buffer

    def inputs(self, invocation: Invocation) -> list[Buffer | None]:
        return [
            self.filled(entry, (INPUT, self.step, position))
            if isinstance(entry, ArraySpec)
            else (None if entry is None else self.buffer(entry))
            for position, entry in enumerate(invocation.inputs)
        ]

    def values(self, spec: ArraySpec | str, stream: int = 0) -> Array:
        """Read-only values. Within a step, each random array needs a `stream` of its own."""
        if isinstance(spec, str):
            return self.array(spec)
        return self._values_and_key(spec, (OTHER, self.step, stream))[0]

    def check(
        self, label: str, got: Array, expectation: Expectation, tolerance: Any = None
    ) -> None:
        """Raises `Failed` unless `got` is as expected."""

        def values_for(shape: Shape) -> Array:
            dtype = dtypes.as_dtype(expectation.dtype) if expectation.dtype else None
            source = expectation.copy or expectation.initial
            values = self._made(expectation, shape, dtype, (EXPECTED, self.step))
            if source and expectation.at is not None and values.shape != shape:
                return written.part_of(values, expectation.at)
            return values

        try:
            check_written(label, got, expectation, values_for, tolerance or self.case.tolerance)
        except Failed as problem:
            index, named = problem.failure.index, self._named.get(label)
            if index is not None and named is not None and named.array.shape == got.shape:
                problem.failure.buffer_index = named.placement.index(index)
            raise

    def contender(
        self, invocation: Invocation, inputs: Sequence[Array | None] | None = None
    ) -> Contender:
        """The invocation's kernel, or without one the target. A module follows `inputs`' dtype."""
        if invocation.kernel is None:
            return self.target
        name, pass_as = os.path.basename(invocation.kernel), invocation.kernel_takes
        memory = self._memory_for(pass_as)
        is_autograd = invocation.uses_autograd and invocation.upstream_count > 0
        loaded, signature = self._load(invocation.kernel, invocation, is_autograd)
        self._kernel_modules.add(loaded.module)
        built, is_forward = Built(runnable(loaded.function)), not invocation.upstream_count
        if invocation.like is not None and (is_forward or is_autograd):
            # The kernel gets the very arguments that the specification does.
            has_out = signature.has_out
            inputs = inputs or [one.array if one else None for one in self.inputs(invocation)]
            like, _, signature = self.like(invocation, inputs)
            signature.has_out = has_out
            home = self._load(invocation.like, invocation)[0].module
            device = "cpu" if memory.is_host else "cuda"
            with self._building(name, loaded.state):
                built = built_kernel(
                    loaded, home, like.function, self._module_dtype(inputs), device
                )
            if not built.has_same_weights:
                self.warn(_SAME_SEED.format(name=name))
        kernel: UserKernel
        if is_autograd:
            assert isinstance(invocation.backward, Backward)
            kernel = AutogradKernel(name, built, signature, memory, invocation.backward)
        else:
            kind = TensorKernel if invocation.like is not None else UserKernel
            kernel = kind(name, built.function, signature, pass_as, memory)
        kernel.state, kernel.writes_in_place = loaded.state, bool(invocation.inplace)
        return kernel

    def function(self, text: str, invocation: Invocation) -> tuple[Callable[..., Any], Signature]:
        """A user's function that works for the judge. Each call starts from clean settings."""
        loaded, signature = self._load(text, invocation)
        return self._isolated(loaded.function, loaded, text), signature

    def like(
        self, invocation: Invocation, inputs: Sequence[Array | None]
    ) -> tuple[Built, Callable[..., Any], Signature]:
        """The specification as it was built, and then as `function` gives one."""
        assert invocation.like is not None
        self._memory_for("torch")
        loaded, signature = self._load(invocation.like, invocation)
        signature.has_out = False
        # In a benchmark, every contender gets the weights that suit the case's own kernel.
        own = self.case.kernel or invocation.kernel
        kernel = self._load(own, invocation)[0] if own and not _is_explicit(invocation) else None
        with self._building(os.path.basename(invocation.like), loaded.import_state.for_reference()):
            built = built_like(loaded, kernel, self._module_dtype(inputs))
        return built, self._isolated(built.function, loaded, invocation.like), signature

    @contextmanager
    def _building(self, name: str, state: OwnState) -> Iterator[None]:
        try:
            with clock.compiling(), state.entered():
                yield
        except (Exception, SystemExit) as error:
            raise CaseError(
                f"building {name} raised {summary_of(error)}", trace_of(error)
            ) from None

    def _module_dtype(self, inputs: Sequence[Array | None]) -> Any:
        given = (array.dtype for array in inputs if array is not None)
        dtype = next(filter(dtypes.is_float, given), dtypes.as_dtype(self.case.dtype))
        return as_tensor(np.zeros(0, dtype if dtypes.is_float(dtype) else dtypes.FLOAT32)).dtype

    def _isolated(self, function: Callable[..., Any], loaded: Loaded, text: str) -> Any:
        @wraps(function, updated=())
        def isolated(*positional: Any, **keywords: Any) -> Any:
            state = loaded.import_state.for_reference()
            try:
                with state.entered():
                    return function(*positional, **keywords)
            finally:
                if state.changes:
                    self._states[state] = os.path.basename(text)

        return isolated

    def _load(
        self, text: str, invocation: Invocation, is_forward: bool = False
    ) -> tuple[Loaded, Signature]:
        """`is_forward` says that the function computes the op whose gradient is invoked."""
        op: Op | None = find_op(invocation.op) if invocation.op else None
        op = find_op(op.gradient_of) if op and op.gradient_of and is_forward else op
        with clock.limit(self.timeout + _IMPORT_SECONDS, blame=False), clock.loading():
            loaded = load_function(text, os.path.dirname(self.case.file))
        short, args = Address.parse(text).short, invocation.args or ()
        self._states[loaded.import_state] = f"importing {short.source}"
        function = plain_function(loaded.function)
        return loaded, Signature(function, str(short), op, invocation.bind, args)

    def _memory_for(self, pass_as: str) -> Memory:
        if pass_as in ("numpy", "bits"):
            return HOST
        if pass_as == "torch":
            with clock.compiling():
                require_torch()
            if self.target.memory.is_host:
                return HOST
        from nd4py.runner.arrays.device_memory import memory_for

        return memory_for(pass_as, self.target.name) or HOST

    def _spec(self, name: str) -> ArraySpec:
        if name not in self.case.arrays:
            raise CaseError(f"there is no array named {name!r}")
        spec = self.case.arrays[name]
        # A named array is made when first used, but holds what it would have held at the start.
        return spec if spec.copy is None else replace(spec, copy=None, initial=spec.copy)

    def _place_of(self, name: str) -> tuple[int, ...]:
        return NAMED, list(self.case.arrays).index(name)

    def _values_and_key(
        self, spec: ArraySpec, place: tuple[int, ...]
    ) -> tuple[Array, Hashable | None]:
        keeps_dtype = spec.dtype is None and spec.given("file", "copy", "initial")
        dtype = None if keeps_dtype else dtypes.as_dtype(spec.dtype or self.case.dtype)
        key = None if dtype is None else written.values_key(spec, dtype, (*self._stream, *place))
        values = _generated.get(key, lambda: self._made(spec, (), dtype, place))
        return values, key

    def _made(
        self, spec: ArraySpec, shape: Shape, dtype: DType | None, place: tuple[int, ...]
    ) -> Array:
        """The values of `spec`, in `shape` if it states none of its own."""
        stream = (*self._stream, *place)
        values = self._taken(spec)
        keeps_dtype = dtype is not None or values is not None
        if values is None:
            if spec.shape is None and spec.values is not None and spec.tile is None:
                shape = shape if prod(shape) == len(spec.values) else (len(spec.values),)
            values = written.generate(spec, _or(spec.shape, shape), dtype, stream)
        else:
            values = _fitted(values if dtype is None else dtypes.convert(values, dtype), spec)
        values = written.patched(values, spec, stream, keeps_dtype).view()
        values.flags.writeable = False
        return values

    def _taken(self, spec: ArraySpec) -> Array | None:
        if spec.copy is not None:
            return self.array(spec.copy)
        if spec.initial is not None:
            return self._values_and_key(self._spec(spec.initial), self._place_of(spec.initial))[0]
        if spec.file is not None:
            from nd4py.core.formats.array_files import read_array

            return read_array(spec.file, spec.name)
        return None


def _is_explicit(invocation: Invocation) -> bool:
    return bool(invocation.backward) and not invocation.uses_autograd


def _or(shape: Shape | None, otherwise: Shape) -> Shape:
    return otherwise if shape is None else shape


def _fitted(values: Array, spec: ArraySpec) -> Array:
    """Values from elsewhere, in the shape that the description states."""
    shape = _or(spec.tile, _or(spec.shape, values.shape))
    if getattr(spec, "at", None) is not None and prod(shape) != values.size:
        return values
    if prod(shape) != values.size:
        source = spec.file or spec.copy or spec.initial
        raise CaseError(f"{source} has shape {list(values.shape)}, which is not {list(shape)}")
    values = values.reshape(shape)
    return values if spec.tile is None else written.tiled(values, _or(spec.shape, shape))
