"""The specialised form of a kernel: lazy tile values, symbolic addresses, and statements."""
