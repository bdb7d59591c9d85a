"""`nd4py record`: the calls of a model become a suite."""
