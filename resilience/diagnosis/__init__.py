"""Give each failure a cause and an action, and group the failures that are alike."""
