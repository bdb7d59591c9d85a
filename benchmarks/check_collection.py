"""`nd4py check` on the faulty kernels of the tests, beside `allclose` and Hypothesis.

    python benchmarks/check_collection.py [--sample N] [--seed N]

Each kernel gets the whole command at its defaults, timed from start to exit. Hypothesis then gets
that many seconds, without shrinking. Both rivals judge by `allclose` at PyTorch's tolerances
against the same reference, and keep to the kernel's limits. They meet the sound kernels too;
`pytest tests/runner/check --exhaustive` does that for `check`.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nd4py.core.arrays import dtypes
from nd4py.core.declare.call import bind
from nd4py.core.errors import OpError
from nd4py.core.oracle.reference import evaluate
from nd4py.runner.check import remote
from nd4py.runner.check.generate.example import Recipe, fill, sketch
from nd4py.runner.check.generate.shapes import find_home
from nd4py.runner.check.hazards.painting import confine
from nd4py.runner.check.subject import subject_of
from nd4py.runner.execute.context import CaseContext
from nd4py.runner.settings import Settings
from nd4py.runner.workers.worker import Worker, WorkerLost
from nd4py.suites.model.case import Case, Domain

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parent)]
from tests.runner.check.collection.entries import collected  # noqa: E402

TARGET_SECONDS = 3.0
ORDINARY_SIDE, LONGEST_SIDE = 16, 64
RTOL = {"float16": 1e-3, "bfloat16": 1.6e-2, "float32": 1.3e-6, "float64": 1e-7}


def time_check(entry, seed, *flags):
    words = [sys.executable, "-m", "nd4py.cli.main", "check", "--json", "-", "--seed", str(seed)]
    words += flags
    for key, value in entry.keywords.items():
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, dict):
            flag = "--arg" if key == "args" else flag
            words += [f"{flag}={name}={one}" for name, one in value.items()]
        elif isinstance(value, tuple):
            words += [f"{flag}={one}" for one in value]
        elif value is not None:
            words += (
                [value] if key == "kernel" else [flag] if value is True else [f"{flag}={value}"]
            )
    started = time.perf_counter()
    report = json.loads(subprocess.run(words, capture_output=True, check=False).stdout)
    return report["cases"][0]["status"] == "failed", time.perf_counter() - started


class Rival:
    """Calls one kernel on fresh, contiguous arrays, as an ordinary test does."""

    def __init__(self, entry):
        options = dict(entry.options)
        op = f"grad({entry.op})" if options.pop("grad", None) else entry.op
        options["dtype"] = tuple(np.atleast_1d(options.get("dtype", ())).tolist()[:1])
        limits = Domain(
            **{key: options.pop(key) for key in Domain.__struct_fields__ & options.keys()}
        )
        case = Case(name=entry.name, op=op, kernel=entry.kernel, **options)
        self.subject = subject_of(case, limits, remote.read_signature(case, Settings()))
        self.home = find_home(self.subject, self.subject.dtypes[0], 0)
        context = CaseContext(case, Settings())
        self.function, self.signature = context.code.function(entry.kernel, case)
        self.reference = case.reference and context.code.function(case.reference, case)[0]

    def fails(self, data, args):
        if self.reference:
            return self.differs_from_its_reference(data)
        call = bind(self.subject.op, data, args)
        outs = [
            np.zeros(shape, like.dtype)
            for shape, like in zip(call.result_shapes(), call.results, strict=True)
        ]
        wanted, inputs = evaluate(call), [array.copy() for array in data]
        positional, keywords = self.signature.arrange(inputs, outs[0], call.args)
        try:
            returned = self.function(*positional, **keywords)
        except Exception:
            return True
        if self.signature.has_out or self.subject.case.inplace:
            returned = outs[0] if self.signature.has_out else inputs[0]
        results = returned if isinstance(returned, tuple) else [returned]
        return not all(map(is_close, results, wanted, (like.dtype for like in call.results)))

    def differs_from_its_reference(self, data):
        wanted = self.reference(*(one.astype(float) for one in data))
        try:
            returned = self.function(*(array.copy() for array in data))
        except Exception:
            return True
        results, wanted = (one if isinstance(one, tuple) else [one] for one in (returned, wanted))
        due = (data[0].dtype if dtypes.is_float(one.dtype) else one.dtype for one in wanted)
        return not all(map(is_close, results, wanted, due))


def is_close(got, wanted, dtype):
    rtol = RTOL.get(dtype.name)
    got, wanted = np.asarray(got), dtypes.convert(wanted, dtype)
    if got.shape != wanted.shape or rtol is None:
        return np.array_equal(got, wanted)
    return np.allclose(got.astype(float), wanted.astype(float), rtol, 1e-5, equal_nan=True)


def five_random_inputs(entry, seed, seconds):
    rival = Rival(entry)
    side = ORDINARY_SIDE if len(rival.home.sizes) <= 3 else 4
    answers = {size.name: side for size in rival.home.sizes}
    recipes = (Recipe(rival.home.recipe.dtype, answers, seed=5 * seed + n) for n in range(5))
    examples = (fill(sketch(rival.subject, recipe) or rival.home) for recipe in recipes)
    return any(rival.fails(list(one.data.values()), one.sketch.args) for one in examples)


class Verdict(BaseException):
    """Ends Hypothesis at once."""


def hypothesis_for(entry, seed_value, seconds):
    rival, deadline = Rival(entry), time.perf_counter() + seconds
    side = LONGEST_SIDE if len(rival.home.sizes) <= 3 else 8

    @seed(seed_value)
    @settings(
        max_examples=10**9,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def hunt(source):
        def improvise(question):
            options = question.options[:side] if question.is_size else question.options
            return source.draw(st.sampled_from(options))

        draft = sketch(rival.subject, Recipe(rival.home.recipe.dtype), improvise)
        assume(draft and draft.elements <= 2**18 and (example := fill(draft)))
        data = dict(example.data)
        for name in draft.paintable:
            shape, dtype = data[name].shape, data[name].dtype
            drawn = source.draw(arrays(np.float32 if dtype == dtypes.BFLOAT16 else dtype, shape))
            rng = np.random.default_rng(seed_value)
            data[name] = confine(dtypes.convert(drawn, dtype), draft.inputs[name], rng)
        try:
            if rival.fails(list(data.values()), draft.args):
                raise Verdict(True)
        except OpError:
            assume(False)
        if time.perf_counter() > deadline:
            raise Verdict(False)

    try:
        hunt()
    except Verdict as verdict:
        return verdict.args[0]
    return False


def in_worker(worker, rival, entry, seed, seconds):
    try:
        return worker.call(rival, entry, seed, seconds, timeout=seconds + 2)
    except WorkerLost:
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sample", type=int, help="only this many faulty and sound kernels")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # like_cost.py has the first kind. The other methods cannot call a C kernel.
    entries = [entry for entry in collected() if not {"like", "call"} & entry.options.keys()]
    entries = random.Random(options.seed).sample(entries, len(entries))
    faulty = [entry for entry in entries if entry.kinds][: options.sample]
    sound = [entry for entry in entries if not entry.kinds][: options.sample]
    from check_collection import five_random_inputs, hypothesis_for  # as a worker finds them

    rivals = {"five random inputs": five_random_inputs, "Hypothesis": hypothesis_for}
    caught, times = zip(*(time_check(entry, options.seed) for entry in faulty), strict=True)
    median = statistics.median(times)
    print(f"nd4py check: caught {sum(caught)} of {len(faulty)}")
    print(f"  median {median:.2f} s (target {TARGET_SECONDS:g} s), longest {max(times):.1f} s")
    firsts = [time_check(entry, options.seed, "-x")[1] for entry in faulty]
    print(f"  with -x: median {statistics.median(firsts):.2f} s, longest {max(firsts):.1f} s")
    with Worker(preload=["check_collection"]) as worker:
        for name, rival in rivals.items():
            pairs = zip(faulty, times, strict=True)
            found = sum(in_worker(worker, rival, one, options.seed, took) for one, took in pairs)
            accused = sum(in_worker(worker, rival, one, options.seed, median) for one in sound)
            print(f"{name}: caught {found} of {len(faulty)}, accused {accused} of {len(sound)}")
    return not (all(caught) and median < TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
