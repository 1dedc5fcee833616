"""What operators do to a published workflow: start it, pause it and schedule it."""
