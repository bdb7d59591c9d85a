"""From the arguments of a command to cases: finds, reads and expands suite files."""
