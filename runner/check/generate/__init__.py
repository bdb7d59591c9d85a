"""Makes the calls of a hunt: shapes from an op's domain, and hazards of storage and values."""
