"""The operators that we have. PyTorch decomposes most others into these."""

from tilewright.torch.compiler.table import convolutions, indexing, pointwise, pools, products, reductions, views
from tilewright.torch.compiler.table.entries import TABLE

__all__ = ["TABLE", "convolutions", "indexing", "pointwise", "pools", "products", "reductions", "views"]
