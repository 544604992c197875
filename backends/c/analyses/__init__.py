"""Questions about a graph. The schedule's heuristics and the passes both ask them, and none changes the graph."""
