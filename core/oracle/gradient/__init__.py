"""The true gradient of any op, and the answers that are valid where it has none."""
