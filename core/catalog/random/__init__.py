"""Ops whose results are drawn at random, and are judged by their distribution."""
