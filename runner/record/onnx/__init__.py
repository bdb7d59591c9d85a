"""Records an ONNX model: runs its graph on our ops, one node or fused group at a time."""
