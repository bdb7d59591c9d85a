"""Records a Python script that runs a PyTorch model."""
