"""The `cpu` target: Numba kernels on NumPy arrays."""

from nd4py.core.backends.loading import LazyEngine

_MODULES = {
    "memory": "empty asarray",
    "copying": "copy",
    "mapping": "map",
    "pairs": "map_pairs",
    "reducing": "reduce",
    "locating": "arg_reduce",
    "scanning": "scan",
    "rows": "softmax normalize",
    "indexing": "gather scatter",
    "sorting": "argsort",
    "sorting_network": "sort",
    "gemm": "gemm",
    "gemm.quads": "gemm_bytes",
    "convolution": "convolve convolve_input_grad convolve_weight_grad convolve_winograd",
    "pooling": "pool sum_pool_grad max_pool_grad",
    "attention": "attention",
    "coding.threshold": "encode_threshold decode_threshold",
    "coding.bitmap": "encode_bitmap decode_bitmap",
    "word2vec": "word2vec",
}


def open_engine(target: str) -> LazyEngine:
    return LazyEngine(target, __name__, _MODULES)
