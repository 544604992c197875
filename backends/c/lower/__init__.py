"""From the IR to a graph: statements in order, and tile values that no statement has computed yet."""
