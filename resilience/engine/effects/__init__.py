"""Side effects: the ledger of one pass, sending, settling doubt, and undoing."""
