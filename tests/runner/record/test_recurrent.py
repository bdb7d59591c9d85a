"""Each layer of an LSTM, a GRU or an RNN is one case, whichever way PyTorch computes it."""

import numpy as np
import pytest
import yaml

from nd4py.core import ops
from tests.cli.run.cli import nd4py

SCRIPT = """
import numpy, torch
from torch import nn

torch.manual_seed(0)
lstm = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True)
gru, cell = nn.GRU(8, 5, bias=False), nn.RNNCell(5, 2, nonlinearity="relu")
y, _ = lstm(torch.randn(3, 6, 3))
_, h = gru(nn.utils.rnn.pack_padded_sequence(y, [6, 4, 1], batch_first=True))
cell(h[0]).sum().backward()
numpy.savez("results.npz", gru=h[0].detach())
"""


@pytest.mark.slow
def test_a_script(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "model.py").write_text(SCRIPT)
    assert nd4py(tmp_path, "record", "model.py", "-o", "model.yaml", "--values").code == 0
    cases = yaml.safe_load((tmp_path / "model.yaml").read_text())["cases"]
    layers = {case["op"]: case for case in cases if "sequence" in case["op"]}
    kinds = "lstm", "gru", "rnn"
    assert layers.keys() == {f"{kind}_sequence{end}" for kind in kinds for end in ("", "_bp")}
    assert not {case["op"] for case in cases} & {"sigmoid", "tanh", "matmul", "xw_plus_b"}

    def results(case):
        inputs = [one and np.load(tmp_path / one["file"]) for one in case["inputs"]]
        return getattr(ops, case["op"])(*inputs, **case["args"], target="reference")

    wanted = np.load(tmp_path / "results.npz")
    np.testing.assert_allclose(results(layers["gru_sequence"])[1], wanted["gru"], atol=1e-6)
    assert nd4py(tmp_path, "run", "model.yaml", "-k", "sequence", "--target", "reference").code == 0
