"""word2vec's two file formats. Both start with a line `V D`, and then hold a record for each word.

A text record is a line: the word and `D` decimals, with spaces or tabs between them. A binary
record is the word, a space and `D` little-endian float32 values. DL4J's variants are read too: a
third number in the header or no header at all, and words in Base64 or with their spaces spelt out.
"""

import base64
import codecs
import os
from collections.abc import Iterator, Sequence
from io import BufferedReader
from pathlib import Path

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.system import atomic_write
from nd4py.core.word2vec.errors import Word2VecError, opened

_BASE64, _SPACE = b"B64:", "_Az92_"
_LONGEST_LINE = 1 << 24  # Stops a file without line breaks from being read whole.
_VALUE = np.dtype("<f4")


def write(path: Path, words: Sequence[str], vectors: Array, binary: bool) -> None:
    decimals = " ".join(["%.9g"] * vectors.shape[1])  # Nine digits restore any float32.
    if path.suffix in (".gz", ".bz2", ".xz", ".zip"):  # gensim would go by the name, and fail.
        raise Word2VecError(f"{path}: the file is not compressed, so it needs another name")
    try:
        with atomic_write(path) as file:
            file.write(b"%d %d\n" % vectors.shape)
            for word, row in zip(words, vectors.astype(_VALUE, copy=False), strict=True):
                values = row.tobytes() if binary else (decimals % tuple(row.tolist())).encode()
                file.write(b"%b %b\n" % (_spelling(word), values))
    except OSError as error:
        raise Word2VecError(f"{path}: {error.strerror or error}") from None
    except UnicodeEncodeError as error:
        raise Word2VecError(f"{path}: the word {error.object!r} has no UTF-8 form") from None


def _spelling(word: str) -> bytes:
    """The word's bytes, or their Base64 where they would be read back as something else."""
    plain = word.encode()
    is_safe = plain.split() == [plain] and not plain.startswith(_BASE64) and _SPACE not in word
    return plain if is_safe else _BASE64 + base64.b64encode(plain)


def read(path: Path, binary: bool) -> tuple[list[str], Array]:
    with opened(path) as file:
        try:
            return _read(file, binary)
        except Word2VecError as error:
            taken, other = ("binary", "text") if binary else ("text", "binary")
            fix = f"it was read as {taken}; if it is {other}, pass binary={not binary}"
            raise Word2VecError(f"{error} ({fix})") from None


def _read(file: BufferedReader, binary: bool) -> tuple[list[str], Array]:
    count, width = _header(file)
    if binary and count is None:
        raise Word2VecError("a binary file must start with a line of two numbers, words and width")
    records = _binary_records(file, width) if binary else _text_records(file, width, count)
    words, values = [], bytearray()  # They grow with the file, whatever its header claims.
    for word, vector in records:
        words.append(word)
        values += vector
    if count is not None and len(words) != count:
        cause = "is truncated" if len(words) < count else "is too long"
        raise Word2VecError(f"the file {cause}: it has {len(words)} words, and announces {count}")
    if count is None and all(map(_is_decimal, words)) and not all(map(str.isdigit, words)):
        raise Word2VecError("its lines hold values alone, and each must start with a word")
    return words, np.frombuffer(values, _VALUE).reshape(len(words), width)


def _header(file: BufferedReader) -> tuple[int | None, int]:
    """The number of words, if it is given, and the width. Leaves the file at the first record."""
    start = len(codecs.BOM_UTF8) if file.peek().startswith(codecs.BOM_UTF8) else 0
    file.seek(start)
    line = file.readline(_LONGEST_LINE)
    if b"\r" in line.strip():
        raise Word2VecError("line 1 ends in a carriage return alone; save it with line feeds")
    fields = line.split()
    if len(fields) in (2, 3) and all(field.isdigit() and len(field) < 19 for field in fields):
        count, width = int(fields[0]), int(fields[1])
    else:
        count, width = None, _width(line)
        file.seek(start)
    if width < 1:
        raise Word2VecError("line 1 must give the number of words and their width, or a vector")
    return count, width


def _width(line: bytes) -> int:
    """The number of values in a record. All before a tab is the word, unless it holds values."""
    word, tab, rest = line.strip().partition(b"\t")
    is_phrase = tab and not all(map(_is_decimal, word.split()[1:]))
    return len(rest.split()) if is_phrase else len(line.split()) - 1


def _is_decimal(field: bytes | str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _fields(line: bytes, width: int) -> list[bytes]:
    """The word and its values. A word may hold spaces if a tab ends it."""
    word, tab, rest = line.partition(b"\t")
    if tab and word.strip() and len(values := rest.split()) == width:
        return [word.strip(), *values]
    return line.split()


def _text_records(
    file: BufferedReader, width: int, count: int | None
) -> Iterator[tuple[str, bytes]]:
    for number, line in enumerate(file, start=1 if count is None else 2):
        if not (fields := _fields(line, width)):
            continue
        place = f"line {number}"
        if len(fields) != width + 1:
            cause = "" if line.endswith(b"\n") else "; the file is truncated"
            raise Word2VecError(f"{place} has {len(fields) - 1} values, not {width}{cause}")
        if count is not None and not line[-1:].isspace():
            raise Word2VecError(f"{place} needs a line break; without one it may be truncated")
        try:
            with np.errstate(over="ignore"):
                vector = np.array(list(map(float, fields[1:])), _VALUE)
        except ValueError as error:
            raise Word2VecError(f"{place}: {error}") from None
        yield _word(fields[0], place), vector.tobytes()


def _binary_records(file: BufferedReader, width: int) -> Iterator[tuple[str, bytes]]:
    size, end = width * _VALUE.itemsize, os.fstat(file.fileno()).st_size
    while spelling := _through_space(file).lstrip(b"\r\n"):
        place = f"byte {file.tell() - len(spelling)}"
        if file.tell() + size > end:
            raise Word2VecError(f"the file is truncated in the record at {place}")
        yield _word(spelling[:-1], place), file.read(size)


def _through_space(file: BufferedReader) -> bytes:
    """The bytes up to and including the next space, or up to the end."""
    parts = []
    while ahead := file.peek():
        length = ahead.find(b" ") + 1
        parts.append(file.read(length or len(ahead)))
        if length:
            break
    return b"".join(parts)


def _word(spelling: bytes, place: str) -> str:
    try:
        if spelling.startswith(_BASE64):
            return base64.b64decode(spelling.removeprefix(_BASE64), validate=True).decode()
        return spelling.decode().replace(_SPACE, " ")
    except ValueError as error:
        encoding = "UTF-8" if isinstance(error, UnicodeDecodeError) else "Base64"
        raise Word2VecError(
            f"{place}: the word {spelling[:40]!r} is not valid {encoding}"
        ) from None
