"""The REST API under `/api/v1/`. An endpoint calls one operation and returns what it gives."""
