"""Builds generated C, loads it into this process and runs it on a pool of threads."""
