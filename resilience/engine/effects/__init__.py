"""Side effects: deciding to send one, sending it, reconciling its outcome, and undoing it."""
