"""The targets that a `when` clause may name. Nothing here imports one."""

from difflib import get_close_matches
from functools import cache

BUILT_IN = ("cpu", "reference", "cuda", "cuda-sim", "numpy", "torch", "onnxruntime", "cupy")

# "cdua" is a slip for "cuda", but "npu" is no slip for "cpu".
_LIKENESS_OF_A_SLIP = 0.75


def is_known(name: str) -> bool:
    return name in BUILT_IN or name in _of_plugins()


def likely_meant(name: str) -> str | None:
    """The target that `name` misspells. A longer name may be a plugin's that is not installed."""
    known = [other for other in (*BUILT_IN, *_of_plugins()) if not name.startswith(f"{other}-")]
    return next(iter(get_close_matches(name, known, 1, _LIKENESS_OF_A_SLIP)), None)


@cache
def _of_plugins() -> list[str]:
    from importlib.metadata import entry_points

    return [entry.name.lower() for entry in entry_points(group="nd4py.targets")]
