"""Catches a kernel's accesses to protected pages, and notes where any crash happened.

The signal handler opens the page and lets the kernel go on, so such a fault costs no process. It is
machine code, made by LLVM: Python cannot run where another thread holds the GIL or malloc's lock.
"""

import ctypes
import mmap
import platform
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_char, c_int, c_int64, c_void_p
from functools import cache
from typing import Any, NamedTuple

_MOST_REGIONS = 32  # More arrays than any kernel takes.
_MOST_FRAMES = 12  # From inside the C library, back out to the kernel.
_MOST_OPENED = 256  # Pages. A kernel that goes on past so many has run away, and is left to crash.
_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)
_SA_SIGINFO, _SA_ONSTACK = 4, 0x08000000
# Where Linux's `ucontext_t` has the program counter and the fault's code, and its write bit.
_CONTEXTS = {"x86_64": (168, 192, 2), "aarch64": (440, 1000, 64)}


class Region(NamedTuple):
    """The pages of one array, protected ones included, and where the array lies among them."""

    low: int
    high: int
    start: int
    end: int
    label: str


class Frame(NamedTuple):
    """A place in machine code: a shared library's path, and the offset from where it is loaded."""

    library: str
    offset: int


class Stray(NamedTuple):
    """An access to a protected page."""

    region: int
    label: str
    is_write: bool
    offset: int
    """In bytes from the array's lowest address."""
    length: int
    distance: int
    """How many bytes outside the array it reached, at least. It is 0 in a gap."""
    frames: list[Frame]

    def __str__(self) -> str:
        verb = "wrote" if self.is_write else "read"
        if not self.distance:
            return f"{verb} into a gap of {self.label}, {self.offset:,} bytes from its start"
        side = "before the start" if self.offset < 0 else "past the end"
        return f"{verb} {self.distance:,} byte{'s' * (self.distance > 1)} {side} of {self.label}"


class _Region(ctypes.Structure):
    _fields_ = (*((name, c_int64) for name in Region._fields[:4]), ("label", c_char * 32))


class _Frame(ctypes.Structure):
    _fields_ = (("offset", c_int64), ("library", c_char * 504))


class _Action(ctypes.Structure):
    _fields_ = (("run", c_void_p), ("mask", c_char * 128), ("flags", c_int), ("unused", c_void_p))


class Log(ctypes.Structure):
    """What the handler reads and writes. It lies in memory that the parent shares."""

    _fields_ = (
        *((name, c_int64) for name in ("opened", "address", "is_write", "region_count", "depth")),
        ("regions", _Region * _MOST_REGIONS),
        ("places", _Frame * _MOST_FRAMES),
    )

    @property
    def stray(self) -> Stray | None:
        """The first access to a protected page since the regions were set."""
        for at, one in enumerate(self.regions[: self.region_count if self.opened else 0]):
            if one.low <= self.address < one.high:
                offset, length = self.address - one.start, one.end - one.start
                label, distance = (
                    one.label.decode(errors="ignore"),
                    max(-offset, offset + 1 - length, 0),
                )
                return Stray(at, label, bool(self.is_write), offset, length, distance, self.frames)
        return None

    @property
    def frames(self) -> list[Frame]:
        """The stack of that access, or else of a crash, innermost first. A JIT's is left out."""
        places = self.places[: self.depth]
        return [Frame(one.library.decode(errors="replace"), one.offset) for one in places]

    @contextmanager
    def watching(self, regions: Sequence[Region]) -> Iterator[None]:
        """Catches the accesses to these regions' protected pages, and forgets any earlier one."""
        regions = regions[:_MOST_REGIONS]
        for at, (*bounds, label) in enumerate(regions):
            self.regions[at] = _Region(*bounds, label.encode(errors="replace")[:31])
        self.opened, self.depth, self.region_count = 0, 0, len(regions)
        try:
            yield
        finally:
            self.opened = self.depth = self.region_count = 0

    def catch_faults(self) -> str | None:
        """Installs the handler in this process, once. Gives the reason if that cannot be done."""
        return _installed(ctypes.addressof(self))[1]


_HANDLER = """
declare i32 @mprotect(i64, i64, i32)
declare i32 @sigaction(i32, i64, i64)
declare i32 @raise(i32)
declare i32 @backtrace(i64*, i32)
declare i32 @dladdr(i64, i64*)
declare i64 @memset(i64, i32, i64)
declare i64 @strncpy(i64, i64, i64)

define internal i64 @get(i64 %base, i64 %offset) {{
  %at = add i64 %base, %offset
  %pointer = inttoptr i64 %at to i64*
  %value = load volatile i64, i64* %pointer
  ret i64 %value
}}

define internal void @put(i64 %at, i64 %value) {{
  %pointer = inttoptr i64 %at to i64*
  store volatile i64 %value, i64* %pointer
  ret void
}}

; Adds the library and offset of %pc to the log's places, if it lies in a library.
define internal void @note_place(i64 %pc) {{
  %info = alloca i64, i32 4
  %found = call i32 @dladdr(i64 %pc, i64* %info)
  %is_found = icmp ne i32 %found, 0
  br i1 %is_found, label %add, label %done
add:
  %fields = ptrtoint i64* %info to i64
  %path = call i64 @get(i64 %fields, i64 0)
  %base = call i64 @get(i64 %fields, i64 8)
  %depth = call i64 @get(i64 {depth}, i64 0)
  %skipped = mul i64 %depth, {frame_bytes}
  %place = add i64 {places}, %skipped
  %offset = sub i64 %pc, %base
  call void @put(i64 %place, i64 %offset)
  %library = add i64 %place, 8
  call i64 @strncpy(i64 %library, i64 %path, i64 {path_bytes})
  %deeper = add i64 %depth, 1
  call void @put(i64 {depth}, i64 %deeper)
  br label %done
done:
  ret void
}}

; The stack starts with this function, the handler, the signal's frame and %pc. The callers follow,
; each by its return address, which is just past its call.
define internal void @note_stack(i64 %pc) noinline uwtable {{
start:
  call void @note_place(i64 %pc)
  %stack = alloca i64, i32 {stack_size}
  %count = call i32 @backtrace(i64* %stack, i32 {stack_size})
  br label %test
test:
  %at = phi i32 [4, %start], [%next, %note]
  %is_left = icmp slt i32 %at, %count
  br i1 %is_left, label %note, label %done
note:
  %entry = getelementptr i64, i64* %stack, i32 %at
  %return = load i64, i64* %entry
  %call = sub i64 %return, 1
  call void @note_place(i64 %call)
  %next = add i32 %at, 1
  br label %test
done:
  ret void
}}

define internal i1 @is_watched(i64 %address) {{
start:
  %count = call i64 @get(i64 {region_count}, i64 0)
  br label %test
test:
  %at = phi i64 [0, %start], [%next, %compare]
  %is_left = icmp slt i64 %at, %count
  br i1 %is_left, label %compare, label %done
compare:
  %skipped = mul i64 %at, {region_bytes}
  %region = add i64 {regions}, %skipped
  %low = call i64 @get(i64 %region, i64 0)
  %high = call i64 @get(i64 %region, i64 8)
  %is_above = icmp uge i64 %address, %low
  %is_below = icmp ult i64 %address, %high
  %is_inside = and i1 %is_above, %is_below
  %next = add i64 %at, 1
  br i1 %is_inside, label %done, label %test
done:
  ret i1 %is_left
}}

define void @handle(i32 %signal, i64 %info, i64 %context) uwtable {{
  %address = call i64 @get(i64 %info, i64 16)
  %pc = call i64 @get(i64 %context, i64 {pc})
  %is_segv = icmp eq i32 %signal, {segv}
  %is_watched = call i1 @is_watched(i64 %address)
  %is_stray = and i1 %is_segv, %is_watched
  %step = zext i1 %is_stray to i64
  %counter = inttoptr i64 {opened} to i64*
  %opened = atomicrmw add i64* %counter, i64 %step seq_cst
  %is_first = icmp eq i64 %opened, 0
  br i1 %is_first, label %note, label %decide
note:
  %code = call i64 @get(i64 %context, i64 {code})
  %is_write = and i64 %code, {write_bit}
  call void @put(i64 {is_write}, i64 %is_write)
  call void @put(i64 {address}, i64 %address)
  call void @put(i64 {depth}, i64 0)
  call void @note_stack(i64 %pc)
  br label %decide
decide:
  %is_tame = icmp slt i64 %opened, {most_opened}
  %goes_on = and i1 %is_stray, %is_tame
  br i1 %goes_on, label %open, label %crash
open:
  %page = and i64 %address, -{page}
  %error = call i32 @mprotect(i64 %page, i64 {page}, i32 {read_write})
  %is_open = icmp eq i32 %error, 0
  br i1 %is_open, label %poison, label %crash
poison:
  call i64 @memset(i64 %page, i32 255, i64 {page})
  br label %done
crash:
  %number = zext i32 %signal to i64
  %skipped = mul i64 %number, {action_bytes}
  %earlier = add i64 {earlier}, %skipped
  call i32 @sigaction(i32 %signal, i64 %earlier, i64 0)
  call i32 @raise(i32 %signal)
  br label %done
done:
  ret void
}}
"""


@cache
def _installed(log: int) -> tuple[Any, str | None]:
    """What must stay alive for the handler, and the reason if there is none."""
    if sys.platform != "linux" or platform.machine() not in _CONTEXTS:
        return None, "they need Linux on x86-64 or aarch64"
    libc, earlier = ctypes.CDLL(None), (_Action * (max(_SIGNALS) + 1))()
    try:
        libc.backtrace((c_void_p * 1)(), 1)  # Its first call loads a library.
        engine = _compiled(_source(log, ctypes.addressof(earlier)))
    except (OSError, MemoryError, AttributeError) as error:
        return None, f"their signal handler cannot be loaded ({str(error).splitlines()[0]})"
    action = _Action(run=engine.get_function_address("handle"), flags=_SA_SIGINFO | _SA_ONSTACK)
    for number in _SIGNALS:
        libc.sigaction(number, ctypes.byref(action), ctypes.byref(earlier[number]))
    return (engine, earlier), None


def _source(log: int, earlier: int) -> str:
    pc, code, write_bit = _CONTEXTS[platform.machine()]
    return _HANDLER.format(
        **{name: log + getattr(Log, name).offset for name, *_ in Log._fields_},
        pc=pc,
        code=code,
        write_bit=write_bit,
        earlier=earlier,
        action_bytes=ctypes.sizeof(_Action),
        region_bytes=ctypes.sizeof(_Region),
        frame_bytes=ctypes.sizeof(_Frame),
        path_bytes=_Frame.library.size - 1,
        stack_size=_MOST_FRAMES + 3,
        most_opened=_MOST_OPENED,
        segv=int(signal.SIGSEGV),
        page=mmap.PAGESIZE,
        read_write=mmap.PROT_READ | mmap.PROT_WRITE,
    )


def _compiled(source: str) -> Any:
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return engine
