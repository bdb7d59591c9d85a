"""An LSTM layer that TorchScript calls, and that `pytorch/recurrent.py` therefore does not see."""

from nd4py.runner.record.calls import Operand, Recorded
from nd4py.runner.record.pytorch.rules.table import Calls, rule


@rule("mkldnn_rnn_layer")
def _layer(x: Operand, has_biases: bool, reverse: bool, **given: Operand) -> Calls:
    weights = [given[f"weight{at}"] if has_biases or at < 2 else None for at in range(4)]
    inputs = [x, *weights, given["hx_"], given["cx_"]]
    return Recorded("lstm_sequence", inputs, {"direction": "reverse" if reverse else "forward"})
