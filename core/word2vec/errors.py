"""How the trainer refuses its input."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from numbers import Integral
from typing import Any

_SIGNATURES = {
    b"\x1f\x8b\x08": "compressed with gzip: unpack it first",
    b"BZh91AY&SY": "compressed with bzip2: unpack it first",
    b"\xfd7zXZ\0": "compressed with xz: unpack it first",
    b"PK\3\4": "a zip archive: unpack it first",
    b"\xff\xfe": "in UTF-16: convert it to UTF-8",
    b"\xfe\xff": "in UTF-16: convert it to UTF-8",
}


class Word2VecError(ValueError):
    """A corpus, a setting or a vector file that cannot be used. The message says why and where."""


def require_least(kind: Any, least: int, **settings: Any) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, kind) or not least <= value < math.inf:
            noun = "an integer" if kind is Integral else "a number"
            raise Word2VecError(f"{name} must be {noun} from {least} up, not {value!r}")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[BufferedReader]:
    """A file to read. What goes wrong inside the block is reported with its name."""
    try:
        with open(path, "rb") as file:
            if not file.seekable():
                raise Word2VecError("it is read more than once, so it cannot be a pipe")
            for signature, what in _SIGNATURES.items():
                if file.peek().startswith(signature):
                    raise Word2VecError(f"the file is {what}")
            yield file
    except (OSError, ValueError) as error:
        raise Word2VecError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
