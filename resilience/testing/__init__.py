"""Tools for testing workflows: a pytest harness, private servers and simulated services."""
