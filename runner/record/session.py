"""Has a source recorded in another process, and writes what that left, however it ended."""

import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Request, Unmapped
from nd4py.runner.record.journal import read_journal
from nd4py.runner.record.sources import REQUEST, require_source
from nd4py.runner.record.summary import Summary, shares_of
from nd4py.runner.record.writing import SuiteWriter, require_writable, values_folder

_MAIN = "import sys; from nd4py.runner.record.sources import main; main(sys.argv[1])"
# Ctrl-C reaches the model by itself. A signal sent to us alone is passed on after the first wait.
_SECONDS_TO_END = (1.0, 5.0)
_INTERRUPTED = (-signal.SIGINT, 128 + signal.SIGINT)


def record(request: Request) -> Summary:
    require_source(request)
    require_writable(request)
    with tempfile.TemporaryDirectory(prefix="nd4py-record-") as scratch:
        # A script may change its folder.
        anchored = replace(request, suite=request.suite.absolute())
        Path(scratch, REQUEST).write_bytes(pickle.dumps(anchored))
        status = _run(scratch)
        recording = read_journal(Path(scratch))
        if recording.refusal and status == 0:
            raise UsageError(recording.refusal)
        mapped = [call for call in recording.calls if not isinstance(call.case, Unmapped)]
        shares = shares_of(recording.calls)
        summary = Summary(
            suite=str(request.suite),
            mapped=[share for share in shares if share.cases],
            unmapped=[share for share in shares if not share.cases],
            notes=recording.notes,
            status=status,
        )
        if status != 0:
            summary.notes.append(
                f"{request.source.name} {_ending(status)}, so this is only a part."
            )
        if mapped:
            writer = SuiteWriter(request, mapped)
            writer.write(summary.unmapped, summary.notes)
            summary.cases = len(mapped)
            if request.value_bytes:
                summary.values = str(values_folder(request.suite))
                summary.value_bytes = sum(file.stat().st_size for file in writer.files.values())
                summary.value_cap = request.value_bytes
                summary.cases_with_values = sum(any(call.files) for call in mapped)
    return summary


def _run(scratch: str) -> int | None:
    """The exit status, or `None` after an interrupt. The model shares our terminal."""
    with subprocess.Popen([sys.executable, "-P", "-c", _MAIN, scratch]) as process:
        try:
            status = process.wait()
            return None if status in _INTERRUPTED else status
        except KeyboardInterrupt:
            with suppress(KeyboardInterrupt):
                for seconds in _SECONDS_TO_END:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(seconds)
                    process.send_signal(signal.SIGINT)
            process.kill()
            return None


def _ending(status: int | None) -> str:
    if status is None:
        return "was interrupted"
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"failed with exit status {status}"
