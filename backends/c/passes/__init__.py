"""Each pass changes the graph in one way, as the schedule says. None decides anything, and none calls another."""
