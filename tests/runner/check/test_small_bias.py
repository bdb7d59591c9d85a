"""A search makes enough draws to see a probability that is 2% off."""

import numpy as np
import pytest

from nd4py.runner.testing import KernelFault, check_kernel


def dropout_compares_one_random_byte(x, p):
    is_dropped = np.random.randint(256, size=x.shape, dtype=np.uint8) < int(p * 256)
    return np.where(is_dropped, 0, x / np.float32(1 - p))


@pytest.mark.exhaustive  # Shrinking it takes a million draws at each step.
def test_a_threshold_of_eight_bits_is_found():
    with pytest.raises(KernelFault, match="wrong distribution"):
        check_kernel(dropout_compares_one_random_byte, "dropout", exit_first=True)
