"""Settings of the process that foreign code may change, and that could reach a verdict."""
