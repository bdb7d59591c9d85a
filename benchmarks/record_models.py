"""What `nd4py record` maps of real models, what it costs, and whether its suites find a fault.

    python benchmarks/record_models.py [NAME]... [--only STAGE]... [--values] [--keep FOLDER]

Each model must have 99% of its flops and 95% of its calls mapped, give the same result as without
recording, and take at most 3 times as long. Its suite must pass on `cpu` and on `torch`, and fail
with a planted fault. Memory must not grow with the number of calls. It needs PyTorch, transformers
and timm, and downloads the models (1.3 GB).
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).parent))
from support import report_of

SCRIPT = Path(__file__).with_name("record_scripts.py")
MODELS = (
    "smollm-float32", "smollm-bfloat16", "smollm-eager", "resnet18", "whisper-tiny", "gpt2", "t5",
    "bert-autocast", "vit", "bert-training",
)  # fmt: skip
STAGES = ("record", "cost", "cpu", "torch", "fault", "memory")
ND4PY = (sys.executable, "-m", "nd4py.cli.main")
LEAST_CALLS, LEAST_FLOPS, MOST_COST = 95, 99, 3
MOST_GROWTH = 5  # MB, which is how far two runs of one script may lie apart.
# The first whose op the suite has is planted. Each is right but for the last element of an axis.
FAULTS = """
import torch
from torch.nn import functional


def rms_norm(x, gain, epsilon):
    squares = x.float()[..., :-1].square().mean(-1, keepdim=True)
    return (x * torch.rsqrt(squares + epsilon) * gain).to(x.dtype)


def layer_norm(x, gain, bias, epsilon):
    var, mean = torch.var_mean(x.float()[..., :-1], -1, correction=0, keepdim=True)
    return ((x - mean) * torch.rsqrt(var + epsilon) * gain + bias).to(x.dtype)


def maxpool2d(x, kernel, stride, padding):
    x = torch.cat([x[..., :-1], x[..., -2:-1]], -1)
    return functional.max_pool2d(x, kernel, stride, padding)
"""
LOOP = """
import sys
import torch

layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0)
optimizer = torch.optim.Adam(layer.parameters())
for _ in range(int(sys.argv[1])):
    layer(torch.randn(5, 2, 16)).square().mean().backward()
    optimizer.step()
"""


def measured(*command):
    """What it printed, its seconds, and the peak memory of its largest process in MB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if process.returncode:
        sys.exit(text)
    return text, time.perf_counter() - start, usage.ru_maxrss / 1024


def verdict(name, text, is_met):
    print(f"{name:16} {text}{'' if is_met else '  MISSED'}", flush=True)
    return is_met


def recorded(name, suite, options):
    flags = ["--values"] * options.values
    text, seconds, _ = measured(
        *ND4PY, "record", SCRIPT, "-o", suite, "--force", *flags, "--", name
    )
    calls, flops = map(float, re.search(r"Mapped (.*)% of the calls and (.*)% of", text).groups())
    size = re.search(r"\S+ cases for \S+ calls", text)[0]
    is_met = calls >= LEAST_CALLS and flops >= LEAST_FLOPS
    yield verdict(name, f"{size}; mapped {calls}% of calls and {flops}% of flops", is_met)
    if "cost" in options.only:
        plain, plain_seconds, _ = measured(sys.executable, SCRIPT, name)
        ours, own = (float(re.search(r"model seconds: (.*)", one)[1]) for one in (text, plain))
        cost = f"{seconds / plain_seconds:.2f}x the script's {plain_seconds:.1f} s"
        cost += f", and {ours / own:.2f}x the model's {own:.2f} s"
        yield verdict(name, cost, seconds <= MOST_COST * plain_seconds)
        results = {re.search(r"result: (.*)", one)[1] for one in (text, plain)}
        yield verdict(name, f"result {' and '.join(results)}", len(results) == 1)


def outcome(report):
    statuses = [case.status for case in report.cases]
    return ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))


def judged(name, suite, options):
    for target in ("cpu", "torch"):
        if target in options.only:
            keep = suite.with_suffix(f".{target}.json")
            report = report_of("run", suite, "--target", target, "-j", options.jobs, keep=keep)
            yield verdict(name, f"on {target}: {outcome(report)}", report.exit_code == 0)
    if "fault" in options.only:
        faults = suite.with_name("faults.py")
        faults.write_text(FAULTS)
        ops = {case["op"] for case in yaml.safe_load(suite.read_text())["cases"]}
        op = next(op for op in re.findall(r"def (\w+)", FAULTS) if op in ops)
        planted = ("--kernel", f"{op}={faults}:{op}", "--pass-as", "torch", "-k", op)
        report = report_of("run", suite, *planted, "-j", 1)
        kinds = {case.failure.kind for case in report.cases if case.failure}
        yield verdict(name, f"with a faulty {op}: {outcome(report)}", kinds == {"mismatch"})


def memory(folder):
    (script := folder / "loop.py").write_text(LOOP)
    runs = []
    for steps in (20, 1000):
        command = (*ND4PY, "record", script, "-o", folder / "loop.yaml", "--force", "--", steps)
        text, _, peak = measured(*command)
        runs.append((peak, re.search(r"\S+ calls(?=\.)", text)[0]))
    text = " and ".join(f"{peak:.1f} MB for {calls}" for peak, calls in runs)
    return verdict("memory", text, runs[1][0] - runs[0][0] < MOST_GROWTH)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--only", action="append", choices=STAGES)
    parser.add_argument("--values", action="store_true", help="record with --values")
    parser.add_argument("--keep", type=Path, help="a folder for the suites and the reports")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    options.only = options.only or STAGES
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in (options.names or MODELS) if set(options.only) != {"memory"} else ():
            suite = folder / f"{name}.yaml"
            if not suite.exists() or {"record", "cost"} & set(options.only):
                met += recorded(name, suite, options)
            met += judged(name, suite, options)
        if "memory" in options.only:
            met.append(memory(folder))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
