"""Start tasks, read their results, and change their status."""
