"""Every decision about a variant, as a value, and the heuristics that propose one.

`value`, `decisions`, `formulas` and `sites` are the value and its vocabulary, and are all that a pass may import.
`neighbours` changes one decision at a time, for the tuner.
Each other file proposes one kind of decision, from the graph as it is just before the pass that applies it.
"""
