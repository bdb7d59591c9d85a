"""The verdicts of `--like` on KernelBench's problems, shrunk, beside those of `allclose`.

    python benchmarks/kernelbench.py CHECKOUT [--level N]... [--compiled N] [--keep FOLDER]

CHECKOUT is a clone of ScalingIntelligence/KernelBench. Each problem gets one call, on its own
`get_inputs()`, of three solutions. The model in float64 must pass, and so must `torch.compile` of
it, for a sample. The model with its element of median size 0.5% off must fail.
"""

import argparse
import inspect
import json
import random
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parent))
from kernelbench_sizes import build, shrink
from support import report_of

TARGET_SHARE = 0.95
TOLERANCES = (1e-2, 1e-4)
"""KernelBench's own, at first and now, each for both `rtol` and `atol`."""
DUE = {"Float64": "passed", "Compiled": "passed", "OneElementOff": "failed"}
SOLUTIONS = """
import functools, runpy, torch

problem = runpy.run_path({path!r})
Model = problem["Model"]


class Float64(Model):
    @functools.wraps(Model.forward)
    def forward(self, *inputs, **args):
        def cast(x, old, new):
            return x.to(new) if torch.is_tensor(x) and x.dtype == old else x

        with torch.random.fork_rng():  # A copy would share the weights that a lambda holds.
            wide = Model(*problem["get_init_inputs"]()).eval().double()
        wide.load_state_dict(self.state_dict())
        out = Model.forward(wide, *(cast(x, torch.float32, torch.float64) for x in inputs), **args)
        return cast(out, torch.float64, torch.float32)


class Compiled(Model):
    @functools.wraps(Model.forward)
    def forward(self, *inputs, **args):
        return torch.compile(Model.forward)(self, *inputs, **args)


class OneElementOff(Model):
    @functools.wraps(Model.forward)
    def forward(self, *inputs, **args):
        out = super().forward(*inputs, **args).detach().contiguous().clone()
        flat = out.view(-1)
        place = flat.abs().argsort()[-1 - int(flat.count_nonzero()) // 2 if flat.any() else 0]
        flat[place] = flat[place] * 1.005 if out.is_floating_point() else flat[place] ^ 1
        return out
"""


def cases_for(problem: Path, solutions: list[str]) -> list[dict]:
    file = problem.with_name(f"solutions_{problem.name}")
    file.write_text(SOLUTIONS.format(path=str(problem)))
    model, values = build(problem)
    inputs, args = [], {}
    for name, value in zip(inspect.signature(model.forward).parameters, values, strict=False):
        if torch.is_tensor(value):
            np.save(array := problem.with_suffix(f".{name}.npy"), value.numpy())
            inputs.append({"file": str(array)})
        else:
            args[name] = value
    common = {"like": f"{problem}:Model", "inputs": inputs, "args": args}
    return [
        {"name": f"{problem.stem} {name}", "kernel": f"{file}:{name}", **common}
        for name in solutions
    ]


@torch.no_grad()
def allclose_is_right(problem: Path, solutions: list[str]) -> list[bool]:
    """For each tolerance, whether it passes the sound solutions and fails the faulty one."""
    classes, outs = runpy.run_path(str(problem.with_name(f"solutions_{problem.name}"))), {}
    inputs = build(problem)[1]
    for name in ("Model", *solutions):
        torch.manual_seed(0)
        model = classes[name](*classes["problem"]["get_init_inputs"]()).eval()
        outs[name] = model(*inputs)
    return [
        all(
            torch.allclose(outs[name], outs["Model"], limit, limit) == (DUE[name] == "passed")
            for name in solutions
        )
        for limit in TOLERANCES
    ]


def judge_level(source: Path, folder: Path, compiled: int) -> float:
    """Prints each miss and the counts, and gives the share of problems with all verdicts right."""
    folder.mkdir(parents=True, exist_ok=True)
    stated, solutions = sorted(source.glob("*.py")), {}
    for problem in stated:
        if reason := shrink(problem, folder / problem.name):
            print(f"  does not run  {problem.stem}: {reason}")
        else:
            solutions[folder / problem.name] = ["Float64", "OneElementOff"]
    for problem in random.Random(0).sample(list(solutions), min(compiled, len(solutions))):
        solutions[problem].append("Compiled")
    cases = [case for problem, names in solutions.items() for case in cases_for(problem, names)]
    (suite := folder / "suite.json").write_text(json.dumps({"cases": cases}))
    report = report_of("run", suite, "-j", 1, "--timeout", 300, keep=str(folder / "report.json"))
    if len(report.cases) < len(cases):
        sys.exit(f"stopped after {len(report.cases)} of {len(cases)} cases")
    missed = set()
    for result in report.cases:
        problem, name = result.name.split()
        if result.status != DUE[name] or result.cause not in ("passed", "mismatch"):
            missed.add(problem)
            why = result.failure.message if result.failure else result.reason or ""
            print(f"  miss  {problem}, {name}: {result.cause}  {why[:200]}")
    rivals = np.sum([allclose_is_right(*one) for one in solutions.items()], axis=0)
    right = len(solutions) - len(missed)
    print(f"{source.name}: {len(solutions)} of {len(stated)} run. All verdicts are right on:")
    print(f"  nd4py             {right}")
    for limit, count in zip(TOLERANCES, rivals, strict=True):
        print(f"  allclose at {limit:.0e} {count}")
    return right / len(solutions)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--level", type=int, action="append", choices=(1, 2, 3))
    parser.add_argument("--compiled", type=int, default=3, help="how many problems of each level")
    parser.add_argument("--keep", type=Path, help="a folder for the shrunk problems and reports")
    options = parser.parse_args()
    levels = {
        one: options.checkout / f"KernelBench/level{one}" for one in options.level or (1, 2, 3)
    }
    for source in levels.values():
        if not source.is_dir():
            parser.error(f"there is no folder {source}")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        shares = {
            level: judge_level(source, folder / source.name, options.compiled)
            for level, source in levels.items()
        }
    return any(share < TARGET_SHARE for level, share in shares.items() if level < 3)


if __name__ == "__main__":
    sys.exit(main())
