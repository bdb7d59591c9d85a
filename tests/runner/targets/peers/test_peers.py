"""Every recipe agrees with its op's reference, so the references agree with the libraries too."""

import importlib
import importlib.util

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.core.declare import all_ops, find_op
from nd4py.core.declare.call import bind
from nd4py.core.declare.samples import sample_calls
from nd4py.core.errors import Unsupported
from nd4py.core.oracle.expectation import expect
from nd4py.runner.errors import Unavailable
from nd4py.runner.targets.contender import Request
from nd4py.runner.targets.peers import LIBRARIES, Peer
from tests.cli.run.cli import nd4py

pytestmark = pytest.mark.filterwarnings("ignore:.*[Dd]egrees of freedom")

DESIGN = """softmax log_softmax reduce_sum reduce_mean reduce_max reduce_variance reduce_logsumexp
    argmax cumsum exp tanh sigmoid softplus relu silu add multiply matmul layer_norm rms_norm gelu
    attention conv2d maxpool2d avgpool2d permute reorder cast batchnorm"""


def library(name):
    for module in LIBRARIES[name][0]:
        pytest.importorskip(module)
    return importlib.import_module(f"nd4py.runner.targets.peers.{name}")


def disagreement(peer, call):
    """Why the peer's results are not the reference's, if they are not."""
    expected = expect(call)
    allowed = getattr(peer.declaration(call.op), "allow", None)
    with np.errstate(all="ignore"):
        results = peer.collect(peer.prepare(Request(call, call.arrays, [], call.args))())
        for got, wanted in zip(results, expected, strict=True):
            if (got.shape, got.dtype) != (wanted.value.shape, wanted.dtype):
                return f"{got.dtype}{got.shape}, not {wanted.dtype}{wanted.value.shape}"
        expected = (call.op.nearest and call.op.nearest(call, results, expect)) or expected
        for got, wanted in zip(results, expected, strict=True):
            rounded = dtypes.convert(wanted.value, wanted.dtype)
            right = (got == rounded) | ((got != got) & (rounded != rounded))
            if wanted.bound is not None:
                error = np.abs(got.astype(np.float64) - wanted.value)
                right |= (error <= wanted.bound + (allowed.atol if allowed else 0)) | np.isinf(
                    wanted.bound
                )
            if not right.all():
                return f"{got[~right][:3]}, not {wanted.value[~right][:3]}"
    return None


def sweep(name, dtype, count):
    """The faults that were found, and the ops that were compared at least once."""
    module, peer, faults, compared = library(name), Peer(name), [], set()
    for op in (op for op in all_ops() if not op.distribution):  # `test_random.py` has the others.
        for call in sample_calls(op, dtype, count) if module.has(op) and dtype in op.dtypes else []:
            try:
                fault = disagreement(peer, call)
            except Unsupported:
                continue
            except Exception as error:
                fault = repr(error)[:200]
            compared.add(op.name)
            if fault:
                faults.append(f"{op.name}{[a.shape for a in call.arrays]} {call.args}: {fault}")
    return faults, compared


@pytest.mark.parametrize("name", ["numpy", "torch", "onnxruntime"])
def test_recipes_agree_with_the_references(name):
    faults, compared = sweep(name, dtypes.FLOAT32, 8)
    assert not faults, "\n".join(faults)
    assert set(DESIGN.split()) <= compared
    assert set(library(name).RECIPES) <= {op.name for op in all_ops()}


@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int32", "uint8"])
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_recipes_agree_in_other_dtypes(name, dtype):
    if name == "torch" and dtypes.as_dtype(dtype) in dtypes.HALVES:
        pytest.skip("eager PyTorch rounds its intermediate results, which the bounds do not allow")
    faults, _ = sweep(name, dtypes.as_dtype(dtype), 10)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", ["numpy", "torch"])
@pytest.mark.parametrize("kind", ["threshold", "bitmap"])
def test_coding_carries_on_from_block_to_block(name, kind):
    library(name)
    x = np.random.default_rng(0).standard_normal(150_001).astype(np.float32)
    encoding = bind(find_op(f"encode_{kind}"), [x.copy()], {"threshold": 1.5})
    message = expect(encoding)[1].value
    assert disagreement(Peer(name), encoding) is None
    assert disagreement(Peer(name), bind(find_op(f"decode_{kind}"), [x, message], {})) is None


def test_an_argument_that_a_recipe_cannot_follow_leaves_a_gap():
    call = bind(find_op("argmax"), [np.zeros(3, np.float32)], {"dtype": "int32"})
    with pytest.raises(Unsupported, match="no dtype for argmax"):
        disagreement(Peer("numpy"), call)


def test_a_missing_library_is_named_with_its_cure(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(Unavailable, match=r"torch, which is not installed.*pip install .*torch>="):
        Peer("torch").probe()


@pytest.mark.parametrize(
    ("value", "dtype"), [(128.0, "int8"), (np.nan, "int64"), (1 + 2**-8 + 2**-40, "bfloat16")]
)
def test_a_cast_that_libraries_leave_undefined_is_a_gap_and_no_failure(value, dtype):
    def cast(value):
        call = bind(find_op("cast"), [np.array([value])], {"dtype": dtype})
        return disagreement(Peer("numpy"), call)

    assert cast(127.9) is None
    with pytest.raises(Unsupported, match="no cast that"):
        cast(value)


def test_numpy_is_a_target_for_the_built_in_suites(tmp_path):
    done = nd4py(tmp_path, "run", "declarable-ops", "data-types", "--target", "numpy", "-j", "1")
    assert done.code == 0, done.out


def test_onnxruntime_declares_the_dtypes_that_it_has_kernels_for():
    library("onnxruntime")
    peer = Peer("onnxruntime")
    had = peer.declaration(find_op("conv2d")).dtype
    assert "float32" in had and "bfloat16" not in had
    assert peer.declaration(find_op("boolean_not")).dtype == ("bool",)
    assert peer.declaration(find_op("skipgram")) == "skipgram is not mapped for onnxruntime"


def test_torch_declares_no_dtype_that_it_would_raise_for():
    library("torch")
    assert set(Peer("torch").declaration(find_op("cholesky")).dtype) == {"float32", "float64"}
