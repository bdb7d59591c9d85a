"""PyTorch's settings, which are watched from the moment that anything imports it."""

import sys
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

from nd4py.core.import_hooks import AfterImport
from nd4py.core.state.settings import SETTINGS, Setting, changed_entries

AT_IMPORT: dict[Setting, Any] = {}
"""The value that each had before the code that imported PyTorch could change it."""

# Under `torch.backends`, those that this version has. Writing one may change those after it.
_BACKEND_FLAGS = (
    "cudnn.allow_tf32",
    "fp32_precision",
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cuda.matmul.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "mkldnn.conv.fp32_precision",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
    "cudnn.benchmark",
    "cudnn.enabled",
    "mkldnn.enabled",
)


@cache
def watch_pytorch() -> None:
    if "torch" in sys.modules:
        _add_settings(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, AfterImport({"torch": _add_settings}))


def _add_settings(torch: Any) -> None:
    added = [
        Setting(
            "PyTorch's default dtype",
            torch.get_default_dtype,
            torch.set_default_dtype,
            suits_reference=lambda dtype: dtype == torch.float64,
        ),
        Setting(
            "PyTorch's default device",
            # Unlike the public getter, this neither starts CUDA nor takes "cpu" for no choice.
            lambda: getattr(
                getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None
            ),
            torch.set_default_device,
        ),
        Setting("PyTorch's grad mode", torch.is_grad_enabled, torch.set_grad_enabled),
        Setting("PyTorch's thread count", torch.get_num_threads, torch.set_num_threads),
        Setting(
            "PyTorch's deterministic mode",
            torch.get_deterministic_debug_mode,
            torch.set_deterministic_debug_mode,
        ),
        *(
            Setting(f"PyTorch's {what} on {device}", partial(read, device), partial(write, device))
            for device in ("cpu", "cuda")
            for what, read, write in (
                ("autocast", torch.is_autocast_enabled, torch.set_autocast_enabled),
                ("autocast dtype", torch.get_autocast_dtype, torch.set_autocast_dtype),
            )
        ),
        _backend_flags(torch),
    ]
    AT_IMPORT.update({setting: setting.read() for setting in added})
    SETTINGS.extend(added)


def _backend_flags(torch: Any) -> Setting:
    """The backend flags as one setting, since the old and new precision flags change each other."""
    flags = {
        "matmul precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision)
    }
    for path in _BACKEND_FLAGS:
        *parents, name = path.split(".")
        owner = reduce(lambda one, part: getattr(one, part, None), parents, torch.backends)
        if hasattr(owner, name):
            flags[path] = partial(getattr, owner, name), partial(setattr, owner, name)

    def write(values: dict[str, Any]) -> None:
        for name, (read_flag, write_flag) in flags.items():
            if values[name] not in (None, _unless_mixed(read_flag)):
                write_flag(values[name])

    return Setting(
        "PyTorch's backend flags",
        lambda: {name: _unless_mixed(read_flag) for name, (read_flag, _) in flags.items()},
        write,
        changed_entries,
    )


def _unless_mixed(read: Callable[[], Any]) -> Any:
    """Guards a read of an old flag, which PyTorch refuses if a new flag contradicts it."""
    try:
        return read()
    except RuntimeError:
        return None
