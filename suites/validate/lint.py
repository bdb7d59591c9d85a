"""What is valid in a case, but is unlikely to do what its writer meant."""

from collections.abc import Iterable, Iterator

from nd4py.core.declare import find_op
from nd4py.suites.model.case import Case
from nd4py.suites.validate import target_names
from nd4py.suites.validate.rules import calls_of

# Other keys, such as `repeat` or `name`, also make good names for an axis that only counts.
_TELLING_KEYS = {
    "dtype", "op", "kernel", "precision", "pass_as", "seed", "threads",
    "shape", "order", "layout", "padding", "strides", "offset",
}  # fmt: skip


def lint(case: Case, idle_axes: Iterable[str], targets: Iterable[str]) -> Iterator[str]:
    """The warnings for a case.

    `idle_axes` are those that nothing uses, and `targets` those that `when` names.
    """
    for axis in idle_axes:
        same = f"nothing uses the axis `{axis}`, so its points all test the same"
        if axis == "target":
            yield f"{same}; --target picks the target"
        elif axis in _TELLING_KEYS or axis in _arguments(case):
            yield f"{same}; write `{axis}: ${axis}` where it belongs"
    for name in targets:
        if not target_names.is_known(name):
            yield f"`when` names the target {name!r}, which is not installed here"


def _arguments(case: Case) -> set[str]:
    return {name for _, call in calls_of(case) if call.op for name in find_op(call.op).args}
