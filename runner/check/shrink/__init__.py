"""From a failing call to a finding: shrinks it, explains it, and makes it a case."""
