"""The processes that claim tasks and keep them alive."""
