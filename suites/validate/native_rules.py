"""What must hold of a call whose kernel is in C, C++ or a shared library."""

import os
from collections.abc import Iterator, Sequence

from nd4py.core.declare import find_op
from nd4py.suites.model.address import Address, is_native
from nd4py.suites.model.case import Invocation
from nd4py.suites.validate.c_call import parse_call


def native_problems(
    call: Invocation, peers: Sequence[str] = (), is_built: bool = True
) -> Iterator[tuple[str, str]]:
    """Pairs of a key and a message. A file may be missing until a build `is_built`."""
    kernels = [Address.parse(text) for text in (call.kernel, *peers) if text and is_native(text)]
    if call.cflags is not None and not any(one.is_compiled for one in kernels):
        yield "cflags", "is for a kernel that nd4py compiles: FILE.c:FUNC or FILE.cpp:FUNC"
    if call.call is None:
        for kernel in kernels[:1]:
            yield "call", f'is missing; list the arguments of {kernel.name}, as in "x, out, x.size"'
    elif not kernels:
        yield "call", "is for a kernel in C: FILE.c:FUNC, FILE.cpp:FUNC or LIBRARY.so:FUNC"
    else:
        try:
            parsed = parse_call(call.call)
            if call.op:
                parsed.require_op(find_op(call.op))
        except ValueError as error:
            yield "call", str(error)
    if not is_native(call.kernel):
        return
    if is_built and kernels[0].is_file and not os.path.isfile(kernels[0].source):
        yield "kernel", f"there is no file {kernels[0].source}"
    if call.pass_as != "numpy":
        yield "pass_as", "is for a kernel in Python; one in C gets pointers to the host's memory"
    if call.bind:
        yield "bind", "is for a kernel in Python; the call of one in C uses the op's own names"
    if call.uses_autograd:
        yield "backward", "needs autograd; check a backward kernel in C by itself, as grad(OP)"
