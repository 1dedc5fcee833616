"""The Django project: pages, REST API, WebSocket and command line."""
