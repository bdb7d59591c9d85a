"""The records that a suite is read into."""
