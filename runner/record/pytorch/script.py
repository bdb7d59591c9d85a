"""Runs the script as `python` would, with a recorder in each of its threads."""

import atexit
import importlib.util
import os
import sys
import traceback
from types import ModuleType

from nd4py.core.import_hooks import AfterImport
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Request
from nd4py.runner.record.tally import Tally

_INTERRUPTED = 130
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


def record(request: Request, tally: Tally) -> None:
    if importlib.util.find_spec("torch") is None:
        raise UsageError("recording a script needs PyTorch, which is not installed")

    def start(_: ModuleType) -> None:
        from nd4py.runner.record.pytorch.hooks import Hooks

        atexit.register(Hooks(request, tally).finish)

    # The script imports PyTorch itself, since it may first set variables that PyTorch reads.
    sys.meta_path.insert(0, AfterImport({"torch": start}))
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # Compiled code would hide its calls.
    path = os.path.abspath(request.source)
    sys.argv[:] = [str(request.source), *request.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = path
    try:
        code = compile(request.source.read_bytes(), path, "exec", dont_inherit=True)
        exec(code, vars(main))
    except (Exception, KeyboardInterrupt) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [one for one in report.stack if not one.filename.startswith(_OURS)]
        report.print()
        sys.exit(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)
