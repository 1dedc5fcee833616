"""Look after what is stored: its tiers, its erasure, its keys and its backups."""
