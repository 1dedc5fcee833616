"""For users' tests, our own, and the demo."""
