"""What must hold of a case, and what it leaves unsaid."""
