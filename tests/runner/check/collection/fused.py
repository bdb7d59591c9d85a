"""How a fused kernel joins the collection: it names the eager code that it replaces.

That code names its maker with `@called_with`. A sound kernel is checked in float32 and bfloat16,
and a faulty one in a single dtype, so that the easier one cannot catch it for the other.
"""

from .entries import Entry, _address

LONGEST = 150
"""It is past the tiles of most kernels here, and keeps a hunt to a few seconds."""


def called_with(maker, **limits):
    def mark(eager):
        eager.options = {"make": _address(maker), **limits}
        return eager

    return mark


def _marking(eager, kinds, options):
    options = {
        "like": _address(eager),
        "max_size": LONGEST,
        **vars(eager).get("options", {}),
        **options,
    }

    def mark(kernel):
        source = getattr(kernel, "_init_fn", kernel)  # that of a `torch.library` op
        kernel.entry = Entry(source.__name__, _address(source), None, kinds, options, "torch")
        return kernel

    return mark


def sound(eager, **options):
    return _marking(eager, (), {"dtype": ("float32", "bfloat16"), **options})


def faulty(eager, dtype, kinds=None, **options):
    kinds = kinds or ("gradient" if options.get("backward") else "mismatch")
    return _marking(eager, tuple(kinds.split()), {"dtype": dtype, **options})
