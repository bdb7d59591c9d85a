"""Makes a repeated `cpu` call cheap, by replaying what its first call planned."""
