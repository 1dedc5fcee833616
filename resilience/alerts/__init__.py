"""Alerts: find what is wrong, combine related conditions into one alert, and deliver it."""
