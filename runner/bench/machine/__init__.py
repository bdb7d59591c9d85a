"""The machine that a benchmark runs on: its caches, and the most that it can do."""
