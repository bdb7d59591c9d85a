"""The user's own kernels and references: importing them, and fitting a call to them."""
