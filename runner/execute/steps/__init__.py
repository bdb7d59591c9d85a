"""The steps of a case: calls, checks, variables and the training of a network."""
