"""Compiles C into shared libraries, which are kept in the kernel cache."""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path

from tests.core.backends.cuda.mock_gpu.translation import to_c

_HERE = Path(__file__).parent
_FLAGS = "-O0 -pipe -w -shared -fPIC -fwrapv -ffp-contract=off -frounding-math -fstack-reuse=none"


def load_library(source, *flags):
    digest = hashlib.sha256((source + (_HERE / "machine.h").read_text()).encode()).hexdigest()
    path = Path(os.environ["ND4PY_CACHE_DIR"], f"{digest[:32]}.so")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        command = ["gcc", *_FLAGS.split(), *flags, "-I", _HERE, "-xc", "-", "-o", draft, "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        draft.replace(path)
    return ctypes.CDLL(str(path))


def load_kernel(ptx):
    return load_library(to_c(ptx)).launch
