"""Real values on the disk, within a cap."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import count
from math import prod
from pathlib import Path

import numpy as np

from nd4py.runner.record.calls import Operand

# A model's weights are many and large, and must leave room for its activations.
_SHARE_OF_WEIGHTS, _SHARE_OF_ONE_ARRAY = 1 / 2, 1 / 4
_HEADER_BYTES = 256  # No `.npy` header of ours is longer.


class Store:
    """Saves arrays, and deletes one when no call needs it any more."""

    def __init__(self, folder: Path, cap: int) -> None:
        self.folder, self.cap = folder, cap
        self._numbers = count()
        self._sizes: dict[str, int] = {}
        self._users: Counter[str] = Counter()
        self._weights: dict[Hashable, str] = {}
        self._used = 0

    def save(self, operand: Operand) -> str:
        """Saves it whatever the cap, and gives the file."""
        path = str(self.folder / f"{next(self._numbers)}.npy")
        values = operand.read()
        is_plain = values.dtype.kind in "biuf" and values.dtype.isbuiltin == 1
        # A file cannot say which float8 it holds, and float32 holds them all.
        np.save(path, values if is_plain or values.itemsize > 1 else values.astype(np.float32))
        return path

    def replace(
        self, earlier: Sequence[str | None], operands: Sequence[Operand | None]
    ) -> tuple[list[str | None], list[str]]:
        """The file of each operand that fits in place of `earlier`, and the files now unused."""
        self._users.subtract(filter(None, earlier))
        kept = {self._weights.get(one.constant) for one in operands if one}
        unused = [file for file in set(earlier) - kept if file and not self._users[file]]
        for file in unused:
            self._used -= self._sizes.pop(file)
            del self._users[file]
        self._weights = {key: file for key, file in self._weights.items() if file in self._sizes}
        files: list[str | None] = [None] * len(operands)
        present = [(at, one) for at, one in enumerate(operands) if one]
        for at, operand in sorted(present, key=lambda pair: pair[1].constant is not None):
            files[at] = self._weights.get(operand.constant) or self._save_if_it_fits(operand)
        self._users.update(filter(None, files))
        return files, unused

    def _save_if_it_fits(self, operand: Operand) -> str | None:
        itemsize = operand.dtype.itemsize
        is_widened = itemsize == 1 and operand.dtype.name.startswith("float")
        size = prod(operand.shape) * (4 if is_widened else itemsize) + _HEADER_BYTES
        if size > self.cap * _SHARE_OF_ONE_ARRAY or self._used + size > self.cap:
            return None
        is_weight = operand.constant is not None
        weights = (self._sizes[file] for file in self._weights.values())
        if is_weight and sum(weights) + size > self.cap * _SHARE_OF_WEIGHTS:
            return None
        file = self.save(operand)
        self._sizes[file] = size
        self._used += size
        if is_weight:
            self._weights[operand.constant] = file
        return file
