"""The user's code in one case: loads it, and keeps what it does to the process to itself."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.arrays.tensors import as_tensor
from nd4py.core.arrays.types import Array
from nd4py.core.declare import Op, find_op
from nd4py.core.state.isolation import OwnState
from nd4py.runner.arrays.memory import HOST, Memory
from nd4py.runner.errors import CaseError, summary_of, trace_of
from nd4py.runner.targets.contender import Contender
from nd4py.runner.targets.native.kernel import NativeKernel
from nd4py.runner.targets.target import Target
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
from nd4py.runner.workers.watchdog import clock
from nd4py.suites.model.address import Address, is_native
from nd4py.suites.model.case import Backward, Case, Invocation
from nd4py.suites.validate.c_call import MOST_ARRAYS

# An import may load a large library, which the case's timeout was not meant to cover.
_IMPORT_SECONDS = 30.0
_SAME_SEED = (
    "{name} has no place for some of the reference's weights, so those are left as the seed made"
    " them, and their gradients are not judged"
)


class UserCode:
    """The kernels and references that one case has used."""

    def __init__(
        self, case: Case, target: Target, timeout: float, warn: Callable[..., None]
    ) -> None:
        self._case, self._target, self._timeout, self._warn = case, target, timeout, warn
        self._states: dict[OwnState, str] = {}
        """Of the foreign code that has run, each with a name for it."""
        self._own_kernels_state = OwnState()
        """A plugin's op may change it, and so it ends with the case."""
        self._kernel_modules: set[ModuleType] = set()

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

    def contender(self, invocation: Invocation, inputs: Sequence[Array | None]) -> Contender:
        """The invocation's kernel, or without one the target. A module takes `inputs`' dtype."""
        if invocation.kernel is None:
            self._target.require_kernels()
            return self._target
        if is_native(invocation.kernel):
            return self.native(invocation)
        name, pass_as = os.path.basename(invocation.kernel), invocation.kernel_takes
        memory = self._memory_for(pass_as)
        is_autograd = invocation.uses_autograd and invocation.upstream_count > 0
        loaded, signature = self._load(invocation.kernel, invocation, is_autograd)
        self._kernel_modules.add(loaded.module)
        built = Built(runnable(loaded.function))
        if invocation.like is not None and (is_autograd or not invocation.upstream_count):
            # The kernel gets the very arguments that the specification does.
            has_out = signature.has_out
            like, _, signature = self.like(invocation, inputs)
            signature.has_out = has_out
            home = self._load(invocation.like, invocation)[0].module
            dtype, device = self._module_dtype(inputs), "cpu" if memory.is_host else "cuda"
            with self._building(name, loaded.state):
                built = built_kernel(loaded, home, like, dtype, device)
            if not built.has_same_weights:
                self._warn(_SAME_SEED.format(name=name))
        kernel: UserKernel
        if is_autograd:
            assert isinstance(invocation.backward, Backward)
            kernel = AutogradKernel(name, built, signature, memory, invocation.backward)
        else:
            kind = TensorKernel if invocation.like is not None else UserKernel
            kernel = kind(name, built.function, signature, pass_as, memory)
        kernel.state, kernel.writes_in_place = loaded.state, bool(invocation.inplace)
        return kernel

    def native(self, invocation: Invocation) -> NativeKernel:
        loaded, spec = self._load(invocation.kernel or "", invocation)[0], invocation.specification
        inputs, defaults = [], {}
        if spec and not invocation.op:
            signature = self._load(spec, invocation)[1]
            inputs, defaults = [one.name for one in signature.slots.values()], signature.defaults
            if signature.takes_input(len(inputs)):  # `*inputs` has no names for them.
                inputs += [f"x{position}" for position in range(len(inputs), MOST_ARRAYS)]
        kernel = NativeKernel(invocation, loaded.function, inputs, defaults)
        kernel.state = loaded.state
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
        own = self._case.kernel or invocation.kernel
        kernel = self._load(own, invocation)[0] if own and not _is_explicit(invocation) else None
        with self._building(os.path.basename(invocation.like), loaded.import_state.for_reference()):
            built = built_like(loaded, kernel, self._module_dtype(inputs))
        return built, self._isolated(built.function, loaded, invocation.like), signature

    @contextmanager
    def _building(self, name: str, state: OwnState) -> Iterator[None]:
        limit = self._timeout + _IMPORT_SECONDS
        try:
            with clock.blaming("building a model", limit), clock.loading(), state.entered():
                yield
        except (Exception, SystemExit) as error:
            raise CaseError(
                f"building {name} raised {summary_of(error)}", trace_of(error)
            ) from None

    def _module_dtype(self, inputs: Sequence[Array | None]) -> Any:
        given = (array.dtype for array in inputs if array is not None)
        dtype = next(
            (one for one in given if one in dtypes.FLOATS), dtypes.as_dtype(self._case.dtype)
        )
        return as_tensor(np.zeros(0, dtype if dtype in dtypes.FLOATS else dtypes.FLOAT32)).dtype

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
        with clock.limit(self._timeout + _IMPORT_SECONDS, blame=False), clock.loading():
            loaded = load_function(text, os.path.dirname(self._case.file), invocation.cflags)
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
            if self._target.memory.is_host:
                return HOST
        from nd4py.runner.arrays.device_memory import memory_for

        return memory_for(pass_as, self._target.name) or HOST


def _is_explicit(invocation: Invocation) -> bool:
    return bool(invocation.backward) and not invocation.uses_autograd
