"""Which wrong float32 results `nd4py run` lets pass, for every float op, small and large.

    python benchmarks/sharpness.py [--op PATTERN]... [--size small|large] [--keep FOLDER]

Each kernel gives the op's float64 reference, rounded once. That must pass. With one output all
zero, 1% too large, or wrong in one element, it must fail. The small call is the plainest one of the
op's domain. The large one has about a million elements, with the axis long that the op reduces
over; a product has K = 4,096, and a solver a matrix of 128 rows. The few ops whose domain has no
such call, such as `eye` and `diag`, get its largest. Wrong verdicts are printed.
"""

import argparse
import json
import sys
import tempfile
from fnmatch import fnmatchcase
from math import prod
from pathlib import Path

import numpy as np

from nd4py.core.arrays import dtypes
from nd4py.core.declare import Delegated, all_ops, find_op
from nd4py.core.declare.call import bind
from nd4py.core.oracle.reference import evaluate
from nd4py.runner.check.generate.example import fill, sketch
from nd4py.runner.check.generate.shapes import find_home
from nd4py.runner.check.subject import Signature, subject_of
from nd4py.suites.model.case import Case, Domain

sys.path.insert(0, str(Path(__file__).parent))
from support import report_of

LENGTHS = [2**power for power in range(20, 3, -1)]
MOST_ELEMENTS = 2**20
PRODUCT_DEPTH, MATRIX_ROWS = 4096, 128
PRODUCTS = ("matmul", "attention", "linalg", "conv_pool")
# Few queries, since the scores of 4,096 against as many keys would take gigabytes.
DECODING = {"batch": 1, "key heads": 2, "width": 64, "keys": 4096, "queries": "any number"}


def zero(result):
    return np.zeros_like(result)


def one_percent_off(result):
    return result * np.float32(1.01) if dtypes.is_float(result.dtype) else result


def one_element_wrong(result):
    """A float moves by a tenth of its size or of the median one. An integer's last bit flips."""
    wrong = result.copy()
    places = np.flatnonzero(np.isfinite(result))
    if places.size:
        place = np.random.default_rng(0).choice(places)
        if dtypes.is_float(result.dtype):
            sizes = abs(result.flat[places])
            typical = np.median(sizes[sizes > 0]) if sizes.any() else 1
            wrong.flat[place] += max(abs(result.flat[place]), typical) / 10
        else:
            wrong.flat[place] ^= True
    return wrong


FAULTS = {fault.__name__: fault for fault in (zero, one_percent_off, one_element_wrong)}


def right_results(op, args, inputs):
    call = bind(op, [array for array in inputs if array is not None], args)
    pairs = zip(evaluate(call), call.results, strict=True)
    return [dtypes.convert(value, like.dtype) for value, like in pairs]


def kernel(name, args, fault, output, *inputs):
    op = find_op(name)
    results = right_results(op, args, inputs)
    if fault:
        results[output] = np.asarray(FAULTS[fault](results[output]))
    for position in op.mutates:
        inputs[position][...] = results[position]
    return tuple(results)


def small_call(op):
    subject = subject_of(Case(name=op.name, op=op.name), Domain(), Signature(frozenset(op.args)))
    return fill(find_home(subject, dtypes.FLOAT32, 0))


def large_call(small):
    """With the one size long that gives each element of the result the most to add up."""
    home = small.sketch
    if "keys" in home.questions:
        return fill(sketch(home.subject, home.recipe.answering(DECODING)))
    is_product = home.subject.op.family in PRODUCTS

    def stretched(size, lengths):
        for length in lengths:
            draft = sketch(home.subject, home.recipe.answering({size.name: length}))
            if draft and draft.elements <= 2 * MOST_ELEMENTS and (example := fill(draft)):
                results = sum(map(prod, example.call.result_shapes()))
                if max(results, *map(np.size, example.data.values()), 0) <= MOST_ELEMENTS:
                    return example
        return small

    def depth(size):
        probe = stretched(size, [256])
        shapes = probe.call.result_shapes()
        work = max(probe.sketch.elements, probe.call.flop_count())
        has_grown = probe.recipe.answers[size.name] == 256 and probe.elements > small.elements
        return has_grown, round(work / max(prod(shapes[0]), 1), 1)

    # Of equals the last one wins, which is the axis that an op works along by default.
    size = max(reversed(home.sizes), key=depth, default=None)
    lengths = [length for length in LENGTHS if length <= PRODUCT_DEPTH or not is_product]
    return stretched(size, lengths) if size else small


def large_system(small):
    """A solver's domain stops at small matrices. These are symmetric and well conditioned."""
    rng = np.random.default_rng(0)
    noise = rng.uniform(-1, 1, (MATRIX_ROWS, MATRIX_ROWS)) / MATRIX_ROWS
    arrays = [2 * np.eye(MATRIX_ROWS) + noise + noise.T, rng.normal(size=(MATRIX_ROWS, 4))]
    return {name: array.astype(np.float32) for name, array in zip(small.data, arrays, strict=False)}


def described(array, drawn, path):
    """An input as a user writes it: random where any value will do, and otherwise from a file."""
    if dtypes.is_float(array.dtype) and not (drawn.make or drawn.values):
        return {"dtype": array.dtype.name, "shape": array.shape, "random": "normal"}
    np.save(path, array)
    return {"file": path.name}


def faults_that_show(small):
    """An output that is zero by construction, or holds integers, is not changed by every fault."""
    op = small.sketch.subject.op
    for output, right in enumerate(right_results(op, small.sketch.args, small.data.values())):
        for name, fault in FAULTS.items():
            if not np.array_equal(fault(right), right, equal_nan=True):
                yield name, output


def cases_of(op, sizes, folder):
    """Each case, with what its kernel is to be told."""
    small = small_call(op)
    faults = [(None, 0), *faults_that_show(small)]
    for size in sizes:
        is_solver = op.kernel is Delegated.LAPACK
        example = small if size == "small" or is_solver else large_call(small)
        data = large_system(small) if size == "large" and is_solver else example.data
        inputs = [
            described(array, example.sketch.inputs[name], folder / f"{op.name}-{size}-{name}.npy")
            for name, array in data.items()
        ]
        args = json.loads(json.dumps(dict(example.sketch.args), default=str))
        args = {name: value for name, value in args.items() if value != op.args[name].default}
        shapes = " ".join("x".join(map(str, array.shape)) or "scalar" for array in data.values())
        for fault, output in faults:
            what = f"output {output} {fault.replace('_', ' ')}" if fault else "right"
            case = {"name": f"{op.name} {size} ({shapes}): {what}", "op": op.name, "seed": 0}
            yield {**case, "inputs": inputs, "args": args}, (op.name, args, fault, output)


def sweep(ops, sizes, folder, jobs):
    """Each result, with whether its kernel is faulty."""
    cases, lines = [], ["from functools import partial", "from sharpness import kernel"]
    lines.insert(0, f"import sys; sys.path.append({str(Path(__file__).parent.resolve())!r})")
    faulty = []
    for op in ops:
        for case, told in cases_of(op, sizes, folder):
            lines.append(f"case_{len(cases)} = partial(kernel, *{told!r})")
            cases.append({**case, "kernel": f"spoilt.py:case_{len(cases)}"})
            faulty.append(told[2] is not None)
    (folder / "spoilt.py").write_text("\n".join(lines) + "\n")
    (folder / "sharpness.json").write_text(json.dumps({"cases": cases}, indent=1))
    report = report_of("run", folder / "sharpness.json", "-j", jobs)
    return list(zip(report.cases, faulty, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--op", action="append", help="a name, a family or a pattern; repeatable")
    parser.add_argument("--size", choices=["small", "large"])
    parser.add_argument("--keep", type=Path, help="a folder to leave the suite in")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    options = parser.parse_args()
    ops = [
        op
        for op in all_ops()
        if dtypes.FLOAT32 in op.dtypes
        and any(fnmatchcase(op.name, one) or op.family == one for one in options.op or "*")
    ]
    if not ops:
        parser.error("no float op matches")
    sizes = [options.size] if options.size else ["small", "large"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        judged = sweep(ops, sizes, folder, options.jobs)
    missed = [result for result, is_faulty in judged if is_faulty and result.status != "failed"]
    accused = [
        result for result, is_faulty in judged if not is_faulty and result.status != "passed"
    ]
    for result in missed + accused:
        print(
            result.status, result.name, result.failure.message if result.failure else "", sep="  "
        )
    count = sum(is_faulty for _, is_faulty in judged)
    print(f"{len(ops)} ops: {count - len(missed)} of {count} wrong results failed")
    print(f"{len(judged) - count - len(accused)} of {len(judged) - count} right results passed")
    return bool(missed or accused)


if __name__ == "__main__":
    sys.exit(main())
