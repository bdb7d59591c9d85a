"""Random calls of a model become cases of the random ops."""

import numpy as np
import pytest
import yaml

from tests.cli.run.cli import nd4py, write

SCRIPT = """
    import torch

    class Model(torch.nn.Module):
        def forward(self, x):
            x = torch.nn.functional.dropout(x, 0.25) + torch.rand(8) + torch.randn_like(x)
            return x, torch.multinomial(x.detach().softmax(-1), 1), torch.randint(2, 9, (3,))

    Model()(torch.empty(4, 8).exponential_().requires_grad_())[0].sum().backward()
"""


@pytest.mark.slow
def test_a_models_own_draws_are_recorded_and_those_of_its_inputs_are_not(tmp_path):
    pytest.importorskip("torch")
    write(tmp_path, {"model.py": SCRIPT})
    assert nd4py(tmp_path, "record", "model.py", "-o", "model.yaml").code == 0
    cases = yaml.safe_load((tmp_path / "model.yaml").read_text())["cases"]
    args = {case["op"]: case.get("args") for case in cases}
    assert args["dropout"] == args["dropout_bp"] == {"p": 0.25}
    assert (args["randint"]["low"], args["randint"]["high"]) == (2, 9)
    assert {"random_uniform", "random_normal", "multinomial"} <= args.keys()
    assert not {"random_exponential", "random_bernoulli"} & args.keys()


def test_onnx_nodes_that_draw_are_mapped():
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    from nd4py.runner.record.onnx.model import graph_of
    from nd4py.runner.record.onnx.walk import run_graph
    from tests.runner.record.graphs.models import model_of

    nodes = """y, mask = Dropout(x, ratio, training) n = RandomNormalLike<scale=2.0>(x)
        u = RandomUniform<shape=[5], high=3.0>() b = Bernoulli(x)
        m = Multinomial<sample_size=7>(x)"""
    feeds, calls = {"x": np.full((40, 30), 0.5, np.float32)}, []
    model = model_of(nodes, feeds, {"ratio": 0.2, "training": True}, outputs="y, mask, n, u, b, m")
    y, mask, n, u, b, m = run_graph(graph_of(model), feeds, lambda call, _: calls.append(call))
    names = "dropout random_normal random_uniform bernoulli random_multinomial"
    assert [call.op for call in calls] == names.split()
    assert np.array_equal(y, mask * np.float32(0.625)) and 0.75 < mask.mean() < 0.85
    assert 1.8 < n.std() < 2.2 and 1 < u.max() < 3 and 0.4 < b.mean() < 0.6
    assert (m.dtype, m.shape) == (np.int32, (40, 7))
