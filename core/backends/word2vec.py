"""What each target's `word2vec` kernel is given."""

from typing import NamedTuple

from nd4py.core.arrays.types import Array

MAX_EXP = 6
"""The sigmoid table covers dot products from minus this to plus this."""
MULTIPLIER, INCREMENT = 25214903917, 11
"""Of the generator that draws the negative samples."""


class Tables(NamedTuple):
    """What a call trains, and the two tables that it looks up. An unused one may be anything."""

    syn0: Array
    syn1: Array
    syn1_neg: Array
    inference: Array
    """`[D]`, and then the only array that is trained; or `[0]`."""
    exp_table: Array
    neg_table: Array


class Steps(NamedTuple):
    """`B` steps, as views of the inputs. An array that the call does not use is empty."""

    context: Array
    """`[B, W]` rows of `syn0`. A negative entry is padding."""
    indices: Array
    """`[B, H]` rows of `syn1`. An entry outside the table is skipped, or ends the path."""
    codes: Array
    positive: Array
    """`[B]` rows of `syn1_neg`."""
    alpha: Array
    seeds: Array
    locked: Array
    """`[B, W]`: 1 keeps that entry of the window from being trained."""
    trained: Array | None
    """`[B]`: how many of the window's last columns are trained; empty for none, `None` for all."""
    rounds: int
    single: bool
    """The single form draws its negative samples a little differently."""
    bad_entry_ends_path: bool
