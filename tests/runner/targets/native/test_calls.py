"""What a `call` passes to a C function, what a search then varies, and what is refused."""

import ctypes.util
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from nd4py.runner.targets.native.arguments import Value
from nd4py.runner.targets.native.functions import find_functions
from nd4py.runner.targets.native.thunks import thunk
from nd4py.runner.testing import KernelFault, check_kernel
from nd4py.suites.model.address import Address
from nd4py.suites.validate.c_call import parse_call

HERE = Path(__file__).parent
C = HERE / "kernels.c"
COUNTED = {"calls": 150, "budget": 600}
SGEMM = (
    "101, 111, 111, a.shape[0], b.shape[1], a.shape[1],"
    " alpha, a, a.strides[0], b, b.strides[0], beta, out, out.strides[0]"
)


@pytest.mark.slow
def test_sound_kernels_pass_and_get_only_what_their_calls_can_pass(command):
    ran = command(["run", str(HERE / "sound.yaml"), "-j", "1"])
    assert [case["id"] for case in ran.cases if case["status"] != "passed"] == [], ran.text
    tried = {case["id"].partition("/")[2]: case["coverage"]["hazards"] for case in ran.cases}

    def ranks(name):
        return [one for one in tried[name]["shapes"] if one.startswith("rank")]

    assert ranks("static") == ranks("returns a float") == ["rank 1"]
    assert ranks("rows from a quotient") == ["rank 2"]
    assert "broadcasting" not in tried["static"]["shapes"]
    assert not {"F order", "sliced"} & set(tried["static"]["storage"])
    assert "padded rows" in tried["leading dimension"]["storage"]
    assert not {"F order", "rows in reverse"} & set(tried["leading dimension"]["storage"])
    assert {"F order", "negative strides"} <= set(tried["every stride"]["storage of out"])
    assert [one.partition("=")[0] for one in tried["rows from a quotient"]["arguments"]] == [
        "epsilon"
    ]


@pytest.mark.parametrize(
    ("call", "shape", "strides", "is_taken"),
    [
        ("x", (2, 3), (3, 1), True),
        ("x", (2, 3), (4, 1), False),
        ("x", (1, 3), (9, 1), True),
        ("x.strides[0]", (2, 3), (4, 1), True),
        ("x.strides[0]", (2, 3), (-3, 1), False),
        ("x.strides[0]", (2, 3), (0, 1), False),
        ("x.strides[0]", (2, 3), (6, 2), False),
        ("x.strides[0]", (3,), (-1,), True),
        ("x.strides[-2]", (2, 2, 3), (8, 4, 1), False),
        ("x.strides[0], x.strides[-1]", (2, 3), (1, 2), True),
    ],
)
def test_the_strides_that_a_call_can_pass(call, shape, strides, is_taken):
    assert parse_call(call).takes_strides("x", shape, strides) is is_taken


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("relu|y, out, x.size", "there is no 'y'; the names are x, out, cutoff"),
        ("relu|x, out, x.len", "x has no 'len'; an array has size, shape[i], strides[i]"),
        ("relu|x, out, x.size / 2", "cannot take 'x.size / 2'"),
        ("relu|x, out, long(x.size)", "there is no type 'long'; the types are float, double"),
        ("relu|x, out, __import__('os').getpid()", "cannot take"),
        ("relu|x, out + 1, x.size", "'out' is a pointer"),
        ("relu|x, out", "2 arguments, unlike `void relu(const float *x, float *out, long"),
        ("relu|x, x.size, out", "argument 2 is `float *out`, but x.size is a number"),
        ("relu|x, out, x.size|--dtype=float64", "is `const float *x`, but x holds float64"),
        ("scale|x, x.size, double(1)|--inplace=0", "goes as double; write float(1)"),
        ("scale|x, x.size, 1.0", "leaves out out"),
        ("rleu|x, out, x.size", "has no function 'rleu'; did you mean 'relu'?"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(command, words, said):
    name, call, *flags = words.split("|")
    ran = command(["check", f"{C}:{name}", "--op", "relu", "--call", call, *flags])
    assert ran.code == 2
    assert said in ran.text


def test_a_suite_is_refused_at_the_line_of_its_wrong_call(command):
    Path("k.yaml").write_text(
        f"cases:\n- name: a\n  op: relu\n  kernel: {C}:relu\n  call: x, out, n\n  inputs: [[1]]\n"
    )
    ran = command("run k.yaml")
    assert ran.code == 2
    assert "k.yaml:5" in ran.text
    assert "there is no 'n'" in ran.text


@pytest.mark.parametrize("inputs", ["inputs: [[1.0]]", "domain: {calls: 5}"])
def test_a_function_that_cannot_be_called_ends_a_suite_with_2_and_loses_no_case(command, inputs):
    calls = {"rleu": "x, out, x.size", "scale": "x, out", "relu": "x, out, x.size"}
    cases = (
        f"- {{name: {name}, op: relu, kernel: '{C}:{name}', call: '{call}', {inputs}}}\n"
        for name, call in calls.items()
    )
    Path("k.yaml").write_text("cases:\n" + "".join(cases))
    ran = command("run k.yaml")
    assert ran.code == 2
    assert [case["failure"]["kind"] for case in ran.cases[:2]] == ["usage", "usage"]
    assert ran.cases[2]["status"] == "passed"


def test_a_stripped_library_still_has_its_cpp_prototypes(tmp_path):
    library = tmp_path / "libk.so.1"
    subprocess.run(["c++", "-s", "-shared", "-fPIC", HERE / "kernels.cpp", "-o", library])
    _, overloads = find_functions(Address.parse(f"{library}:ops::neg"), None)
    assert sorted([one.dtype for one in each.prototype.parameters] for each in overloads) == [
        ["float32", "float32", "int64"],
        ["float64", "float64", "int64"],
    ]


@pytest.mark.parametrize("is_timed", [False, True])
def test_arguments_of_every_type_arrive_in_registers_and_on_the_stack(tmp_path, is_timed):
    kinds = {"int8": "signed char", "uint16": "unsigned short", "int32": "int", "int64": "long"}
    kinds = [*(kinds | {"float32": "float", "float64": "double"}).items()] * 5
    listed = ", ".join(f"{kind} a{at}" for at, (_, kind) in enumerate(kinds))
    total = " + ".join(f"a{at} * {at + 1}.0" for at in range(len(kinds)))
    (tmp_path / "k.c").write_text(f"double f({listed}) {{ return {total}; }}")
    _, (function,) = find_functions(Address(str(tmp_path / "k.c"), "f"), None)
    values = [
        Value(np.dtype(name), 40_000 if name == "uint16" else -at - 0.5 * (name[0] == "f"))
        for at, (name, _) in enumerate(kinds)
    ]
    values = [one if one.dtype.kind == "f" else one._replace(number=int(one[1])) for one in values]
    home = np.zeros(())
    thunk(function.address, values, home.dtype, home, is_timed)()
    assert home == sum(one.number * (at + 1) for at, one in enumerate(values))


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("openblas"), reason="OpenBLAS is not installed")
def test_openblas_passes_and_a_call_that_drops_a_leading_dimension_fails():
    kernel = "libopenblas.so.0:cblas_sgemm"
    tried = check_kernel(kernel, "matmul", call=SGEMM, **COUNTED).coverage.hazards
    assert "padded rows" in tried["storage"]
    assert "padded rows" in tried["storage of out"]
    assert {one.partition("=")[0] for one in tried["arguments"]} == {"alpha", "beta"}
    dropped = SGEMM.replace("b.strides[0]", "b.shape[1] + 0 * b.strides[0]")
    with pytest.raises(KernelFault, match="padded rows"):
        check_kernel(kernel, "matmul", call=dropped, exit_first=True, **COUNTED)


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_pytorch_code_names_the_arguments(command):
    source = "def like(x, factor=0.3):\n    x.mul_(factor)\n"
    words = ["check", f"{C}:scale", "--like", "my.py:like", "--input", "m,n", "--inplace", "0"]
    words += ["--arg", "factor~0.5..2", "--calls", "30", "--budget", "600", "-x", "--call"]
    assert command([*words, "x, x.size, factor"], source).code == 0
    assert command([*words, "x, x.size, 0.5 + 0 * factor"], source).code == 1


def test_a_crash_and_a_stray_read_name_their_function_and_line(command):
    Path("k.c").write_text(
        "#include <string.h>\n"
        "static float load(const float *from) { return *from; }\n"
        "void stray(const float *x, float *out, long n) { *out = *x, load(x + n); }\n"
        "void wild(const float *x, float *out, long n) { memcpy(out, 0, 4 * n); *out += 1; }\n"
    )
    Path("k.yaml").write_text(
        "defaults: {op: relu, call: 'x, out, x.size', inputs: [[1]], fence: end}\n"
        "cases:\n"
        "- {name: stray, kernel: 'k.c:stray', cflags: -O0}\n"
        "- {name: wild, kernel: 'k.c:wild', cflags: -O0}\n"
        "- {name: stripped, kernel: 'k.so:wild', build: cc -s -shared -fPIC k.c -o k.so}\n"
    )
    stray, wild, stripped = (case["failure"] for case in command("run k.yaml -j 1").cases)
    assert stray["message"] == "read 4 bytes past the end of input 0, in load at k.c:2"
    assert stray["trace"] == "in stray at k.c:3\nin load at k.c:2"
    assert wild["message"].endswith("(Segmentation fault), in wild at k.c:4")
    assert stripped["message"].endswith("in wild of k.so")
