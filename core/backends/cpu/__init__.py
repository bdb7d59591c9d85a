"""The `cpu` target: Numba kernels on NumPy arrays."""

from nd4py.core.backends.loading import LazyEngine

_MODULES = {
    "runtime.memory": "empty asarray",
    "kernels.copying": "copy",
    "kernels.mapping": "map",
    "kernels.pairs": "map_pairs",
    "kernels.reducing": "reduce",
    "kernels.locating": "arg_reduce",
    "kernels.scanning": "scan",
    "kernels.rows": "softmax normalize",
    "kernels.indexing": "gather scatter",
    "kernels.sorting": "argsort",
    "kernels.sorting_network": "sort",
    "kernels.gemm": "gemm",
    "kernels.gemm.quads": "gemm_bytes",
    "kernels.blocks": "decode_blocks gemm_blocks",
    "kernels.convolution": "convolve convolve_input_grad convolve_weight_grad convolve_winograd",
    "kernels.pooling": "pool sum_pool_grad max_pool_grad",
    "kernels.attention": "attention",
    "kernels.coding.threshold": "encode_threshold decode_threshold",
    "kernels.coding.bitmap": "encode_bitmap decode_bitmap",
    "kernels.word2vec": "word2vec",
}


def open_engine(target: str) -> LazyEngine:
    return LazyEngine(target, __name__, _MODULES)
