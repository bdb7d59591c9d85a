"""Threshold and bitmap coding. Each kernel streams through its array once."""
