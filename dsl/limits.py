"""Bounds on a program's size. They keep checking quick, and every walk over a tree within Python's stack."""

SOURCE_CHARACTERS = 1_000_000
NESTING = 100  # levels of blocks, brackets and operators, those of inlined calls included
CALL_DEPTH = 32  # fns and kernels inlined into each other
INLINED_NODES = 100_000  # names, operators and statements that inlining adds to one kernel
IMPORT_DEPTH = 32
PARAMETERS = 256  # of a kernel, with its generics and outputs
RANK = 32  # dimensions of a tensor, and ranges of a loop
INTEGER_BITS = 1024  # of a compile-time integer
SORTED_ELEMENTS = 2**30  # along the axis of a sort
BLOCK_ELEMENTS = 2**31  # the product of a layout's block sizes
REPORTED_ERRORS = 20
