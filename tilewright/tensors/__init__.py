"""`Tensor`, layouts, and other libraries' arrays. Nothing here imports a kernel."""
