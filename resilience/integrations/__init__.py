"""Helpers for the services that agents and tools talk to."""
