"""Sound recurrent layers."""

import numpy as np

from .entries import F32, rounding, sound, working


def sigmoid(x):
    return F32(0.5) * np.tanh(F32(0.5) * x) + F32(0.5)


def lstm_steps(x, w_ih, w_hh, keep=lambda x: x, keep_c=None, forgets_at=None):
    h = c = np.zeros((x.shape[1], w_hh.shape[1]), F32)
    fed, ys = keep(working(x) @ working(w_ih).T), []
    for time, row in enumerate(fed):
        c = c * (time != forgets_at)
        i, f, g, o = np.split(keep(row + keep(h @ working(w_hh).T)), 4, 1)
        c = keep(keep(sigmoid(f)) * c) + keep(keep(sigmoid(i)) * keep(np.tanh(g)))
        c = (keep_c or keep)(c)
        ys.append(h := keep(keep(sigmoid(o)) * keep(np.tanh(c))))
    return tuple(one.astype(x.dtype) for one in (np.stack(ys), h, c))


def rnn_steps(x, w_ih, w_hh, lengths, order, function=np.tanh):
    """One product takes the input and the state side by side."""
    both, h = np.concatenate([w_ih, w_hh], 1).T, np.zeros((x.shape[1], len(w_hh)), x.dtype)
    y = np.zeros((len(x), *h.shape), x.dtype)
    for time in order:
        live = np.full((len(h), 1), True) if lengths is None else time < lengths[:, None]
        h = np.where(live, function(np.concatenate([x[time], h], 1) @ both), h)
        y[time] = np.where(live, h, 0)
    return y, h


@sound("lstm_sequence", dtype=("float32", "bfloat16"), max_size=300)
def lstm_rounds_every_step(x, w_ih, w_hh):
    return lstm_steps(x, w_ih, w_hh, rounding(x))


@sound("rnn_sequence", args={"direction": "reverse"}, max_size=300)
def rnn_in_one_product(x, w_ih, w_hh, *, lengths=None):
    return rnn_steps(x, w_ih, w_hh, lengths, reversed(range(len(x))))
