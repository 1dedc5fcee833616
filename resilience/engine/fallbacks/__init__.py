"""Run fallbacks: choose those that apply, get an answer from one, and save it as degraded."""
