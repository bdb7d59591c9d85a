"""Attention, and the position embeddings that go with it."""
