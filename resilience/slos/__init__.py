"""Measure tasks against their objectives, and export metrics and spans."""
