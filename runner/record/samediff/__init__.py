"""Records a SameDiff graph: runs its nodes on our ops, by ND4J's convention."""
