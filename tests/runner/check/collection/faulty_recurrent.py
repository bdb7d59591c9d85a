"""Faulty recurrent layers."""

import numpy as np

from .entries import faulty, keeping_bits
from .sound_recurrent import lstm_steps, rnn_steps, sigmoid


@faulty("lstm_sequence")
def lstm_keeps_its_cell_in_float16(x, w_ih, w_hh):
    return lstm_steps(x, w_ih, w_hh, keep_c=lambda c: keeping_bits(c, 10))


@faulty("lstm_sequence", dtype="bfloat16")
def lstm_drops_its_cell_between_chunks(x, w_ih, w_hh):
    return lstm_steps(x, w_ih, w_hh, forgets_at=64)


@faulty("rnn_sequence", args={"direction": "reverse"})
def reverse_rnn_starts_in_the_padding(x, w_ih, w_hh, *, lengths):
    y, h = rnn_steps(x, w_ih, w_hh, None, reversed(range(len(x))))
    return np.where(np.arange(len(x))[:, None, None] < lengths[:, None], y, 0), h


@faulty("gru_sequence")
def gru_adds_both_biases_first(x, w_ih, w_hh, b_ih, b_hh):
    h, ys = np.zeros((x.shape[1], w_hh.shape[1]), x.dtype), []
    for row in x @ w_ih.T + (b_ih + b_hh):
        (r, z, n), (hr, hz, hn) = np.split(row, 3, 1), np.split(h @ w_hh.T, 3, 1)
        new = np.tanh(n + sigmoid(r + hr) * hn)
        ys.append(h := new + sigmoid(z + hz) * (h - new))
    return np.stack(ys), h
