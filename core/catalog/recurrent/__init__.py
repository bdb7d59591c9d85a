"""Recurrent layers and cells, all wired onto the one core in `layer.py`."""
