"""The backend of `torch.compile(backend="tilewright")`. Data moves in this order:

decompositions   PyTorch reduces a graph to the operators of `table/`
partition        runs of those, with what is left to PyTorch between them
lowering         each tensor as a formula (`values`, `indices`), and steps for those that need memory (`builder`)
fusion/          epilogues into the library's kernels, and neighbouring nests into one
source/          tile source for each nest
execution/       memory and launches for a call's sizes
"""
