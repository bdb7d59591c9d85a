"""The engines of the `cpu` target."""
