"""The ops on block formats."""
