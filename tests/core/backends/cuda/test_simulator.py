"""What nd4py adds to Numba's simulator."""

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

from nd4py.core.backends.cuda.device import Geometry, Kernel
from nd4py.core.backends.cuda.errors import DeviceFault, is_device_fault
from nd4py.core.backends.cuda.simulator import Simulator

ALL = 0xFFFFFFFF
LANES = np.arange(32)


def per_thread(body, threads=64):
    results = [None] * threads

    def kernel():
        results[cuda.threadIdx.x] = body(cuda.threadIdx.x)

    Simulator(Geometry()).launch(Kernel(kernel, threads), 1, work=threads)
    return results


@pytest.mark.parametrize(
    ("body", "second_warp"),
    [
        (lambda t: cuda.shfl_sync(ALL, t, 35), 35),
        (lambda t: cuda.shfl_xor_sync(ALL, t, 5), 32 + (LANES ^ 5)),
        (lambda t: cuda.shfl_down_sync(ALL, t, 4), 32 + np.where(LANES < 28, LANES + 4, LANES)),
        (lambda t: cuda.shfl_up_sync(ALL, t, 4), 32 + np.where(LANES < 4, LANES, LANES - 4)),
        (lambda t: cuda.ballot_sync(ALL, t % 3 == 0), 0x92492492),
        (lambda t: cuda.ballot_sync(0xFF, t > 33) if t % 32 < 8 else 0, 0xFC * (LANES < 8)),
        (lambda t: cuda.all_sync(ALL, t > 31) and not cuda.any_sync(ALL, t < 32), True),
        (lambda t: cuda.syncthreads_count(t < 40), 40),
    ],
)
def test_warp_primitives(body, second_warp):
    np.testing.assert_array_equal(per_thread(body)[32:], second_warp)


def test_a_barrier_does_not_wait_for_threads_that_have_ended():
    assert per_thread(lambda t: t < 5 and cuda.syncthreads_count(True))[:6] == [5] * 5 + [False]


def test_a_deadlock_is_a_fault():
    with pytest.raises(DeviceFault, match="deadlocked"):
        per_thread(lambda t: cuda.syncwarp() if t % 2 else cuda.syncthreads())


def test_a_read_without_a_barrier_finds_unwritten_memory():
    def from_the_left(t):
        staged = cuda.shared.array(64, np.float32)
        staged[t] = t
        return staged[max(t - 1, 0)]

    assert np.isnan(per_thread(from_the_left)).any()


@pytest.mark.parametrize(
    ("message", "is_lasting"),
    [
        ("Call to cuCtxSynchronize results in CUDA_ERROR_ILLEGAL_ADDRESS", True),
        ("cudaErrorMisalignedAddress: misaligned address", True),
        ("CUDA error: device-side assert triggered", True),
        ("Triton Error [CUDA]: an illegal memory access was encountered", True),
        ("CUDA out of memory", False),
        ("CUDA_ERROR_INVALID_VALUE", False),
    ],
)
def test_other_libraries_faults_are_recognised(message, is_lasting):
    assert is_device_fault(RuntimeError(message)) is is_lasting
