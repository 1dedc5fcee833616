"""The REST API under `/api/v1/`. Each endpoint calls one operation and returns its result."""
