"""Checks four of Liger Kernel's ops, forward and backward, in Triton's interpreter.

    python benchmarks/liger.py [--calls N] [--dtype NAME]

It needs `triton` and `liger-kernel`, and no GPU. `liger_kernels.py` has the glue. In Liger 0.8.7,
cross entropy gives transposed logits back as their own gradient, so that one is due to fail.
"""

import argparse
import os
import sys
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
from support import report_of

GLUE = Path(__file__).with_name("liger_kernels.py")
DUE = {"rms_norm": "passed", "swiglu": "passed", "rope": "passed", "cross_entropy": "failed"}
LONGEST = 70
"""The interpreter takes milliseconds for each row."""


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=150)
    # The interpreter has no arithmetic in bfloat16.
    parser.add_argument("--dtype", default="float32", choices=("float32", "float16"))
    options = parser.parse_args()
    if missing := [name for name in ("torch", "triton", "liger_kernel") if not find_spec(name)]:
        print(f"skipped: {', '.join(missing)} not installed")
        return False
    os.environ["TRITON_INTERPRET"] = "1"
    verdicts = {}
    for name in DUE:
        (result,) = report_of(
            "check", f"{GLUE}:liger_{name}", "--like", f"{GLUE}:{name}",
            "--make", f"{GLUE}:{name}_inputs", "--backward", "--dtype", options.dtype, "--finite",
            "--max-size", LONGEST, "--calls", options.calls, "--budget", 600, "-x",
        ).cases  # fmt: skip
        verdicts[name] = result.status
        print(f"{name}: {result.status} in {result.seconds:.0f} s")
        if result.failure:
            print(f"  {result.failure.message}\n  {result.failure.call}")
        for finding in result.findings:
            print(*(f"  {line}" for line in finding.explanation), sep="\n")
    return verdicts != DUE


if __name__ == "__main__":
    sys.exit(main())
