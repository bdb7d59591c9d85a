"""Decides which calls a hunt makes, and whether they are enough for a pass."""
