"""Starts tasks, reads their results, and changes their status."""
