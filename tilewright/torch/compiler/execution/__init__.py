"""Runs tasks: plans their memory for a call's sizes, records their launches, and repeats those as one call."""
