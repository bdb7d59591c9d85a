"""Calls that the user's own code builds: a maker, or the `get_inputs` of a problem file."""
