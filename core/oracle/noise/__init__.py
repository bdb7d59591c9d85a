"""The error that rounding explains, found by running a reference with noise in every step."""
