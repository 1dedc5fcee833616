"""Each thing an operator can do or ask, written once, with its permission and audit entry."""
