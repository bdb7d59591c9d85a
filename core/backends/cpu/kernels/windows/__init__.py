"""What the sliding-window kernels share. Each walks tables of offsets, so none knows the rank."""
