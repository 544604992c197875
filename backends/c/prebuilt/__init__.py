"""Kernels built ahead of time: `building.py` fills a folder, and `running.py` takes kernels from it."""
