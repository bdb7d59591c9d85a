"""How a kernel joins the collection, and the few helpers that kernels share.

`@sound` and `@faulty` take the name of an op, or a NumPy reference, and then the keywords of
`check_kernel`. A kernel that needs PyTorch says `pass_as="torch"`, one that needs another optional
package names it in `needs`, and both import it inside their bodies.
"""

import importlib
import importlib.util
import inspect
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

F32 = np.float32
HALVES = ("bfloat16", "float16")


@dataclass(frozen=True)
class Entry:
    name: str
    kernel: str
    op: str | None
    """`None` where the options name a `reference`."""
    kinds: tuple[str, ...]
    """How a faulty kernel may be found to fail. A sound one has none."""
    options: dict
    needs: str | None = None

    @property
    def keywords(self):
        """Those of `check_kernel`. A backward kernel is checked without its forward one."""
        role = "grad" if self.options.get("grad") else "kernel"
        return {"op": self.op, "kernel": None, **self.options, role: self.kernel}

    @property
    def module(self):
        return Path(self.kernel.rpartition(":")[0]).stem

    @property
    def can_run(self):
        if "call" in self.options:
            return bool(shutil.which("cc"))
        package = "torch" if self.options.get("pass_as") == "torch" else self.needs
        return package is None or bool(importlib.util.find_spec(package))

    def __str__(self):
        return self.name


def _address(function):
    plain = getattr(function, "py_func", function)
    return f"{inspect.getsourcefile(plain)}:{plain.__name__}"


def _marking(op, kinds, needs=None, **options):
    if callable(op):
        op, options = None, {"reference": _address(op), **options}

    def mark(function):
        function.entry = Entry(function.__name__, _address(function), op, kinds, options, needs)
        return function

    return mark


def faulty(op, kinds="mismatch", **options):
    return _marking(op, tuple(kinds.split()), **options)


def sound(op, **options):
    return _marking(op, (), **options)


def in_c(file, name, op, kinds="", **options):
    """An entry for the `ENTRIES` of a module: a function of a C file in this folder."""
    if callable(op):
        op, options = None, {"reference": _address(op), **options}
    return Entry(
        name, f"{Path(__file__).with_name(file)}:{name}", op, tuple(kinds.split()), options
    )


def collected():
    """Every entry of this folder that can run here."""
    folder = Path(__file__).parent
    files = sorted([*folder.glob("faulty_*.py"), *folder.glob("sound_*.py")])
    if not importlib.util.find_spec("torch"):  # fused kernels import it at the top of their files
        files = [file for file in files if "_fused" not in file.stem]
    modules = [importlib.import_module(f"{__package__}.{file.stem}") for file in files]
    found = [getattr(one, "entry", None) for module in modules for one in vars(module).values()]
    found += [entry for module in modules for entry in getattr(module, "ENTRIES", ())]
    return list({entry.kernel: entry for entry in found if entry and entry.can_run}.values())


def as_rows(x, axis):
    """The reduced axes last and flat, in the working precision."""
    axes = range(x.ndim) if axis is None else np.atleast_1d(axis) % max(x.ndim, 1)
    moved = np.moveaxis(x, sorted(axes), range(-len(axes), 0))
    kept = moved.shape[: x.ndim - len(axes)]
    return working(moved.reshape(*kept, int(np.prod(moved.shape[len(kept) :]))))


def working(x):
    return x.astype(F32) if x.dtype.itemsize == 2 and x.dtype.kind not in "iu" else x


def rounding(like):
    """A function that rounds to the dtype of `like`, as storing a result does, and widens again."""
    return lambda x: np.asarray(x).astype(like.dtype).astype(F32)


def keeping_bits(x, count):
    """Float32 `x` rounded to `count` bits after the point, with its range as it is."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.rint(np.ldexp(fraction, count + 1)), exponent - count - 1)


def row_max(x):
    return x.max(-1, keepdims=True, initial=-np.inf)


def row_sum(x):
    return x.sum(-1, keepdims=True)


def row_mean(x):
    return row_sum(x) / x.shape[-1]


def for_each_head(q, *shared):
    """Keys or values in the working precision, repeated for the heads of `q` that share them."""
    return [np.repeat(working(one), q.shape[1] // one.shape[1], 1) for one in shared]


def masked(scores, causal):
    return np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf) if causal else scores


def in_order(terms):
    """The sum along the last axis, strictly from left to right."""
    if terms.shape[-1] == 0:
        return np.zeros(terms.shape[:-1], terms.dtype)
    return np.cumsum(terms, -1)[..., -1]


def blocks(length, size):
    return [slice(start, start + size) for start in range(0, length, size)]


def windows(x, kernel, stride, padding, dilation, fill):
    """Each tap's view of NCHW `x`, by the tap's row and column."""
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    if padding == "same":
        sides = zip(x.shape[2:], stride, spans, strict=True)
        totals = [max((-(-size // step) - 1) * step + span - size, 0) for size, step, span in sides]
        pads = [(total // 2, total - total // 2) for total in totals]
    else:
        pads = [(pad, pad) for pad in padding]
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    height, width = ((padded.shape[2 + i] - spans[i]) // stride[i] + 1 for i in (0, 1))
    return {
        (i, j): padded[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][
            :, :, :height, :width
        ]
        for i, j in np.ndindex(*kernel)
    }
