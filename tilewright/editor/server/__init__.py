"""The language server. Only `protocol.py` and `documents.py` know the protocol; the rest speak in spans.

`recovery.py` parses a half-written file, and `workspace.py` joins it to its imports. `checking.py` finds the errors,
and each other file answers one kind of question.
"""
