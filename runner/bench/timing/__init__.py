"""The part of a benchmark that runs in a worker: it checks and times each contender."""
