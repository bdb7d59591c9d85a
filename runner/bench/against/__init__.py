"""`--against`: times a kernel beside that of a git revision."""
