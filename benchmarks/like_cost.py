"""What it costs to take PyTorch code as the specification.

    python benchmarks/like_cost.py [--sample N]

It measures the judging of one call in runs of the reference in float64, the peak memory of that as
the code gets more ops, and the time from the command's start to a shrunk failure.
"""

import argparse
import random
import resource
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import torch

from nd4py.core.arrays.tensors import as_numpy
from nd4py.core.oracle.eager.sampler import EagerSampler
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.values import judge_values, require_count
from nd4py.suites.model.case import Invocation

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parent)]
from tests.runner.check.collection import eager, sound_fused, sound_fused_attention  # noqa: E402
from tests.runner.check.collection.entries import collected  # noqa: E402

TARGET_RUNS, TARGET_SECONDS = 12, 5.0
TARGET_GROWTH = 1.5
"""Of the peak memory, for sixteen times the ops."""
CALLS = [
    (eager.add_and_norm, sound_fused.add_and_norm_rounds_once,
     lambda dtype: eager.rows_and_residual(dtype, 128, 4096, 1e-6)),
    (eager.gated_mlp, sound_fused.gated_mlp_streams_its_hidden_units,
     lambda dtype: eager.mlp_inputs(dtype, 128, 512, 1408)),
    (eager.local_attention, sound_fused_attention.local_attention_skips_hidden_tiles,
     lambda dtype: eager.local_inputs(dtype, 512, 128, 2, 30.0)),
    (eager.projected_loss, sound_fused.loss_never_holds_all_logits,
     lambda dtype: eager.loss_inputs(dtype, 128, 256, 4096, 0.0)),
]  # fmt: skip


def as_list(returned):
    return list(returned) if isinstance(returned, tuple) else [returned]


def judge(reference, arguments, returned):
    """As a worker judges a call, without the guards round its arrays."""
    tensors = [one for one in arguments if torch.is_tensor(one)]
    others = arguments[len(tensors) :]

    def sample(arrays, rounding_for):
        return EagerSampler(lambda given: as_list(reference(*given, *others)), arrays, rounding_for)

    oracle = Oracle(Invocation(), None, list(map(as_numpy, tensors)), reference=sample)
    results = list(map(as_numpy, as_list(returned)))
    require_count(oracle, results)
    for index in range(len(results)):
        judge_values(oracle, results, index)


def cpu_seconds(function, *arguments):
    """The least of three."""
    times = []
    for _ in range(3):
        started = time.process_time()
        function(*arguments)
        times.append(time.process_time() - started)
    return min(times)


def runs_to_judge(reference, kernel, arguments):
    wide = [
        one.double() if torch.is_tensor(one) and one.is_floating_point() else one
        for one in arguments
    ]
    judging = cpu_seconds(judge, reference, arguments, kernel(*arguments))
    with mock.patch.object(torch.Tensor, "float", torch.Tensor.double):  # or it would not be wide
        return judging / cpu_seconds(reference, *wide)


def megabytes_to_judge(steps):
    """How far the peak of a fresh process rises, where each intermediate result has 4 MB."""

    def chain(x):
        for _ in range(steps):
            x = torch.tanh(x) + 0.5 * x
        return x

    peaks = []
    for x in (torch.randn(16).bfloat16(), torch.randn(2**19).bfloat16()):
        judge(chain, (x,), chain(x))
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return (peaks[1] - peaks[0]) / (2**20 if sys.platform == "darwin" else 2**10)


def command_seconds(*words):
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)
    return time.perf_counter() - started, done.returncode


def seconds_to_failure(entry):
    words = [
        f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in entry.options.items()
        if value is not None
    ]
    seconds, code = command_seconds("-m", "nd4py.cli.main", "check", entry.kernel, *words, "-x")
    return seconds if code == 1 else float("inf")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sample", type=int, default=9, help="how many faulty kernels to time")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)

    # First, since a new process inherits the peak of its parent.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        short, long = pool.map(megabytes_to_judge, (2, 32))
    print(f"peak memory: {short:.0f} MB for 6 ops, {long:.0f} MB for 96")

    print(f"judging a call, in runs of the reference in float64 (target {TARGET_RUNS}):")
    runs = []
    for reference, kernel, make in CALLS:
        runs += [
            runs_to_judge(reference, kernel, make(one)) for one in (torch.float32, torch.bfloat16)
        ]
        print(f"  {reference.__name__}: {runs[-2]:.1f} in float32, {runs[-1]:.1f} in bfloat16")

    faulty = [entry for entry in collected() if entry.kinds and "like" in entry.options]
    times = [seconds_to_failure(one) for one in random.Random(0).sample(faulty, options.sample)]
    importing = min(command_seconds("-c", "import torch")[0] for _ in range(2))
    median, longest = statistics.median(times) - importing, max(times) - importing
    print(f"to a shrunk failure, beyond {importing:.1f} s of importing PyTorch:")
    print(f"  median {median:.1f} s (target {TARGET_SECONDS:g}), longest {longest:.1f} s")
    return max(runs) > TARGET_RUNS or long > TARGET_GROWTH * short or median >= TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
