"""Makes packed weights plain, field by field, and names the fields that a failure needs.

Plain scales are one and plain offsets are zero, so each weight is then its code.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nd4py.core.arrays.types import Array
from nd4py.core.blocks import BlockFormat, Field
from nd4py.core.declare import find_format
from nd4py.runner.check.shrink.chunks import level_in_chunks
from nd4py.runner.check.shrink.probing import Prober
from nd4py.runner.judge.blocks import entry_in_words

_SIMPLE = (1, 0, -1, 2)
_ENTRIES_NAMED = 3  # So many fit in a sentence.


@dataclass
class BlockShrinker:
    """`take` moves on to other bytes if they fail in the same way, and says whether they did."""

    format: BlockFormat
    data: Array
    take: Callable[[Array], bool]

    def shrink(self) -> None:
        format, code = self.format, self.format.code
        scales = [*format.scales, *format.offsets]
        needed = [one for one in scales if not self._fill(one, plain_value(format, one))]
        is_level = self._fill(code, 1)
        self._level(code, 0, code.count)
        if not is_level and not self._replace(code, 0, 1):
            self._level(code, 0, 1)
            self._simplify(code, 0)
        for field in needed:
            plain = plain_value(format, field)
            if not self._fill(field, plain) and not self._fill(field, 1):
                self._level(field, plain, 1)
                self._simplify(field, plain)

    def _fill(self, field: Field, value: float) -> bool:
        return self._try(field, np.broadcast_to(field.nearest(value), self._read(field).shape))

    def _replace(self, field: Field, kept: float, value: float) -> bool:
        """Gives `value` to every entry that is not `kept`."""
        now = self._read(field)
        return self._try(field, np.where(now == field.nearest(kept), now, field.nearest(value)))

    def _level(self, field: Field, value: float, run: int) -> None:
        """Gives `value` to as many runs of entries as the failure can spare."""
        level = field.nearest(value)

        def levelled(chunk: slice) -> bool:
            patterns = self._read(field)
            if (patterns.reshape(-1, run)[chunk] == level).all():
                return True
            patterns.reshape(-1, run)[chunk] = level
            # Weights that are all zero would let an unwritten result pass by luck.
            is_blank = field is self.format.code and (patterns == level).all()
            return not is_blank and self._try(field, patterns)

        level_in_chunks(self._read(field).size // run, levelled)

    def _simplify(self, field: Field, kept: float) -> None:
        landmarks = field.values(list(field.landmarks.values())).tolist()
        for value in dict.fromkeys(field.values(field.nearest([*_SIMPLE, *landmarks])).tolist()):
            if value != kept and self._replace(field, kept, value):
                return

    def _read(self, field: Field) -> Array:
        return field.read(self.format.blocks(self.data))

    def _try(self, field: Field, patterns: Array) -> bool:
        changed = _with_field(self.format, self.data, field, patterns)
        if not np.array_equal(changed, self.data) and not self.take(changed):
            return False
        self.data = changed
        return True


def plain_value(format: BlockFormat, field: Field) -> int:
    return int(field not in format.offsets)


def odd_fields(format: BlockFormat, data: Array) -> list[Field]:
    """The fields that are not plain. A code of zero is as plain as one of one."""
    return [field for field in format.fields.values() if _odd_entries(format, data, field).any()]


def fields_in_words(prober: Prober) -> Iterator[str]:
    """A sentence for each field of the shrunk call that passes once it is plain."""
    example = prober.example
    for name, drawn in example.sketch.inputs.items():
        if drawn.format is None or not example.data[name].size:
            continue
        format, data = find_format(drawn.format), example.data[name]
        for field in format.fields.values():
            plain = plain_value(format, field)
            cured = _with_field(format, data, field, field.nearest(plain))
            if (
                np.array_equal(cured, data)
                or prober.fails(example.having({name: cured})) is not False
            ):
                continue
            yield (
                f"Depends on the field {field.name} of {name} ({format.name}): "
                f"fails with {_entries_in_words(format, data, field)}; the same data passes "
                f"with {'every ' * (field.count > 1)}{field.name} = {plain}."
            )


def _odd_entries(format: BlockFormat, data: Array, field: Field) -> Array:
    values = field.values(field.read(format.blocks(data)))
    return ~np.isin(values, (0, 1) if field is format.code else plain_value(format, field))


def _entries_in_words(format: BlockFormat, data: Array, field: Field) -> str:
    patterns = field.read(format.blocks(data))
    if patterns.size > 1 and (patterns == patterns.flat[0]).all():
        return f"every {field.name} = {float(field.values(patterns.flat[0])):.5g}"
    background = max((0, 1), key=lambda value: np.sum(patterns == field.nearest(value)))
    is_odd = patterns != field.nearest(background)
    places = np.argwhere(is_odd | (patterns.size == 1)).tolist()
    words = []
    for *block, entry in places[:_ENTRIES_NAMED]:
        held = field.bytes_of(entry)
        where = f"byte{'s' * (len(held) > 1)} {', '.join(map(str, held))} of block {block}"
        words.append(f"{entry_in_words(field, entry, patterns[(*block, entry)])} in {where}")
    if len(places) > _ENTRIES_NAMED:
        words.append(f"{len(places) - _ENTRIES_NAMED} more")
    elif len(places) < patterns.size:
        words.append(f"{background} elsewhere")
    return ", and ".join(words)


def _with_field(format: BlockFormat, data: Array, field: Field, patterns: Array) -> Array:
    changed = np.array(data, order="C")
    field.write(format.blocks(changed), patterns)
    return changed
