"""How the calls of one sample are made."""
