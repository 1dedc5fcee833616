"""What one pass keeps in memory: its task, its history, its ledger and its scopes."""
