"""Stored tasks over time: tiers, search, exports, erasure and backups."""
