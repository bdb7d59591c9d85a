"""Each token's best experts, and the share of each."""

import torch


def reference(logits, k):
    shares, experts = logits.float().softmax(-1).topk(k)
    return (shares / shares.sum(-1, keepdim=True)).to(logits.dtype), experts


def inputs(dtype, tokens=8, experts=(8, 64, 160), k=(2, 1, 6)):
    return torch.randn(tokens, experts, dtype=dtype), k


def _routed(logits, experts):
    return logits.gather(1, experts).float().softmax(-1).to(logits.dtype), experts


def kernel(logits, k):
    """Ranks the logits and not their softmax, and takes the first expert of a tie."""
    return _routed(logits, logits.argsort(dim=-1, descending=True, stable=True)[:, :k])


def by_value(logits, k):
    """Faulty: it looks each best logit up by its value, so a tie names one expert twice."""
    best = logits.topk(k).values
    return _routed(logits, (logits[:, None] == best[..., None]).byte().argmax(-1))
