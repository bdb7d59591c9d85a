"""Describes the machine, the ops and the report format. Nothing here runs a case."""
