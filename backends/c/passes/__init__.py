"""One file for each step from IR to scheduled loop nests. `pipeline.py` lists them in order."""
