"""What this machine has, and what each target lacks on it."""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from nd4py.core.backends.cuda.availability import find_sanitizer
from nd4py.core.installing import install_command
from nd4py.core.system import cache_folder
from nd4py.runner.describe.environment import describe_environment
from nd4py.runner.errors import Unavailable
from nd4py.runner.execute.isolated import new_worker, probe_target
from nd4py.runner.settings import Settings
from nd4py.runner.targets.cuda import NO_KERNELS
from nd4py.runner.targets.peers import LIBRARIES
from nd4py.runner.targets.registry import find_target, target_names
from nd4py.runner.workers.worker import Worker, WorkerLost

_NOTABLE_FEATURES = "sse4.2 avx2 fma f16c avx512f avx512bf16 avx512fp16 neon fullfp16 bf16 sve"
_PACKAGES = ("llvmlite", "ml-dtypes")
_IMPORT_SECONDS = 120.0  # Importing Numba from a cold or remote disk can take this long.


def examine() -> dict[str, Any]:
    """What `doctor` finds, as the plain data of `--json`. It starts each target in a worker."""
    environment = describe_environment()
    versions = {name: environment[name] for name in ("nd4py", "python", "numpy", "numba")}
    sharing = defaultdict(list)
    for name in target_names():
        sharing[tuple(find_target(name).environment.items())].append(name)
    with ThreadPoolExecutor() as pool:
        kernels = pool.submit(_kernel_facts)
        found = {name: one for group in pool.map(_probe, sharing.values()) for name, one in group}
    return {
        "machine": {name: environment[name] for name in ("system", "cpu", "cores")}
        | kernels.result(),
        "cache": _cache(),
        "versions": versions | {name: metadata.version(name) for name in _PACKAGES},
        "targets": {name: found[name] for name in target_names() if name not in LIBRARIES},
        "peers": {name: found[name] for name in LIBRARIES},
        "tools": {"dask": _dask(), "compute-sanitizer": _sanitizer()},
    }


def _probe(names: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
    with new_worker(Settings(target=names[0]), None) as worker:
        return [(name, _state(worker, name)) for name in names]


def _state(worker: Worker, name: str) -> dict[str, Any]:
    try:
        facts = probe_target(worker, Settings(target=name))
    except Unavailable as error:
        return _missing(str(error))
    except Exception as error:  # Whatever is broken, the rest is still worth knowing.
        return _missing(f"it cannot start: {error}")
    if name == "cuda" and NO_KERNELS in facts:
        works = f"{facts['device']} runs only kernels with `pass_as: torch` or `cupy`"
        return _missing(f"{works}, as {facts[NO_KERNELS]}")
    facts.pop(NO_KERNELS, None)
    return _present(facts)


def _kernel_facts() -> dict[str, Any]:
    with Worker() as worker:
        try:
            return worker.call(_ask_the_cpu_backend, timeout=_IMPORT_SECONDS)
        except (WorkerLost, ImportError, ValueError) as error:
            return {"problem": f"the cpu kernels cannot be loaded: {error}"}


def _ask_the_cpu_backend() -> dict[str, Any]:
    from nd4py.core.backends.cpu.runtime.threads import thread_count
    from nd4py.core.backends.cpu.simd import target

    return {
        "features": [name for name in _NOTABLE_FEATURES.split() if name in target.FEATURES],
        "vector_bits": 8 * target.VECTOR_BYTES,
        "threads": thread_count(),
    }


def _cache() -> dict[str, Any]:
    folder = cache_folder()
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {
        "folder": str(folder),
        "bytes": sum(map(_size, files)),
        "writable": nearest.is_dir() and os.access(nearest, os.W_OK),
    }


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:  # Another process may be filling the cache.
        return 0


def _dask() -> dict[str, Any]:
    try:
        return _present({"distributed": metadata.version("distributed")})
    except metadata.PackageNotFoundError:
        return _missing(f"--scheduler needs it: {install_command('dask')}")


def _sanitizer() -> dict[str, Any]:
    if path := find_sanitizer():
        return _present({"path": path})
    return _missing("it checks GPU kernels: conda install -c conda-forge cuda-sanitizer-api")


def _present(facts: dict[str, Any]) -> dict[str, Any]:
    return {"available": True, "facts": facts}


def _missing(reason: str) -> dict[str, Any]:
    return {"available": False, "reason": reason}
