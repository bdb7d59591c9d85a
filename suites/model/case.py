"""A case: one point of one entry of a suite, with its defaults, matrix and `when` applied."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta
from msgspec.structs import replace

from nd4py.core.arrays.precisions import Precision
from nd4py.suites.model.arrays import ArraySpec, Expectation
from nd4py.suites.model.network_step import NetworkStep
from nd4py.suites.model.spec import (
    Allow,
    Amount,
    CompilerFlags,
    Count,
    DTypeName,
    FolderPath,
    Function,
    InputTemplate,
    Kernel,
    OpName,
    Reason,
    Seconds,
    Size,
    Spec,
    Tolerance,
)
from nd4py.suites.model.variables import VariableStep

UpstreamValues: TypeAlias = Literal["normal", "ones", "one-hot", "large", "small"]
UpstreamStorage: TypeAlias = Literal["c", "f", "strided", "broadcast"]


class Backward(Spec, kw_only=True):
    """Also judges the gradients of the call's float inputs, and of a module's parameters."""

    values: UpstreamValues = "normal"
    """Those of the upstream gradients."""
    storage: UpstreamStorage = "c"
    """That of the upstream gradients."""
    optional: tuple[Size, ...] = ()
    """The inputs for which the kernel need give no gradient. One that it gives is judged."""
    kernel: Function | None = None
    """In place of autograd: a function of the inputs and then the upstream gradients."""
    upstream: Size = 0
    """This many of the last `inputs` are the upstream gradients. Only gradients are then judged."""


class Build(Spec, kw_only=True):
    """A shell command that builds a kernel. Written as text, it runs in the suite's folder."""

    command: str
    """Such as `make`."""
    folder: FolderPath
    """Where it runs."""


class Invocation(Spec, kw_only=True):
    """One call of an op or a kernel, and what it must give."""

    op: OpName | None = None
    """The op, by any of its names. `nd4py ops` lists them."""
    kernel: Kernel | None = None
    """Your kernel: FILE.py:FUNC, module:func, FILE.c:FUNC, FILE.cpp:FUNC or LIBRARY.so:FUNC.
    Without it, the target's own."""
    call: str | None = None
    """The arguments of a kernel in C, as in `x, out, x.size`."""
    cflags: CompilerFlags | None = None
    """For compiling a kernel's C or C++ source."""
    reference: Function | None = None
    """Your own oracle, as FILE.py:FUNC. `op` is then optional."""
    like: Function | None = None
    """In place of `op`: the PyTorch function, module or module class that the kernel replaces."""
    backward: bool | Backward = False
    """Also judges the gradients that autograd gives through the kernel."""
    inputs: tuple[ArraySpec | str | None, ...] = ()
    """`null` leaves out an optional input that has others after it."""
    """One entry for each array: a mapping, a list of values, or the name of an array."""
    args: dict[str, Any] | None = None
    """Named arguments. Lists reach a kernel as tuples."""
    targs: tuple[float, ...] = ()
    """ND4J's float arguments."""
    iargs: tuple[int, ...] = ()
    """ND4J's integer arguments."""
    bargs: tuple[bool, ...] = ()
    """ND4J's boolean arguments."""
    dargs: tuple[DTypeName, ...] = ()
    """ND4J's dtype arguments."""
    outputs: tuple[ArraySpec | str, ...] = ()
    """The buffers to write. Without them, poisoned ones are allocated."""
    inplace: tuple[Size, ...] = ()
    """The inputs that are the outputs, in that order."""
    bind: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    """For a parameter of the kernel, the op's argument or input that fills it."""
    pass_as: Literal["numpy", "bits", "torch", "cupy", "numba"] = "numpy"
    """The kind of array that the kernel gets."""
    precision: Precision | None = None
    """What the kernel rounds its operands to, or `strict` for one final rounding to a half type."""
    allow: Allow | None = None
    """Errors to add to the bound: `{ftz: true, ulps: N, rtol: X, atol: X, overread: BYTES}`."""
    expect: Literal["reference"] | tuple[Expectation | None, ...] = "reference"
    """`reference`, or one entry for each output. `null`, or a shorter list, skips an output."""
    tolerance: Tolerance | None = None
    """`exact`, `{ulps}`, `{rtol, atol}` or `{eps}`. Without it, `reference` gets the op's bound."""
    raises: bool | str = False
    """The call must be refused: `true`, `unsupported`, or a pattern for the message."""
    status: int | None = None
    """With `raises`, the ND4J status that the refusal must carry."""

    @property
    def is_named(self) -> bool:
        """Whether the call asks for the named convention, and not ND4J's."""
        return self.args is not None or self.kernel is not None

    @property
    def specification(self) -> str | None:
        """The user's own code that says what is due: NumPy's or PyTorch's."""
        return self.like or self.reference

    @property
    def upstream_count(self) -> int:
        return self.backward.upstream if isinstance(self.backward, Backward) else 0

    @property
    def uses_autograd(self) -> bool:
        return self.backward is True or bool(self.backward and self.backward.kernel is None)

    @property
    def kernel_takes(self) -> str:
        """`pass_as`, or what `like` and autograd imply."""
        is_implied = self.pass_as == "numpy" and (self.like or self.uses_autograd)
        return "torch" if is_implied else self.pass_as


class OpStep(Invocation, kw_only=True):
    """Calls an op. It takes `tolerance`, `precision`, `allow` and `pass_as` from its case."""

    expect: Literal["reference"] | tuple[Expectation | None, ...] = ()
    """`reference`, or one entry for each output. Without it the values are not compared."""
    save: tuple[str | None, ...] = ()
    """A name for each output, by which later steps find it. `null` skips one."""


class CheckStep(Spec, kw_only=True):
    """Checks named arrays."""

    check: dict[str, tuple[Expectation, ...]]
    """For each name an expectation, or a list of them."""


class TrainStep(Spec, kw_only=True):
    """Builds and trains a network."""

    network: NetworkStep
    """Its layers, its data and what must hold of it."""


Step: TypeAlias = OpStep | CheckStep | VariableStep | TrainStep


class Domain(Spec, kw_only=True):
    """The inputs among which to hunt for a failure, as `nd4py check` does."""

    dtype: tuple[DTypeName, ...] = ()
    """The dtypes to try. Without any, the case's."""
    input: tuple[InputTemplate, ...] = ()
    """For each input `[DTYPE:]SHAPE[:LOW..HIGH]`, with letters for sizes to choose: `m,32*g`."""
    make: Function | None = None
    """In place of `input`: a function that builds one valid call from sizes and choices."""
    size: dict[str, Size] = {}  # noqa: RUF012
    """Fixes letters of `input`, or sizes of `make`."""
    vary: dict[str, Any] = {}  # noqa: RUF012
    """Arguments to vary, each among a list of values or over `LOW..HIGH`."""
    rank: Annotated[int, Meta(ge=0, le=16)] | None = None
    """The rank of the first input; of both for matmul."""
    contiguous: bool = False
    """Only arrays in C order."""
    finite: bool = False
    """No NaN and no infinity."""
    multiple_of: Count | None = None
    """Only sizes that this divides."""
    min_size: Size | None = None
    """The smallest size to try. 1 leaves out empty arrays."""
    max_size: Count | None = None
    """The largest size to try."""
    alias: bool = False
    """`out` may be an input of the same shape. Without it that is tried too, but cannot fail."""
    huge: bool = False
    """Also dense arrays beyond 2^31 elements, where memory allows."""
    grad: Function | None = None
    """A backward kernel, to check against the op's true gradient."""
    budget: Seconds | None = None
    """Seconds to spend, compilation apart."""
    calls: Count | None = None
    """Ends the search after this many calls, which are the same on every machine."""

    def problems(self) -> list[tuple[str, str]]:
        if self.make and self.input:
            return [
                ("make", "a maker builds the inputs, so it cannot go with others that are given")
            ]
        least, most, step = self.min_size or 1, self.max_size, self.multiple_of or 1
        if most is not None and least > most:
            return [("min_size", f"min_size {least} is above max_size {most}")]
        if most is not None and most // step * step < least:
            lower = f" and min_size {least}" if least > 1 else ""
            return [
                ("multiple_of", f"multiple_of {step} leaves no size with max_size {most}{lower}")
            ]
        return []


class Stretch(Spec, kw_only=True):
    """Repeats one slice of an axis, so that the kernel gets huge arrays in C order."""

    axes: tuple[Size | None, ...]
    """For each input, that axis, or `null` if it has none."""
    at: Size
    """The slice. If it holds zeros, its copies take no memory."""
    by: Annotated[int, Meta(ge=1, le=2**40)]
    """How many copies follow it."""
    indices: tuple[Size, ...] = ()
    """The inputs that hold positions along that axis, which move with their slices."""


class Agreement(Spec, kw_only=True):
    """Compares a point of the matrix with the one that has the first value of some axes."""

    across: tuple[str, ...]
    """Those axes."""
    arrays: tuple[str, ...] = ()
    """The named arrays to compare after the last step. Without any, the outputs."""
    tolerance: Tolerance = "exact"
    """How far they may differ. They are compared by value, so their dtypes may differ."""

    baseline: "Case | None" = None
    """Set by loading: the point to compare with, or `None` at that point itself."""


class Case(Invocation, kw_only=True):
    """One test: a single call, a list of `steps`, or a hunt through a `domain`."""

    name: str
    """With the suite's name and the matrix point, it makes the case's id."""
    build: Build | None = None
    """A shell command that runs once, before any case."""
    dtype: DTypeName = "float32"
    """The dtype of inputs that state none."""
    default_dtype: DTypeName | None = None
    """The process-wide default dtype while the case runs."""
    arrays: dict[str, ArraySpec] = {}  # noqa: RUF012
    """Named arrays, made once and shared by the steps."""
    steps: tuple[Step, ...] = ()
    """In place of one call: calls and checks, in order."""
    domain: Domain | None = None
    """In place of `inputs`: hunts for ones that break the kernel."""
    agree: tuple[Agreement, ...] = ()
    """Comparisons between the points of the matrix."""
    align: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """Every array starts on a boundary of so many bytes."""
    fence: Literal["end", "start"] | None = None
    """This end of every array lies against a protected page, so that a stray read shows."""
    poison: Annotated[int, Meta(ge=0, le=255)] | None = None
    """The byte that surrounds inputs of integers or bools, in place of the usual one."""
    stretch: Stretch | None = None
    """Makes the call on huge arrays, and judges it as the small one that is written."""
    optimize_data: bool = False
    """Lets the target reorder the first input to a layout of its choice and bind the others as
    constants before the call. The expected values stay the same."""
    repeat: Count = 1
    """Runs this many times, and each must pass."""
    deterministic: bool = False
    """With `repeat`, every run must give the same bits."""
    skip: Reason | None = None
    """The reason not to run it."""
    xfail: Reason | None = None
    """The reason why it fails. Passing is then a failure."""
    tags: tuple[str, ...] = ()
    """Words for --tag and --exclude-tag."""
    timeout: Seconds | None = None
    """Seconds that it may take, compilation apart."""
    seed: Size | None = None
    """Pins the random inputs, whatever the run's seed and the case's name."""
    threads: Count | None = None
    """The threads that `bench` gives each contender."""
    cold: bool | None = None
    """`bench` rotates its buffers past the last-level cache."""
    vs: tuple[str, ...] = ()
    """The peers or kernels that `bench` times beside it."""
    fail_slower: Amount | None = None
    """`bench` fails it if it is shown to take over this many percent more time."""
    weight: Amount = 1
    """How often a model makes this call. `bench` counts its time so many times in the totals."""

    # Set by loading, and not keys of the format.
    suite: str = ""
    params: dict[str, Any] = {}  # noqa: RUF012
    """The matrix point, as JSON values."""
    origin: str = ""
    """The argument of `nd4py run` that finds it again: a built-in name or a path."""
    file: str = ""
    line: int = 0
    group: str | None = None
    """Shared by points that are compared with one another, which stay in one shard."""
    warnings: tuple[str, ...] = ()
    """What is valid, but is unlikely to do what was meant."""
    known: "tuple[Case, ...]" = ()
    """For a hunt, the `xfail` cases of its kernel. It fails only on other faults."""

    @property
    def id(self) -> str:
        point = ",".join(f"{key}={label(value)}" for key, value in self.params.items())
        return f"{self.suite}/{self.name}[{point}]" if point else f"{self.suite}/{self.name}"

    @property
    def is_named(self) -> bool:
        return self.domain is not None or super().is_named


def with_known(cases: Sequence[Case], suite: Sequence[Case]) -> list[Case]:
    """The cases, with each hunt given the single calls of its kernel that `suite` marks `xfail`."""
    subject = attrgetter("op", "kernel", "reference", "like")
    known: dict[Any, tuple[Case, ...]] = {}
    for case in suite:
        if case.xfail is not None and case.inputs and case.skip is None:
            known[subject(case)] = (*known.get(subject(case), ()), case)
    return [
        replace(case, known=known[subject(case)])
        if case.domain and subject(case) in known
        else case
        for case in cases
    ]


def label(value: Any) -> str:
    """A matrix value as it stands in an id."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(label, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{label(entry)}" for key, entry in value.items()) + "}"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)
