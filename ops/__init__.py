"""Ops for arrays and Tensors in any layout, with the names, arguments and results of `torch.nn.functional`.

Each is thin Python that checks options and picks a kernel from the `.tile` files beside it. All take `out=`, a
destination of the result's shape and type in any layout, and `backend=`.
"""
