"""What the results of a random op may be, and how often each should come."""
