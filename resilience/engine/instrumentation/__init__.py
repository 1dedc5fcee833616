"""Wrappers around the standard library and HTTP clients. Outside a task they only pass calls on."""
