"""Reports a kernel's access to a protected page, with how far past the array it went."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from nd4py.core.errors import Unsupported
from nd4py.runner.arrays.buffer import Buffer
from nd4py.runner.arrays.pages import Fenced, Paged
from nd4py.runner.errors import Failed, failed
from nd4py.runner.judge.guards import Watched
from nd4py.runner.workers.binutils import whereabouts
from nd4py.runner.workers.faults import Region, Stray
from nd4py.runner.workers.watchdog import clock

_FARTHEST = 1 << 16  # Bytes. No tail of a tile is longer, and each doubling takes a call.


@contextmanager
def catching_strays(watched: Sequence[Watched], call_again: Callable[[], object]) -> Iterator[None]:
    """Fails a block in which a protected page was touched.

    The kernel has gone on after it, so wrong values that it then gave are reported first.
    """
    log, paged = clock.slate.log, [entry for entry in watched if entry.buffer.paged]
    if not paged:
        yield
        return
    problem = None
    with log.watching(regions := _regions(paged)):
        try:
            yield
        except (Failed, Unsupported) as error:
            if log.stray is None:
                raise
            problem = error
        stray = log.stray
    if stray is None:
        return
    place = regions[stray.region]
    buffer = next(one.buffer for one in paged if _lies_in(one.buffer, place))
    with suppress(Unsupported):
        stray = _farthest(stray, buffer, watched, call_again)
    line, trace = whereabouts(stray.frames)
    if isinstance(problem, Failed) and problem.mask is not None and not stray.is_write:
        problem.failure.message += f"; it {stray}{line}"
        raise problem
    index = stray.offset // buffer.dtype.itemsize
    raise failed("overrun", f"{stray}{line}", array=stray.label, buffer_index=index, trace=trace)


def _regions(paged: Sequence[Watched]) -> list[Region]:
    labels: dict[Paged, list[str]] = {}
    for entry in paged:
        assert entry.buffer.paged is not None
        labels.setdefault(entry.buffer.paged, []).append(entry.label)
    return [one.pages.region(" and ".join(names)) for one, names in labels.items()]


def _lies_in(buffer: Buffer, region: Region) -> bool:
    return buffer.paged is not None and buffer.paged.pages.region(region.label) == region


def _farthest(
    stray: Stray, buffer: Buffer, watched: Sequence[Watched], call_again: Callable[[], object]
) -> Stray:
    """A fault tells only the first byte. The last is where the page must move to for none."""
    is_near = stray.offset >= stray.length and stray.distance <= _FARTHEST
    if not (is_near and isinstance(buffer.paged, Fenced)):
        return stray
    step = buffer.dtype.itemsize
    sharing = [entry.buffer for entry in watched if entry.buffer.cells is buffer.cells]

    def faults_at(slack: int) -> bool:
        for entry in watched:
            entry.restore()
            if isinstance(entry.buffer.paged, Fenced):  # Their faults would hide this one's.
                entry.buffer.paged = None
        fenced = buffer.fenced("end", slack)
        for one in sharing:
            one.paged = fenced
        with clock.slate.log.watching([fenced.pages.region(stray.label)]):
            with suppress(Exception):  # Only its accesses matter here.
                call_again()
            return bool((again := clock.slate.log.stray) and again.offset >= again.length)

    high = -(-stray.distance // step)
    low = high - 1
    while faults_at(high * step):
        if high * step > _FARTHEST:
            return stray
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if faults_at(middle * step) else (low, middle)
    return stray._replace(distance=high * step)
