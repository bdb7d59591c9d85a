"""Finds a target by name."""

import pkgutil
from collections.abc import Callable
from functools import cache

from nd4py.core.errors import suggestion
from nd4py.core.plugins import IMPORT_STATES, load_plugins
from nd4py.core.state.isolation import OwnState
from nd4py.runner.errors import UsageError
from nd4py.runner.targets.target import Target
from nd4py.suites.validate.target_names import BUILT_IN

# Each is called with the target's name, and imported only when that is asked for.
_OWN_KERNELS = {
    "cpu": "nd4py.runner.targets.target:Cpu",
    "reference": "nd4py.runner.targets.target:Target",
    "cuda": "nd4py.runner.targets.cuda:Cuda",
    "cuda-sim": "nd4py.runner.targets.cuda:Simulated",
}
_PEER = "nd4py.runner.targets.peers:open_target"
_added: dict[str, Callable[[str], Target]] = {}


def target_names() -> list[str]:
    for name, make in load_plugins("nd4py.targets", _as_target_class).items():
        _added.setdefault(name, make)
    return list(dict.fromkeys([*BUILT_IN, *_added]))


def _as_target_class(loaded: object) -> type[Target]:
    if not (isinstance(loaded, type) and issubclass(loaded, Target)):
        raise TypeError(f"it must name a subclass of Target, not {loaded!r}")
    return loaded


@cache
def find_target(name: str) -> Target:
    if name in BUILT_IN:
        return pkgutil.resolve_name(_OWN_KERNELS.get(name, _PEER))(name)
    known = target_names()
    if name not in known:
        fix = suggestion(name, known) or f"; there are {', '.join(known)}"
        raise UsageError(f"unknown target {name!r}{fix}")
    state = IMPORT_STATES.get(("nd4py.targets", name)) or OwnState()
    with state.entered():
        target = _added[name](name)
    target.state = state
    return target


def is_built_in(name: str) -> bool:
    return name in BUILT_IN
