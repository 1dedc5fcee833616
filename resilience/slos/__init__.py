"""Service level objectives (SLOs): measure tasks against them, and export metrics and spans."""
