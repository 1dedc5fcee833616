"""Diagnosis: give each failure a cause and an action, and group similar failures."""
