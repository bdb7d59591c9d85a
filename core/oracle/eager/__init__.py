"""PyTorch code as a reference: its ATen ops are run in float64, with and without noise."""
