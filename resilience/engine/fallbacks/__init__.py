"""Planned degradation: which fallbacks are in play, how each answers, and who watches them."""
