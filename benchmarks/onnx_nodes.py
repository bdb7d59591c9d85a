"""Counts ONNX's node tests that pass through `nd4py record`.

A test passes if nothing in it is unmapped, the recorded calls give the test's own expected outputs,
and the suite that is written from them loads. With --target, that suite must pass there too.

    python benchmarks/onnx_nodes.py [--target cpu] [--failures] [PATTERN]
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.core.errors import OpError
from nd4py.runner.errors import UsageError
from nd4py.runner.record.calls import Request, Unmapped
from nd4py.runner.record.journal import Journal, read_journal
from nd4py.runner.record.onnx.mappings import MAPPINGS
from nd4py.runner.record.onnx.model import graph_of
from nd4py.runner.record.onnx.walk import run_graph
from nd4py.runner.record.tally import Tally
from nd4py.runner.record.writing import SuiteWriter
from nd4py.suites.load.loading import load_text

# Ours of these names are other ops.
NAMESAKES = {"Pack", "Unpack"}
# We have these under other names, so their tests count whether or not they are mapped.
ALSO_OURS = {
    "Bernoulli", "GRU", "LSTM", "RNN", "NonMaxSuppression", "Resize",
    "Upsample",
}  # fmt: skip
# No rule says what their random results are, so no other generator gives those that are expected.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero))")

# These are mapped, and count as failures all the same.
OTHER_RESULT = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "ONNX Runtime gives what we give"
    ),
    "test_dynamicquantizelinear$": "a quotient of 25.4999996 rounds to a tie in float32",
    "test_logsoftmax_small_log_probability|test_sce_small_loss": "we give 0 for 8e-18",
}


def node_tests() -> list[Any]:
    """Without the copies in which a node is expanded into its function."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        return [test for test in collect_testcases(None) if "_expanded" not in test.name]


def kind_of(test: Any) -> str:
    node = test.model.graph.node[-1]
    return f"{node.domain}.{node.op_type}".removeprefix(".")


def is_ours(kind: str) -> bool:
    try:
        return (
            kind in MAPPINGS or kind in ALSO_OURS or (kind not in NAMESAKES and bool(find_op(kind)))
        )
    except OpError:
        return False


def is_counted(test: Any) -> bool:
    return is_ours(kind_of(test)) and not RANDOM.match(test.name)


def contents(values: Any) -> Any:
    if isinstance(values, list | tuple):
        return list(map(contents, values))
    if isinstance(values, onnx.TensorProto):
        return numpy_helper.to_array(values)
    return None if values is None else np.asarray(values)


def has_our_dtypes(values: Any) -> bool:
    if isinstance(values, list):
        return all(map(has_our_dtypes, values))
    return values is None or values.dtype in dtypes.RECORDS


def difference(got: Any, wanted: Any, test: Any) -> str | None:
    if isinstance(wanted, list):
        if not isinstance(got, list) or len(got) != len(wanted):
            return "another number of results"
        return next(filter(None, map(difference, got, wanted, [test] * len(got))), None)
    if wanted is None or got is None:
        return None if got is wanted else "an absent result"
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"{got.dtype} {got.shape} for {wanted.dtype} {wanted.shape}"
    if got.dtype not in dtypes.RECORDS or got.dtype.kind in "biu":
        return None if np.array_equal(got, wanted) else "other values"
    # As ONNX's own runner does for bfloat16, whose expected values are rounded at each step.
    rtol = max(test.rtol, 2.0**-6) if got.dtype == dtypes.BFLOAT16 else test.rtol
    wide = (one.astype(np.float64) for one in (got, wanted))
    return None if np.allclose(*wide, rtol, test.atol, equal_nan=True) else "other values"


def failure(test: Any, folder: Path) -> str | None:
    """Records the test into `folder`, and says why it fails, if it does."""
    (folder / test.name).mkdir()
    tally = Tally(Journal(folder / test.name), 10**8)
    for inputs, outputs in contents(test.data_sets):
        feeds = {info.name: one for info, one in zip(test.model.graph.input, inputs, strict=False)}
        try:
            got = run_graph(graph_of(test.model), feeds, tally.add)
        except UsageError as error:
            return f"unmapped: {error}"
        calls = read_journal(folder / test.name).calls
        if missed := [call.case for call in calls if isinstance(call.case, Unmapped)]:
            return f"unmapped: {missed[0].op} {missed[0].reason}"
        if wrong := difference(got, outputs, test):
            known = (why for names, why in OTHER_RESULT.items() if re.match(names, test.name))
            return next(known, "it is random" if RANDOM.match(test.name) else f"WRONG: {wrong}")
    if calls:
        suite = folder / f"{test.name}.yaml"
        SuiteWriter(Request(Path(f"{test.name}.onnx"), suite), calls).write([], [])
        load_text(suite.read_text(), suite)
    return None


def failing_on(target: str, folder: Path) -> dict[str, str]:
    report = folder / "report.json"
    command = ["run", *map(str, folder.glob("*.yaml")), "--target", target, "--json", str(report)]
    subprocess.run([sys.executable, "-m", "nd4py.cli.main", *command], capture_output=True)
    results = json.loads(report.read_text())["cases"]
    return {
        one["id"].partition("/")[0]: f"{one['status']} on {target}"
        for one in results
        if one["status"] != "passed"
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="Only the tests with such a name.")
    parser.add_argument("--target", help="Also run the recorded suites there.")
    parser.add_argument("--failures", action="store_true", help="Name each test that fails.")
    options = parser.parse_args()
    tests = [test for test in node_tests() if re.search(options.pattern, test.name)]
    with tempfile.TemporaryDirectory() as scratch:
        failures = {test.name: failure(test, Path(scratch)) for test in tests}
        failures |= failing_on(options.target, Path(scratch)) if options.target else {}
    ours = list(filter(is_counted, tests))
    groups = {
        "ops that we have": ours,
        "  of those, in dtypes that we have": [
            t for t in ours if has_our_dtypes(contents(t.data_sets))
        ],
        "all ops": tests,
    }
    print(f"ONNX {onnx.__version__}")
    for label, group in groups.items():
        passed = sum(not failures[test.name] for test in group)
        print(f"{label:36} {passed:5} of {len(group):5}  {passed / max(len(group), 1):.1%}")
    wrong = [t for t in tests if "WRONG" in (failures[t.name] or "")]
    print(f"{'mapped, but wrong':36} {len(wrong):5}")
    by_kind = defaultdict(list)
    for test in {t.name: t for t in ours + wrong if failures[t.name]}.values():
        by_kind[kind_of(test)].append(test.name)
    for kind, names in sorted(by_kind.items()):
        reasons = Counter(failures[name] for name in names)
        print(f"  {kind} {len(names)}: {reasons.most_common(1)[0][0]}"[:160])
        for name in names if options.failures else ():
            print(f"      {name}: {failures[name]}"[:200])
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
