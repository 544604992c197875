"""Checks names, types, shapes, layouts and races, and builds the IR as it goes.

`driver.py` and `trials.py` are the ways in. `checker.py` picks the rule for each node, and the other files hold the
rules. A rule reaches the nodes below it only through its `Context`, so no file here imports one that imports it.
"""
