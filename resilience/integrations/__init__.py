"""Integrations with models, other agent frameworks, remote services and the console's REST API."""
