"""The layout of a compressed message, for the ops and for each target's kernels."""

HEADER = 4
THRESHOLD_KIND, BITMAP_KIND = 0, 1
PER_WORD = 16
"""The elements in one word of a bitmap: their value bits, and above those their sign bits."""
