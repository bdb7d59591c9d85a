"""Gradient compression in PyTorch, on whichever device the data is."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from nd4py.core.backends.coding import BITMAP_KIND, HEADER, PER_WORD, THRESHOLD_KIND
from nd4py.runner.targets.peers.numpy.coding import header
from nd4py.runner.targets.peers.recipes import Recipes, Staged, Thunk, lacks


def _header(x: Tensor, count: int, threshold: float, kind: int) -> Tensor:
    return torch.from_numpy(header(count, x.numel(), threshold, kind)).to(x.device)


def _step(x: Tensor, threshold: float) -> float:
    lacks(not x.is_contiguous(), "coding of a strided array")
    return torch.tensor(threshold, dtype=torch.float32).to(x.dtype).item()


def _sent_step(x: Tensor, message: Tensor) -> float:
    return _step(x, message[2].view(torch.float32).item())


def _encode_threshold(x: Tensor, threshold: float, boundary: int | None) -> Thunk:
    step = _step(x, threshold)

    def encode() -> list[Tensor]:
        flat = x.view(-1)
        hits = (flat.abs() >= step).nonzero().view(-1)[:boundary]
        hits = hits if len(hits) > 1 else hits[:0]
        values = flat[hits]
        signs = values.sign()
        flat[hits] = values.sub_(signs, alpha=step)
        entries = hits.int().add_(1).mul_(signs.int())
        return [x, torch.cat([_header(x, len(hits), threshold, THRESHOLD_KIND), entries])]

    return encode


def _encode_bitmap(x: Tensor, threshold: float) -> Thunk:
    step, words = _step(x, threshold), x.numel() // PER_WORD + 1
    places = torch.arange(PER_WORD, dtype=torch.int32, device=x.device)
    head = _header(x, x.numel(), threshold, BITMAP_KIND)

    def encode() -> list[Tensor]:
        flat = x.view(-1)
        up, down, sign = flat >= step, flat <= -step, flat <= -step / 2
        steps = up.view(torch.int8) * 2 - down.view(torch.int8) - sign.view(torch.int8)
        flat.sub_(steps, alpha=step / 2)
        bits = torch.zeros(words * PER_WORD, dtype=torch.int32, device=x.device)
        bits[: len(flat)].add_(up | down).add_(sign, alpha=1 << PER_WORD)
        packed = bits.view(words, PER_WORD).bitwise_left_shift_(places).sum(1, dtype=torch.int32)
        return [x, torch.cat([head, packed]), steps.count_nonzero().int()]

    return encode


def _add_entries(x: Tensor, message: Tensor, step: float) -> Tensor:
    entries = message[HEADER : HEADER + int(message[0])]
    x.view(-1).index_add_(0, entries.abs().sub_(1), entries.sign().to(x.dtype).mul_(step))
    return x


def _add_bits(x: Tensor, message: Tensor, step: float) -> Tensor:
    words = message[HEADER : HEADER + x.numel() // PER_WORD + 1, None]
    bits = (words >> torch.arange(2 * PER_WORD, dtype=torch.int32, device=x.device)).char() & 1
    value, sign = bits[:, :PER_WORD], bits[:, PER_WORD:]
    steps = 2 * value - sign * (3 * value + 1)
    x.view(-1).add_(steps.view(-1)[: x.numel()], alpha=step / 2)
    return x


def _decoder(add: Any, x: Tensor, message: Tensor, out: Tensor | None) -> Thunk:
    step = _sent_step(x, message)
    return partial(add, x, message, step) if out is x else lambda: add(x.clone(), message, step)


RECIPES: Recipes = {
    "encode_threshold": Staged(_encode_threshold),
    "encode_bitmap": Staged(_encode_bitmap),
    "decode_threshold": Staged(partial(_decoder, _add_entries)),
    "decode_bitmap": Staged(partial(_decoder, _add_bits)),
}
