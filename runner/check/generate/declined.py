"""Learns which hazards of memory a kernel refuses, or the machine has no room for."""

import re
from collections import Counter

from nd4py.runner.arrays.pages import NO_PAGES
from nd4py.runner.check.generate.example import Example
from nd4py.runner.check.hazards import memory, storage
from nd4py.runner.results import Failure

FAR_STRIDES = "far strides"
# A kernel may refuse a hazard on some calls only, as one that pairs indices refuses an odd count.
_MOST_REFUSALS = 6
_MOST_FAR_REFUSALS = 40  # It may take strides for just one axis of one array.
_LONGEST_REASON = 100  # Characters, so that several fit in a report.
_WENT_ASTRAY = re.compile(r"^raised (?!Overflow).*out of (bounds|range)", re.DOTALL)
_OUT_OF_MEMORY = re.compile(r"MemoryError|can't allocate|GiB of memory|SIGKILL|bad_alloc")


def lacks_room(failure: Failure) -> bool:
    """Whether a call ended for want of time or memory, and not for what it computed."""
    is_loud = failure.kind in ("crash", "exception")
    return failure.kind == "timeout" or (is_loud and bool(_OUT_OF_MEMORY.search(failure.message)))


class Declined:
    """The hazards that are left out of a hunt, each with its reason."""

    def __init__(self) -> None:
        self._reasons: dict[str, str] = {}
        self._refusals: Counter[str] = Counter()
        self._taken: set[str] = set()

    @property
    def left_out(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for name, reason in self._reasons.items():
            if name not in self._taken or self._is_given_up(name):
                names.setdefault(reason, []).append(name)
        return [f"{', '.join(same)}: {reason}" for reason, same in names.items()]

    @property
    def notes(self) -> list[str]:
        """For what the machine had no room for, which the kernel's author would not guess."""
        return [f"left out {entry}" for entry in self.left_out if ": refused (" not in entry]

    def cleared(self, example: Example) -> Example:
        """The example without the hazards that were given up."""
        for name in filter(self._is_given_up, hazards_in(example)):
            example = without(example, name)
        return example

    def suspect(self, example: Example, failure: Failure | None, reason: str | None) -> str | None:
        """The hazard that the kernel may have refused, or that kept the call from being judged."""
        names = hazards_in(example)
        if reason and reason.startswith(NO_PAGES):
            return next((one for one, key in names.items() if key in (None, memory.FENCE)), None)
        for name, key in names.items():
            if key not in (memory.POISON, memory.STRETCH) and (
                reason or (failure and is_refusal(failure, key))
            ):
                return name
        return None

    def take(self, example: Example) -> None:
        self._taken.update(hazards_in(example))

    def refuse(self, name: str, failure: Failure | None, reason: str | None) -> None:
        """Notes that a call passed only without this hazard."""
        reason = (failure.message if failure else reason) or ""
        is_final = reason.startswith(NO_PAGES) or (failure is not None and lacks_room(failure))
        self._refusals[name] += _MOST_FAR_REFUSALS if is_final else name not in self._taken
        said = reason.removeprefix(NO_PAGES) if is_final else f"refused ({reason}"
        said = said.partition("\n")[0][:_LONGEST_REASON]
        self._reasons[name] = said if is_final else said + ")"

    def _is_given_up(self, name: str) -> bool:
        return self._refusals[name] >= (
            _MOST_FAR_REFUSALS if name == FAR_STRIDES else _MOST_REFUSALS
        )


def hazards_in(example: Example) -> dict[str, str | None]:
    """By name, each with its key in `memory`. Those that a kernel can tell come first."""
    is_far = any(way in storage.FAR for way in example.storage.values())
    keys = sorted(example.memory, key=lambda key: key in (memory.FENCE, memory.POISON))
    names: dict[str, str | None] = {FAR_STRIDES: None} if is_far else {}
    return names | {memory.name_of(key, example.memory[key]): key for key in keys}


def without(example: Example, name: str) -> Example:
    if name == FAR_STRIDES:
        near = {array: way for array, way in example.storage.items() if way not in storage.FAR}
        return example.changed(storage=near) or example
    return example.lacking(hazards_in(example).get(name) or "") or example


def is_refusal(failure: Failure, key: str | None) -> bool:
    """Libraries refuse with any class of exception, so only what plainly went astray is a fault."""
    if key in (memory.FENCE, memory.ALIAS):
        return False
    if key is None and lacks_room(failure):
        return True
    if key is None and "OverflowError" in failure.message:
        return False
    return failure.kind == "exception" and not _WENT_ASTRAY.search(failure.message)
