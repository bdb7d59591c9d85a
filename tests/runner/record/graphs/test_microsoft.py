"""ONNX Runtime's fused nodes map onto calls that give what it gives."""

import numpy as np
import pytest

from nd4py.runner.record.calls import Recorded
from tests.runner.record.graphs.models import normal, recorded

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "x": normal(2, 3, 32), "skip": normal(2, 3, 32) ** 2, "gain": normal(32), "bias": -normal(32),
    "w": normal(32, 32), "rows": normal(4, 32), "image": normal(1, 2, 5, 5),
    "filters": normal(3, 2, 3, 3), "qkv": normal(32, 96) / 6, "biases": normal(96),
    "codes": RANDOM.integers(-60, 60, (32, 4), np.int8), "steps": normal(4) / 50,
    "bytes": RANDOM.integers(0, 256, (3, 32), np.uint8), "step": np.float32(0.5),
    "middle": np.uint8(120), "packed": RANDOM.integers(0, 256, (4, 2, 8), np.uint8),
    "scales": normal(8), "zeros": RANDOM.integers(0, 256, 4, np.uint8),
    "ids": np.int32([[1, 5, 2], [0, 31, 7]]), "mask": np.int32([[1, 1, 1], [1, 1, 0]]),
    "lengths": np.int32([3, 2]), "positions": np.int64([[0, 1, 2], [4, 5, 6]]),
    "start": np.int64([2]), "cos": np.cos(normal(9, 8)), "sin": np.sin(normal(9, 8)),
    "past": normal(2, 2, 4, 16), "both": normal(2, 2, 2, 4, 16), "added": normal(2, 2, 3, 3),
    "q": normal(1, 3, 64), "k": normal(1, 3, 32), "cache": normal(1, 2, 4, 16),
    "last": np.int32([6]), "total": np.int32(7), "two": np.int32([2]), "three": np.int32(3),
}  # fmt: skip
GROUPED = "GroupQueryAttention<num_heads=4, kv_num_heads=2"


@pytest.mark.parametrize(
    ("outputs", "node", "op"),
    [
        ("y", "Gelu(x)", "gelu"),
        ("y", "BiasGelu(x, bias)", "gelu"),
        ("y", "FastGelu(x, bias)", "gelu"),
        ("y", "QuickGelu<alpha=1.0>(x)", "silu"),
        ("y", "QuickGelu(x)", "sigmoid"),
        ("y", "FusedMatMul<alpha=0.5, transB=1>(x, w)", "matmul"),
        ("y", "FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, skip)", "matmul"),
        ("y", 'FusedGemm<activation="LeakyRelu", activation_alpha=0.3>(rows, w, bias)', "lrelu"),
        (
            "y",
            'FusedConv<activation="Clip", activation_params=[0.0, 6.0]>(image, filters)',
            "relu6",
        ),
        ("y", "DynamicQuantizeMatMul(x, codes, steps)", "quantized_matmul"),
        ("y", "MatMulIntegerToFloat(bytes, codes, step, steps, middle)", "quantized_matmul"),
        ("y", "MatMulNBits<K=32, N=4, bits=4, block_size=16>(x, packed, scales)", "matmul"),
        ("y", "MatMulNBits<K=32, N=4, bits=4, block_size=16>(x, packed, scales, zeros)", "matmul"),
        ('y, "", "", z', "SkipLayerNormalization(x, skip, gain, bias, gain)", "layer_norm"),
        ('y, "", "", z', "SkipSimplifiedLayerNormalization(x, skip, gain, bias)", "rms_norm"),
        ("y, z", "EmbedLayerNormalization(ids, mask, w, rows, w, gain, bias, mask)", "embedding"),
        ("y", "RotaryEmbedding(x, positions, cos, sin)", "rope"),
        ("y", "RotaryEmbedding<interleaved=1>(x, start, cos, sin)", "rope"),
        ("y", "Attention<num_heads=2>(x, qkv, biases, lengths)", "attention"),
        ("y", 'Attention<num_heads=2>(x, qkv, biases, mask, "", added)', "attention"),
        ("y, z", 'Attention<num_heads=2, unidirectional=1>(x, qkv, biases, "", both)', "attention"),
        ("y", "MultiHeadAttention<num_heads=2>(x, skip, x, biases, mask, added)", "attention"),
        (
            "y, z, u",
            'MultiHeadAttention<num_heads=2, unidirectional=1>(x, skip, x, "", "", "", past, past)',
            "attention",
        ),
        ("y, z, u", f'{GROUPED}, local_window_size=2>(q, k, k, "", "", two, three)', "attention"),
        ("y, z, u", f"{GROUPED}, softcap=2.0>(q, k, k, cache, cache, last, total)", "attention"),
        (
            "y, z, u",
            f"{GROUPED}, do_rotary=1>(q, k, k, cache, cache, last, total, cos, sin)",
            "rope",
        ),
    ],
)
def test_a_fused_node_is_mapped_and_gives_what_the_runtime_gives(outputs, node, op):
    names = node.rpartition("(")[2].strip(")").split(", ")
    feeds = {name: np.asarray(ARRAYS[name]) for name in names if name in ARRAYS}
    results = outputs.replace('"", ', "")
    calls = recorded(f"{outputs} = com.microsoft.{node}", feeds, outputs=results, tolerance=1e-4)
    assert all(isinstance(call, Recorded) for call in calls), calls[0]
    assert op in [call.op for call in calls]
