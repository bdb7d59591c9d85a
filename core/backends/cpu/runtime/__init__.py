"""What every CPU kernel runs on: threads, memory, compilation and its cache."""
