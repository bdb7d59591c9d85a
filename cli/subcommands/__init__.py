"""One module for each command of `nd4py`."""
