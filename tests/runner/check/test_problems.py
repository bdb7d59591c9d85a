"""Files in KernelBench's form, whose `get_inputs` builds the calls."""

import textwrap

import pytest

from nd4py.runner.targets.user.keeping import kept_arrays
from nd4py.runner.targets.user.loading import load_function

torch = pytest.importorskip("torch")

from nd4py.runner.check.making.problem import Problem  # noqa: E402

PROBLEM = """
    import torch

    class Model(torch.nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.conv = torch.nn.Conv2d(channels, 2, 3)

        def forward(self, image, weights, labels):
            picked = weights.gather(1, labels[:, None])
            return self.conv(image) * picked[:, :, None, None]

    class ModelNew(Model):
        def forward(self, image, weights, labels):
            assert (weights.float().sum(1) - 1).abs().max() < 0.1 and image.dtype == torch.bfloat16
            if image.shape[2] > 11:
                raise IndexError("too tall")
            return super().forward(image, weights, labels)

    batch = 2**12 * 8
    channels, classes = 4, 1000
    height = unused = 4096
    table = (classes,)

    def get_inputs():
        image = torch.rand(batch, channels, height, 2048) * torch.rand(())
        weights = torch.rand(batch, *table).softmax(1)
        return [image, weights, torch.randint(0, classes, (batch,))]

    def get_init_inputs():
        return [channels]
"""
SMALL = {"batch": 50, "classes": 3, "height": 5, "image[-1]": 6}


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    file = tmp_path_factory.mktemp("problem") / "7_problem.py"
    file.write_text(textwrap.dedent(PROBLEM))
    return Problem(*(load_function(f"{file}:{name}").function for name in ("get_inputs", "Model")))


def test_the_sizes_are_those_that_shape_inputs_and_not_the_module(problem):
    asked = problem.parameters()
    assert asked.sizes == {"batch": 32768, "classes": 1000, "height": 4096, "image[-1]": 2048}
    assert asked.has_dry_run
    with pytest.raises(RuntimeError):
        problem.dry_run(SMALL | {"height": 2})


def test_derived_sizes_follow_and_structured_values_are_kept(problem):
    with kept_arrays() as kept:
        image, weights, labels = problem.inputs(SMALL)
    assert (image.shape, weights.shape) == ((50, 4, 5, 6), (50, 3))
    assert labels.max() < 3
    assert [any(one is other for other in kept) for one in (image, weights)] == [False, True]


@pytest.mark.slow
def test_a_problem_far_beyond_memory_is_hunted_as_it_is(check):
    ran = check("my.py:ModelNew --like my.py:Model --dtype bfloat16 -x", PROBLEM)
    assert "too tall" in ran.findings[0]["failure"]["message"]
    assert "when height is at least 12" in ran.why
