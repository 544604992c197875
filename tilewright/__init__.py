"""Tilewright: a tile language for CPUs."""
